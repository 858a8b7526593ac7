"""Makes a server-side apply remove exactly what was planned.

The server drops a field that we leave out only if we alone own it, and it drops every such field.
So before an apply we become the sole owner of what must go, and cease to own what must stay.
"""

import copy
import json
from collections.abc import Iterator
from functools import lru_cache

from reconciler.cluster.api import Object
from reconciler.model.marks import FIELD_MANAGER
from reconciler.model.observed import Part

# The server's own name for the holder of fields that nobody is known to have written.
_UNKNOWN_MANAGER = "before-first-apply"
_TOP_FIELDS = ("type", "immutable")
_METADATA_MAPS = ("labels", "annotations")
_OWNERS = "ownerReferences"


def is_ours(entry: Object) -> bool:
    return entry.get("manager") == FIELD_MANAGER and entry.get("operation") == "Apply"


def parts_of(entry: Object) -> frozenset[Part]:
    fields = entry.get("fieldsV1") or {}
    metadata = fields.get("f:metadata") or {}
    sections = [metadata.get(f"f:{name}") or () for name in (*_METADATA_MAPS, _OWNERS)]
    return _parts(tuple(fields), tuple(fields.get("f:data") or ()), *map(tuple, sections))


def parts_in(secret: Object) -> frozenset[Part]:
    """Returns the parts that a Secret, or the body of an apply, contains."""
    metadata = secret["metadata"]
    return frozenset(
        [
            *(Part("", name) for name in _TOP_FIELDS if name in secret),
            *(Part("data", key) for key in secret.get("data") or ()),
            *(Part(name, key) for name in _METADATA_MAPS for key in metadata.get(name) or ()),
            *(Part(_OWNERS, owner["uid"]) for owner in metadata.get(_OWNERS) or ()),
        ]
    )


def prepared(
    secret: Object, declared: frozenset[Part], doomed: frozenset[Part]
) -> list[Object] | None:
    """The managedFields under which applying `declared` removes `doomed` and nothing else.

    None if the present ones will do.
    """
    before: list[Object] = secret["metadata"].get("managedFields") or []
    entries = copy.deepcopy(before)
    present = parts_in(secret)
    ours = _entry(entries, FIELD_MANAGER, "Apply")
    others = [entry for entry in entries if entry is not ours]
    staying = present - declared - doomed
    for entry in others:
        for part in doomed & parts_of(entry):
            _disown(entry, part)
    for part in staying & parts_of(ours):
        _disown(ours, part)
    for part in (doomed & present) - parts_of(ours):
        _own(ours, part)
    # A key that nobody owns would go with the whole of `data`, if we declared no key.
    for part in staying.difference(*map(parts_of, others)):
        _own(_entry(entries, _UNKNOWN_MANAGER, "Update"), part)
    entries = [entry for entry in entries if entry.get("fieldsV1")]
    return None if entries == before else entries


@lru_cache(maxsize=512)  # Secrets of one shape share one set.
def _parts(top: tuple[str, ...], *sections: tuple[str, ...]) -> frozenset[Part]:
    parts = [Part("", name) for name in _TOP_FIELDS if f"f:{name}" in top]
    for section, names in zip(("data", *_METADATA_MAPS, _OWNERS), sections, strict=True):
        parts += (
            Part(section, json.loads(name[2:])["uid"] if section == _OWNERS else name[2:])
            for name in names
            if name != "."
        )
    return frozenset(parts)


def _entry(entries: list[Object], manager: str, operation: str) -> Object:
    for entry in entries:
        if (entry.get("manager"), entry.get("operation")) == (manager, operation):
            return entry
    entries.append(
        {"manager": manager, "operation": operation, "apiVersion": "v1", "fieldsType": "FieldsV1"}
    )
    return entries[-1]


def _path(part: Part) -> Iterator[str]:
    if part.section not in ("", "data"):
        yield "f:metadata"
    if part.section:
        yield f"f:{part.section}"
    is_owner = part.section == _OWNERS
    yield (
        "k:" + json.dumps({"uid": part.name}, separators=(",", ":"))
        if is_owner
        else f"f:{part.name}"
    )


def _own(entry: Object, part: Part) -> None:
    node = entry.setdefault("fieldsV1", {})
    for name in _path(part):
        node = node.setdefault(name, {})


def _disown(entry: Object, part: Part) -> None:
    def remove(node: Object, name: str, *rest: str) -> None:
        if rest and name in node:
            remove(node[name], *rest)
        # An empty parent would stand for ownership of the parent itself.
        if not rest or node.get(name) in ({}, {".": {}}):
            node.pop(name, None)

    remove(entry["fieldsV1"], *_path(part))
