"""One walk over a file's documents, in file order: to show them, or to decrypt and verify them."""

import hashlib
import hmac
from typing import Any

from reconciler.formats.scalars import Timestamp, rfc3339
from reconciler.formats.yaml import apply_merge
from reconciler.model.errors import Unreadable
from reconciler.model.value import Ciphertext
from reconciler.sops.metadata import Metadata
from reconciler.sops.values import ENVELOPE, Cipher, mac_bytes, typed
from reconciler.sops.wording import shown

_MAC_ONLY_ENCRYPTED_SEED = hashlib.sha256(b"sops").digest()
_COMMENT = object()
MAX_PLACE = 4096  # Every leaf beneath a place costs its length again.


class MacMismatch(Unreadable):
    """Every value decrypts, but the file's MAC does not match them."""


class Walk:
    """Copies trees with merges applied, comments dropped and encrypted leaves marked."""

    __slots__ = ("_at_root", "_matches")

    def __init__(self, metadata: Metadata) -> None:
        self._at_root, self._matches = metadata.selection

    def copy(self, document: object) -> object:
        return self._node(document, "", self._at_root)

    def _node(self, node: Any, place: str, encrypted: bool | None) -> object:
        kind = type(node)
        if len(place) > MAX_PLACE:
            raise Unreadable(
                f"the keys above a value are over {MAX_PLACE:,} characters long; shorten them"
            )
        if kind is dict:
            undecided = encrypted is self._at_root
            copy = {}
            for key, child in node.items():
                selected = not encrypted if undecided and self._matches(key) else encrypted
                copy[key] = value = self._node(child, f"{place}{key}:", selected)
                if value is _COMMENT:
                    raise _changed(f"{place}{key}:")
            return apply_merge(copy) if "<<" in copy else copy
        if kind is list:
            items = [self._node(item, place, encrypted) for item in node]
            return [item for item in items if item is not _COMMENT]
        if node is None or node == "":
            return node
        if encrypted is not False and kind is str and (envelope := ENVELOPE.match(node)):
            return _COMMENT if envelope[4] == "comment" else self._encrypted(envelope, place)
        return self._clear(rfc3339(node) if kind is Timestamp else node, place, encrypted)

    def _encrypted(self, envelope: Any, place: str) -> object:
        return Ciphertext(envelope.string)

    def _clear(self, value: object, place: str, encrypted: bool | None) -> object:
        return value


class DecryptingWalk(Walk):
    """Decrypts values as it copies. Do not use the copies until `verify` has returned."""

    __slots__ = ("_cipher", "_hash", "_metadata")

    def __init__(self, metadata: Metadata, cipher: Cipher) -> None:
        super().__init__(metadata)
        self._metadata = metadata
        self._cipher = cipher
        self._hash = hashlib.sha512(
            _MAC_ONLY_ENCRYPTED_SEED if metadata.mac_only_encrypted else b""
        )

    def digest(self) -> bytes:
        """The MAC's plaintext for the documents that were copied."""
        return self._hash.hexdigest().upper().encode()

    def verify(self) -> None:
        if not self.matches():
            raise MacMismatch

    def matches(self) -> bool:
        envelope = ENVELOPE.match(self._metadata.mac)
        stored = self._cipher.open(envelope, self._metadata.last_modified) if envelope else None
        if stored is None:
            raise Unreadable(
                "its MAC cannot be decrypted, so mac or lastmodified was changed without sops; "
                "restore the file from git's history"
            )
        return hmac.compare_digest(stored, self.digest())

    def _encrypted(self, envelope: Any, place: str) -> object:
        plaintext = self._cipher.open(envelope, place)
        value = None if plaintext is None else typed(plaintext, envelope[4])
        if plaintext is None or value is None:
            raise _changed(place)
        self._hash.update(plaintext if envelope[4] == "str" else mac_bytes(value))
        return value

    def _clear(self, value: object, place: str, encrypted: bool | None) -> object:
        if encrypted:
            raise Unreadable(
                f"{_field(place)} is not encrypted, though the file's rule requires it; "
                "undo that edit, make it with `sops edit`, and treat the value as exposed"
            )
        if not self._metadata.mac_only_encrypted:
            self._hash.update(mac_bytes(value))
        return value


def _field(place: str) -> str:
    return shown(place.removesuffix(":").replace(":", "."))


def _changed(place: str) -> Unreadable:
    return Unreadable(
        f"{_field(place)} cannot be decrypted: it was altered, renamed, or copied from another "
        "file; undo that edit and make it with `sops edit`"
    )
