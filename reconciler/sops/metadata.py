"""The `sops` block of a file: its wrapped keys, its MAC and its rule."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from reconciler.formats.scalars import rfc3339
from reconciler.model import limits
from reconciler.model.errors import Unreadable
from reconciler.sops.selection import Selection, read_selection

# Each kind of key, in the order that sops tries them, with the fields that name one.
KINDS = {
    "age": ("recipient",),
    "pgp": ("fp",),
    "kms": ("arn", "role", "aws_profile"),
    "gcp_kms": ("resource_id",),
    "hckms": ("key_id",),
    "azure_kv": ("vault_url", "name", "version"),
    "hc_vault": ("vault_address", "engine_path", "key_name"),
}
_SOPS_FIELDS = frozenset({"mac", "lastmodified", "key_groups", *KINDS})
_FRACTION = re.compile(r"\.\d+")
MAX_KEYS = 1000

Recipients = tuple[frozenset[tuple[str, str]], ...]
"""Key groups, each a set of (kind, id)."""


class WrappedKey(NamedTuple):
    """The data key, or a share of it, as encrypted for one recipient."""

    kind: str
    names: tuple[str, ...]
    """The values of this kind's fields in `KINDS`."""
    enc: str
    context: tuple[tuple[str, str], ...] = ()

    @property
    def id(self) -> str:
        return key_id(self.kind, *self.names)


class Lock(NamedTuple):
    """A file's wrapped keys. The data key needs one key from each of `threshold` groups."""

    groups: tuple[tuple[WrappedKey, ...], ...]
    threshold: int

    @property
    def recipients(self) -> Recipients:
        return tuple(frozenset((key.kind, key.id) for key in group) for group in self.groups)


class Metadata(NamedTuple):
    lock: Lock
    mac: str
    last_modified: str
    selection: Selection
    mac_only_encrypted: bool
    block: Mapping[str, Any]

    def __reduce__(self) -> tuple[object, ...]:
        return read_metadata, (self.block,)  # A selection holds functions.


def key_id(kind: str, *names: str) -> str:
    """Returns a key's normalised id, which is the same in a file and in a .sops.yaml."""
    first = names[0].strip()
    match kind:
        case "age":
            return " ".join(first.split()[:2])  # An SSH key's comment is no part of it.
        case "pgp":
            return first.replace(" ", "").upper()
        case "kms":
            return f"{first}+{names[1]}" if names[1] else first
        case "azure_kv":
            return f"{first.rstrip('/')}/keys/{names[1]}"  # A rule may leave the version open.
        case "hc_vault":
            return f"{first.rstrip('/')}/v1/{names[1].strip('/')}/keys/{names[2]}"
    return first


def is_metadata(block: object) -> bool:
    """Whether this is a real sops block. Other tools' settings have keys named `sops` too."""
    return isinstance(block, dict) and not _SOPS_FIELDS.isdisjoint(block)


def read_metadata(block: Mapping[str, Any]) -> Metadata:
    mac, written = block.get("mac"), block.get("lastmodified")
    if not isinstance(mac, str) or not mac:
        raise damaged("has no mac")
    modified = rfc3339(written) if isinstance(written, str) else None
    if modified is None:
        raise damaged("has no valid lastmodified")
    return Metadata(
        _read_lock(block),
        mac,
        _FRACTION.sub("", modified),
        read_selection(block),
        block.get("mac_only_encrypted") in (True, "true"),
        block,
    )


def damaged(fault: str) -> Unreadable:
    return Unreadable(f"its sops block {fault}; restore the file from git's history")


def _read_lock(block: Mapping[str, Any]) -> Lock:
    if group := _read_group(block):
        groups: tuple[tuple[WrappedKey, ...], ...] = (group,)
    else:
        groups = tuple(map(_read_group, _mappings(block, "key_groups")))
    if not any(groups):
        raise damaged("names no keys")
    if sum(map(len, groups)) > MAX_KEYS:
        raise Unreadable(f"its sops block names more than {MAX_KEYS:,} keys; use fewer")
    if len(groups) == 1:
        return Lock(groups, 1)
    threshold = str(block.get("shamir_threshold") or len(groups))
    if threshold not in map(str, range(2, len(groups) + 1)):
        raise damaged("has a shamir_threshold that its key groups cannot meet")
    return Lock(groups, int(threshold))


def _read_group(group: Mapping[str, Any]) -> tuple[WrappedKey, ...]:
    return tuple(
        [
            _read_key(kind, entry)
            for kind in KINDS
            if kind in group
            for entry in _mappings(group, kind)
        ]
    )


def _read_key(kind: str, entry: Mapping[str, Any]) -> WrappedKey:
    enc, context = entry.get("enc") or "", entry.get("context") or {}
    if not isinstance(enc, str) or not isinstance(context, dict):
        raise damaged(f"has a malformed entry under {kind}")
    if kind == "age" and len(enc) > limits.AGE_KEY_CHARACTERS:
        raise damaged(f"has an age entry of more than {limits.AGE_KEY_CHARACTERS:,} characters")
    names = tuple([str(entry.get(field) or "") for field in KINDS[kind]])
    return WrappedKey(kind, names, enc, tuple([(k, str(v)) for k, v in context.items()]))


def _mappings(parent: Mapping[str, Any], name: str) -> list[dict[str, Any]]:
    entries = parent.get(name) or []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise damaged(f"has something other than a list of entries under {name}")
    return entries
