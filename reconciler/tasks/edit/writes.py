"""Changes to a checkout's files: tried out in memory, then written one whole file at a time."""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from reconciler.config.source import SourceSettings
from reconciler.model import limits
from reconciler.model.errors import ReconcilerError, Unreadable
from reconciler.model.snapshot import Entry, Snapshot
from reconciler.source.checkout import Checkout
from reconciler.source.ignoring import Ignore
from reconciler.source.process import Runner


class Refused(ReconcilerError):
    """An edit cannot be made. The message is a whole sentence, with the file and a remedy."""


class Write(NamedTuple):
    path: str  # From the top of the checkout.
    content: bytes | None  # None: delete it.


@contextmanager
def about(path: str) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise Refused(f"{path}: {error}") from None


def read_file(snapshot: Snapshot, path: str) -> bytes:
    (raw,) = snapshot.read([path])
    if isinstance(raw, Unreadable):
        raise Refused(f"{path}: {raw}")
    return raw


def with_writes(snapshot: Snapshot, writes: Sequence[Write]) -> Snapshot:
    """Returns the snapshot as it would be afterwards."""
    entries, contents = dict(snapshot.entries), dict[str, bytes]()
    for path, content in writes:
        if content and len(content) > limits.FILE_BYTES:
            raise Refused(f"{path} would be over {limits.FILE_BYTES // limits.MIB} MiB; split it")
        real, old = snapshot.real_file(path), snapshot.entries.get(path)
        links = (it for it, entry in snapshot.entries.items() if entry == old)
        for name in {path, *(it for it in links if snapshot.real_file(it) == real)}:
            entries.pop(name, None)
            if content is not None:
                entries[name], contents[name] = Entry(hashlib.sha256(content).hexdigest()), content

    def read(paths: Sequence[str]) -> list[bytes | Unreadable]:
        others = iter(snapshot.read([path for path in paths if path not in contents]))
        return [contents[path] if path in contents else next(others) for path in paths]

    return replace(snapshot, entries=entries, read=read)


class Workspace:
    """The checkout or plain folder that is being edited."""

    def __init__(self, folder: Path, settings: SourceSettings) -> None:
        folder = folder.resolve()
        self._checkout = Checkout.around(folder, Runner(settings.timeout))
        self._settings = settings
        self.top = self._checkout.top if self._checkout else folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Makes commands that run at the same time take turns, so that none loses an edit."""
        descriptor = os.open(self.top, os.O_RDONLY)
        try:
            with suppress(OSError):  # Some network file systems have no locks.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def write(self, snapshot: Snapshot, writes: Sequence[Write]) -> None:
        """Writes in order. Each step leaves files that are valid."""
        for path in dict.fromkeys(write.path for write in writes):
            self._require_writable(snapshot, path)
        for path, content in writes:
            try:
                if content is None:
                    (self.top / path).unlink()
                else:
                    replace_file((self.top / path).resolve(), content)
            except OSError as error:
                raise Refused(f"{path} cannot be written ({error.strerror})") from None

    def _require_writable(self, snapshot: Snapshot, path: str) -> None:
        real = (self.top / path).resolve()
        if not real.is_relative_to(self.top):
            raise Refused(f"a link leads {path} out of the repo; choose a place with --layer")
        if path in snapshot.entries:
            read_file(snapshot, path)  # It fails if the file has changed since it was listed.
        elif os.path.lexists(self.top / path):
            raise Refused(f"{path} exists, but is ignored; remove it, or change the ignore rule")
        elif Ignore(self._settings.ignore, snapshot.root).hides_file(path):
            raise Refused(f"`source.ignore` would hide the new file {path}; change that setting")
        elif self._checkout and self._checkout.ignores(real):
            raise Refused(f"git would ignore the new file {path}; change .gitignore")


def replace_file(path: Path, content: bytes) -> None:
    """After a crash, the file has either its old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    os.umask(mask := os.umask(0))
    mode = path.stat().st_mode if path.exists() else 0o666 & ~mask
    descriptor, temporary = tempfile.mkstemp(".tmp", ".reconcile-", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(descriptor, mode & 0o777)
            os.fsync(descriptor)
        Path(temporary).replace(path)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise
