"""Reads certificates: when one expires, and whether a TLS Secret's key matches it."""

import warnings
from contextlib import suppress
from datetime import datetime

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from cryptography.utils import CryptographyDeprecationWarning

from reconciler.model.value import Value

# Certificates that break a rule of the standard are common, and not ours to judge.
warnings.filterwarnings("ignore", category=CryptographyDeprecationWarning)

_UNPARSEABLE = (ValueError, TypeError, UnsupportedAlgorithm, x509.InvalidVersion)


def examine(certificate: Value, key: Value) -> tuple[int | None, str | None]:
    """Returns the leaf certificate's expiry in Unix seconds, and a warning for a bad pair."""
    if not certificate and not key:
        return None, None  # A placeholder that something else fills.
    try:
        leaf = x509.load_pem_x509_certificates(certificate.reveal())[0]
        expires = int(leaf.not_valid_after_utc.timestamp())
    except _UNPARSEABLE:
        return None, "tls.crt is not a PEM certificate; check the value"
    try:
        # The check that is skipped takes a tenth of a second, and the key is never used.
        private = load_pem_private_key(key.reveal(), None, unsafe_skip_rsa_key_validation=True)
        matches = private.public_key() == leaf.public_key()
    except _UNPARSEABLE:
        return expires, "tls.key is not an unencrypted PEM private key; check the value"
    mismatch = "tls.key does not match the first certificate in tls.crt; replace both together"
    return expires, None if matches else mismatch


def expiry_of(value: Value) -> datetime | None:
    """Returns when the first of the value's certificates expires, if it holds any as PEM or DER."""
    content = value.reveal()
    with suppress(*_UNPARSEABLE):
        if b"-----BEGIN CERTIFICATE-----" in content:
            return min(it.not_valid_after_utc for it in x509.load_pem_x509_certificates(content))
        return x509.load_der_x509_certificate(content).not_valid_after_utc
    return None
