"""age identities: finding them where sops would, and unwrapping keys with them."""

import os
import shlex
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reconciler.formats.text import decode
from reconciler.model import limits
from reconciler.model.errors import Unreadable
from reconciler.sops.metadata import WrappedKey
from reconciler.sops.process import Failed, run, user_home

_FILE_VARIABLES = ("SOPS_AGE_KEY_FILE", "SOPS_AGE_SSH_PRIVATE_KEY_FILE")
_COMMAND_VARIABLES = ("SOPS_AGE_KEY_CMD", "SOPS_AGE_SSH_PRIVATE_KEY_CMD")
_NEEDS_SOPS = ("AGE-PLUGIN-", "AGE-SECRET-KEY-PQ-")


def key_files(configured: Sequence[Path] | None) -> list[Path]:
    if configured is not None:
        return list(configured)
    home = user_home()
    usual = home / ("Library/Application Support" if sys.platform == "darwin" else ".config")
    return [
        *(Path(os.environ[name]) for name in _FILE_VARIABLES if os.environ.get(name)),
        Path(os.environ.get("XDG_CONFIG_HOME") or usual, "sops/age/keys.txt"),
        *_default_ssh_keys(),
    ]


def _default_ssh_keys() -> list[Path]:
    return [user_home() / ".ssh/id_ed25519", user_home() / ".ssh/id_rsa"]


def needs_sops(recipient: str) -> bool:
    """Plugin and post-quantum recipients are `age1NAME1…`; bech32 data never holds a 1."""
    return recipient.startswith("age1") and "1" in recipient[4:]


def wrap(recipient: str, share: bytes) -> str:
    import pyrage

    kind = pyrage.ssh if recipient.startswith("ssh-") else pyrage.x25519
    try:
        return pyrage.encrypt(share, [kind.Recipient.from_str(recipient)], armored=True).decode()
    except pyrage.RecipientError:
        raise Failed("not a valid age or SSH public key; correct it in .sops.yaml") from None


class Identities:
    """The age identities that were found, and a note on each file or variable searched."""

    def __init__(self) -> None:
        self.native: list[Any] = []
        self.large_rsa: list[Any] = []
        self.by_recipient: dict[str, Any] = {}
        self.for_sops: list[str] = []
        self.notes: list[str] = []

    def unwrap(self, key: WrappedKey) -> bytes | None:
        import pyrage

        for identity in self.large_rsa:
            if data_key := identity.decrypt(key.enc):
                return bytes(data_key)
        if not self.native:
            return None
        # As in sops, the recipient that the file states is no more than a hint.
        named = self.by_recipient.get(key.names[0])
        candidates = [named, *(i for i in self.native if i is not named)] if named else self.native
        try:
            return pyrage.decrypt(key.enc.strip().encode(errors="replace"), candidates)
        except (pyrage.DecryptError, OSError):
            return None

    def add_file(self, path: Path) -> None:
        try:
            with path.open("rb") as file:
                self.add(str(path), file.read(limits.FILE_BYTES + 1))
        except FileNotFoundError:
            self.notes.append(f"{path} (missing)")
        except OSError as error:
            self.notes.append(f"{path} (unusable: {error.strerror})")

    def add(self, place: str, raw: bytes) -> None:
        before = self._count()
        fault = self._read(raw)
        count = self._count() - before
        found = f"{count} key{'' if count == 1 else 's'}"
        self.notes.append(f"{place} ({found}; {fault})" if fault else f"{place} ({found})")

    def _count(self) -> int:
        return len(self.native) + len(self.large_rsa) + len(self.for_sops)

    def _read(self, raw: bytes) -> str | None:
        """Adds every usable identity. Returns what is wrong with the rest, if anything."""
        import pyrage

        if raw.lstrip().startswith((b"age-encryption.org/", b"-----BEGIN AGE ENCRYPTED")):
            return "unusable: it has a passphrase, so decrypt it in SOPS_AGE_KEY_CMD"
        try:
            lines = [line.strip() for line in decode(raw).splitlines()]
        except Unreadable:
            return "unusable: not text"
        if any(line.startswith("-----BEGIN") for line in lines):
            from reconciler.sops.ssh_keys import LargeRsaIdentity, load_identity

            ssh_key = load_identity("".join(f"{line}\n" for line in lines if line).encode())
            if ssh_key is None:
                return "unusable: not an ed25519 or RSA SSH key without a passphrase"
            (self.large_rsa if isinstance(ssh_key, LargeRsaIdentity) else self.native).append(
                ssh_key
            )
            return None
        fault = None
        for number, line in enumerate(lines, 1):
            for word in line.partition("#")[0].split():
                if word.startswith(_NEEDS_SOPS):
                    self.for_sops.append(word)
                    continue
                try:
                    identity = pyrage.x25519.Identity.from_str(word)
                except pyrage.IdentityError:
                    fault = fault or f"line {number} is unusable: not an age secret key"
                else:
                    self.native.append(identity)
                    self.by_recipient[str(identity.to_public())] = identity
        return fault


class Keyring:
    """The identities for one batch of files. Each place is read at most once, when needed."""

    def __init__(self, configured: Sequence[Path] | None) -> None:
        self._configured = configured
        self._lock = threading.Lock()
        self._stored: Identities | None = None
        self._from_commands: dict[str, Identities] = {}
        self.commands = [
            name for name in _COMMAND_VARIABLES if configured is None and os.environ.get(name)
        ]

    def stored(self) -> Identities:
        with self._lock:
            if self._stored is None:
                self._stored = Identities()
                if self._configured is None and (keys := os.environ.get("SOPS_AGE_KEY")):
                    self._stored.add("SOPS_AGE_KEY", os.fsencode(keys))
                for path in key_files(self._configured):
                    self._stored.add_file(path)
            return self._stored

    def from_commands(self, recipient: str) -> Identities:
        with self._lock:
            if recipient not in self._from_commands:
                self._from_commands[recipient] = self._run_commands(recipient)
            return self._from_commands[recipient]

    def places(self) -> str:
        """Describes where keys were looked for, and what was found there."""
        notes = list(self.stored().notes)
        with self._lock:
            notes += [note for found in self._from_commands.values() for note in found.notes]
        if self._configured is None and not any(map(os.environ.get, _FILE_VARIABLES)):
            # Few people encrypt for an SSH key, so its absence would only lengthen the message.
            absent = {f"{path} (missing)" for path in _default_ssh_keys()}
            notes = ["SOPS_AGE_KEY_FILE (not set)", *(it for it in notes if it not in absent)]
        return ", ".join(dict.fromkeys(notes)) or "keys.age_files (empty)"

    def _run_commands(self, recipient: str) -> Identities:
        found = Identities()
        env = {**os.environ, "SOPS_AGE_RECIPIENT": recipient}
        for name in self.commands:
            try:
                found.add(name, run("it", shlex.split(os.environ[name]), b"", env))
            except Failed as failure:
                found.notes.append(f"{name} (unusable: {failure})")
            except (ValueError, IndexError):
                found.notes.append(f"{name} (unusable: not a command line)")
        return found


class Courier:
    """A temporary in-memory age identity, for passing a data key to or from sops."""

    def __init__(self) -> None:
        import pyrage

        self.identity = pyrage.x25519.Identity.generate()
        self.recipient = str(self.identity.to_public())

    def wrap(self, data_key: bytes) -> str:
        return wrap(self.recipient, data_key)

    def unwrap(self, enc: str) -> bytes:
        import pyrage

        return pyrage.decrypt(enc.encode(), [self.identity])
