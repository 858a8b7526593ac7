"""Reads a folder into a snapshot: as it is on disk, or at a revision of its checkout."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path

from reconciler.config.source import SourceSettings
from reconciler.model.errors import SourceError
from reconciler.model.snapshot import Snapshot
from reconciler.source.changes import commit_changes, worktree_changes
from reconciler.source.checkout import Checkout
from reconciler.source.disk import Disk
from reconciler.source.ignoring import Ignore
from reconciler.source.listing import Listing, path_text
from reconciler.source.process import CommandFailed, Runner
from reconciler.source.refs import Ref

_MERGE_BASE_SECONDS = 120


def read_worktree(folder: Path, settings: SourceSettings) -> Snapshot:
    folder = _real(folder)
    checkout = Checkout.around(folder, Runner(settings.timeout))
    top = checkout.top if checkout else folder
    disk = Disk(top, checkout.line("rev-parse", "--show-object-format") if checkout else "sha1")
    listing = _empty_listing(top, folder, settings)
    if checkout is None:
        disk.fill(listing, None)
        return listing.snapshot(None, disk.read)
    disk.fill(listing, index := checkout.index())
    on_disk = listing.snapshot(None, disk.read)
    return replace(
        on_disk,
        changes=lambda _: worktree_changes(checkout.objects, listing.files),
        read_blobs=checkout.objects.read,
        read_ignored=lambda it: chain(on_disk.read_ignored(it), disk.read_ignored(index, it)),
        origin=cache(checkout.origin),
    )


@contextmanager
def read_revision(
    folder: Path, ref: str, settings: SourceSettings, *, missing_ok: bool = False
) -> Iterator[Snapshot]:
    """Reads `folder` at a revision. With `missing_ok`, a missing root counts as empty."""
    checkout = _checkout_of(folder, settings.timeout)
    objects = checkout.objects
    try:
        commit = objects.resolve(Ref(ref))
        listing = _empty_listing(checkout.top, _real(folder), settings)
        objects.fill(listing, commit)
        snapshot = listing.snapshot(commit, objects.read, missing_ok=missing_ok)
        yield replace(
            snapshot,
            changes=lambda _: commit_changes(objects, commit),
            origin=cache(checkout.origin),
        )
    finally:
        checkout.runner.cancel()


def merge_base(folder: Path, ref: str) -> str:
    """Returns the merge base of the checkout's HEAD and `ref`."""
    objects = _checkout_of(folder, _MERGE_BASE_SECONDS).objects
    commits = objects.resolve(Ref(ref)), objects.resolve(Ref("HEAD"))
    try:
        return objects.git("merge-base", *commits).decode().strip()
    except CommandFailed:
        raise SourceError(
            f"HEAD and {ref!r} share no commit; in a shallow clone, run `git fetch --unshallow`"
        ) from None


def _real(folder: Path) -> Path:
    real = Path(os.path.realpath(folder))
    if not os.path.isdir(real):  # noqa: PTH112 (Path.is_dir can raise)
        raise SourceError(f"{folder} is not a folder that can be read; check the path")
    return real


def _checkout_of(folder: Path, timeout: float) -> Checkout:
    if checkout := Checkout.around(_real(folder), Runner(timeout)):
        return checkout
    raise SourceError(f"{folder} is not part of a git checkout, so it has no revisions")


def _empty_listing(top: Path, folder: Path, settings: SourceSettings) -> Listing:
    root = path_text(os.fsencode("/".join((folder.relative_to(top) / settings.path).parts)))
    return Listing(root, Ignore(settings.ignore, root))
