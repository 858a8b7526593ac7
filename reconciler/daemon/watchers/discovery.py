"""Keeps the fleet current: the listed clusters, plus what each discovery entry last found."""

import threading
import time
from collections.abc import Callable, Sequence

from reconciler.backoff import Backoff
from reconciler.cluster.collection import Collection
from reconciler.cluster.discovery import Discoverer, Feed, Found
from reconciler.cluster.errors import ClusterError
from reconciler.cluster.watch import Watcher
from reconciler.config.fleet import DiscoverySettings
from reconciler.config.settings import Settings
from reconciler.daemon.loop import Loop
from reconciler.daemon.watchers.config import LoadedConfig
from reconciler.engine.fleet import Cluster, Fleet, assemble, discoverer
from reconciler.model.report import ClusterState

# Until every entry has answered, the fleet is incomplete and deletions are held. Waiting this long
# avoids such a hold at each start.
_FIRST_ANSWER_SECONDS = 3.0


class DiscoveryWatcher:
    """Runs one discovery entry again whenever the objects that it reads change."""

    def __init__(
        self,
        settings: Settings,
        entry: DiscoverySettings,
        host: Cluster,
        on_change: Callable[[], None],
    ) -> None:
        self.found: Sequence[Found] | None = None  # Still used while discovery fails.
        self.failure: ClusterError | None = None
        self._settings, self._entry, self._host, self._on_change = settings, entry, host, on_change
        self._discoverer: Discoverer | None = None
        self._watchers: dict[str, Watcher] = {}
        self.has_answered = threading.Event()
        self._backoff = Backoff(1, 30)
        self.loop = Loop("discovery", self._discover, self._close)

    def follow(self, host: Cluster) -> None:
        """Runs discovery again if the host's credentials have changed."""
        before, self._host = self._host, host
        if host.access != before.access:
            self.loop.wake()

    def _discover(self) -> float | None:
        try:
            host = self._host
            finder = self._discoverer or discoverer(self._settings, self._entry, host)
            self._discoverer = finder
            if host.access:
                finder.api.use(host.access)
            self.found, self.failure = finder.discover(), None
            self._watch(finder)
        except ClusterError as error:
            self.failure = error
        self.has_answered.set()
        self._on_change()
        # A kubeconfig without Cluster API's label is missed by the watch.
        if self.failure or any(it.state is ClusterState.UNREACHABLE for it in self.found or ()):
            return self._backoff.take()
        self._backoff.reset()
        return None

    def _watch(self, finder: Discoverer) -> None:
        feeds: dict[str, Feed] = {feed.path: feed for feed in finder.feeds()}
        for path in self._watchers.keys() - feeds.keys():
            self._watchers.pop(path).stop()
        for path in feeds.keys() - self._watchers.keys():
            _, query, essence, metadata_only = feeds[path]
            collection = Collection(finder.api, path, query, essence, metadata_only=metadata_only)
            self._watchers[path] = Watcher(
                collection, self.loop.wake, self._settings.resync_interval
            )

    def _close(self) -> None:
        for watcher in self._watchers.values():
            watcher.stop()
        if self._discoverer:
            self._discoverer.api.close()


class FleetWatcher:
    """Runs one `DiscoveryWatcher` for each entry in the config, and merges their results."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._watchers: dict[str, DiscoveryWatcher] = {}
        self._inputs: object = None
        self._fleet = Fleet({})

    def all(self) -> list[DiscoveryWatcher]:
        return list(self._watchers.values())

    def fleet(self, loaded: LoadedConfig) -> Fleet:
        """Returns the current fleet, which is the same object until something changes."""
        watchers = self._follow(loaded)
        found = [watcher.found for watcher in watchers]
        failures = {index: failure for index, it in enumerate(watchers) if (failure := it.failure)}
        inputs = (loaded.settings, loaded.listed, found, failures)
        if inputs != self._inputs:
            self._inputs = inputs
            self._fleet = assemble(loaded.settings, loaded.listed, found, failures)
        return self._fleet

    def _follow(self, loaded: LoadedConfig) -> list[DiscoveryWatcher]:
        settings, hosts = loaded.settings, {cluster.name: cluster for cluster in loaded.listed}
        before, self._watchers, in_order = dict(self._watchers), {}, []
        due = time.monotonic() + _FIRST_ANSWER_SECONDS
        for entry in settings.discovery:
            host = hosts[entry.from_]
            key = repr((entry, host.place, settings.request_timeout, settings.resync_interval))
            if watcher := self._watchers.get(key) or before.pop(key, None):
                watcher.follow(host)
            else:
                watcher = DiscoveryWatcher(settings, entry, host, self._on_change)
                watcher.loop.start()
                watcher.has_answered.wait(max(0, due - time.monotonic()))
            self._watchers[key] = watcher
            in_order.append(watcher)
        for watcher in before.values():
            watcher.loop.stop()
        return in_order
