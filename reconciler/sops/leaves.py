"""The encrypted values of a file that is being edited: decrypts them, and encrypts them again."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from reconciler.formats.scalars import Timestamp, rfc3339
from reconciler.formats.yaml_edit import Address, Comments, same
from reconciler.model.errors import Unreadable
from reconciler.sops import layout
from reconciler.sops.file import Store
from reconciler.sops.metadata import Metadata
from reconciler.sops.selection import compile_regex
from reconciler.sops.values import ENVELOPE, NONCE_BYTES, Cipher, mac_bytes, nonce_of
from reconciler.sops.wording import shown

# The start of a value's nonce is its version: it changes when the value does, survives a new data
# key, and is random, so it tells nothing of the value.
VERSION_BYTES = 15
_TYPES = {bool: "bool", int: "int", float: "float", Timestamp: "time"}


@dataclass(frozen=True, slots=True, repr=False)
class Encrypted:
    """A value that must not be written in clear. Two are equal if their plaintexts are."""

    content: bytes
    type: str = "str"
    ciphertext: str = field(default="", compare=False)  # As it was read, from any file.

    @classmethod
    def of(cls, value: object) -> "Encrypted":
        text = rfc3339(value) if isinstance(value, Timestamp) else value
        return cls(mac_bytes(text), _TYPES.get(type(value), "str"))


class InClear(Unreadable):
    """The file's rule does not encrypt the field that a secret value was given to."""


def version_of(ciphertext: str) -> str | None:
    envelope = ENVELOPE.match(ciphertext)
    return envelope[2][: VERSION_BYTES * 4 // 3] if envelope else None


def decrypt_leaves(node: Any, cipher: Cipher, place: str = "") -> Any:
    """Copies a verified document, with `Encrypted` in place of each ciphertext."""
    if isinstance(node, dict):
        return {key: decrypt_leaves(it, cipher, f"{place}{key}:") for key, it in node.items()}
    if isinstance(node, list):
        return [decrypt_leaves(item, cipher, place) for item in node]
    envelope = ENVELOPE.match(node) if isinstance(node, str) else None
    content = cipher.open(envelope, place) if envelope else None
    return Encrypted(content, envelope[4], node) if envelope and content is not None else node


def encrypted_leaves(node: object, place: str = "") -> Iterator[tuple[str, str]]:
    """Yields each ciphertext of a document as written, with its place."""
    for leaf, where in _nodes(node, place):
        if isinstance(leaf, str) and (envelope := ENVELOPE.match(leaf)):
            yield envelope[0], where


def places(documents: list[object]) -> list[str]:
    """Every place that a comment may be encrypted at, the likeliest first."""
    nodes = sorted(_nodes(documents, ""), key=lambda it: not isinstance(it[0], dict | list))
    return list(dict.fromkeys(place or ":" for _, place in nodes))


def _nodes(node: object, place: str) -> Iterator[tuple[object, str]]:
    yield node, place
    if isinstance(node, dict):
        for key, child in node.items():
            yield from _nodes(child, f"{place}{key}:")
    elif isinstance(node, list):
        for child in node:
            yield from _nodes(child, place)


class LeafEncrypter:
    """Turns edited documents into documents as written, by the file's rule."""

    def __init__(self, store: Store, text: str, comments: Mapping[Address, Comments]) -> None:
        self.comments = dict(comments)  # To write. A rule that goes by comments may add some.
        self.dropped: dict[Address, Comments] = {}  # Or they would select the next entry.
        self._store, self._text = store, text

    @cached_property
    def _present(self) -> dict[Address, Comments]:
        return layout.comments(self._store, self._text)

    def encrypt(
        self, document: object, old: object, position: int, metadata: Metadata, cipher: Cipher
    ) -> Any:
        """`old` is the document as it is written now."""
        at_root, matches = metadata.selection

        def walk(node: Any, old: Any, address: Address, place: str, selected: bool | None) -> Any:
            if isinstance(node, dict):
                old = old if isinstance(old, dict) else {}
                if at_root is None:
                    self.dropped |= {(*address, it): Comments() for it in old if it not in node}
                copy = {}
                for key, child in node.items():
                    below = not selected if selected is at_root and matches(key) else selected
                    copy[key] = walk(child, old.get(key), (*address, key), f"{place}{key}:", below)
                return copy
            if isinstance(node, list):
                olds = dict(enumerate(old)) if isinstance(old, list) else {}
                return [
                    walk(item, olds.get(at), (*address, at), place, selected)
                    for at, item in enumerate(node)
                ]
            if node in (None, "", Encrypted(b"")):
                return None if node is None else ""
            if selected is None:
                selected = self._selected_by_comment(node, old, address, metadata)
            return _leaf(node, old, place, selected, cipher)

        return walk(document, old, (position,), "", at_root)

    def _selected_by_comment(
        self, node: object, old: object, address: Address, metadata: Metadata
    ) -> bool:
        was_encrypted = isinstance(old, str) and ENVELOPE.match(old) is not None
        if isinstance(node, Encrypted) and was_encrypted:
            return True
        if old not in (None, "") and address not in self.comments:
            return was_encrypted
        encrypting = metadata.block.get("encrypted_comment_regex")
        pattern = str(encrypting or metadata.block["unencrypted_comment_regex"])
        matches = compile_regex(pattern) or (lambda _: False)
        for length in range(2, len(address) + 1):
            found = self.comments.get(address[:length]) or self._present.get(address[:length])
            if found and any(matches(it[1:]) for it in (*found.above, found.beside) if it):
                return bool(encrypting)
        marker = re.sub(r"^\^|\$$", "", pattern)
        can_mark = self._store in {"yaml", "dotenv"} and isinstance(address[-1], str)
        if encrypting and isinstance(node, Encrypted) and can_mark and matches(marker):
            self.comments[address] = Comments((f"#{marker}",))
            return True
        return not encrypting


def _leaf(node: object, old: object, place: str, selected: bool, cipher: Cipher) -> object:
    if isinstance(node, Encrypted) and not selected:
        field_name = shown(place.removesuffix(":").replace(":", "."))
        raise InClear(f"its sops rule would leave {field_name} in clear")
    if not selected:
        return node
    if not isinstance(node, Encrypted):
        if same(node, old):  # A comment in a list that cannot be decrypted, which sops keeps too.
            return node
        node = Encrypted.of(node)
    own = ENVELOPE.match(node.ciphertext)
    for envelope in (own, ENVELOPE.match(old) if isinstance(old, str) and not own else None):
        if envelope and envelope[4] == node.type and cipher.open(envelope, place) == node.content:
            return envelope.string
    # Never the whole nonce: whoever wrote the other file could choose one that this key has used.
    version = nonce_of(own)[:VERSION_BYTES] if own else b""
    nonce = version + os.urandom(NONCE_BYTES - len(version))
    return cipher.encrypt(node.content, node.type, place, nonce)
