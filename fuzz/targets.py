"""One function for each parser. It takes any bytes, and raises only when it has found a fault.

Each returns something true if the input was accepted, which shows that the seeds reach the end.
None of them runs a program, opens a connection or reads a file that the input names.
"""

import json
import tempfile
from functools import cache, partial
from pathlib import Path

from fuzz.memory import snapshot_of
from fuzz.oracle import CANARY, check_message, planted, refusing
from fuzz.seeds import KEY_FILE, NEXT_FILE, REPO_URL
from reconciler import sops
from reconciler.cluster.kubeconfig import Kubeconfig, inline_access, well_formed
from reconciler.cluster.scrub import scrub
from reconciler.config.load import load_config
from reconciler.config.settings import Settings
from reconciler.definitions import kustomize  # noqa: F401 (loaded now, so that it is instrumented)
from reconciler.definitions.catalog import CatalogLoader
from reconciler.definitions.desired import desired_for
from reconciler.definitions.follow import envsubst, layers  # noqa: F401 (as above)
from reconciler.definitions.follow.dialects import Dialect
from reconciler.definitions.follow.globs import compile_glob
from reconciler.definitions.follow.repos import address
from reconciler.definitions.kustomize.dotenv import ksops_dialect, kustomize_dialect
from reconciler.definitions.truncation import has_lost_content, lost_overrides, shape_of
from reconciler.formats import json as json_format
from reconciler.formats.text import decode
from reconciler.formats.yaml import load_documents
from reconciler.model import limits
from reconciler.model.errors import Unreadable
from reconciler.model.record import NewerRecord, Record
from reconciler.model.selector import Selector
from reconciler.model.target import Namespace, Target
from reconciler.model.wanted import Blocked
from reconciler.sops import rules
from reconciler.tasks.recipient_names import Names

_TARGET = Target("one", {"env": "prod"})
_NAMESPACES = {"app": Namespace({}), "team-a": Namespace({"tls": "yes"})}


@cache
def _loader(follow=None):
    fields = {"keys": {"age_files": [KEY_FILE]}, "kustomize": {"name_hash": True}}
    if follow:
        fields["layers"] = [{"path": "top", "follow": follow, "repo": REPO_URL}]
    return CatalogLoader(Settings(**fields, allow_plaintext=True, copy_sources=["one/*/*"]))


def _yaml(raw):
    with refusing():
        return load_documents(raw)


def _json(raw):
    with refusing():
        return json_format.load(decode(raw))


def _sops(path, raw):
    decryptor = _loader().decryptor
    with refusing():
        file = sops.parse(path, raw)
        try:
            check_message([file.recipients, file.visible()])
        except Unreadable as error:
            raise AssertionError("what has been parsed must be visible") from error
        with refusing():
            decryptor.content(file)
        (documents,) = decryptor.documents([file])
        if isinstance(documents, Unreadable):
            raise documents
        check_message(repr(documents))
        return file.encrypted


def _sops_rules(raw):
    Names().learn(raw)
    with refusing():
        return rules.read(raw).recipients("app/db.yaml")


def _dotenv(raw):
    accepted = False
    for dialect in (kustomize_dialect, ksops_dialect):
        with refusing():
            accepted |= bool(dialect(raw.decode(errors="surrogateescape")).values)
    return accepted


def _compose(files, follow=None):
    catalog = _loader(follow).catalog(snapshot_of(files))
    _, desired, requests, _ = desired_for(catalog, _TARGET, _NAMESPACES, {"one": _TARGET}, None)
    held = [it for it in (*desired.secrets.values(), *requests.values()) if isinstance(it, Blocked)]
    for message in (*desired.problems, *desired.warnings, *held):
        check_message(message)
    return bool(desired.secrets) and not desired.problems


def _tree(sealed, top, follow, raw):
    first, *rest = raw.split(NEXT_FILE)
    files = {top: first}
    for section in rest:
        path, _, content = section.partition(b"\n")
        files[path[: limits.PATH_CHARACTERS].decode(errors="replace")] = content
    return _compose(files | sealed, follow)


def _envsubst(raw):
    with refusing():
        return envsubst.substitute(raw.decode(errors="replace"), {"a": CANARY, "e": ""}.get)


def _template(raw):
    parameters = {"name": "one", "path": {"segments": ["a", "b"]}, "values.x": "y"}
    accepted = False
    for is_go in (True, False):
        with refusing():
            dialect = Dialect(is_go=is_go, options=[])
            accepted |= bool(dialect.render(raw.decode(errors="replace"), parameters))
    return accepted


def _glob(raw):
    text = raw.decode(errors="replace")
    address(text)
    with refusing():
        return compile_glob(text).fullmatch("apps/" + "a" * 200 + "/prod.yaml")


def _truncation(raw):
    text = raw.decode(errors="replace")
    has_lost_content(text[: len(text) // 2], text)
    has_lost_content(text, text[1:])
    lost_overrides(text[: len(text) // 2], text)
    return shape_of(text) is not None


def _with_canary(raw, fields):
    """The input as it is, and again with the canary in its secret fields."""
    yield raw
    if documents := _yaml(raw):
        yield "\n---\n".join(json.dumps(planted(it, fields)) for it in documents).encode()


def _manifest(raw):
    outcomes = [_compose({"a.yaml": it}) for it in _with_canary(raw, {"data", "stringData"})]
    _compose({"a.json": raw})
    return outcomes[0]


def _selector(raw):
    with refusing(ValueError):
        selector = Selector.parse(raw.decode(errors="replace"))
        selector.matches(_TARGET.labels)
        assert Selector.parse(str(selector)) == selector
        return selector


def _record(raw):
    try:
        record = Record.parse(raw.decode(errors="replace"))
    except NewerRecord:
        return None
    assert record is None or Record.parse(record.dump()) == record
    return record


def _config(raw):
    accepted = False
    for content in _with_canary(raw, {"url", "api_url"}):
        with tempfile.NamedTemporaryFile() as file, refusing():
            file.write(content)
            file.flush()
            accepted |= bool(load_config(Path(file.name)))
    return accepted


def _kubeconfig(raw):
    accepted, label = False, "the kubeconfig"
    for content in _with_canary(raw, {"token", "password", "client-key-data", "args", "value"}):
        with refusing(), well_formed(label):
            cluster, user = Kubeconfig(label, [(None, content)]).cluster_and_user(None)
            accepted |= bool(inline_access(cluster, user, ["aws"], label))
    return accepted


def _scrubber(raw):
    """Each NUL in what the server says stands for the value, which ends as the input does."""
    value = CANARY.encode() + raw[-6:]
    said = raw.replace(b"\0", value).decode(errors="replace")
    scrubbed = scrub(said, [value, raw[:3]])
    check_message(f"the server said: {scrubbed}".replace("internal error", ""))
    return scrubbed


def targets(sealed):
    """By name. `sealed` are the encrypted files that kustomizations may refer to."""
    stores = {"yaml": "yaml", "json": "json", "dotenv": "env", "ini": "ini", "binary": "bin"}
    return {
        "yaml": _yaml,
        "json": _json,
        **{f"sops-{store}": partial(_sops, f"a.{ending}") for store, ending in stores.items()},
        "sops-rules": _sops_rules,
        "dotenv": _dotenv,
        "kustomization": partial(_tree, sealed, "kustomization.yaml", None),
        "flux": partial(_tree, sealed, "top/objects.yaml", "flux"),
        "argocd": partial(_tree, sealed, "top/objects.yaml", "argocd"),
        "envsubst": _envsubst,
        "template": _template,
        "glob": _glob,
        "truncation": _truncation,
        "manifest": _manifest,
        "selector": _selector,
        "record": _record,
        "config": _config,
        "kubeconfig": _kubeconfig,
        "scrubber": _scrubber,
    }
