"""What Flux delivers from a repo in clear, by the real `flux build` for each Kustomization."""

import base64
import json
import subprocess

import yaml

from tests.follow.repos import flux_object

GROUP = "kustomize.toolkit.fluxcd.io"


def delivered(checkout, top):
    """The Secrets by NAMESPACE/NAME. Files that `.sourceignore` names are deleted first."""
    _drop_ignored(checkout)
    waiting, applied = [flux_object("flux-system", top)], {}
    while waiting:
        # A dry run skips substituteFrom, so each object waits for its sources and has them inline.
        waiting.sort(key=lambda each: sum(key not in applied for key, _ in _sources(each)))
        for document in _build(checkout, _with_inline_variables(waiting.pop(0), applied)):
            metadata = document["metadata"]
            key = document["kind"], metadata["namespace"], metadata["name"]
            assert key not in applied, f"two objects deliver {key}"
            applied[key] = document
            if document["kind"] == "Kustomization":
                waiting.append(document)
    return {
        f"{namespace}/{name}": _summary(document)
        for (kind, namespace, name), document in applied.items()
        if kind == "Secret"
    }


def _output(*command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=60, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def _drop_ignored(checkout):
    git = ("git", "--git-dir", checkout.parent / "ignore.git", "--work-tree", checkout)
    _output(*git, "init", "--quiet")
    listed = _output(*git, "ls-files", "-oi", "--exclude-per-directory=.sourceignore", cwd=checkout)
    for path in listed.splitlines():
        (checkout / path).unlink()


def _sources(owner):
    for source in owner["spec"].get("postBuild", {}).get("substituteFrom", ()):
        key = source["kind"], owner["metadata"]["namespace"], source["name"]
        yield key, source.get("optional", False)


def _with_inline_variables(owner, applied):
    variables = {}
    for key, optional in _sources(owner):
        if key in applied or not optional:
            variables |= {name: value.decode() for name, value in _data(applied[key]).items()}
    variables |= owner["spec"].get("postBuild", {}).get("substitute", {})
    return owner | {"spec": owner["spec"] | {"postBuild": {"substitute": variables}}}


def _build(checkout, owner):
    file, metadata = checkout.parent / "object.json", owner["metadata"]
    file.write_text(json.dumps(owner))
    built = _output(
        *("flux", "build", "kustomization", metadata["name"], "-n", metadata["namespace"]),
        *("--path", checkout / owner["spec"]["path"], "--kustomization-file", file),
        *("--dry-run", "--strict-substitute", "--kubeconfig", "/dev/null"),
    )
    return filter(None, yaml.load_all(built, yaml.CSafeLoader))


def _data(document):
    decode = base64.b64decode if document["kind"] == "Secret" else str.encode
    data = {key: decode(text) for key, text in (document.get("data") or {}).items()}
    return data | {key: text.encode() for key, text in (document.get("stringData") or {}).items()}


def _summary(document):
    metadata, owner_labels = document["metadata"], (f"{GROUP}/name", f"{GROUP}/namespace")
    return {
        "type": document.get("type", "Opaque"),
        "labels": {k: v for k, v in metadata["labels"].items() if k not in owner_labels},
        "annotations": metadata.get("annotations") or {},
        "data": _data(document),
    }
