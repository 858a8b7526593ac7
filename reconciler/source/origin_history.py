"""Fetches the history that a shallow or partial clone lacks, and leaves the clone as it is."""

import os
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from reconciler.config.source import AuthSettings, SourceSettings
from reconciler.model.errors import SourceError
from reconciler.model.snapshot import Changes, Snapshot
from reconciler.source.cache import RECENT_COMMITS, Cache, CloneRemote
from reconciler.source.changes import MissingHistory, commit_changes
from reconciler.source.checkout import Checkout
from reconciler.source.history import MAX_COMMITS
from reconciler.source.listing import Contents
from reconciler.source.objects import Lost, Objects
from reconciler.source.process import CommandFailed, Runner
from reconciler.source.remote import Remote

_SHALLOW = (
    "this clone is shallow, and its remote did not send the rest; run `git fetch --unshallow`"
)


@contextmanager
def with_origin_history(
    snapshot: Snapshot, folder: Path, settings: SourceSettings
) -> Iterator[Snapshot]:
    """`snapshot` was read from the checkout around `folder`. Nothing is fetched until needed."""
    checkout = Checkout.around(Path(os.path.realpath(folder)), Runner(settings.timeout))
    if checkout is None:
        yield snapshot
        return
    history = _OriginHistory(snapshot, checkout, settings)
    try:
        yield replace(
            snapshot,
            changes=history.changes,
            read_blobs=history.read_blobs,
            missing_history=history.missing,
        )
    finally:
        history.close()


class _OriginHistory:
    def __init__(self, snapshot: Snapshot, checkout: Checkout, settings: SourceSettings) -> None:
        self._snapshot, self._checkout, self._settings = snapshot, checkout, settings
        self._lock = threading.RLock()
        self._cache: Cache | None = None
        self._is_shallow = False
        self._has_failed = False  # It is not asked twice, since each try may take a timeout.

    def changes(self, far: bool) -> Iterator[Changes]:
        try:
            yield from self._snapshot.changes(far)
        except MissingHistory as end:
            self._is_shallow |= not str(end)
            fetch_more = partial(self._fetch_more, MAX_COMMITS if far else RECENT_COMMITS)
            with self._lock:
                while not (self._cache and self._cache.objects.find_commit(end.commit)):
                    if not fetch_more():
                        raise
            yield from commit_changes(self._cache.objects, end.commit, fetch_more)

    def read_blobs(self, blobs: Collection[str]) -> Contents:
        contents = dict(self._snapshot.read_blobs(blobs))
        with self._lock:
            while lost := _lost(contents):
                if self._cache:
                    contents |= self._cache.objects.read(lost)
                if _lost(contents) and not self._fetch_more(RECENT_COMMITS):
                    break
        return contents

    def missing(self) -> str | None:
        """A clone with no remote has no more history anywhere, like a folder without git."""
        is_missing = self._is_shallow and self._has_failed and self._checkout.line("remote")
        return _SHALLOW if is_missing else None

    def close(self) -> None:
        self._checkout.runner.cancel()
        if self._cache:
            self._cache.remove()

    def _fetch_more(self, limit: int) -> bool:
        with self._lock:
            if not self._has_failed:
                with suppress(SourceError):
                    if self._cache:
                        return self._cache.deepen(limit)
                    tip = self._snapshot.revision or "HEAD"
                    self._cache = _new_cache(self._checkout, tip, self._settings)
                    return True
            self._has_failed = True
            return False


def is_ancestor(checkout: Checkout, older: str, commit: str, settings: SourceSettings) -> bool:
    """Both are full ids. A shallow clone may hide the link between them, so `origin` is asked."""
    if _shows_ancestor(checkout.objects, older, commit):
        return True
    if not checkout.is_shallow() or _shows_ancestor(checkout.objects, commit, older):
        return False
    header = checkout.line("cat-file", "commit", commit).partition("\n\n")[0]
    if f"parent {older}" in header.split("\n"):  # As in the merge commit of a pull request.
        return True
    with suppress(SourceError), ExitStack() as stack:
        cache = _new_cache(checkout, commit, settings)
        stack.callback(cache.remove)
        while cache.deepen(RECENT_COMMITS):
            if _shows_ancestor(cache.objects, older, cache.commit):
                return True
    return False


def _shows_ancestor(objects: Objects, older: str, commit: str) -> bool:
    try:
        objects.git("merge-base", "--is-ancestor", older, commit)
    except CommandFailed:
        return False
    return True


def remote_of(checkout: Checkout, name: str, settings: SourceSettings, runner: Runner) -> Remote:
    url = checkout.line("ls-remote", "--get-url", "--", name)
    # The credentials are for source.url, and the checkout may have come from elsewhere.
    same = url.removesuffix(".git") == (settings.url or "").removesuffix(".git")
    return Remote(url, settings.auth if same else AuthSettings(), runner)


def _new_cache(checkout: Checkout, tip: str, settings: SourceSettings) -> Cache:
    if not (names := checkout.line("remote").split()):
        raise SourceError("the clone has no remote")
    name = "origin" if "origin" in names else names[0]
    unpushed = checkout.line("rev-list", "--boundary", tip, "--not", "--remotes", "--").split()
    pushed = next((it[1:] for it in unpushed if it.startswith("-")), tip)
    # A CI job keeps its token in the clone's config or URL, and neither may be in a command.
    listed = checkout.line("config", "--local", "--includes", "--show-origin", "-z", "--list")
    files = {checkout.top / it.removeprefix("file:"): 0 for it in listed.split("\0")[:-1:2]}
    remote = remote_of(checkout, name, settings, checkout.runner)
    return Cache(remote, checkout.line("rev-parse", pushed), {}, CloneRemote(name, list(files)))


def _lost(contents: Contents) -> list[str]:
    return [blob for blob, it in contents.items() if isinstance(it, Lost)]
