"""Tells when files on disk have changed.

An event only triggers a comparison of the files with their last state. That covers swapped links,
saves by rename and events of unrelated files alike.
"""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

import watchfiles

from reconciler.model import limits

_QUIET_MS = 100  # A burst ends after this long without events. Also how soon `stop` is seen.
_TICK_MS = 1000
_TICKS_PER_CHECK = 10  # At files, since a link further up their path can move with no event.


def changes(paths: Iterable[Path], stop: threading.Event, recursive: bool) -> Iterator[None]:
    """Yields after each burst of changes since this call, until `stop` is set.

    `paths` are files, which need not exist; or, if `recursive`, folders, without their `.git`.
    """
    places = [path.absolute() for path in paths]
    state_of = _tree_state if recursive else _file_state

    def since(last: list[int | None]) -> Iterator[None]:
        for _ in _possible_changes(places, stop, recursive):
            if (now := [state_of(place) for place in places]) != last:
                last = now
                yield

    return since([state_of(place) for place in places])


def _possible_changes(paths: list[Path], stop: threading.Event, recursive: bool) -> Iterator[None]:
    """Yields when something may have changed. Moves the watches when their folders move."""
    while not stop.is_set():
        folders = _folders(paths, recursive)
        bursts = watchfiles.watch(
            *folders,
            watch_filter=None,
            debounce=_TICK_MS,
            step=_QUIET_MS,
            stop_event=stop,
            rust_timeout=_TICK_MS,
            yield_on_timeout=True,
            recursive=recursive,
            ignore_permission_denied=True,
        )
        try:
            with closing(bursts):
                for tick, events in enumerate(bursts):
                    # The first look finds what changed before the watches were in place.
                    if events or tick == 0 or (not recursive and tick % _TICKS_PER_CHECK == 0):
                        yield
                    elif not recursive:
                        continue
                    replaced = any(Path(path) in folders for _, path in events)
                    if replaced or _folders(paths, recursive) != folders:
                        break
        except (OSError, RuntimeError):  # A folder is missing, or no watches are left: poll.
            if not stop.wait(_TICK_MS / 1000):
                yield


def _folders(paths: list[Path], recursive: bool) -> dict[Path, int | None]:
    """The folders to watch, with their inodes. A watch on a file ends when it is replaced."""
    if recursive:
        return {path: _inode(path) for path in paths}
    ends = [end for path in paths for end in (path, Path(os.path.realpath(path)))]
    nearest = {next(filter(_inode, end.parents), end) for end in ends}
    return {folder: _inode(folder) for folder in nearest}


def _inode(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_ino
    return None


def _file_state(path: Path) -> int | None:
    with suppress(OSError):
        if path.is_dir():
            return _tree_state(path)
        if path.is_file() and path.stat().st_size <= limits.FILE_BYTES:
            return hash(path.read_bytes())
    return None


def _tree_state(top: Path) -> int | None:
    state = 0
    folders = [str(top)]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as items:
            for item in (item for item in items if item.name != ".git"):
                if item.is_dir(follow_symlinks=False):
                    folders.append(item.path)
                else:
                    status = item.stat(follow_symlinks=False)
                    state ^= hash((item.path, status.st_ino, status.st_size, status.st_ctime_ns))
    return state
