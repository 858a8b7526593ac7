"""The files that each commit of a checkout changed, oldest first."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from reconciler.model.errors import SourceError, Unreadable
from reconciler.source.checkout import Checkout
from reconciler.source.git_log import git_log
from reconciler.source.listing import path_text
from reconciler.source.process import CommandFailed, Runner


class Commit(NamedTuple):
    id: str
    author: str
    time: datetime


class FileChange(NamedTuple):
    path: str
    before: tuple[str, ...]  # Its blob in each parent that has it.
    after: str | None  # None: it was deleted.


@dataclass(frozen=True, slots=True)
class Log:
    checkout: Checkout | None = None
    commits: tuple[tuple[Commit, list[FileChange]], ...] = ()
    tip: dict[str, str] | None = None  # The blob of each file in the newest commit.
    is_shallow: bool = False

    def read(self, blobs: Collection[str]) -> dict[str, bytes | Unreadable]:
        return self.checkout.objects.read(blobs) if self.checkout else {}


def read_log(folder: Path, commit: str | None, timeout: float, most: int | None = None) -> Log:
    """The history of `commit`, or of HEAD. It is empty outside git, and before the first commit."""
    checkout = Checkout.around(folder.resolve(), Runner(timeout))
    if checkout is None:
        return Log()
    try:
        tip = checkout.line("rev-parse", "--verify", "--quiet", f"{commit or 'HEAD'}^{{commit}}")
    except CommandFailed:
        return Log(checkout)
    try:
        commits = tuple(_commits(checkout, tip, most))[::-1]
        records = checkout.git("ls-tree", "-r", "-z", tip).split(b"\0")[:-1]
    except CommandFailed:
        raise SourceError("git cannot read this checkout's history; run `git fsck`") from None
    files = (record.partition(b"\t") for record in records)
    return Log(
        checkout,
        commits,
        {path_text(path): about.split()[2].decode() for about, _, path in files},
        checkout.is_shallow(),
    )


def _commits(
    checkout: Checkout, tip: str, most: int | None
) -> Iterator[tuple[Commit, list[FileChange]]]:
    """A merge lists only the files that differ from all its parents."""
    options = ("-c", "--topo-order", f"--max-count={most or -1}")
    for header, changes in git_log(checkout, *options, tip, "--", header="%H %at %aN <%aE>"):
        commit, seconds, author = header.split(" ", 2)
        files = [
            FileChange(path, tuple(it.blob for it in before if it.file_blob), after.file_blob)
            for path, before, after in changes
        ]
        yield Commit(commit, author, datetime.fromtimestamp(int(seconds or 0), UTC)), files
