"""Fetches one ref of a git repo into a snapshot."""

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

from reconciler.config.source import SourceSettings
from reconciler.model.commit import Commit
from reconciler.model.errors import ConfigError, SourceError, Unreadable
from reconciler.model.snapshot import Changes, HistoryEnds, Snapshot
from reconciler.source.cache import RECENT_COMMITS, Cache, NoRoom, wanted_name
from reconciler.source.changes import commit_changes
from reconciler.source.commits import read_commits
from reconciler.source.credentials import is_remote
from reconciler.source.history import MAX_COMMITS, History, Revisions
from reconciler.source.ignoring import Ignore
from reconciler.source.listing import Contents, Listing
from reconciler.source.objects import Lost, Objects
from reconciler.source.process import CommandFailed, Interrupted, Runner
from reconciler.source.refs import Ref
from reconciler.source.remote import Remote, Unavailable
from reconciler.source.signatures import Untrusted, Verifier


class _Published(NamedTuple):
    commit: str
    listing: Listing
    snapshot: Snapshot


class GitSource:
    """The configured repo. Only one thread may `fetch`; any may `cancel` or read a snapshot."""

    def __init__(self, settings: SourceSettings) -> None:
        if settings.url is None:
            raise ConfigError("source.url: is not set; name the repo to fetch")
        self._settings = settings
        self._ignore = Ignore(settings.ignore, settings.path)
        self._verifier = Verifier(settings.verify) if settings.verify else None
        self._fetching = Runner(settings.timeout)
        self._reading = Runner(settings.timeout)  # Apart, so that `cancel` fails no read.
        self._remote = Remote(settings.url, settings.auth, self._fetching)
        self._local = None if is_remote(settings.url) else Path(settings.url).absolute()
        self._ref = Ref(settings.ref)
        self._keeping = threading.Lock()
        self._newest: Cache | None = None
        self._serving: tuple[Cache, ...] = ()  # That of the last snapshot, then the one before.
        self._published: _Published | None = None
        self._revisions: Revisions | None = None
        self._deepened: tuple[Cache, ...] = ()  # `_serving`, when `_revisions` was read.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def fetch(self) -> Snapshot:
        """Returns the ref's newest commit. An unchanged commit gives the same object."""
        with self._fetching.one_deadline():
            return self._read_in_place(self._local) if self._local else self._fetch_remote()

    def history(self, wanted: Collection[str] = ()) -> History:
        """Returns the history of the commit that `fetch` last gave. Call it from that thread.

        A remote's older commits are fetched only until all of `wanted`, which may be abbreviated
        ids, are found. One that the result lacks is not in the ref's history, or too far back.
        """
        if self._published is None or not (self._local or self._serving):
            raise SourceError("no commit has been fetched yet")
        tip, cache = self._published.commit, None if self._local else self._serving[0]
        folder = cache.objects.folder if cache else _git_folder(self._local or Path())
        objects = Objects(folder, self._fetching)
        with self._fetching.one_deadline():
            history = History.read(objects, tip)
            while cache and not all(map(history.find, wanted)) and cache.deepen():
                history = History.read(objects, tip)
        return history

    def revisions(self, wanted: Collection[str]) -> Revisions:
        """Like `history`, with a snapshot of each of `wanted` that is in it and is trusted."""
        known, published = self._revisions, self._published
        is_same = known and published and known.history.tip == published.commit
        # The blobs of older commits are lost with the cache that they were fetched into.
        if known and is_same and known.wanted == set(wanted) and self._deepened == self._serving:
            return known
        history, self._deepened = self.history(wanted), self._serving
        assert published
        local = self._local and Objects(_git_folder(self._local), self._fetching)
        objects = local or self._serving[0].objects
        snapshots, refusals = {published.commit: published.snapshot}, {}
        for commit in set(filter(None, map(history.find, wanted))) - {published.commit}:
            try:
                earlier = known.snapshots.get(commit) if known else None
                snapshots[commit] = earlier or self._older(objects, commit)
            except (CommandFailed, Interrupted):
                raise
            except SourceError as error:  # It is not trusted, or lacks source.path.
                refusals[commit] = str(error)
        self._revisions = Revisions(history, frozenset(wanted), snapshots, refusals)
        return self._revisions

    def commit_time(self) -> int:
        """Returns when the commit that `fetch` last gave was made, in Unix seconds."""
        assert self._published
        folder = _git_folder(self._local) if self._local else self._serving[0].objects.folder
        asked = ("rev-list", "--timestamp", "--no-walk", self._published.commit, "--")
        with self._fetching.one_deadline():
            return int(Objects(folder, self._fetching).git(*asked).split()[0])

    def has_commit(self, commit: str) -> bool:
        """Whether the repo has had a commit, on any ref or none. Call it after `fetch`."""
        with self._fetching.one_deadline():
            if self._local:
                return bool(Objects(_git_folder(self._local), self._fetching).find_commit(commit))
            if any(cache.objects.find_commit(commit) for cache in self._serving):
                return True
            refs = self._remote.refs()
            try:
                Cache(self._remote, commit, refs).remove()
            except (CommandFailed, Interrupted, NoRoom, Unavailable):
                raise
            except SourceError:
                return False
            return True

    def cancel(self) -> None:
        """Kills the running fetch, and fails all later ones. Snapshots stay readable."""
        self._fetching.cancel()

    def close(self) -> None:
        self.cancel()
        self._reading.cancel()
        self._keep(None, ())

    def _read_in_place(self, repo: Path) -> Snapshot:
        objects = Objects(_git_folder(repo), self._fetching)
        try:
            return self._publish(objects, objects.resolve(self._ref))
        except CommandFailed as error:
            if "not a git repository" not in error.stderr:
                raise
            raise SourceError(
                f"source.url: {repo} is not a git repo that can be read; name a repo's top "
                "folder, and a folder inside it as source.path"
            ) from None
        except Untrusted:
            self._copy_trusted_commit()
            raise

    def _copy_trusted_commit(self) -> None:
        """Caches the last trusted commit, which git may garbage-collect after a force-push."""
        if self._published and not any(c.commit == self._published.commit for c in self._serving):
            with suppress(SourceError):
                self._keep(None, (Cache(self._remote, self._published.commit, {}),))

    def _fetch_remote(self) -> Snapshot:
        if (cache := self._newest) and not cache.worn:
            try:
                cache.update()
                return self._publish_from(cache)
            except CommandFailed:
                cache.worn = True  # The cause is unknown, so start afresh.
            except Interrupted:
                cache.worn = True  # A killed git leaves locks and half a pack.
                raise
        refs = self._remote.refs()
        name = wanted_name(self._ref, refs)
        try:
            cache = Cache(self._remote, name, refs)
        except NoRoom:
            if not (self._newest or self._serving):
                raise
            self._keep(None, ())  # What a failed fetch left in them may be what fills the disk.
            cache = Cache(self._remote, name, refs)
        self._keep(cache, self._serving)
        return self._publish_from(cache)

    def _publish_from(self, cache: Cache) -> Snapshot:
        snapshot = self._publish(cache.objects, cache.commit)
        if cache not in self._serving:
            self._keep(cache, (cache, *self._serving[:1]))
        return snapshot

    def _keep(self, newest: Cache | None, serving: tuple[Cache, ...]) -> None:
        with self._keeping:
            dropped = {self._newest, *self._serving} - {newest, *serving}
            self._newest, self._serving = newest, serving
        for cache in filter(None, dropped):
            cache.remove()

    def _publish(self, objects: Objects, commit: str) -> Snapshot:
        if self._verifier:
            self._verifier.check(objects, commit)
        if not self._published or self._published.commit != commit:
            listing = self._list(objects, commit)
            self._published = _Published(commit, listing, self._snapshot(listing, commit))
        return self._published.snapshot

    def _snapshot(self, listing: Listing, commit: str) -> Snapshot:
        changes, commits = partial(self._changes, commit), partial(self._commits, commit)
        return replace(listing.snapshot(commit, self._read), changes=changes, commits=commits)

    def _changes(self, commit: str, far: bool) -> Iterator[Changes]:
        objects, deepen = self._holding(commit, MAX_COMMITS if far else RECENT_COMMITS)
        return commit_changes(objects, commit, deepen)

    def _commits(self, commit: str, paths: Collection[str]) -> list[Commit]:
        with suppress(HistoryEnds, SourceError):
            objects, deepen = self._holding(commit, RECENT_COMMITS)
            return read_commits(objects, commit, paths, deepen)
        return []

    def _holding(self, commit: str, limit: int) -> tuple[Objects, Callable[[], bool]]:
        """Returns the git folder that has a commit, and a way to fetch up to `limit` older ones."""
        if self._local:
            return Objects(_git_folder(self._local), self._reading), lambda: False
        for cache in self._serving:
            objects = Objects(cache.objects.folder, self._reading)
            with suppress(SourceError):
                if objects.find_commit(commit):
                    return objects, partial(cache.deepen, limit)
        raise HistoryEnds("the commit is no longer in the cache")

    def _older(self, objects: Objects, commit: str) -> Snapshot:
        if self._verifier:
            self._verifier.check(objects, commit)
        return self._snapshot(self._list(objects, commit), commit)

    def _list(self, objects: Objects, commit: str) -> Listing:
        if self._published:
            with suppress(CommandFailed):  # The previous commit may be gone.
                listing = self._published.listing.copy()
                objects.advance(listing, self._published.commit, commit)
                return listing
        listing = Listing(self._settings.path, self._ignore)
        objects.fill(listing, commit)
        return listing

    def _read(self, blobs: Collection[str]) -> Contents:
        """Reads each blob from the first git folder that has it."""
        caches = self._serving
        folders = [_git_folder(self._local)] if self._local else []
        folders += [cache.objects.folder for cache in caches]
        contents: Contents = dict.fromkeys(blobs, Unreadable("is no longer in the cache"))
        for folder in folders:
            contents |= Objects(folder, self._reading).read(blobs)
            blobs = [blob for blob in blobs if isinstance(contents[blob], Lost)]
        if blobs and caches:
            caches[0].worn = True
        return contents


def _git_folder(repo: Path) -> Path:
    with suppress(OSError):
        if (repo / ".git").exists():
            return repo / ".git"
    return repo
