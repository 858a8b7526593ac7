"""Single leaves: their `ENC[...]` envelope, and the bytes that they give to the MAC."""

import math
import os
import re
from binascii import a2b_base64, b2a_base64
from decimal import Decimal

from reconciler.formats.scalars import rfc3339
from reconciler.model.value import SecretText, SecretTimestamp, text_of

ENVELOPE = re.compile(r"ENC\[AES256_GCM,data:([^,]*),iv:([^,]+),tag:([^,]+),type:(\w+)\]")
NONCE_BYTES = 32
_TAG_BYTES = 16
_BOOLEANS = {
    **dict.fromkeys([b"1", b"t", b"T", b"true", b"True", b"TRUE"], True),
    **dict.fromkeys([b"0", b"f", b"F", b"false", b"False", b"FALSE"], False),
}


class Cipher:
    """Decrypts and encrypts `ENC[...]` values with one data key."""

    __slots__ = ("_decrypt", "_encrypt", "_refusal")

    def __init__(self, data_key: bytes) -> None:
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        cipher = AESGCM(data_key)
        self._decrypt, self._encrypt = cipher.decrypt, cipher.encrypt
        self._refusal = InvalidTag

    def open(self, envelope: re.Match[str], place: str) -> bytes | None:
        """Returns the plaintext, or None unless it was encrypted with this key at this path."""
        data, nonce, tag, _ = envelope.groups()
        try:
            return self._decrypt(
                a2b_base64(nonce, strict_mode=True),
                a2b_base64(data, strict_mode=True) + a2b_base64(tag, strict_mode=True),
                place.encode(),
            )
        except (self._refusal, ValueError):
            return None

    def encrypt(self, plaintext: bytes, kind: str, place: str, nonce: bytes = b"") -> str:
        nonce = nonce or os.urandom(NONCE_BYTES)
        sealed = self._encrypt(nonce, plaintext, place.encode())
        data, iv, tag = (
            b2a_base64(it, newline=False).decode()
            for it in (sealed[:-_TAG_BYTES], nonce, sealed[-_TAG_BYTES:])
        )
        return f"ENC[AES256_GCM,data:{data},iv:{iv},tag:{tag},type:{kind}]"


def nonce_of(envelope: re.Match[str]) -> bytes:
    """The nonce of a value that has been decrypted."""
    return a2b_base64(envelope[2])


def typed(plaintext: bytes, kind: str) -> object:
    """Converts plaintext to the sops type `kind`. Returns None if it does not fit."""
    if kind in {"str", "bytes"}:
        return SecretText(plaintext, "utf-8", "surrogateescape")
    try:
        if kind == "int":
            return int(plaintext)
        if kind == "float":
            return float(plaintext)
        if kind == "time" and (time := rfc3339(plaintext.decode())):
            return SecretTimestamp(time)
    except ValueError:
        return None
    return _BOOLEANS.get(plaintext) if kind == "bool" else None


def mac_bytes(value: object) -> bytes:
    text = float_digits(value) if isinstance(value, float) else text_of(value)
    return text.encode(errors="surrogateescape")


def float_digits(number: float) -> str:
    """The shortest digits that give this number back, with no exponent, as Go prints them."""
    if math.isnan(number):
        return "NaN"
    if math.isinf(number):
        return "+Inf" if number > 0 else "-Inf"
    return format(Decimal(repr(number)), "f").removesuffix(".0")
