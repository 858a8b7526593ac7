"""Shamir's secret sharing over GF(2^8), as sops splits a data key among key groups."""

import os
from collections.abc import Sequence


def split(secret: bytes, count: int, threshold: int) -> list[bytes]:
    """Returns `count` shares, of which any `threshold` give the secret back."""
    polynomials = [(*os.urandom(threshold - 1), byte) for byte in secret]
    return [bytes([*(_at(x, it) for it in polynomials), x]) for x in range(1, count + 1)]


def combine(shares: Sequence[bytes]) -> bytes:
    """Interpolate at zero. A share is its y bytes, then its x; no two may have the same x."""
    secret = bytearray(len(shares[0]) - 1)
    for share in shares:
        weight = 1
        for other in shares:
            if other[-1] != share[-1]:
                weight = _times(weight, _times(other[-1], _inverse(other[-1] ^ share[-1])))
        for index, y in enumerate(share[:-1]):
            secret[index] ^= _times(y, weight)
    return bytes(secret)


def _at(x: int, coefficients: Sequence[int]) -> int:
    y = 0
    for coefficient in coefficients:
        y = _times(y, x) ^ coefficient
    return y


def _times(a: int, b: int) -> int:
    product = 0
    for bit in range(8):
        product ^= a * (b >> bit & 1)
        a = (a << 1) ^ (0x11B * (a >> 7))
    return product


def _inverse(a: int) -> int:
    """a^254, since a^255 is 1."""
    result = 1
    for _ in range(7):
        a = _times(a, a)
        result = _times(result, a)
    return result
