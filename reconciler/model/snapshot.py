"""The files of a repo at one moment."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from reconciler.model.commit import Commit
from reconciler.model.errors import Unreadable

# What one commit changed: each path's blob before and after. None: there is no such file.
Changes = Mapping[str, tuple[str | None, str | None]]
UNKNOWN_BLOB = "?"


class HistoryEnds(Exception):
    """Older commits are not available. It has a message only if reading them failed."""


def _no_history(_: bool) -> Iterator[Changes]:
    raise HistoryEnds


@dataclass(frozen=True, slots=True)
class Entry:
    """One file. Links inside the repo are already resolved, to files and to folders."""

    blob: str  # Equal for equal content, across snapshots. Of a link: its target's.
    fault: str | None = None  # Why it cannot be read: a submodule, or a link that leads nowhere.
    may_be_folder: bool = False  # True of such faults: any path below this one is unknown too.


@dataclass(frozen=True, slots=True, eq=False)
class Snapshot:
    revision: str | None  # The full commit id; None for a working tree.
    # By path from the top of the repo, with forward slashes. Ignored files are left out.
    entries: Mapping[str, Entry]
    # Contents, in the order asked; safe from any thread. Oversized files and LFS pointers give
    # an `Unreadable` in their place.
    read: Callable[[Sequence[str]], list[bytes | Unreadable]]
    root: str = ""  # The folder that layer paths start from; "" is the top.
    real_folder: Callable[[str], str] = (
        str  # Where a folder is, with the links on its path followed.
    )
    warnings: tuple[str, ...] = ()
    origin: Callable[[], str | None] = lambda: None  # The URL that a checkout was cloned from.
    real_file: Callable[[str], str] = str  # As `real_folder`, for a file.
    # The newest first, back to the first commit or to `HistoryEnds`. A remote's commits are
    # fetched as they are needed: a few hundred, or with True, up to the limit.
    changes: Callable[[bool], Iterator[Changes]] = _no_history
    read_blobs: Callable[[Collection[str]], Mapping[str, bytes | Unreadable]] = lambda _: {}
    # The ignored files whose paths start with one of these prefixes.
    read_ignored: Callable[[tuple[str, ...]], Iterator[tuple[str, bytes]]] = lambda _: iter(())
    # The newest commits at hand, each before its parents. Given paths: the last that changed one
    # of them, if it is among a few hundred.
    commits: Callable[[Collection[str]], Sequence[Commit]] = lambda _: ()
    # Why `changes` has ended early, if that was because a shallow clone could not be deepened.
    missing_history: Callable[[], str | None] = lambda: None
