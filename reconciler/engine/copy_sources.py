"""The live Secrets that copies are made from."""

import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from reconciler.cluster import secrets
from reconciler.cluster.api import Api, Object
from reconciler.cluster.errors import ClusterError, Unreachable, explain
from reconciler.cluster.live import copy_source
from reconciler.engine.context import ReconcileContext
from reconciler.engine.fleet import Cluster, Fleet
from reconciler.model.identity import SecretAddress
from reconciler.model.wanted import Blocked, CopySource


@dataclass(frozen=True, slots=True)
class LiveSource(CopySource):
    """A source with its UID, which shows when two cluster names lead to the same Secret."""

    uid: str

    @classmethod
    def parse(cls, secret: Object) -> "LiveSource":
        source = copy_source(secret)
        return cls(source.type, source.data, secret["metadata"]["uid"])


def source_cluster(address: SecretAddress, fleet: Fleet) -> Cluster | Blocked:
    cluster = fleet.clusters.get(address.cluster)
    if cluster is None:
        reason = f"its source {address} is in a cluster that is neither listed nor discovered"
        return Blocked(reason, "Add that cluster to the config; it may have `target: false`.")
    if not cluster.target.covers(address.namespace):
        reason = f"its source {address} is outside that cluster's `namespaces`"
        return Blocked(reason, "Add the namespace to that list.")
    return cluster


def missing_source(address: SecretAddress) -> Blocked:
    return Blocked(f"its source {address} does not exist", "Create it, or correct copy-from.")


def unreadable_source(address: SecretAddress, error: ClusterError) -> Blocked:
    reason = f"its source {address} cannot be read: {explain(error)}"
    return Blocked(reason, "Restore access to it. The copy stays as it is until then.")


class SourceFetcher:
    """Fetches sources from one cluster. Once it is unreachable, the rest fail without a request."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self._outage: Unreachable | None = None

    def fetch(self, address: SecretAddress) -> CopySource | Blocked:
        if self._outage:
            return unreadable_source(address, self._outage)
        try:
            found = secrets.fetch(self.api, address.id)
        except ClusterError as error:
            if isinstance(error, Unreachable):
                self._outage = error
            return unreadable_source(address, error)
        return LiveSource.parse(found) if found else missing_source(address)


class SourceReader:
    """Reads each source once, so that all copies of one pass get the same version."""

    def __init__(self) -> None:
        self._fetchers: dict[str, SourceFetcher] = {}
        self._read: dict[SecretAddress, CopySource | Blocked] = {}
        self._locks: dict[object, threading.Lock] = {}

    def close(self) -> None:
        for fetcher in self._fetchers.values():
            fetcher.api.close()

    def read(
        self, addresses: Collection[SecretAddress], context: ReconcileContext
    ) -> Mapping[SecretAddress, CopySource | Blocked]:
        def read_once(address: SecretAddress) -> tuple[SecretAddress, CopySource | Blocked]:
            with self._locks.setdefault(address, threading.Lock()):
                if address not in self._read:
                    self._read[address] = self._fetch(address, context)
            return address, self._read[address]

        return dict(context.pool.map(read_once, list(addresses)))

    def _fetch(self, address: SecretAddress, context: ReconcileContext) -> CopySource | Blocked:
        cluster = source_cluster(address, context.fleet)
        if isinstance(cluster, Blocked):
            return cluster
        with self._locks.setdefault(cluster.name, threading.Lock()):
            if cluster.name not in self._fetchers:
                try:
                    api = cluster.connect(context.catalog.settings.request_timeout, lambda: False)
                except ClusterError as error:
                    return unreadable_source(address, error)
                self._fetchers[cluster.name] = SourceFetcher(api)
        return self._fetchers[cluster.name].fetch(address)
