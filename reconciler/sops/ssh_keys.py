"""SSH private keys as age identities, in every form that sops accepts and pyrage alone does not."""

import base64
import hmac
import re
from contextlib import suppress
from typing import Any

import pyrage
from cryptography.exceptions import InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, padding, rsa
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

_PYRAGE_MAX_RSA_BITS = 4096
_RSA_STANZA = re.compile(rb"^-> ssh-rsa \S+\n([A-Za-z0-9+/\n]*+)", re.M)
_ONLY_CHUNK = bytes(11) + b"\1"  # The nonce of a payload's first chunk, if it is also the last.


class LargeRsaIdentity:
    """Opens an age message of one chunk, such as a data key, with a key too large for pyrage."""

    def __init__(self, key: rsa.RSAPrivateKey) -> None:
        self._key = key

    def decrypt(self, armored: str) -> bytes | None:
        oaep = padding.OAEP(padding.MGF1(SHA256()), SHA256(), b"age-encryption.org/v1/ssh-rsa")
        with suppress(ValueError, InvalidTag):
            message = base64.b64decode("".join(armored.strip().splitlines()[1:-1]))
            header, _, rest = message.partition(b"\n--- ")
            mac, _, payload = rest.partition(b"\n")
            for stanza in _RSA_STANZA.findall(header)[:1]:  # sops writes one for each message.
                file_key = self._key.decrypt(base64.b64decode(stanza + b"=="), oaep)
                expected = hmac.digest(
                    _derive(file_key, b"", b"header"), header + b"\n---", "sha256"
                )
                if hmac.compare_digest(expected, base64.b64decode(mac + b"==")):
                    cipher = ChaCha20Poly1305(_derive(file_key, payload[:16], b"payload"))
                    return cipher.decrypt(_ONLY_CHUNK, payload[16:], None)
        return None


def load_identity(pem: bytes) -> Any:
    """Returns a pyrage identity or a `LargeRsaIdentity`, or None if age cannot use the key."""
    is_openssh = b"BEGIN OPENSSH" in pem
    load = serialization.load_ssh_private_key if is_openssh else serialization.load_pem_private_key
    with suppress(TypeError, ValueError, UnsupportedAlgorithm, pyrage.IdentityError):
        # It is the user's own key, and checking a large one's primes takes seconds.
        key = load(pem, None, unsafe_skip_rsa_key_validation=True)
        if isinstance(key, rsa.RSAPrivateKey) and key.key_size > _PYRAGE_MAX_RSA_BITS:
            return LargeRsaIdentity(key)
        if isinstance(key, rsa.RSAPrivateKey | ed25519.Ed25519PrivateKey):
            form = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH
            converted = key.private_bytes(*form, serialization.NoEncryption())
            # pyrage takes only lines of the length that ssh-keygen writes.
            first, *body, last = converted.splitlines()
            lines = re.findall(rb".{1,70}", b"".join(body))
            return pyrage.ssh.Identity.from_buffer(b"\n".join([first, *lines, last, b""]))
    return None


def _derive(file_key: bytes, salt: bytes, purpose: bytes) -> bytes:
    return HKDF(SHA256(), 32, salt, purpose).derive(file_key)
