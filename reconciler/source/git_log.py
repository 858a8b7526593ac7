"""Runs `git log`, and parses the files that each commit changed."""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from reconciler.source.checkout import Checkout
from reconciler.source.listing import path_text
from reconciler.source.objects import Objects

# Settings and options that keep the user's git config from changing the output.
_LOG = (
    *("-c", "diff.relative=false", "log", "--raw", "-z", "--root", "--no-abbrev", "--no-renames"),
    *("--no-color", "--no-follow", "--no-show-signature"),
)


class Side(NamedTuple):
    """A path on one side of a change."""

    mode: bytes
    blob: str

    @property
    def file_blob(self) -> str | None:
        """None if the path is absent, a link or a submodule."""
        return self.blob if self.mode.startswith(b"100") else None


class PathChange(NamedTuple):
    path: str
    before: tuple[Side, ...]  # One for each parent that the commit is compared with.
    after: Side


def git_log(
    repo: Checkout | Objects, *arguments: str, header: str = "%H"
) -> Iterator[tuple[str, list[PathChange]]]:
    """Yields each commit's formatted `header` and its changes. Closing the iterator stops git."""
    current: tuple[str, list[PathChange]] | None = None
    command = repo.command(*_LOG, f"--format={header}", *arguments)
    with closing(repo.runner.stream(command)) as chunks:
        fields = _split(chunks)
        for field in fields:
            if (text := field.lstrip(b"\n")).startswith(b":") and current:
                *words, _ = text.lstrip(b":").split()
                modes, blobs = words[: len(words) // 2], words[len(words) // 2 :]
                *before, after = map(Side, modes, map(bytes.decode, blobs))
                current[1].append(PathChange(path_text(next(fields)), tuple(before), after))
            elif text:
                if current:
                    yield current
                current = text.decode(errors="replace"), []
    if current:
        yield current


def _split(chunks: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        *fields, rest = (rest + chunk).split(b"\0")
        yield from fields
