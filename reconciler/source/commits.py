"""Reads the subject, author and time of the newest commits."""

from collections.abc import Callable, Collection
from datetime import UTC, datetime

from reconciler.model.commit import Commit
from reconciler.source.objects import Objects

_NEWEST = 200
_LONGEST_TEXT = 200
_LAST_SECOND = 253_402_300_799  # Of the year 9999. Git accepts later times.
_LOG = (
    *("--literal-pathspecs", "-c", "log.follow=false", "log", "--no-show-signature", "--no-color"),
    *("--date-order", "--encoding=UTF-8", "--format=%H%x00%P%x00%an%x00%ct%x00%s"),
)


def read_commits(
    objects: Objects, tip: str, paths: Collection[str], deepen: Callable[[], bool]
) -> list[Commit]:
    """As `Snapshot.commits`. `deepen` fetches older commits, and says whether it did."""
    if not paths:
        return _log(objects, tip, _NEWEST)
    while found := _log(objects, tip, 1, *paths):
        # Git shows the oldest commit of a shallow clone as if it had added every file.
        header = objects.git("cat-file", "commit", found[0].id).partition(b"\n\n")[0]
        if found[0].parents or b"\nparent " not in header:
            return found
        if not (deepen() or objects.find_commit(f"{found[0].id}^")):
            break
    return []


def _log(objects: Objects, tip: str, count: int, *paths: str) -> list[Commit]:
    output = objects.git(*_LOG, f"--max-count={count}", tip, "--", *paths)
    records = (line.split("\0", 4) for line in output.decode(errors="replace").split("\n")[:-1])
    return [
        Commit(
            commit,
            tuple(parents.split()),
            author[:_LONGEST_TEXT],
            datetime.fromtimestamp(min(int(seconds or 0), _LAST_SECOND), UTC),
            subject[:_LONGEST_TEXT],
        )
        for commit, parents, author, seconds, subject in records
    ]
