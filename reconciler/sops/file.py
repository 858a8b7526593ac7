"""Parses a SOPS file without decrypting it."""

import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from reconciler.formats import json, yaml
from reconciler.formats.text import decode, encoding_of
from reconciler.sops import flat
from reconciler.sops.metadata import Metadata, Recipients, is_metadata, read_metadata
from reconciler.sops.tree import Walk

Store = Literal["yaml", "json", "dotenv", "ini", "binary"]

_STORES: dict[str, Store] = {
    "yaml": "yaml",
    "yml": "yaml",
    "json": "json",
    "env": "dotenv",
    "ini": "ini",
}
# Files of these stores may hold anything, so they are parsed only if they look like sops's own.
_SOPS_MARKERS = {
    "dotenv": re.compile(r"(?am)^sops_(?:mac=|lastmodified=|\w+__list_0__map_)"),
    "ini": re.compile(
        r"(?ams)\A(?=.*^\[sops\])(?=.*^(?:mac *= *ENC\[|lastmodified *=|\w+__list_0__map_))"
    ),
    "binary": re.compile(r'(?as)\A\s*+\{(?=.*"sops"\s*+:)(?=.*"ENC\[AES256_GCM,)'),
}


class Part(NamedTuple):
    """Documents that were encrypted together, and share one MAC."""

    metadata: Metadata
    positions: list[int]


@dataclass(frozen=True, slots=True, eq=False)
class SopsFile:
    path: str
    store: Store
    raw: bytes = field(repr=False)
    trees: Sequence[object] = field(repr=False)
    """Each document as written, less its sops block."""
    parts: Sequence[Part] = field(repr=False)
    """More than one if separately encrypted files were joined with `---`."""

    @property
    def encrypted(self) -> bool:
        return bool(self.parts)

    @property
    def recipients(self) -> Recipients:
        """The file's key groups. Parts that have different key groups each add their own."""
        distinct = dict.fromkeys(part.metadata.lock.recipients for part in self.parts)
        return tuple(group for groups in distinct for group in groups)

    def visible(self) -> list[object]:
        """Returns the documents, unverified, with encrypted values as `Ciphertext`. Never fails."""
        copies = {}
        for metadata, positions in self.parts:
            walk = Walk(metadata)
            for position in positions:
                copies[position] = walk.copy(self.trees[position])
        return self.assemble(copies)

    def assemble(self, copies: dict[int, object]) -> list[object]:
        """Returns the non-empty documents. `copies` replaces the encrypted ones, by position."""
        documents = [
            copies[position] if position in copies else yaml.flatten(tree)
            for position, tree in enumerate(self.trees)
        ]
        if self.store in {"dotenv", "ini"}:
            documents = [flat.fold(body) for body in documents]
        return [document for document in documents if document not in (None, {})]


def store_for(path: str) -> Store:
    _, dot, extension = path.rpartition(".")
    return _STORES.get(extension, "binary") if dot else "binary"


def parse(path: str, raw: bytes, store: Store | None = None) -> SopsFile:
    """Parses a file, encrypted or not. Raises `Unreadable` on bad syntax or metadata.

    `store` is for readers that do not go by the extension.
    """
    file = _read(path, raw, store or store_for(path))
    file.visible()  # Whatever it would refuse is refused here, so that later callers are safe.
    return file


def _read(path: str, raw: bytes, store: Store) -> SopsFile:
    marker = _SOPS_MARKERS.get(store)
    if marker and not marker.search(raw.decode(encoding_of(raw), "replace")):
        return SopsFile(path, store, raw, (), ())
    text = decode(raw)
    if store in {"dotenv", "ini"}:
        marked = raw.startswith(BOM_UTF8)
        body, block = flat.read_dotenv(text, marked) if store == "dotenv" else flat.read_ini(text)
        return SopsFile(path, store, raw, [body], [Part(read_metadata(block), [0])])
    if not text or text.isspace():
        return SopsFile(path, store, raw, (), ())
    trees = yaml.compose(text) if store == "yaml" else [json.load(text)]
    return SopsFile(path, store, raw, *_take_metadata(trees))


def _take_metadata(trees: list[Any]) -> tuple[list[object], list[Part]]:
    parts: dict[str, Part] = {}
    for position, tree in enumerate(trees):
        if isinstance(tree, dict) and is_metadata(tree.get("sops")):
            trees[position] = dict(tree)  # An alias may share the original.
            block = trees[position].pop("sops")
            mac = str(block.get("mac"))
            if mac not in parts:
                parts[mac] = Part(read_metadata(block), [])
            parts[mac].positions.append(position)
    return trees, list(parts.values())
