"""Reads a folder into a snapshot: as it is on disk, or at a revision of its checkout."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path

from reconciler.config.source import AuthSettings, SourceSettings
from reconciler.model.errors import SourceError
from reconciler.model.snapshot import Snapshot
from reconciler.source.changes import commit_changes, worktree_changes
from reconciler.source.checkout import Checkout
from reconciler.source.disk import Disk
from reconciler.source.ignoring import Ignore
from reconciler.source.listing import Listing, path_text
from reconciler.source.process import CommandFailed, Runner
from reconciler.source.refs import Ref
from reconciler.source.remote import Remote

_UPSTREAM_SECONDS = 5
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
    snapshot = replace(
        on_disk,
        changes=lambda _: worktree_changes(checkout.objects, listing.files),
        read_blobs=checkout.objects.read,
        read_ignored=lambda it: chain(on_disk.read_ignored(it), disk.read_ignored(index, it)),
    )
    return _with_origin(snapshot, checkout)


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
        snapshot = replace(snapshot, changes=lambda _: commit_changes(objects, commit))
        yield _with_origin(snapshot, checkout)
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


def behind_upstream(folder: Path, settings: SourceSettings) -> str | None:
    """Returns a message if the checked-out branch is behind its upstream, else None."""
    checkout = Checkout.around(_real(folder), Runner(settings.timeout))
    if checkout is None:
        return None
    fields = "%(HEAD) %(refname:short) %(upstream) %(upstream:remotename) %(upstream:remoteref)"
    branches = checkout.line("for-each-ref", f"--format={fields}", "refs/heads").split("\n")
    current = next((line.split(" ") for line in branches if line.startswith("*")), [])
    if len(current) != 5 or not all(current):
        return None
    _, branch, tracking, remote, remote_ref = current
    upstream = tracking.split("/", 2)[-1]
    with suppress(CommandFailed):  # The tracking ref may be gone.
        if count := int(checkout.line("rev-list", "--count", f"HEAD..{tracking}", "--")):
            commits = "1 commit" if count == 1 else f"{count} commits"
            return f"branch {branch!r} is {commits} behind {upstream!r}; run `git pull`"
    tip = _remote_tip(checkout, remote, remote_ref, settings)
    if tip is None:
        return None
    try:
        checkout.git("merge-base", "--is-ancestor", tip, "HEAD")
    except CommandFailed:
        return f"branch {branch!r} lacks commit {tip[:12]} of {upstream!r}; run `git pull`"
    return None


def _remote_tip(checkout: Checkout, remote: str, ref: str, settings: SourceSettings) -> str | None:
    with suppress(SourceError):
        url = checkout.line("ls-remote", "--get-url", "--", remote)
        # The credentials are for source.url, and the checkout may have come from elsewhere.
        same = url.removesuffix(".git") == (settings.url or "").removesuffix(".git")
        runner = Runner(min(settings.timeout, _UPSTREAM_SECONDS))
        output = Remote(url, settings.auth if same else AuthSettings(), runner).run(
            checkout.command("ls-remote", "--", remote, ref)
        )
        for line in os.fsdecode(output).split("\n"):
            if line.endswith(f"\t{ref}"):
                return line.split()[0]
    return None


def _with_origin(snapshot: Snapshot, checkout: Checkout) -> Snapshot:
    def origin() -> str | None:
        with suppress(SourceError):
            return checkout.line("config", "--get", "remote.origin.url")
        return None

    return replace(snapshot, origin=cache(origin))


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
