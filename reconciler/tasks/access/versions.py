"""One version of an encrypted file, reduced to what identifies its values and its data key.

Digests stay in this process. Without keys a value is known by its nonce, which sops renews when
the value changes and keeps when only the data key does.
"""

import base64
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from reconciler import sops
from reconciler.definitions.amendments import format as amendments
from reconciler.definitions.detect import SECTIONS, loose_text, manifests
from reconciler.model.errors import Unreadable
from reconciler.model.value import Ciphertext, digest
from reconciler.sops.leaves import version_of
from reconciler.sops.values import mac_bytes
from reconciler.tasks.recipient_names import Recipient

_NO_VALUES = {"apiVersion", "kind", "metadata", "type", "immutable", *SECTIONS}


class Leaf(NamedTuple):
    secret: str  # The name in its manifest, if it has one.
    key: str
    ciphertext: str | None  # None: it stands in clear.
    digest: bytes | None  # None: no key opened it.

    @property
    def marks(self) -> list[object]:
        """Two leaves that share one of these hold the same value."""
        return [it for it in (self.digest, self.ciphertext and version_of(self.ciphertext)) if it]

    def has_value_of(self, other: "Leaf") -> bool:
        if self.digest and other.digest:
            return self.digest == other.digest
        return any(mark in other.marks for mark in self.marks)


class Version(NamedTuple):
    leaves: tuple[Leaf, ...]
    recipients: frozenset[Recipient]
    key_marks: tuple[object, ...]  # Two versions that share one of these have the same data key.
    is_opened: bool


def version_of_file(file: sops.SopsFile, decryptors: Sequence[sops.Decryptor]) -> Version:
    """Tries each decryptor in turn. With none, nothing is decrypted."""
    decryptor = None
    data_keys: Sequence[bytes] = []
    for candidate in decryptors if file.encrypted else ():
        with suppress(Unreadable):
            (file, data_keys), decryptor = candidate.unlock(file), candidate
            break
    if amendments.amended_path(file.path):
        leaves = tuple(_amended(file, decryptor))
    elif not file.trees:
        leaves = tuple(_unparsed(file))
    else:
        sealed: Any = file.visible()
        opened = decryptor.documents([file])[0] if decryptor else sealed
        leaves = tuple(_leaves(sealed, sealed if isinstance(opened, Unreadable) else opened))
    wrapped = (key.enc for part in file.parts for it in part.metadata.lock.groups for key in it)
    marks = (*wrapped, *map(digest, data_keys), *filter(None, (it.ciphertext for it in leaves)))
    is_opened = decryptor is not None or not file.encrypted
    return Version(leaves, frozenset().union(*file.recipients), marks, is_opened)


def _unparsed(file: sops.SopsFile) -> Iterator[Leaf]:
    """The leaves that a generator's file in clear would have once it is encrypted."""
    if file.store != "dotenv":
        yield Leaf("", "data", None, digest(file.raw))
        return
    for line in loose_text(file.raw).splitlines():
        key, _, value = line.partition("=")
        yield Leaf("", key, None, digest(value.encode()))


def _amended(file: sops.SopsFile, decryptor: sops.Decryptor | None) -> Iterator[Leaf]:
    with suppress(Unreadable):
        amendment = amendments.read(file.path, file.raw)
        if amendment.ciphertext:
            content = amendment.content(decryptor) if decryptor else None
            found = None if content is None else digest(content)
            name = amendment.slot.secret.rpartition("/")[2]
            yield Leaf(name, amendment.slot.key, amendment.ciphertext, found)


def _leaves(sealed: list[Any], opened: list[Any]) -> Iterator[Leaf]:
    pairs = list(zip(manifests(sealed), manifests(opened), strict=False))
    for written, plain in pairs:
        metadata = plain.get("metadata")
        name = metadata.get("name") if isinstance(metadata, dict) else None
        if not isinstance(name, str):  # A dotenv file, or a file that is one value.
            yield from _below(written, plain, "", "", is_base64=False)
            continue
        for section in SECTIONS:
            parts = written.get(section), plain.get(section)
            yield from _below(*parts, name[:], section, is_base64=section == "data")
        for field in (it for it in written if it not in _NO_VALUES):  # As in a HelmRelease.
            others = _below(written[field], plain.get(field), "", field, is_base64=False)
            yield from (it for it in others if it.ciphertext)


def _below(written: Any, plain: Any, secret: str, key: str, *, is_base64: bool) -> Iterator[Leaf]:
    if isinstance(written, dict) and isinstance(plain, dict):
        for name, child in written.items():
            yield from _below(child, plain.get(name), secret, name, is_base64=is_base64)
    elif isinstance(written, list) and isinstance(plain, list):
        for child, value in zip(written, plain, strict=False):
            yield from _below(child, value, secret, key, is_base64=is_base64)
    elif written is not None:
        content = None if isinstance(plain, Ciphertext) else mac_bytes(plain)
        with suppress(ValueError):
            content = base64.b64decode(content) if is_base64 and content else content
        ciphertext = written[:] if isinstance(written, Ciphertext) else None
        yield Leaf(secret, key, ciphertext, None if content is None else digest(content))
