"""Reads the subject, author, time and files of the newest commits."""

from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime

from reconciler.model.commit import Commit
from reconciler.source.git_log import git_log
from reconciler.source.objects import Objects

_NEWEST = 100
_LONGEST_TEXT = 200
_LAST_SECOND = 253_402_300_799  # Of the year 9999. Git accepts later times.


def read_commits(
    objects: Objects, tip: str, paths: Collection[str], deepen: Callable[[], bool]
) -> list[Commit]:
    """As `Snapshot.commits`. `deepen` fetches older commits, and says whether it did."""
    if not paths:
        return list(_log(objects, f"--max-count={_NEWEST}", "--date-order", tip, "--"))
    pathspecs = [f":(literal){path}" for path in paths]
    while found := list(_log(objects, "--max-count=1", tip, "--", *pathspecs)):
        # Git shows the oldest commit of a shallow clone as if it had added every file.
        header = objects.git("cat-file", "commit", found[0].id).partition(b"\n\n")[0]
        if found[0].parents or b"\nparent " not in header:
            return found
        if not deepen():
            break
    return []


def _log(objects: Objects, *arguments: str) -> Iterator[Commit]:
    for header, changes in git_log(objects, *arguments, header="%H%n%P%n%ct%n%an%n%s"):
        commit, parents, seconds, author, subject = header.split("\n", 4)
        yield Commit(
            commit,
            tuple(parents.split()),
            _shortened(author),
            datetime.fromtimestamp(min(int(seconds or 0), _LAST_SECOND), UTC),
            _shortened(subject),
            tuple(change.path for change in changes),
        )


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
