"""Validates one Secret manifest, and turns it into a definition.

The API server quotes values in some of its refusals, so all that it checks is checked here first.
"""

import base64
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches

from reconciler.definitions import annotations as steering
from reconciler.definitions.contents import Contents, Definition, Document, Fault
from reconciler.definitions.detect import (
    ENVELOPE,
    SECTIONS,
    claim_of,
    is_malformed_list,
    may_be_cut_short,
)
from reconciler.model import identity
from reconciler.model.errors import Code, Problem, Unreadable
from reconciler.model.identity import OwnerReference
from reconciler.model.marks import LAST_APPLIED
from reconciler.model.references import referenced_keys
from reconciler.model.value import (
    Ciphertext,
    ClearValue,
    Respelled,
    SealedValue,
    SecretText,
    Value,
)

_FIELDS = ("apiVersion", "kind", "metadata", "type", "immutable", "data", "stringData")
_METADATA_FIELDS = ("name", "namespace", "labels", "annotations", "ownerReferences")
# An exported manifest has these. They are the server's, and are dropped.
_SERVER_FIELDS = (
    "creationTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
)
_OWNER_FIELDS = ("apiVersion", "kind", "name", "uid", "controller", "blockOwnerDeletion")
_API_VERSION = re.compile(r"(?:[a-z0-9][-a-z0-9.]*/)?[a-z0-9]+")
_BASE64 = re.compile(rb"[A-Za-z0-9+/]*={0,2}")  # Python's own check lets stray padding pass.
_CIPHERTEXT = re.compile(rb"ENC\[AES256_GCM,data:[^,]*,iv:[\w+/]{43}=,tag:[\w+/]{22}==,type:")
_SOPS_KEY = re.compile(r"sops_(?:mac|lastmodified|\w+__list_\d+__\w+)")
_RESPELLED = (
    "is a date without quotes, which sops rewrites as a timestamp; "
    "edit the file with sops, and write the value again in quotes"
)
_EMPTY: Mapping[str, str] = {}


class _InClear(Unreadable):
    code = Code.PLAINTEXT


def define(documents: Iterable[Document], *, allow_plaintext: bool) -> Contents:
    definitions: list[Definition] = []
    faults: list[Fault] = []
    warnings: list[Problem] = []
    for document in documents:
        notes: list[str] = []
        try:
            definitions.append(_definition(document, allow_plaintext, notes))
        except Unreadable as error:
            claim = claim_of(document.body)
            problem = Problem.about(claim.name if claim else None, document.file, error, error.code)
            opaque = not claim or may_be_cut_short(document.body)
            faults.append(Fault(problem, (claim,) if claim else (), opaque=opaque, invalid=True))
        else:
            name = definitions[-1].name
            warnings += (Problem.about(name, document.file, note) for note in notes)
    return Contents(tuple(definitions), tuple(faults), tuple(warnings))


def _definition(document: Document, allow_plaintext: bool, notes: list[str]) -> Definition:
    body = document.body
    if isinstance(kind := body.get("kind"), str) and kind.startswith(ENVELOPE):
        raise Unreadable("its `kind` is ciphertext, but the file has no sops block; restore it")
    if kind != "Secret" or body.get("apiVersion") != "v1":
        if is_malformed_list(body):
            raise Unreadable("a list of Secrets must have `kind: List`, with them under `items`")
        raise Unreadable("it must have `apiVersion: v1` and `kind: Secret`")
    _known_fields(body, "", _FIELDS)
    metadata = _mapping(body.get("metadata"), "metadata")
    _known_fields(metadata, "metadata.", _METADATA_FIELDS + _SERVER_FIELDS)
    name, namespace = _identity(metadata)
    labels = _labels(metadata)
    annotations = _annotations(metadata, notes)
    steering.check_spelling(labels, annotations)
    immutable = body.get("immutable")
    if not isinstance(immutable, bool | None):
        raise Unreadable("`immutable` must be true or false, without quotes")
    settings = steering.steering_of(labels, annotations)
    return Definition(
        file=document.file,
        name=name,
        namespace=namespace,
        type=_text(body.get("type"), "type") or None,
        immutable=immutable,
        data=_data(body, allow_plaintext, bool(settings.substitute_from)),
        labels=labels,
        annotations={k: v for k, v in annotations.items() if not steering.is_steering(k)} or _EMPTY,
        owners=_owners(metadata.get("ownerReferences")),
        placement=steering.placement_of(annotations),
        steering=settings,
        other_files=document.other_files,
        key_files=document.key_files,
    )


def _identity(metadata: Mapping[str, object]) -> tuple[str, str | None]:
    name = _text(metadata.get("name"), "metadata.name")
    if not identity.is_object_name(name):
        raise Unreadable(
            "metadata.name must be 1 to 253 lower-case letters, digits, '-' or '.', "
            "with a letter or digit at each end"
        )
    namespace = _text(metadata.get("namespace"), "metadata.namespace")
    if namespace and not identity.is_namespace_name(namespace):
        raise Unreadable("metadata.namespace must be at most 63 lower-case letters, digits or '-'")
    return name, namespace or None


def _labels(metadata: Mapping[str, object]) -> Mapping[str, str]:
    labels = _text_map(metadata.get("labels"), "metadata.labels")
    for key, value in labels.items():
        if not identity.is_label_key(key):
            raise Unreadable(f"metadata.labels: {_quoted(key)} is not a valid name; rename it")
        if not isinstance(value, Ciphertext) and not identity.is_label_value(value):
            raise Unreadable(
                f"metadata.labels.{key} must be at most 63 letters, digits, '-', '_' or '.', "
                "with a letter or digit at each end"
            )
    return labels or _EMPTY


def _annotations(metadata: Mapping[str, object], notes: list[str]) -> dict[str, str]:
    annotations = _text_map(metadata.get("annotations"), "metadata.annotations")
    for key in annotations:
        if not identity.is_label_key(key.lower()):
            raise Unreadable(f"metadata.annotations: {_quoted(key)} is not a valid name; rename it")
    if annotations.pop(LAST_APPLIED, None):
        notes.append(
            f"the annotation {LAST_APPLIED} is not applied. It can hold the values in clear: "
            "remove it, and rotate them if so"
        )
    return annotations


def _data(body: Mapping[str, object], allow_plaintext: bool, is_derived: bool) -> dict[str, Value]:
    data: dict[str, Value] = {}
    for section in SECTIONS:  # On a shared key, stringData wins.
        for key, given in _mapping(body.get(section), section).items():
            if not identity.is_data_key(key):
                raise Unreadable(
                    f"{section}: the key {_quoted(key)} is not valid; "
                    "use letters, digits, '-', '_' and '.'"
                )
            try:
                if _SOPS_KEY.fullmatch(key):
                    raise ValueError("is SOPS metadata, left by a file that was not decrypted")
                data[key] = _value(given, section == "data")
            except ValueError as error:
                raise Unreadable(f"{section}.{key} {error}") from None
            if given and not isinstance(given, SecretText | Ciphertext):
                data[key] = ClearValue(content := data[key].reveal())
                if not (allow_plaintext or (is_derived and referenced_keys(content))):
                    raise _never_encrypted(f"{section}.{key}", str(given))
    return data


def _never_encrypted(field: str, text: str) -> Unreadable:
    if "${" in text:  # With `allow_plaintext`, the placeholder itself would be written.
        return Unreadable(
            f"{field} was never encrypted, and holds a ${{...}} placeholder; that is filled in "
            "only with the annotation substitute-from, or by Flux's `postBuild` in a layer with "
            "`follow: flux`"
        )
    return _InClear(
        f"{field} was never encrypted; encrypt the file with sops and check that its rule covers "
        "this key, or set `allow_plaintext: true`"
    )


def _value(given: object, is_base64: bool) -> Value:
    if isinstance(given, Ciphertext):
        return SealedValue(given.encode())
    if given is None:
        raise ValueError('has no value; write "" for an empty one')
    if isinstance(given, Respelled):
        raise ValueError(_RESPELLED)
    if not isinstance(given, str):
        raise ValueError("is not text; edit the file with sops and put the value in quotes")
    try:
        content = given.encode("utf-8", "surrogateescape")
    except UnicodeError:
        raise ValueError("holds half of a surrogate pair; write the whole character") from None
    if is_base64 and not _CIPHERTEXT.search(content):
        content = content.translate(None, b"\r\n")
        if len(content) % 4 or not _BASE64.fullmatch(content):
            raise ValueError("is not base64; encode it, or move it under stringData")
        content = base64.b64decode(content)
    if _CIPHERTEXT.search(content) or (type(given) is str and given.startswith(ENVELOPE)):
        raise ValueError(
            "is still SOPS ciphertext: the file has lost its sops block, or the value was "
            "encrypted twice; restore the file, or set the value again with sops"
        )
    return Value(content)


def _owners(given: object) -> tuple[OwnerReference, ...]:
    if given is None:
        return ()
    if not isinstance(given, list):
        raise Unreadable("metadata.ownerReferences must be a list")
    owners = [_owner(item, f"metadata.ownerReferences[{i}]") for i, item in enumerate(given)]
    if len({owner.id for owner in owners}) < len(owners):
        raise Unreadable("metadata.ownerReferences names one owner twice; keep one entry")
    return tuple(owners)


def _owner(given: object, field: str) -> OwnerReference:
    entry = _mapping(given, field)
    _known_fields(entry, field + ".", _OWNER_FIELDS)
    version, kind, name = (_text(entry.get(key), f"{field}.{key}") for key in _OWNER_FIELDS[:3])
    if not (_API_VERSION.fullmatch(version) and kind.isalnum() and name.strip(".")):
        raise Unreadable(f"{field} needs a valid apiVersion, kind and name")
    flags = [entry.get(key) or False for key in ("controller", "blockOwnerDeletion")]
    if not all(isinstance(flag, bool) for flag in flags):
        raise Unreadable(f"{field}: controller and blockOwnerDeletion must be true or false")
    return OwnerReference(version, kind, name, bool(flags[0]), bool(flags[1]))


def _known_fields(mapping: Mapping[str, object], parent: str, known: tuple[str, ...]) -> None:
    for key in mapping:
        if key not in known:
            nearest = get_close_matches(key, known, n=1)
            remedy = (
                f"did you mean {nearest[0]}?" if nearest else "remove it, or check its indentation"
            )
            raise Unreadable(f"the field {_quoted(parent + key)} is not supported; {remedy}")


def _mapping(given: object, field: str) -> Mapping[str, object]:
    if given is None:
        return {}
    if not isinstance(given, dict):
        raise Unreadable(f"{field} must be a mapping; check its indentation")
    if not all(isinstance(key, str) for key in given):
        raise Unreadable(f"{field} has a key that is not text; put it in quotes")
    return given


def _text_map(given: object, field: str) -> dict[str, str]:
    entries = _mapping(given, field).items()
    return {key: _text(text, f"{field}.{identity.name_part(key)}") for key, text in entries}


def _text(given: object, field: str) -> str:
    if given is None:
        return ""
    if not isinstance(given, str):
        raise Unreadable(f"{field} is not text; put it in quotes")
    if isinstance(given, Ciphertext):
        return given
    # A full timestamp means the same after sops. A date alone gains this time.
    if isinstance(given, Respelled) and given.endswith("T00:00:00Z"):
        raise Unreadable(f"{field} {_RESPELLED}")
    try:
        content = given.encode()
    except UnicodeError:
        raise Unreadable(f"{field} is not valid UTF-8; type it again") from None
    if _CIPHERTEXT.search(content):
        raise Unreadable(f"{field} is still SOPS ciphertext; restore the file's sops block")
    return content.decode()


def _quoted(key: str) -> str:
    if isinstance(key, SecretText):
        return "from an encrypted variable"
    return f'"{identity.name_part(key)}"'
