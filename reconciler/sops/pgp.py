"""Encrypts and decrypts data keys with GnuPG."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from subprocess import TimeoutExpired
from typing import Any

from reconciler.process import time_limit
from reconciler.sops import process
from reconciler.sops.process import Failed, TimedOut

# A message can name a key to fetch, and can be compressed to hide its size.
_OPTIONS = ["--no-auto-key-retrieve", "--max-output", "4096"]


def _home(configured: Path | None) -> Path:
    return configured or Path(os.environ.get("GNUPGHOME") or process.user_home() / ".gnupg")


def key_paths(configured_home: Path | None) -> list[Path]:
    """Returns GnuPG's key files. The home folder itself changes whenever gpg runs."""
    folder = _home(configured_home)
    return [folder / name for name in ("private-keys-v1.d", "pubring.kbx", "pubring.gpg")]


class Gpg:
    """GnuPG with one home folder. It is first started when it is needed."""

    def __init__(self, configured_home: Path | None) -> None:
        self._home = _home(configured_home)
        self._lock = threading.Lock()
        self._client: Any = None
        self._running = threading.local()

    def unwrap(self, enc: str) -> bytes:
        result = self._call(lambda gpg: gpg.decrypt(enc.encode(errors="replace")))
        if not result.ok or not result.data:
            raise Failed(f"gpg has no unlocked secret key for it in {self._home}")
        return bytes(result.data)

    def wrap(self, fingerprint: str, share: bytes) -> str:
        only = ["--no-encrypt-to", "--no-auto-key-locate"]
        result = self._call(
            lambda gpg: gpg.encrypt(share, [fingerprint], always_trust=True, extra_args=only)
        )
        if not result.ok or not result.data:
            raise Failed(f"gpg has no usable public key for it in {self._home}; import one")
        return bytes(result.data).decode()

    def _call(self, operation: Callable[[Any], Any]) -> Any:
        if not self._home.is_dir():
            raise Failed(f"GnuPG's home folder {self._home} is missing: set keys.gnupg_home")
        try:
            with ExitStack() as self._running.children:
                return operation(self._connect())
        except TimeoutExpired:
            raise TimedOut("gpg") from None
        except (OSError, ValueError):
            raise Failed("gpg could not be started: install GnuPG, and put it on PATH") from None

    def _connect(self) -> Any:
        import gnupg

        running = self._running

        class Bounded(gnupg.GPG):  # type: ignore[misc]
            """Adds a timeout, which python-gnupg lacks."""

            def _open_subprocess(self, *args: Any, **kwargs: Any) -> Any:
                child = super()._open_subprocess(*args, **kwargs)
                running.children.enter_context(time_limit(child, process.TIMEOUT_SECONDS))
                return child

        with self._lock:
            if self._client is None:
                logging.getLogger("gnupg").disabled = True  # It logs what gpg prints.
                program = os.environ.get("SOPS_GPG_EXEC") or "gpg"
                self._client = Bounded(program, gnupghome=str(self._home), options=_OPTIONS)
            return self._client
