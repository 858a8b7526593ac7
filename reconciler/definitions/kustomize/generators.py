"""`secretGenerator` and `configMapGenerator`, and how generated objects meet earlier ones."""

import base64
import posixpath
from dataclasses import replace

from reconciler.definitions.detect import claim_of
from reconciler.definitions.kustomize.dotenv import (
    Dialect,
    is_quoted,
    kustomize_dialect,
    read_variables,
)
from reconciler.definitions.kustomize.fields import Broken, Field
from reconciler.definitions.kustomize.kustomization import Kustomization
from reconciler.definitions.kustomize.reader import Reader
from reconciler.definitions.kustomize.resources import (
    SECRET,
    SECTIONS,
    Kind,
    PendingFault,
    Resource,
    ResourceSet,
    size_of,
)
from reconciler.definitions.kustomize.stores import (
    parse_value,
    refuse_if_flux_differs,
    store_under_key,
    whole_value,
)
from reconciler.model.errors import Problem
from reconciler.model.identity import is_data_key
from reconciler.model.value import Ciphertext, SecretText, text_of
from reconciler.sops.file import Store, store_for

_FIELDS = ("name", "namespace", "behavior", "type", "options", "literals", "files", "envs", "env")
_OPTIONS = ("labels", "annotations", "disableNameSuffixHash", "immutable")
_LINE = 70  # Kustomize wraps base64 at this width, and hashes the line breaks too.


def generate(
    entry: Field, kustomization: Kustomization, resources: ResourceSet, reader: Reader
) -> None:
    reader.steps.spend()
    if not (name := entry["name"].text()):
        raise entry.error("needs a name")
    try:
        resource = _described(entry.only(*_FIELDS), kustomization.generator_options, reader.kind)
    except Broken as error:  # Its namespace and behavior are in doubt.
        resources.report(PendingFault(error.problem, opaque=True), resources.named(name))
        return
    reader.trace.created(resource)
    try:
        resource.body = {**resource.body, "data": _data(entry, kustomization, resource, reader)}
    except Broken as error:
        resources.report(PendingFault(error.problem), [resource])
    absorb(resource, resources, reader)


def _described(entry: Field, common: Field, kind: Kind) -> Resource:
    options = [common.only(*_OPTIONS), entry["options"].only(*_OPTIONS)]
    metadata = {
        "name": entry["name"].text(),
        "namespace": entry["namespace"].text(),
        **{key: options[0][key].texts() | options[1][key].texts() for key in _OPTIONS[:2]},
    }
    body: dict[str, object] = {"apiVersion": "v1", "kind": kind.name, "metadata": metadata}
    if kind == SECRET:
        body["type"] = entry["type"].text() or "Opaque"
    if any(each["immutable"].flag() for each in options):
        body["immutable"] = True
    return Resource(
        entry.file,
        body,
        hashed=not any(each["disableNameSuffixHash"].flag() for each in options),
        behavior=behavior_of(entry["behavior"].text()),
    )


def behavior_of(given: object) -> str:
    """Any other word means `create`. One that cannot be read may be either."""
    if isinstance(given, Ciphertext):
        return "merge"
    return text_of(given) if given in ("merge", "replace") else ""


def _data(
    entry: Field, kustomization: Kustomization, resource: Resource, reader: Reader
) -> dict[str, str]:
    folder = kustomization.folder
    pairs: list[tuple[str, str]] = []
    for source in [*entry["envs"], *filter(None, [entry["env"]])]:
        path = reader.locate(source, folder)
        pairs += env_pairs(path, "dotenv", kustomize_dialect, resource, reader)
    for literal in entry["literals"]:
        key, sign, value = literal.text().partition("=")
        if not sign or not is_data_key(key):
            raise literal.error(
                "must be KEY=VALUE, with a key of letters, digits, '-', '_' and '.'"
            )
        reader.visits.spend()
        reader.value_bytes.spend(len(value))
        pairs.append((key, value[1:-1] if is_quoted(value) else value))
    pairs += (file_pair(source, folder, resource, reader, by_key=True) for source in entry["files"])
    data: dict[str, str] = {}
    for key, value in pairs:
        if key in data:
            raise entry.error(f"gives the key {key} twice; keep one of them")
        data[key] = encoded(value, wrap=True) if reader.kind == SECRET else value
    return data


def env_pairs(
    path: str, store: Store, dialect: Dialect, resource: Resource, reader: Reader
) -> list[tuple[str, str]]:
    variables = reader.load(
        path,
        dialect,
        lambda raw: read_variables(reader.files, parse_value(store, path, raw), raw, dialect),
    )
    for warning in variables.warnings:
        reader.warn(path, warning)
    reader.visits.spend(len(variables.values))
    reader.value_bytes.spend(sum(map(len, variables.values.values())))
    resource.other_files[path] = None
    resource.key_files |= dict.fromkeys(variables.values, path)
    return list(variables.values.items())


def file_pair(
    source: Field, folder: str, resource: Resource, reader: Reader, *, by_key: bool
) -> tuple[str, str]:
    """The key and value of `KEY=PATH` or `PATH`. With `by_key`, the key may decide the store."""
    *named, given = source.text().split("=")
    key = named[0] if named else posixpath.basename(given)
    if len(named) > 1 or not is_data_key(key):
        raise source.error(
            "must be PATH or KEY=PATH, with a key of letters, digits, '-', '_' and '.'"
        )
    path = reader.locate(replace(source, value=given), folder)

    def read(raw: bytes) -> str:
        store = store_under_key(key, path, raw) if by_key else store_for(path)
        file = parse_value(store, path, raw)
        if file and by_key:
            refuse_if_flux_differs(key, file)
        return whole_value(reader.files, file, raw)

    resource.other_files[path] = None
    resource.key_files[key] = path
    value = reader.load(path, ("value", key if by_key else None), read)
    reader.value_bytes.spend(len(value))
    return key, value


def encoded(value: str, *, wrap: bool) -> str:
    """The value in base64, still marked with where it came from."""
    if isinstance(value, Ciphertext):
        return value
    text = base64.b64encode(value.encode("utf-8", "surrogateescape")).decode()
    if wrap and len(text) > _LINE:
        text = "".join(text[start : start + _LINE] + "\n" for start in range(0, len(text), _LINE))
    return SecretText(text) if isinstance(value, SecretText) else text


def absorb(new: Resource, resources: ResourceSet, reader: Reader) -> None:
    """Add a generated Secret, or merge it into or put it in place of the one that it names."""
    matches = resources.find(new.id, until_clash=True)
    reader.visits.spend(size_of(new.body) + sum(size_of(each.body) for each in matches))
    if len(matches) == 1 and new.behavior:
        if reader.options.is_followed and new.behavior == "merge":
            _drop_string_data(matches[0], new, reader)
        _combine(matches[0], new)
        reader.trace.merged(matches[0], new)
        return
    if matches:
        resources.clash([*matches, new])
    elif new.behavior and resources.gaps:  # What it was meant to meet may be hidden there.
        new.block(resources.gaps[0])
    elif new.behavior and resources.has_remote:
        new.merges_into_remote = True
    resources.add(new)


def _drop_string_data(old: Resource, new: Resource, reader: Reader) -> None:
    """Kustomize loses the base's stringData in a merge, so Flux and Argo CD do not deliver it."""
    given = {key for section in SECTIONS for key in new.body.get(section) or ()}
    if not given.issuperset(old.body.get("stringData") or ()) and (claim := claim_of(new.body)):
        message = (
            f"merging drops the stringData of {old.file}, as kustomize does; "
            "to keep those keys, move them to `data`"
        )
        reader.add_warning(Problem.about(claim.name, new.file, message))
    old.body = {key: value for key, value in old.body.items() if key != "stringData"}


def _combine(old: Resource, new: Resource) -> None:
    body = dict(new.body)
    body["metadata"] = {
        **body["metadata"],
        "name": old.body["metadata"]["name"],
        "namespace": old.body["metadata"].get("namespace"),
        **{key: {**old.marks(key), **new.marks(key)} for key in ("labels", "annotations")},
    }
    if new.behavior == "merge":
        data, text = (body.pop(section, None) or {} for section in SECTIONS)
        # Kustomize drops the base's stringData here. Kept, it must not outrank the new data.
        kept = {k: v for k, v in (old.body.get("stringData") or {}).items() if k not in data}
        merged = {"data": {**(old.body.get("data") or {}), **data}, "stringData": kept | text}
        body |= {section: values for section, values in merged.items() if values}
    elif old.behavior:
        old.behavior = "replace"
    old.remember_marks()
    old.body = body
    old.hashed &= new.hashed
    old.faults += new.faults
    old.other_files |= {new.file: None, **new.other_files}
    keys = [key for section in SECTIONS for key in new.body.get(section) or ()]
    old.key_files |= {key: new.key_files.get(key, new.file) for key in keys}
