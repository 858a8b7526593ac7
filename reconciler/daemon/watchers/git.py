"""The thread that fetches the git repo and publishes its snapshots. No other uses the repo."""

import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from reconciler.backoff import Backoff, jittered
from reconciler.cluster.leases import Lease
from reconciler.config.source import SourceSettings
from reconciler.daemon.loop import Loop
from reconciler.model.errors import SourceError, describe
from reconciler.model.snapshot import Snapshot
from reconciler.source.history import History, Revisions
from reconciler.source.repository import GitSource

_AWAITED_SECONDS = 60.0
_MAX_AWAITED = 100
_SECONDS_BETWEEN_ASKED_FETCHES = 1.0


class Fetched(NamedTuple):
    snapshot: Snapshot
    began: float  # When the fetch that last confirmed it began, on the monotonic clock.
    time: datetime
    committed: int  # The commit's own time, in Unix seconds.


class Ancestry(NamedTuple):
    """The ref's history, as far back as the commits that `status --wait` has asked about."""

    history: History
    began: float  # As in `Fetched`.
    asked: frozenset[str]


class FetchedRevisions(NamedTuple):
    revisions: Revisions
    began: float  # As in `Fetched`.
    known: frozenset[str]  # The newest commit, and those of other replicas that are not newer.


class Fetcher:
    def __init__(
        self,
        settings: SourceSettings,
        on_fetch: Callable[[bool], None],
        of_replicas: Callable[[], Mapping[str, Lease]],
    ) -> None:
        """`on_fetch` is called after each fetch, with whether it succeeded.

        `of_replicas` returns the commits of the other replicas, each with a Lease that names it.
        """
        self.settings = settings
        self.latest: Fetched | None = None  # Still used while fetches fail.
        self.failure: str | None = None
        self.attempts = 0
        self.wanted: frozenset[str] | None = None  # The commits that a rollout has in use.
        self.revisions: FetchedRevisions | None = None
        self._on_fetch, self._of_replicas = on_fetch, of_replicas
        self._known = frozenset[str]()
        self._source = GitSource(settings)
        self._backoff = _backoff_for(settings)
        self._lock = threading.Lock()
        self._awaited: dict[str, float] = {}  # When each commit was last asked about.
        self._ancestry: Ancestry | None = None
        self._woken = float("-inf")
        self.loop = Loop("fetch", self._fetch, self._source.close)

    def serves(self, settings: SourceSettings) -> bool:
        """Whether `settings` equal ours, apart from the interval."""
        return settings.model_copy(update={"interval": self.settings.interval}) == self.settings

    def follow(self, settings: SourceSettings) -> None:
        """Switches to a new interval, and keeps the current commit."""
        if settings != self.settings:
            self.settings, self._backoff = settings, _backoff_for(settings)
            self.loop.wake()

    def history_since(self, since: float, commit: str) -> History | None:
        """Returns the ref's history from a fetch that began after `since`, or asks for that fetch.

        An older one may predate a force-push.
        """
        now, known = time.monotonic(), self._ancestry
        with self._lock:
            self._awaited.pop(commit, None)
            self._awaited = dict([*self._awaited.items(), (commit, now)][-_MAX_AWAITED:])
            if known and known.began >= since and commit in known.asked:
                return known.history
            if now - self._woken >= _SECONDS_BETWEEN_ASKED_FETCHES:
                self._woken = now
                self.loop.wake()
        return None

    def stop(self) -> None:
        self.loop.stop()
        self._source.cancel()

    def _fetch(self) -> float:
        began = time.monotonic()
        try:
            self.latest, self.failure = self._newest(began), None
            self._backoff.reset()
            self._read_revisions()
            self._read_history(began)
        except Exception as error:
            self._ancestry = None
            with suppress(SourceError):  # A pin to a commit that we have must work without git.
                self._read_revisions()
            # git's error may include a duration or a port. Each retry must not be a new problem.
            failure = describe(error)
            if re.sub(r"\d+", "", failure) != re.sub(r"\d+", "", self.failure or ""):
                self.failure = failure
        self.attempts += 1
        if not self.loop.stopping.is_set():
            self._on_fetch(self.failure is None)
        return self._backoff.take() if self.failure else jittered(self.settings.interval)

    def _newest(self, began: float) -> Fetched:
        """A mirror that lags lacks another replica's commit, and has none that was made later."""
        others, fetched = self._of_replicas(), self._fetch_tip(began)
        if unknown := sorted(others.keys() - self._known - {fetched.snapshot.revision}):
            for commit in unknown:
                is_older = others[commit].notice.committed < fetched.committed
                if not (is_older or self._source.has_commit(commit)):
                    raise SourceError(
                        f"source.url lacks commit {commit[:12]}, which another replica fetched, "
                        "so it may be a mirror that lags; wait for it. If that commit is gone for "
                        "good, push a new commit, or stop that replica and delete the Lease "
                        f"{others[commit].name}"
                    )
            fetched = self._fetch_tip(began)  # They may have arrived only just now.
        self._known = frozenset(filter(None, [*others, fetched.snapshot.revision]))
        return fetched

    def _fetch_tip(self, began: float) -> Fetched:
        snapshot, last = self._source.fetch(), self.latest
        is_same = last and last.snapshot is snapshot
        committed = last.committed if last and is_same else self._source.commit_time()
        return Fetched(snapshot, began, datetime.now(UTC), committed)

    def _read_revisions(self) -> None:
        if (wanted := self.wanted) is not None and self.latest:
            revisions = self._source.revisions(wanted)
            self.revisions = FetchedRevisions(revisions, self.latest.began, self._known)

    def _read_history(self, began: float) -> None:
        with self._lock:
            asked = frozenset(
                it for it, at in self._awaited.items() if began - at < _AWAITED_SECONDS
            )
        self._ancestry = Ancestry(self._source.history(asked), began, asked) if asked else None


def _backoff_for(settings: SourceSettings) -> Backoff:
    return Backoff(min(1, settings.interval), settings.interval)
