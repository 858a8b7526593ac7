"""Reads the earlier versions of a checkout's files."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from reconciler.model.errors import SourceError
from reconciler.source.checkout import Checkout
from reconciler.source.listing import path_text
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
    checkout, output = Checkout.around(folder.resolve(), Runner(timeout)), b""
    heads = [revision] if revision else ["HEAD", "MERGE_HEAD", "REBASE_HEAD", "CHERRY_PICK_HEAD"]
    options = [
        "--raw",
        "-z",
        "--no-abbrev",
        "--no-renames",
        "--root",
        "--topo-order",
        "--format=%H",
    ]
    options += ["--diff-merges=first-parent", "--no-show-signature", f"--max-count={COMMITS}"]
    with suppress(SourceError):  # A folder without history has no earlier versions.
        output = (
            checkout.git("log", *options, "--ignore-missing", *heads, "--") if checkout else b""
        )
    found: list[Version] = []
    counts: dict[str, int] = {}
    fields, commit = iter(output.split(b"\0")), ""
    for field in map(bytes.strip, fields):
        if not field.startswith(b":"):
            commit = field.decode()
            continue
        path, (_, mode, _, blob, _) = path_text(next(fields)), field.decode().split()
        counts[path] = counts.get(path, 0) + 1
        if mode.startswith("100") and counts[path] <= VERSIONS and wanted(path):
            found.append(Version(commit, path, blob))
    return found[::-1]


def read_versions(folder: Path, blobs: list[str], timeout: float) -> Iterator[tuple[str, bytes]]:
    """Yields those of the blobs that can be read. A partial clone lacks some."""
    checkout = Checkout.around(folder.resolve(), Runner(timeout)) if blobs else None
    for start in range(0, len(blobs), _BATCH):
        with suppress(SourceError):
            batch = checkout.objects.read(blobs[start : start + _BATCH]) if checkout else {}
            yield from ((blob, raw) for blob, raw in batch.items() if isinstance(raw, bytes))
