"""Decides from two ciphertexts, without a key, whether their values differ.

While a file keeps its data key, sops keeps the ciphertext of each value that stays. So within one
data key a new ciphertext means a new value; across two it means nothing.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from reconciler.definitions.files import Files
from reconciler.definitions.kustomize.stores import parse_encrypted
from reconciler.model.errors import Unreadable
from reconciler.model.value import SealedValue, Value
from reconciler.sops.leaves import encrypted_leaves, version_of


class KeyGroup(NamedTuple):
    """The values that one data key encrypts, and the encrypted copies of that key."""

    values: Mapping[Value, str | None]  # Each with its version.
    wrapped_keys: frozenset[str]


class Ciphertexts:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._key_groups: dict[str, list[KeyGroup]] = {}

    def key_group(self, path: str, value: Value) -> KeyGroup | None:
        if path not in self._key_groups:
            self._key_groups[path] = list(self._read(path))
        return next((it for it in self._key_groups[path] if value in it.values), None)

    def _read(self, path: str) -> Iterator[KeyGroup]:
        (raw,) = self._files.read([path])
        if isinstance(raw, Unreadable):
            return
        with suppress(Unreadable):
            file = self._files.amendments.sealed(parse_encrypted(path, raw))
            for metadata, positions in file.parts:
                leaves = encrypted_leaves([file.trees[position] for position in positions])
                values: dict[Value, str | None] = {
                    SealedValue(it.encode(errors="replace")): version_of(it) for it, _ in leaves
                }
                keys = frozenset(key.enc for group in metadata.lock.groups for key in group)
                yield KeyGroup(values, keys)


def surely_differs(new_value: Value, old: KeyGroup | None, new: KeyGroup | None) -> bool:
    # Equal values under one key name in two documents come to share one of their ciphertexts.
    # An amendment's value keeps its version, but not its ciphertext, when it is folded.
    if not old or not new or new.values.get(new_value) in old.values.values():
        return False
    return bool(old.wrapped_keys & new.wrapped_keys or old.values.keys() & new.values.keys())
