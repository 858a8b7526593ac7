"""Writes SOPS files in process. Nothing here touches the disk.

    editor = Editor.open(file, decryptor)          # or Editor.create(path, store, rule)
    editor.documents[0]["stringData"]["a"] = Encrypted(b"new")   # same data key, new values
    editor.rewrap(rule.keys)                       # same data key, other recipients
    editor.rotate(rule.keys)                       # new data key
    raw = editor.save()

Comments, order and the ciphertext of the values that stay are kept. Every result is decrypted
again before it is returned. All methods raise `Unreadable`, and no message holds a value.
"""

import os
from codecs import BOM_UTF8
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reconciler.formats import yaml
from reconciler.formats.text import decode
from reconciler.formats.yaml_edit import Address, Comments, same
from reconciler.model.errors import Unreadable
from reconciler.sops import flat, layout, wrapping
from reconciler.sops.decryptor import Decryptor
from reconciler.sops.file import SopsFile, Store, parse
from reconciler.sops.leaves import LeafEncrypter, decrypt_leaves, encrypted_leaves, places
from reconciler.sops.metadata import Lock, Metadata, read_metadata
from reconciler.sops.rules import Rule
from reconciler.sops.tree import DecryptingWalk
from reconciler.sops.values import ENVELOPE, Cipher, nonce_of
from reconciler.sops.wording import not_encrypted

_KEY_BYTES = 32
_VERSION = "3.9.0"  # The first sops to know every field that we write.
_FLAT = ("dotenv", "ini")


@dataclass(slots=True, repr=False)
class Part:
    """Documents that share a data key and a MAC."""

    block: Mapping[str, Any]
    data_key: bytes
    positions: list[int]

    @property
    def metadata(self) -> Metadata:
        return read_metadata(self.block)


class Editor:
    """One file, decrypted. Change `documents` and `comments`, then `save`.

    In `documents`, encrypted values are `Encrypted`. A new `Encrypted` is refused where the file's
    rule would leave it in clear; any other new value is encrypted or not as the rule says.
    """

    def __init__(
        self, path: str, store: Store, text: str, parts: list[Part], gnupg_home: Path | None
    ) -> None:
        self.path, self.store, self.text, self.parts = path, store, text, parts
        self.documents: list[Any] = []
        self.comments: dict[Address, Comments] = {}  # Those that are to be replaced.
        self._gnupg_home = gnupg_home
        self._written: list[Any] = []  # The documents as `text` holds them.
        self._has_bom = self._has_crlf = False
        self._indent = 4

    @classmethod
    def open(cls, file: SopsFile, decryptor: Decryptor) -> "Editor":
        """Decrypts and verifies a file. Raises `NoKey` if no available key decrypts it."""
        if not file.encrypted:
            raise not_encrypted(file.path)
        file, keys = decryptor.unlock(file)
        parts = [
            Part(part.metadata.block, key, part.positions)
            for part, key in zip(file.parts, keys, strict=True)
        ]
        text = decode(file.raw)
        has_crlf = text.count("\r\n") == text.count("\n") > 0
        text = text.replace("\r\n", "\n") if has_crlf or file.store != "dotenv" else text
        # To sops, a dotenv file's BOM is part of its first name.
        if file.store == "dotenv" and "\ufeff" in "".join(_first_names(file)):
            text = f"\ufeff{text}"
        editor = cls(file.path, file.store, text, parts, decryptor.gnupg_home)
        editor._has_bom = file.store == "yaml" and file.raw.startswith(BOM_UTF8)
        editor._has_crlf = file.store == "yaml" and has_crlf
        editor._load(file)
        return editor

    @classmethod
    def create(
        cls, path: str, store: Store, rule: Rule, gnupg_home: Path | None = None
    ) -> "Editor":
        """A new file with one empty document. It needs only public keys."""
        data_key = os.urandom(_KEY_BYTES)
        fields = {"lastmodified": wrapping.now(), "mac": "-", **rule.options, "version": _VERSION}
        block = wrapping.with_keys(fields, data_key, rule.keys, gnupg_home)
        editor = cls(path, store, "", [Part(block, data_key, [0])], gnupg_home)
        editor.documents, editor._written, editor._indent = [{}], [None], rule.indent
        return editor

    def rewrap(self, keys: Lock) -> None:
        """Gives the same data key to other recipients, as `sops updatekeys` does."""
        for part in self.parts:
            part.block = wrapping.with_keys(part.block, part.data_key, keys, self._gnupg_home)

    def rotate(self, keys: Lock | None = None) -> None:
        """Encrypts everything with a new data key, for `keys` or else for the same recipients.

        As with `sops rotate`, each value keeps its nonce.
        """
        file = self._parse(self._render())
        for part in self.parts:
            old, part.data_key = Cipher(part.data_key), os.urandom(_KEY_BYTES)
            new, wanted = Cipher(part.data_key), keys or part.metadata.lock
            trees = [file.trees[position] for position in part.positions]
            known = {it: place for tree in trees for it, place in encrypted_leaves(tree)}
            self.text = _reencrypted(self.text, known, places(trees), old, new, keep_nonces=True)
            part.block = wrapping.with_keys(part.block, part.data_key, wanted, self._gnupg_home)
        self._load(file := self._parse(self.text))
        for part in self.parts:
            self._renew_mac(part, file.trees)

    def save(self) -> bytes:
        """Returns the file's new content."""
        text = self._render()
        file = self._parse(text)
        for part, written in zip(self.parts, file.parts, strict=True):
            walk = DecryptingWalk(written.metadata, Cipher(part.data_key))
            for position in written.positions:
                walk.copy(file.trees[position])
            if not walk.matches():
                raise Unreadable("would not be read back as it was written; edit it with sops")
        text = text.replace("\n", "\r\n") if self._has_crlf else text
        return BOM_UTF8 * self._has_bom + text.encode()

    def part_of(self, position: int) -> Part | None:
        return next((part for part in self.parts if position in part.positions), None)

    def replace_text(self, text: str) -> None:
        """Starts again from text with more or fewer documents, all of which share one data key."""
        self.text, self._written = text, [None] * len(yaml.compose(text))
        self.parts[0].positions = list(range(len(self._written)))

    def text_for(self, other: "Editor") -> str:
        """Returns this file's text, with its comments encrypted with another file's data key."""
        old, new = (Cipher(it.parts[0].data_key) for it in (self, other))
        if self.parts[0].data_key == other.parts[0].data_key:
            return self.text
        return _reencrypted(self.text, {}, places(self._written), old, new, keep_nonces=False)

    def _load(self, file: SopsFile) -> None:
        self._written = [flat.as_mapping(it) if self.store in _FLAT else it for it in file.trees]
        self.documents = [
            decrypt_leaves(tree, Cipher(part.data_key)) if (part := self.part_of(at)) else tree
            for at, tree in enumerate(self._written)
        ]

    def _render(self) -> str:
        """Brings `text` and the MACs up to date with `documents` and `comments`."""
        encrypter = LeafEncrypter(self.store, self.text, self.comments)
        trees = [
            encrypter.encrypt(document, old, at, part.metadata, Cipher(part.data_key))
            if (part := self.part_of(at))
            else document
            for at, (document, old) in enumerate(zip(self.documents, self._written, strict=True))
        ]
        changed = [at for at, tree in enumerate(trees) if not same(tree, self._written[at])]
        if self.store in _FLAT and self.text and not changed:  # Its names may repeat.
            text = layout.with_flat_block(self.store, self.text, self.parts[0].block)
        else:
            self._require_editable(changed)
            for part in self.parts:
                if not set(changed).isdisjoint(part.positions):
                    self._renew_mac(part, trees)
            text = layout.with_comments(self.store, self.text, encrypter.dropped)
            text = layout.render(self.store, text, self._with_blocks(trees), self._indent)
        self.text = layout.with_comments(self.store, text, encrypter.comments)
        self._written, self.comments = trees, {}
        return self.text

    def _require_editable(self, changed: list[int]) -> None:
        if not all(map(self.part_of, changed)):
            raise Unreadable("has a document that is not encrypted; encrypt it again as one file")
        if self.store == "ini" and self.text:
            raise Unreadable("is an INI file, whose values only sops can change; use `sops edit`")
        if self.store == "dotenv" and self.text:
            body: Any = self._parse(self.text).trees[0]
            if len(body) != len(self._written[0]):
                raise Unreadable("sets a name twice; remove one with `sops edit`")

    def _with_blocks(self, trees: list[Any]) -> list[Any]:
        """The documents with their sops blocks, each where it stood."""
        before = yaml.compose(self.text) if self.store == "yaml" and self.text else []
        documents = list(trees)
        for at, tree in enumerate(trees):
            part, names = self.part_of(at), list(before[at] or ()) if before else []
            if part and tree is not None:
                entries = list(tree.items())
                is_last = "sops" not in names[:-1]
                place = len(entries) if is_last else names.index("sops")
                entries.insert(place, ("sops", dict(part.block)))
                documents[at] = dict(entries)
        return documents

    def _renew_mac(self, part: Part, trees: Any) -> None:
        cipher, modified = Cipher(part.data_key), wrapping.now()
        walk = DecryptingWalk(part.metadata, cipher)
        for position in part.positions:
            walk.copy(trees[position])
        mac = cipher.encrypt(walk.digest(), "str", modified)
        part.block = {**part.block, "lastmodified": modified, "mac": mac}

    def _parse(self, text: str) -> SopsFile:
        return parse(self.path, text.encode(), self.store)


def _first_names(file: SopsFile) -> list[str]:
    body: Any = file.trees[0]
    return list(body[0]) if body else []


def _reencrypted(
    text: str,
    known: Mapping[str, str],
    containers: list[str],
    old: Cipher,
    new: Cipher,
    *,
    keep_nonces: bool,
) -> str:
    """`known` gives the place of each value. That of a comment is found by trying `containers`."""

    def replacement(envelope: Any) -> str:
        is_comment = envelope[4] == "comment"
        for place in [known[envelope[0]]] if envelope[0] in known else containers * is_comment:
            if (content := old.open(envelope, place)) is not None:
                nonce = nonce_of(envelope) if keep_nonces else b""
                return new.encrypt(content, envelope[4], place, nonce)
        return str(envelope[0])

    return ENVELOPE.sub(replacement, text)
