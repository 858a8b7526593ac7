"""The user's own age key: the one that sops would find, or else a new one."""

import os
from pathlib import Path

import pyrage

from reconciler.sops.age import Keyring, key_files


def own_recipient() -> str | None:
    keyring = Keyring(None)
    found = keyring.stored().by_recipient or keyring.from_commands("").by_recipient
    return next(iter(found), None)


def key_path() -> Path:
    usual = next(it for it in key_files(None) if it.name == "keys.txt")
    return Path(os.environ.get("SOPS_AGE_KEY_FILE") or usual)


def create_key(path: Path) -> str:
    """Return its recipient. Raises FileExistsError rather than touch a file that is there."""
    identity = pyrage.x25519.Identity.generate()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(f"# public key: {identity.to_public()}\n{identity}\n")
        file.flush()
        os.fsync(file.fileno())
    return str(identity.to_public())
