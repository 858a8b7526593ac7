"""Secret values, in types that do not print."""

import base64
import hashlib
import os
from typing import NoReturn, Self

# Digests are keyed per process, so that one found in a core dump cannot be looked up.
_DIGEST_KEY = os.urandom(32)


class SecretText(str):
    """A string leaf of a document that was encrypted in its file.

    Bytes that are not UTF-8 are kept as surrogate escapes. Operations on it give a plain `str`,
    which counts as never encrypted: wrap the result again where that is wrong. `str` and f-strings
    give `<secret>`: use `text_of` for its text.
    """

    __slots__ = ()

    def __new__(cls, content: object = "", *decoding: str) -> Self:
        if isinstance(content, bytes):
            return super().__new__(cls, content, *decoding)
        # The constructor calls `str`, which would turn another secret text into `<secret>`.
        return super().__new__(cls, text_of(content))

    def __repr__(self) -> str:
        return "<secret>"

    __str__ = __repr__

    def __format__(self, specification: str) -> str:
        return format("<secret>", specification)


def text_of(node: object) -> str:
    """Like `str`, but gives the text of a `SecretText`. Never print the result."""
    return str.__str__(node) if isinstance(node, str) else str(node)


class Respelled(str):
    """A date or time without quotes in a SOPS file. sops rewrites those as RFC 3339."""

    __slots__ = ()


class SecretTimestamp(SecretText, Respelled):
    """One of those that was encrypted."""

    __slots__ = ()


class Ciphertext(str):
    """A leaf that is still `ENC[...]`, because its file was read without keys."""

    __slots__ = ()


class Unresolved(str):
    """A text whose variables could not be filled in. It is an error only where it is used."""

    reason: str
    invalid: bool  # False: the variable's source could not be read, perhaps temporarily.

    def __new__(cls, template: str, reason: str, *, invalid: bool) -> "Unresolved":
        text = super().__new__(cls, text_of(template))
        text.reason, text.invalid = reason, invalid
        return text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Unresolved) and (self[:], self.reason) == (other[:], other.reason)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __repr__(self) -> str:
        return "<unresolved>"


def digest(content: bytes) -> bytes:
    """Returns a fingerprint for comparisons within this process. Never print or store it."""
    return hashlib.blake2b(content, key=_DIGEST_KEY, digest_size=16).digest()


class Value:
    """The bytes under one key of a Secret."""

    __slots__ = ("_content", "digest")

    def __init__(self, content: bytes) -> None:
        self._content = content
        self.digest = digest(content)

    def reveal(self) -> bytes:
        return self._content

    def reveal_base64(self) -> str:
        return base64.b64encode(self.reveal()).decode()

    def __len__(self) -> int:
        return len(self._content)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return "<secret>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a secret value cannot be serialised")


class ClearValue(Value):
    """A value that stands in clear in git, so that messages may quote it."""

    __slots__ = ()


class SealedValue(Value):
    """A value known only by its ciphertext. Different ciphertexts may hold equal values."""

    __slots__ = ()

    def reveal(self) -> NoReturn:
        raise TypeError("this value was read without keys")

    def __len__(self) -> int:
        return 0
