"""Watches the sources of copies. Each has one watch, however many clusters copy it.

Requests run in the background, so an unresponsive cluster never blocks those that copy from it.
"""

import threading
import time
from collections.abc import Callable, Mapping
from collections.abc import Collection as Sized

from reconciler.backoff import jittered
from reconciler.cluster import secrets
from reconciler.cluster.api import Api
from reconciler.cluster.collection import Collection, by_name
from reconciler.cluster.errors import Refused, Unreachable
from reconciler.cluster.watch import Watcher
from reconciler.config.settings import Settings
from reconciler.daemon.loop import Loop
from reconciler.engine.context import ReconcileContext
from reconciler.engine.copy_sources import (
    LiveSource,
    SourceFetcher,
    missing_source,
    source_cluster,
    unreadable_source,
)
from reconciler.engine.fleet import Cluster, Fleet
from reconciler.model.identity import SecretAddress
from reconciler.model.wanted import Blocked, CopySource

_MOST_WATCHES = 256  # Each costs a thread and a connection. Further sources are polled.
_POLL_SECONDS = 15.0
_FIRST_ANSWER_SECONDS = 3.0


class _Source:
    def __init__(
        self, address: SecretAddress, api: Api, on_change: Callable[[SecretAddress], None]
    ) -> None:
        self.watcher: Watcher | None = None
        self.answered = threading.Event()
        self._address, self._api, self._on_change = address, api, on_change
        self._due = time.monotonic() + _FIRST_ANSWER_SECONDS
        self._state: CopySource | Blocked = Blocked(
            f"the cluster of its source {address} has not answered yet", "Check that cluster."
        )

    def read(self) -> CopySource | Blocked:
        self.answered.wait(max(0, self._due - time.monotonic()))
        return self._state

    def watch(self, resync_interval: float) -> None:
        address = self._address
        path = secrets.collection_path(address.namespace)
        collection = Collection(self._api, path, by_name(address.name), LiveSource.parse)

        def changed() -> None:
            error = collection.error
            if isinstance(error, Refused) and error.by_rbac:
                # We may be allowed to get it, though not to list. The watch's retries then poll.
                self.take(SourceFetcher(self._api).fetch(address))
            elif error:
                self.take(unreadable_source(address, error))
            else:
                self.take(collection.items().get(address.id) or missing_source(address))

        self.watcher = Watcher(collection, changed, resync_interval)

    def take(self, answer: CopySource | Blocked) -> None:
        before, self._state = self._state, answer
        self.answered.set()
        if self._state != before:
            self._on_change(self._address)


class _Host:
    """One cluster that is copied from."""

    def __init__(self, cluster: Cluster, timeout: float) -> None:
        self.place = cluster.place
        self.api = cluster.connect(timeout, may_write=lambda: False)
        self.sources: dict[SecretAddress, _Source] = {}
        self.poller = Loop(f"sources in {cluster.name}", self._poll, self.api.close)
        self._due = 0.0
        self.poller.start()

    def drop(self, address: SecretAddress) -> None:
        if (source := self.sources.pop(address, None)) and source.watcher:
            source.watcher.stop()

    def close(self) -> None:
        for address in list(self.sources):
            self.drop(address)
        self.poller.stop()

    def _poll(self) -> float:
        is_due, fetcher = time.monotonic() >= self._due, SourceFetcher(self.api)
        for address, source in list(self.sources.items()):
            if not source.watcher and (is_due or not source.answered.is_set()):
                source.take(fetcher.fetch(address))
        if is_due:
            self._due = time.monotonic() + jittered(_POLL_SECONDS)
        return max(0, self._due - time.monotonic())


class CopySourceWatcher:
    def __init__(self, wake: Callable[[str], None]) -> None:
        """`wake` is called with each cluster whose copies may have to change."""
        self._wake = wake
        self._lock = threading.Lock()
        self._fleet = Fleet({})
        self._hosts: dict[str, _Host] = {}
        self._read_by: dict[str, set[SecretAddress]] = {}

    def read(
        self, reader: str, addresses: Sized[SecretAddress], context: ReconcileContext
    ) -> Mapping[SecretAddress, CopySource | Blocked]:
        with self._lock:
            self._keep_only(reader, set(addresses))
            sources = {it: self._source(it, context.catalog.settings) for it in addresses}
        return {key: it if isinstance(it, Blocked) else it.read() for key, it in sources.items()}

    def forget(self, reader: str) -> None:
        with self._lock:
            self._keep_only(reader, set())

    def follow(self, fleet: Fleet) -> None:
        """Switches to new credentials, and drops the watches on clusters that moved or are gone."""
        with self._lock:
            before, self._fleet = self._fleet.clusters, fleet
            for name, host in list(self._hosts.items()):
                cluster = fleet.clusters.get(name)
                if cluster and cluster.access and host.place == cluster.place:
                    host.api.use(cluster.access)
                else:
                    self._hosts.pop(name).close()
            for reader, addresses in self._read_by.items():
                names = {address.cluster for address in addresses}
                if any(before.get(name) != fleet.clusters.get(name) for name in names):
                    self._wake(reader)

    def _changed(self, address: SecretAddress) -> None:
        with self._lock:
            for reader, addresses in self._read_by.items():
                if address in addresses:
                    self._wake(reader)

    def _keep_only(self, reader: str, addresses: set[SecretAddress]) -> None:
        dropped = self._read_by.pop(reader, set()) - addresses
        for address in dropped.difference(*self._read_by.values()) if dropped else ():
            if host := self._hosts.get(address.cluster):
                host.drop(address)
        if addresses:
            self._read_by[reader] = addresses

    def _source(self, address: SecretAddress, settings: Settings) -> _Source | Blocked:
        # Not the fleet of the pass, which may be a step behind and lead to an older cluster.
        cluster = source_cluster(address, self._fleet)
        if isinstance(cluster, Blocked):
            return cluster
        if cluster.name not in self._hosts:
            try:
                self._hosts[cluster.name] = _Host(cluster, settings.request_timeout)
            except Unreachable as error:
                return unreadable_source(address, error)
        host = self._hosts[cluster.name]
        if address not in host.sources:
            source = _Source(address, host.api, self._changed)
            known = (it for each in self._hosts.values() for it in each.sources.values())
            if sum(it.watcher is not None for it in known) < _MOST_WATCHES:
                source.watch(settings.resync_interval)
            host.sources[address] = source
            host.poller.wake()
        return host.sources[address]
