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
    """A source with its identity, which shows when two cluster names lead to the one Secret."""

    uid: str

    @classmethod
    def parse(cls, secret: Object) -> "LiveSource":
        source = copy_source(secret)
        return cls(source.type, source.data, secret["metadata"]["uid"])


def source_cluster(address: SecretAddress, fleet: Fleet) -> Cluster | Blocked:
    member = fleet.members.get(address.cluster)
    if member is None:
        reason = f"its source {address} is in a cluster that is neither listed nor discovered"
        return Blocked(reason, "Add that cluster to the config; `target: false` will do.")
    if not member.target.covers(address.namespace):
        reason = f"its source {address} is outside that cluster's `namespaces`"
        return Blocked(reason, "Add the namespace there.")
    return member


def missing_source(address: SecretAddress) -> Blocked:
    return Blocked(f"its source {address} does not exist", "Create it, or correct copy-from.")


def unreadable_source(address: SecretAddress, error: ClusterError) -> Blocked:
    reason = f"its source {address} cannot be read: {explain(error)}"
    return Blocked(reason, "Restore access to it. The copy stays as it is until then.")


class SourceReader:
    """Reads each source once, so that all copies of one pass get the same version."""

    def __init__(self) -> None:
        self._apis: dict[str, Api] = {}
        self._outages: dict[str, Unreachable] = {}
        self._read: dict[SecretAddress, CopySource | Blocked] = {}
        self._locks: dict[object, threading.Lock] = {}

    def close(self) -> None:
        for api in self._apis.values():
            api.close()

    def read(
        self, addresses: Collection[SecretAddress], run: ReconcileContext
    ) -> Mapping[SecretAddress, CopySource | Blocked]:
        def read_once(address: SecretAddress) -> tuple[SecretAddress, CopySource | Blocked]:
            with self._locks.setdefault(address, threading.Lock()):
                if address not in self._read:
                    self._read[address] = self._fetch(address, run)
            return address, self._read[address]

        return dict(run.pool.map(read_once, list(addresses)))

    def _fetch(self, address: SecretAddress, run: ReconcileContext) -> CopySource | Blocked:
        member = source_cluster(address, run.fleet)
        if isinstance(member, Blocked):
            return member
        if outage := self._outages.get(member.name):
            return unreadable_source(address, outage)
        try:
            with self._locks.setdefault(member.name, threading.Lock()):
                if member.name not in self._apis:
                    timeout = run.catalog.settings.request_timeout
                    self._apis[member.name] = member.connect(timeout, may_write=lambda: False)
            found = secrets.fetch(self._apis[member.name], address.id)
        except ClusterError as error:
            if isinstance(error, Unreachable):
                self._outages[member.name] = error
            return unreadable_source(address, error)
        return LiveSource.parse(found) if found else missing_source(address)
