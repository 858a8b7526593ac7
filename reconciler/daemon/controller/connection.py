"""A worker's connection to its cluster: the cached objects and the watches that update them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from reconciler.cluster.errors import ClusterError
from reconciler.daemon.controller.fleet_state import LiveFleetState
from reconciler.daemon.controller.watches import ClusterWatches
from reconciler.daemon.pacing import wait_for_turn
from reconciler.daemon.state import DaemonState
from reconciler.engine.cluster_state import ClusterCache
from reconciler.engine.fleet import Cluster
from reconciler.model.identity import SecretId
from reconciler.model.report import ClusterState
from reconciler.plan.memory import Plan


class Guard(Protocol):
    def may_write(self) -> bool: ...

    def before_deletion(self) -> None: ...


class ClusterConnection:
    def __init__(
        self, name: str, fleet_state: LiveFleetState, agent: str, on_change: Callable[[], None]
    ) -> None:
        self.cache: ClusterCache | None = None
        self.name, self._fleet_state = name, fleet_state
        self._agent, self._on_change = agent, on_change
        self._parameters: object = None  # If these change, we must connect again.
        self._watches: ClusterWatches | None = None
        # By the cluster's `place`. The cluster does not record this, so it outlasts a reconnect.
        self._moved_away: tuple[object, set[SecretId]] = (None, set())

    def is_current(self, state: DaemonState) -> bool:
        """Whether the cluster is still active, and configured as it was when we last opened it."""
        cluster, cache = state.fleet.clusters.get(self.name), self.cache
        return (
            cluster is not None
            and cache is not None
            and cluster.state is ClusterState.OK
            and cluster.target == cache.cluster.target
            and _parameters(state, cluster) == self._parameters
        )

    def open(
        self, state: DaemonState, cluster: Cluster, guard: Guard, *, was_unreachable: bool
    ) -> ClusterCache:
        """Connects, or updates the open connection. Call `close` if this raises."""
        if self.cache and _parameters(state, cluster) != self._parameters:
            self.close()
        if (cache := self.cache) is None:
            cache = ClusterCache(cluster, state.settings, guard.may_write, self._agent)
            cache.before_deletion = guard.before_deletion
            self.cache, self._parameters = cache, _parameters(state, cluster)
            if self._moved_away[0] != cluster.place:
                self._moved_away = cluster.place, set()
            cache.inventory.moved_away = self._moved_away[1]
            self._identify(cache)
            wait_for_turn()  # First writes wait only briefly for UIDs, so those go before lists.
            cache.inventory.relist()
            self._watches = ClusterWatches(cache, self._on_change, state.settings.resync_interval)
            return cache
        if cluster.target != cache.cluster.target:
            cache.plan, cache.steps = Plan(), {}
        cache.cluster = cluster
        if cluster.access:
            cache.api.use(cluster.access)
        if was_unreachable and not cache.inventory.is_broken():
            with suppress(ClusterError):  # Another cluster may have come up at its address.
                self._identify(cache)
        return cache

    def update_watches(self) -> bool:
        """Watches what the last pass depended on. Returns False if the caller must poll."""
        return bool(self.cache and self._watches and self._watches.follow(self.cache.watch_targets))

    def close(self) -> None:
        if self._watches:
            self._watches.stop()
        if self.cache:
            self.cache.close()
        self.cache = self._watches = self._parameters = None
        self._fleet_state.remove_local(self.name)

    def _identify(self, cache: ClusterCache) -> None:
        cache.identify()
        self._fleet_state.duplicates.answer(cache.cluster, cache.uid)


def _parameters(state: DaemonState, cluster: Cluster) -> object:
    settings = state.settings
    return cluster.place, settings.name, settings.request_timeout, settings.resync_interval
