"""Parses, decrypts, verifies and encrypts SOPS files."""

from reconciler.sops.datakeys import NoKey
from reconciler.sops.decryptor import Decryptor
from reconciler.sops.encryption import encrypt
from reconciler.sops.file import SopsFile, parse

__all__ = ["Decryptor", "NoKey", "SopsFile", "encrypt", "parse"]
