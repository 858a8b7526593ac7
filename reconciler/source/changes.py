"""What each commit changed, read back from a commit or a working tree along first parents."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing

from reconciler.model.errors import SourceError
from reconciler.model.snapshot import UNKNOWN_BLOB, Changes, Entry, HistoryEnds
from reconciler.source.history import MAX_COMMITS
from reconciler.source.listing import path_text
from reconciler.source.objects import Objects

_LOG = (
    *("-c", "log.showSignature=false", "-c", "log.showRoot=true", "-c", "diff.relative=false"),
    *("log", "--first-parent", "-m", "--raw", "-z", "--no-renames", "--no-abbrev", "--no-color"),
    *("--format=%H", f"--max-count={MAX_COMMITS}"),
)


def commit_changes(
    objects: Objects, commit: str, deepen: Callable[[], bool] = lambda: False
) -> Iterator[Changes]:
    """Yields the newest first. `deepen` fetches older commits, and says whether it did."""
    try:
        while True:
            # Git shows the oldest commit of a shallow clone as if it had added every file.
            last: Changes | None = None
            for count, (older, changes) in enumerate(_log(objects, commit), 1):
                if last is not None:
                    yield last
                if count == MAX_COMMITS:
                    raise HistoryEnds
                commit, last = older, changes
            if b"\nparent " not in objects.git("cat-file", "commit", commit).partition(b"\n\n")[0]:
                yield last or {}
                return
            # Another thread may have fetched the parent meanwhile.
            if not (deepen() or objects.find_commit(f"{commit}^")):
                raise HistoryEnds
    except SourceError as error:
        raise HistoryEnds(str(error)) from None


def worktree_changes(objects: Objects, files: Mapping[str, Entry]) -> Iterator[Changes]:
    """Yields the uncommitted changes, then those of each commit."""
    try:
        head = objects.find_commit("HEAD")
        if head is None:
            raise HistoryEnds
        committed = {path: _blob(mode, blob) for path, mode, blob in objects.tree(head)}
    except SourceError as error:
        raise HistoryEnds(str(error)) from None
    # Git has not seen what a new file held before now, and that may have been applied.
    uncommitted: dict[str, tuple[str | None, str | None]] = {
        path: (committed.get(path, UNKNOWN_BLOB), entry.blob)
        for path, entry in files.items()
        if committed.get(path) != entry.blob
    }
    yield uncommitted | {path: (committed[path], None) for path in committed.keys() - files.keys()}
    yield from commit_changes(objects, head)


def _log(objects: Objects, commit: str) -> Iterator[tuple[str, Changes]]:
    changes: dict[str, tuple[str | None, str | None]] = {}
    current = None
    with closing(objects.runner.stream(objects.command(*_LOG, commit, "--"))) as chunks:
        fields = _split(chunks)
        for field in fields:
            if field.lstrip().startswith(b":"):
                old_mode, new_mode, old, new, _ = field.lstrip()[1:].split()
                blobs = _blob(old_mode, old.decode()), _blob(new_mode, new.decode())
                changes[path_text(next(fields))] = blobs
            else:
                if current:
                    yield current, changes
                current, changes = field.decode().strip(), {}
    if current:
        yield current, changes


def _split(chunks: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        *fields, rest = (rest + chunk).split(b"\0")
        yield from fields


def _blob(mode: bytes, blob: str) -> str | None:
    """None if there is no such file. A link's or a submodule's content is not tracked."""
    return None if not int(mode) else blob if mode.startswith(b"100") else UNKNOWN_BLOB
