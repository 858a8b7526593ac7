"""Reads the earlier versions of a checkout's files."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from reconciler.model.errors import SourceError
from reconciler.source.checkout import Checkout
from reconciler.source.git_log import git_log
from reconciler.source.process import Runner

COMMITS = 1000
VERSIONS = 20  # Of one path.
_BATCH = 200


class Version(NamedTuple):
    commit: str
    path: str
    blob: str


def earlier_versions(
    folder: Path, revision: str | None, timeout: float, wanted: Callable[[str], bool]
) -> list[Version]:
    """Returns the versions that recent commits wrote to the `wanted` paths, oldest first.

    Without `revision` they are those of the working tree, whose merge may be unfinished.
    """
    checkout = Checkout.around(folder.resolve(), Runner(timeout))
    heads = [revision] if revision else ["HEAD", "MERGE_HEAD", "REBASE_HEAD", "CHERRY_PICK_HEAD"]
    found: list[Version] = []
    counts: dict[str, int] = {}
    with suppress(SourceError):  # A folder without history has no earlier versions.
        for version, _ in file_changes(checkout, heads) if checkout else ():
            counts[version.path] = counts.get(version.path, 0) + 1
            if version.blob and counts[version.path] <= VERSIONS and wanted(version.path):
                found.append(version)
    return found[::-1]


def file_changes(
    checkout: Checkout, revisions: Sequence[str], pathspecs: Sequence[str] = ()
) -> Iterator[tuple[Version, str]]:
    """Yields what recent commits wrote, newest first, each with the blob that it replaced.

    A version's blob is "" if the path was deleted, or is no regular file.
    """
    options = ["--topo-order", "--diff-merges=first-parent", "--ignore-missing"]
    options += [f"--max-count={COMMITS}", *revisions, "--", *pathspecs]
    for commit, changes in git_log(checkout, *options):
        for path, before, after in changes:
            yield Version(commit, path, after.file_blob or ""), before[0].blob


def read_versions(folder: Path, blobs: list[str], timeout: float) -> Iterator[tuple[str, bytes]]:
    """Yields those of the blobs that can be read. A partial clone lacks some."""
    checkout = Checkout.around(folder.resolve(), Runner(timeout)) if blobs else None
    for start in range(0, len(blobs), _BATCH):
        with suppress(SourceError):
            batch = checkout.objects.read(blobs[start : start + _BATCH]) if checkout else {}
            yield from ((blob, raw) for blob, raw in batch.items() if isinstance(raw, bytes))
