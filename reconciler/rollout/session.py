"""A rollout as one command sees it: the stored state, the commits that it names, and the gate."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager

from reconciler.definitions.catalog import CatalogLoader
from reconciler.engine.fleet import Fleet
from reconciler.model.errors import Problem
from reconciler.rollout.commits import CommitCatalogs
from reconciler.rollout.describe import Description
from reconciler.rollout.gate import Gate
from reconciler.rollout.state import RolloutState
from reconciler.rollout.store import StateError, StateStore, Stored
from reconciler.rollout.waves import Strategy
from reconciler.source.history import Revisions
from reconciler.source.repository import GitSource

_TRIES = 8


class Session:
    """Raises `StateError` or `SourceError` if the state or the repo cannot be read."""

    state: RolloutState
    revisions: Revisions
    _stored: Stored

    def __init__(
        self,
        store: StateStore,
        source: GitSource,
        loader: CatalogLoader,
        fleet: Fleet,
        strategy: Strategy,
        also: Collection[str],
    ) -> None:
        self._store, self._source, self._also = store, source, also
        self._targets, self.strategy = fleet.targets, strategy
        self._load()
        self.commits = CommitCatalogs(loader, self.revisions, fleet.targets)
        self.warnings = (Problem(None, store.damage_warning),) if self._stored.is_damaged else ()

    @classmethod
    @contextmanager
    def open(
        cls, loader: CatalogLoader, fleet: Fleet, strategy: Strategy, also: Collection[str] = ()
    ) -> Iterator["Session"]:
        """`also` are more commits to look for, which may be abbreviated."""
        settings = loader.settings
        with (
            closing(StateStore(settings, fleet, lambda: True)) as store,
            GitSource(settings.source) as source,
        ):
            yield cls(store, source, loader, fleet, strategy, also)

    def gate(self) -> Gate:
        return Gate(self.strategy, self.commits, time.time())

    def describe(self, flags: Sequence[str]) -> Description:
        return Description(self.gate(), self.state, flags)

    def change(self, decide: Callable[[RolloutState], RolloutState], *, write: bool) -> bool:
        """Returns whether the state changed. `decide` runs again if another process wrote first."""
        for attempt in range(_TRIES):
            if (state := decide(self.state)) == self.state:
                return attempt > 0
            if stored := self._store.write(state, self._stored) if write else self._stored:
                self.state, self._stored = state, stored
                return True
            self._load()
            self.commits.follow(self.revisions, self._targets)
        raise StateError(f"other processes keep changing {self._store.title}; run it again")

    def _load(self) -> None:
        # The state first, or a commit that another process has just stored would seem to be gone.
        self._stored = self._store.read()
        self.state = self._stored.state or RolloutState()
        self._source.fetch()
        self.revisions = self._source.revisions({*self.state.commits(), *self._also})
