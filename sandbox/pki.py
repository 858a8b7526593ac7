"""Throw-away certificates."""

import ipaddress
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from sandbox.process import LOOPBACK


class KeyPair(NamedTuple):
    certificate: Path
    key: Path


class Authority:
    """A certificate authority that keeps its files in `folder`. `file` is its own certificate."""

    def __init__(self, folder: Path, *, key_usage: bool = True) -> None:
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"sandbox-{uuid.uuid4().hex}")
        signs_certificates = x509.KeyUsage(True, *[False] * 4, True, True, False, False)
        self.file = self._sign(
            self._name,
            self._key,
            x509.BasicConstraints(True, None),
            *[signs_certificates] * key_usage,
        ).certificate

    def issue(self, user: str = "localhost", *groups: str, key: Path | None = None) -> KeyPair:
        """A certificate that is good for a loopback server, and for a client as `user`."""
        hosts = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address(LOOPBACK))]
        private = (
            serialization.load_pem_private_key(key.read_bytes(), None)
            if key
            else ec.generate_private_key(ec.SECP256R1())
        )
        return self._sign(_name(user, *groups), private, x509.SubjectAlternativeName(hosts))

    def _sign(
        self, name: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> KeyPair:
        now, serial = datetime.now(UTC), x509.random_serial_number()
        builder = (
            x509.CertificateBuilder(self._name, name, key.public_key(), serial)
            .not_valid_before(now - timedelta(hours=1))
            .not_valid_after(now + timedelta(days=365))
        )
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
            *extensions,
        ):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        pair = KeyPair(self._folder / f"{serial:x}.crt", self._folder / f"{serial:x}.key")
        pem = serialization.Encoding.PEM
        pair.certificate.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(pem))
        pair.key.touch(mode=0o600)
        pair.key.write_bytes(
            key.private_bytes(
                pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
            )
        )
        return pair


def _name(user: str, *groups: str) -> x509.Name:
    organisations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*organisations, x509.NameAttribute(NameOID.COMMON_NAME, user)])
