"""What each commit changed, read back from a commit or a working tree along first parents."""

from collections.abc import Callable, Iterator, Mapping

from reconciler.model.errors import SourceError
from reconciler.model.snapshot import UNKNOWN_BLOB, Changes, Entry, HistoryEnds
from reconciler.source.git_log import Side, git_log
from reconciler.source.history import MAX_COMMITS
from reconciler.source.objects import Objects


class MissingHistory(HistoryEnds):
    """The changes of `commit` are not known: git failed, or the clone is shallow."""

    def __init__(self, commit: str, error: str = "") -> None:
        super().__init__(error)
        self.commit = commit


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
                raise MissingHistory(commit)
    except SourceError as error:
        raise MissingHistory(commit, str(error)) from None


def worktree_changes(objects: Objects, files: Mapping[str, Entry]) -> Iterator[Changes]:
    """Yields the uncommitted changes, then those of each commit."""
    try:
        head = objects.find_commit("HEAD")
        if head is None:
            raise HistoryEnds
        committed = {path: _blob(Side(mode, blob)) for path, mode, blob in objects.tree(head)}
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
    options = ("--first-parent", "-m", f"--max-count={MAX_COMMITS}")
    for older, changes in git_log(objects, *options, commit, "--"):
        yield older, {path: (_blob(before[0]), _blob(after)) for path, before, after in changes}


def _blob(side: Side) -> str | None:
    """None if there is no such file. A link's or a submodule's content is not tracked."""
    return (side.file_blob or UNKNOWN_BLOB) if int(side.mode) else None
