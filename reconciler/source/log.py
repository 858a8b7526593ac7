"""The files that each commit of a checkout changed, oldest first."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from reconciler.model.errors import SourceError, Unreadable
from reconciler.source.checkout import Checkout
from reconciler.source.listing import path_text
from reconciler.source.process import CommandFailed, Runner

_FILE_MODE = b"100"
_LOG = ("--raw", "-z", "--no-abbrev", "--no-renames", "--root", "-c", "--no-show-signature")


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
    flags = (*_LOG, "--topo-order", "--format=%x01%H %at %aN <%aE>", f"--max-count={most or -1}")
    try:
        commits = tuple(_commits(checkout.git("log", *flags, tip, "--")))[::-1]
        records = checkout.git("ls-tree", "-r", "-z", tip).split(b"\0")[:-1]
    except CommandFailed:
        raise SourceError("git cannot read this checkout's history; run `git fsck`") from None
    files = (record.partition(b"\t") for record in records)
    return Log(
        checkout,
        commits,
        {path_text(path): about.split()[2].decode() for about, _, path in files},
        checkout.line("rev-parse", "--is-shallow-repository") == "true",
    )


def _commits(output: bytes) -> Iterator[tuple[Commit, list[FileChange]]]:
    """A merge lists only the files that differ from all its parents."""
    fields = iter(output.split(b"\0"))
    current: tuple[Commit, list[FileChange]] | None = None
    for field in fields:
        field = field.lstrip(b"\n")  # noqa: PLW2901
        if field.startswith(b"\x01"):
            if current:
                yield current
            commit, seconds, author = field[1:].decode(errors="replace").split(" ", 2)
            current = Commit(commit, author, datetime.fromtimestamp(int(seconds or 0), UTC)), []
        elif field.startswith(b":") and current:
            words = field.lstrip(b":").split()[:-1]
            modes, ids = words[: len(words) // 2], words[len(words) // 2 :]
            *before, after = (
                blob.decode() if mode.startswith(_FILE_MODE) else None
                for mode, blob in zip(modes, ids, strict=True)
            )
            current[1].append(
                FileChange(path_text(next(fields)), tuple(filter(None, before)), after)
            )
    if current:
        yield current
