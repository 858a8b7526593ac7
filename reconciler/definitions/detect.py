"""Recognises Secrets among a repo's files, and finds the names in a broken file."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches

from reconciler import sops
from reconciler.definitions.annotations import placement_of
from reconciler.definitions.contents import Claim, Fault
from reconciler.formats.text import decode
from reconciler.model.errors import Problem, Unreadable
from reconciler.model.identity import is_namespace_name, is_object_name
from reconciler.model.marks import PREFIX
from reconciler.model.value import Ciphertext, text_of
from reconciler.sops.datakeys import ValuesUnknown

ENVELOPE = "ENC[AES256_GCM,"
SECTIONS = ("data", "stringData")
EXTENSIONS = (".yaml", ".yml", ".json")

_FAN_OUT = PREFIX + "namespace"  # How both annotations for it begin.
_USUAL_FIELDS = {"apiVersion", "kind", "metadata", "type", *SECTIONS}
_USUAL_FIELDS |= {"name", "namespace", "labels", "annotations"}
_SECRET_TEXT = re.compile(
    r"""\bkind["']?\s*+:?\s*+["']?(?:[Ss]ecret(?:s|List)?\b|ENC\[)|\bstringData["']?\s*:"""
)
_ANY_KIND = re.compile(r"""^[ \t]*+["']?kind["']?\s*+:\s*+["']?[A-Z]\w{6,}""", re.MULTILINE)
_TOP_KIND = re.compile(r"""^kind *+: *+["']?(\w*+)""", re.MULTILINE)
_NAME = re.compile(r"""\bname["']?\s*:\s*["']?(ENC\[|[a-z0-9][-a-z0-9.]*)""")


def loose_text(raw: bytes) -> str:
    try:
        return decode(raw)
    except Unreadable:
        return raw.replace(b"\0", b"").decode("latin-1")


def may_hold_secrets(text: str) -> bool:
    """Whether the text is worth parsing. This quick test rules out most other files."""
    return "ecret" in text or "ECRET" in text or "stringData" in text or ENVELOPE in text


def text_shows_secret(text: str) -> bool:
    return _SECRET_TEXT.search(text) is not None


def unparsed_text_shows_secret(text: str) -> bool:
    """Whether a file that does not parse may be a Secret. Truncation can remove its `kind`."""
    if ENVELOPE in text:
        return text_shows_secret(text) or not _ANY_KIND.search(text)
    return any(text_shows_secret(it) and not _only_refers(it) for it in text.split("\n---"))


def _only_refers(document: str) -> bool:
    """Whether it is of another kind, so that a `kind: Secret` inside it is a reference."""
    kinds = _TOP_KIND.findall(document)
    return (
        bool(kinds)
        and "\nstringData" not in document
        and not any(
            kind.endswith("List") or _resembles_secret(kind) or "Secret".startswith(kind)
            for kind in kinds
        )
    )


def _resembles_secret(kind: str) -> bool:
    return bool(get_close_matches(kind.lower(), ["secret"], cutoff=0.7))


def is_secret(document: Mapping[str, object]) -> bool:
    """Whether it is a Secret, or so nearly one that skipping it could pass for a removal."""
    kind, version = document.get("kind"), document.get("apiVersion")
    if isinstance(kind, str) and kind.startswith(ENVELOPE):
        return True
    if isinstance(version, str) and "." in version.rpartition("/")[0]:
        return False  # Other API groups have kinds called Secret too.
    return (
        (isinstance(kind, str) and kind.strip().lower() in {"secret", "secrets"})
        or "stringData" in document
        or (version == "v1" and "data" in document and kind != "ConfigMap")
        or _has_misspelled_kind(document)
        or is_malformed_list(document)
    )


def _has_misspelled_kind(document: Mapping[str, object]) -> bool:
    """Whether it has our annotations and a bad `kind`. A copy has no values to recognise."""
    kind, metadata = document.get("kind"), document.get("metadata")
    annotations = metadata.get("annotations") if isinstance(metadata, dict) else None
    return (
        isinstance(annotations, dict)
        and any(str(key).startswith(PREFIX) for key in annotations)
        and (not kind or _resembles_secret(text_of(kind)))
    )


def is_malformed_list(document: Mapping[str, object]) -> bool:
    """Whether it has Secrets in a list, though `manifests` did not take it for a List."""
    if document.get("apiVersion") != "v1" and document.get("kind") not in ("List", "SecretList"):
        return False
    return document.get("kind") != "Template" and any(  # OpenShift's were once of the core group.
        isinstance(item, dict) and "metadata" in item and is_secret(item)
        for entry in document.values()
        if isinstance(entry, list)
        for item in entry
    )


def ends_blank(document: Mapping[str, object]) -> str | None:
    """Returns `data` or `stringData` if the Secret ends there and has no values."""
    last = next(reversed(list(document)), None)
    blank = last in SECTIONS and all(document.get(section) is None for section in SECTIONS)
    return last if blank else None


def may_be_cut_short(document: Mapping[str, object]) -> bool:
    """Whether an invalid Secret looks truncated, in which case later Secrets may be missing."""
    if not document.get("kind") or ends_blank(document):
        return True
    return any(_is_truncated(document.get(it)) for it in SECTIONS)


def _is_truncated(section: object) -> bool:
    if not isinstance(section, dict):
        return type(section) is str  # Decrypted text is of a subclass.
    values = list(section.values())
    return values == [None] or any(
        type(it) is str and it != "" and ENVELOPE.startswith(it[: len(ENVELOPE)]) for it in values
    )


def manifests(documents: Iterable[object]) -> Iterator[Mapping[str, object]]:
    """Yields the objects among a file's documents, including the items of lists."""
    for document in documents:
        if isinstance(document, list):
            yield from manifests(document)
        elif isinstance(document, dict):
            items = document.get("items")
            if document.get("kind") == "SecretList" and isinstance(items, list):
                for item in manifests(items):
                    yield {"apiVersion": "v1", "kind": "Secret", **item}
            elif text_of(document.get("kind") or "List").endswith("List") and isinstance(
                items, list | dict
            ):
                yield from manifests([items])
            else:
                yield document


def secrets_among(documents: Iterable[object]) -> list[Mapping[str, object]]:
    return [document for document in manifests(documents) if is_secret(document)]


def has_sealed_identity(body: Mapping[str, object]) -> bool:
    metadata = body.get("metadata")
    fields = [body.get("apiVersion"), body.get("kind")]
    if isinstance(metadata, dict):
        fields += [metadata.get("name"), metadata.get("namespace")]
    return any(isinstance(field, Ciphertext) for field in fields)


def claim_of(document: Mapping[str, object]) -> Claim | None:
    """Returns the name and namespace of an invalid Secret, or None if its name is unreadable."""
    metadata = document.get("metadata")
    if not isinstance(metadata, dict) or is_malformed_list(document):
        return None
    name, namespace = metadata.get("name"), metadata.get("namespace")
    if not isinstance(name, str) or not is_object_name(name):
        return None
    if namespace not in (None, "") and not (
        isinstance(namespace, str) and is_namespace_name(namespace)
    ):
        return Claim(text_of(name), None, anywhere=True)
    namespace = text_of(namespace) if namespace else None
    if _has_stray_placement(document, metadata):
        return Claim(text_of(name), namespace, anywhere=True)
    with suppress(Unreadable):
        placement = placement_of(metadata.get("annotations") or {})
        return Claim(text_of(name), namespace, placement.fans_out, placement.clusters)
    return Claim(text_of(name), namespace, anywhere=True)


def _has_stray_placement(document: Mapping[str, object], metadata: Mapping[str, object]) -> bool:
    """Whether a misspelt or misindented field may mean namespaces other than those it seems to."""
    strays = [str(key).lower() for key in (*document, *metadata) if key not in _USUAL_FIELDS]
    if not metadata.get("namespace") and (
        "namespace" in document or (strays and get_close_matches("namespace", strays))
    ):
        return True
    annotations = metadata.get("annotations")
    mappings = [document]
    for mapping in mappings:
        if any(str(key).startswith(_FAN_OUT) for key in mapping):
            return True
        mappings += (
            it for it in mapping.values() if isinstance(it, dict) and it is not annotations
        )
    return False


def fault_of(
    path: str, error: Unreadable, text: str = "", file: sops.SopsFile | None = None
) -> Fault:
    """Returns the fault of a file that was not read (no text), parsed (no file) or decrypted."""
    documents = secrets_among(file.visible()) if file else []
    claims = [claim_of(document) for document in documents]
    sealed = any(isinstance(document.get("kind"), Ciphertext) for document in documents)
    trusted = isinstance(error, ValuesUnknown) and all(claims) and not sealed
    names = frozenset(_NAME.findall(text))
    return Fault(
        Problem(path, str(error)),
        claims=tuple(filter(None, claims)),
        opaque=not trusted,
        mentions=names if names and "ENC[" not in names else None,
    )
