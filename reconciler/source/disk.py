"""Lists and reads a folder on disk. Its files may be plaintext, so their ids stay in memory."""

import os
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from reconciler.model import limits
from reconciler.model.errors import SourceError, Unreadable
from reconciler.model.snapshot import Entry
from reconciler.source.checkout import Index
from reconciler.source.links import fault
from reconciler.source.listing import (
    SUBMODULE,
    Contents,
    Listing,
    blob_id,
    check_count,
    path_text,
    too_large,
)

# A larger file of another kind is seldom asked for. Its inode, size and times stand for it.
_HASHED_BYTES = 256 * 1024
_ALWAYS_HASHED = (b".yaml", b".yml", b".json")
_BY_STATUS = "status:"
_SPECIAL = fault("is a pipe, socket or device; remove or ignore it", may_be_folder=False)


class Disk:
    def __init__(self, top: Path, algorithm: str) -> None:
        self._top = bytes(top).rstrip(b"/") + b"/"
        self._algorithm = algorithm
        self._places: dict[str, list[bytes]] = {}  # By blob.

    def fill(self, listing: Listing, index: Index | None) -> None:
        found = []
        for path, fault_found in self._walk(index):
            found.append((path, fault_found))
            check_count(len(found))
        for path, fault_found in found:
            name = path_text(path)
            try:
                if fault_found:
                    listing.add(name, fault_found)
                elif stat.S_ISLNK((status := os.lstat(self._top + path)).st_mode):
                    target = os.readlink(self._top + path)  # noqa: PTH115 (Path would tidy it)
                    listing.add_link(name, target)
                else:
                    listing.add(name, self._entry(path, status))
            except OSError as error:
                listing.add(name, _failure(error))

    def read(self, blobs: Collection[str]) -> Contents:
        return {blob: self._content(blob) for blob in blobs}

    def read_ignored(self, index: Index, prefixes: tuple[str, ...]) -> Iterator[tuple[str, bytes]]:
        """Yields the files that git ignores one by one. It does not enter an ignored folder."""
        for path in sorted(index.ignored):
            if (name := path_text(path)).startswith(prefixes):
                with suppress(OSError, Unreadable):
                    yield name, self._load(path)[0]

    def _walk(self, index: Index | None) -> Iterator[tuple[bytes, Entry | None]]:
        """Yields each path that is not a folder, with its fault if one is already known."""
        skipped = index.ignored | index.faults.keys() if index else set()
        if index:
            yield from index.faults.items()
        folders = [b""]
        while folders:
            folder = folders.pop()
            try:
                with os.scandir(self._top + folder) as items:
                    inside = {item.name: item.is_dir(follow_symlinks=False) for item in items}
            except OSError as error:
                if not folder:
                    raise SourceError(f"{path_text(self._top)} {_failure(error).fault}") from None
                yield folder[:-1], _failure(error)
                continue
            if index and folder and b".git" in inside and not _has_tracked(index, folder):
                yield folder[:-1], SUBMODULE  # It would be committed as one.
                continue
            for name, is_folder in inside.items():
                if name == b".git" or folder + name in skipped:
                    continue
                if is_folder:
                    folders.append(folder + name + b"/")
                else:
                    yield folder + name, None

    def _entry(self, path: bytes, status: os.stat_result) -> Entry:
        if not stat.S_ISREG(status.st_mode):
            return _SPECIAL
        most = limits.FILE_BYTES if path.lower().endswith(_ALWAYS_HASHED) else _HASHED_BYTES
        blob = _status_id(status)
        if status.st_size <= most:
            try:
                blob = blob_id(self._load(path)[0], self._algorithm)
            except OSError as error:
                return _failure(error, may_be_folder=False)
            except Unreadable as error:
                return fault(str(error), may_be_folder=False)
        self._places.setdefault(blob, []).append(path)
        return Entry(blob)

    def _content(self, blob: str) -> bytes | Unreadable:
        why = "changed while it was being read; run again"
        for path in self._places[blob]:
            try:
                content, status = self._load(path)
            except Unreadable as error:
                why = str(error)
            except OSError as error:
                why = str(_failure(error).fault)
            else:
                by_status = blob.startswith(_BY_STATUS)
                if blob == (_status_id(status) if by_status else blob_id(content, self._algorithm)):
                    return content
        return Unreadable(why)

    def _load(self, path: bytes) -> tuple[bytes, os.stat_result]:
        # The file may since have been swapped for a link or a pipe.
        descriptor = os.open(self._top + path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            if status.st_size > limits.FILE_BYTES:
                raise too_large()
            content = b""
            while chunk := os.read(descriptor, status.st_size - len(content)):
                content += chunk
            return content, os.fstat(descriptor)
        finally:
            os.close(descriptor)


def _has_tracked(index: Index, folder: bytes) -> bool:
    return any(path.startswith(folder) for path in index.tracked)


def _status_id(status: os.stat_result) -> str:
    times = f"{status.st_mtime_ns}:{status.st_ctime_ns}"
    return f"{_BY_STATUS}{status.st_dev}:{status.st_ino}:{status.st_size}:{times}"


def _failure(error: OSError, *, may_be_folder: bool = True) -> Entry:
    why = f"cannot be read: {error.strerror}; check that it exists and that you may read it"
    return fault(why, may_be_folder=may_be_folder)
