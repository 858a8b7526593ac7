"""The daemon's copy of the rollout state, which a watch keeps up to date."""

import logging
import threading
import time
from collections.abc import Callable

from reconciler.cluster.collection import Collection
from reconciler.cluster.watch import Watcher
from reconciler.config.settings import Settings
from reconciler.engine.fleet import Fleet
from reconciler.rollout.state import RolloutState
from reconciler.rollout.store import StateError, StateStore, Stored

log = logging.getLogger(__name__)


class WatchedState:
    """If the ConfigMap is lost or damaged, the copy stays in force, and is written back."""

    def __init__(self, agent: str, may_write: Callable[[], bool], on_change: Callable[[], None]):
        self.state: RolloutState | None = None  # None until it has been read once.
        self.problem: str | None = None  # Why it cannot be read.
        self.read_at = float("-inf")  # When the last read, or conditional write, began.
        self.changed_at = float("inf")  # When a write of another process was last seen.
        self._agent, self._may_write, self._on_change = agent, may_write, on_change
        self._place: object = None
        self._connection: object = None
        self._open: tuple[StateStore, Watcher] | None = None
        self._stored: Stored | None = None
        self._is_stale = threading.Event()
        self._has_conflict = False
        self._versions: Collection[str] | None = None  # What the watch has seen.

    def refresh(self, settings: Settings, fleet: Fleet, not_before: float) -> None:
        """Reads it again if it may have changed, or was last read before `not_before`."""
        assert settings.rollout_state
        host, place = (
            fleet.clusters[settings.rollout_state.cluster],
            (settings.rollout_state, settings.name),
        )
        if place != self._place:
            self._place, self.state, self._stored = place, None, None
        if (connection := (place, host.access, settings.request_timeout)) != self._connection:
            self.close()
            self._connection = connection
        may_differ = self._has_watch_news() or self._has_conflict
        if self._open and not (may_differ or self.problem or self.read_at < not_before):
            return
        self._has_conflict = False
        began = time.monotonic()
        try:
            store, _ = self._open or self._connect(settings, fleet)
            stored = store.read()
        except StateError as error:
            self.problem = str(error)
            return
        if stored != self._stored:
            self.changed_at = time.monotonic()
            if stored.is_damaged and self.state is None:
                log.warning("warning", extra={"facts": {"reason": store.damage_warning}})
        self.state = stored.state or self.state or RolloutState()
        self._stored, self.read_at, self.problem = stored, began, None

    def save(self, state: RolloutState) -> None:
        """Raises `StateError`. If another process wrote first, its state is read instead."""
        assert self._open
        assert self._stored
        if state == self._stored.state:
            return
        began = time.monotonic()
        if stored := self._open[0].write(state, self._stored):
            self.state, self._stored, self.read_at = state, stored, began
        else:
            self._has_conflict = True
            self._on_change()

    def close(self) -> None:
        if self._open:
            (store, watcher), self._open = self._open, None
            watcher.stop()
            store.close()

    def _connect(self, settings: Settings, fleet: Fleet) -> tuple[StateStore, Watcher]:
        store = StateStore(settings, fleet, self._may_write, self._agent)
        self._versions = versions = store.config_map.versions()
        self._open = store, Watcher(versions, self._mark_stale, settings.resync_interval)
        return self._open

    def _has_watch_news(self) -> bool:
        """Whether the watch has reported since the last call, and not just our own write."""
        if not (self._is_stale.is_set() and self._versions):
            return False
        self._is_stale.clear()
        seen = list(self._versions.items().values())
        return bool(self._versions.error) or not self._stored or seen != [self._stored.version]

    def _mark_stale(self) -> None:
        self._is_stale.set()
        self._on_change()
