"""The text of a first reconciler.yaml, with comments for someone who is new to it."""

import json
import re
from collections.abc import Iterator

from reconciler.config.fields import is_cluster_name
from reconciler.model.marks import DEFAULT_OWNER
from reconciler.tasks.init.entry_points import EntryPoint

_TOOLS = {"flux": "Flux", "argocd": "Argo CD"}


def config_text(entry: EntryPoint, project: str, context: str | None, *, kustomize: bool) -> str:
    return "\n".join(_lines(entry, project, context, kustomize)) + "\n"


def quoted(text: str) -> str:
    """As YAML. A path or a name that could be read as anything but text gets quotes."""
    is_plain = re.fullmatch(r"[A-Za-z][\w./-]*", text, re.ASCII)
    is_word = text.lower() in ("y", "n", "yes", "no", "on", "off", "true", "false", "null")
    return text if is_plain and not is_word else json.dumps(text, ensure_ascii=False)


def _lines(entry: EntryPoint, project: str, context: str | None, kustomize: bool) -> Iterator[str]:
    owner = _as_name(project.lower())
    yield "# secret-reconciler's settings. `reconcile --once` shows what they would change."
    yield ""
    yield "# Marks the Secrets that this repo manages. Keep it, and use it for no other repo."
    yield f"name: {quoted(owner if owner not in ('', DEFAULT_OWNER) else 'secrets')}"
    yield ""
    tool = _TOOLS.get(entry.follow)
    if tool:
        yield f"layers:  # The Secrets that {tool} delivers, starting from this path."
    else:
        yield "layers:  # Folders of encrypted Secrets. Later ones win, key by key."
    if entry.base:
        yield f"  - path: {quoted(entry.base)}"
    yield f"  - path: {quoted(entry.path or '.')}"
    if tool:
        yield f"    follow: {entry.follow}"
    if entry.repo:
        yield f"    repo: {quoted(entry.repo)}  # How {tool}'s objects name this repo."
    yield ""
    if context:
        name = context if is_cluster_name(context) else _as_name(context.rpartition("/")[2])
        yield "clusters:  # The context is named, so that switching contexts redirects no Secret."
        yield f"  - name: {quoted(name or 'main')}  # Stored on each Secret."
        yield f"    context: {quoted(context)}"
    else:
        yield "# Until a cluster is listed, Secrets go to whichever kube context is current."
        yield "# clusters:"
        yield "#   - {name: prod, context: prod}"
    yield ""
    if kustomize:
        yield "kustomize:"
        yield "  name_hash: true  # Generated Secrets get the suffixed names that kustomize gives."
        yield "  remote: skip  # Charts and remote bases are left to your other tools."
        yield ""
    yield "prune:"
    yield "  secrets: orphan  # A Secret that leaves git stays on the cluster. `delete` removes it."
    yield "  in_use: hold  # A Secret or key stays for as long as a workload requires it."
    yield ""
    creator = f", which {tool} creates" if tool else ""
    yield f"# A Secret waits for its namespace{creator}. To create missing ones instead:"
    yield "# create_namespaces: true"
    yield ""
    yield "# Without `source`, this checkout is read. The daemon needs a repo to fetch:"
    yield "# source:"
    yield "#   url: https://git.example.com/acme/deploy.git"


def _as_name(text: str) -> str:
    return re.sub("[^A-Za-z0-9]+", "-", text)[:63].strip("-")
