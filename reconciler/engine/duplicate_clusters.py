"""Detects two targets that are the same cluster. They would undo each other's writes."""

import threading
import time
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import NamedTuple

from reconciler import threads
from reconciler.cluster import namespaces
from reconciler.cluster.comparison import hold_different_secrets
from reconciler.cluster.errors import ClusterError
from reconciler.engine.fleet import Cluster, Fleet
from reconciler.model.report import ClusterState
from reconciler.model.target import Target

# How long a first write waits for other clusters to show whether they are the same one.
_IDENTIFY_SECONDS = 3.0
_NAMESPACE_UID_SECONDS = 10  # Briefly, since a namespace that is made again has another UID.


class _Index(NamedTuple):
    """The active targets, by server address and by UID."""

    fleet: Fleet
    by_server: dict[str, list[Cluster]]
    by_uid: dict[str, list[Cluster]]
    unidentified: list[Cluster]
    suspects: dict[object, list[Cluster]]  # What `_suspects` has returned.


class DuplicateDetector:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._awaited: dict[str, float] = {}
        self._uids: dict[str, tuple[str, str]] = {}  # With the server that it was read from.
        self._targets: dict[str, Target] = {}  # As they were when their UIDs were read.
        self._index: _Index | None = None
        self._checked: set[str] = set()  # Those that have waited once for the others' UIDs.
        self._distinct: dict[str, set[str]] = {}  # Those at its address that proved to be others.
        self._namespace_uids: dict[tuple[str, str], tuple[float, str]] = {}

    def expect(self, name: str) -> None:
        with self._changed:
            self._awaited[name] = time.monotonic() + _IDENTIFY_SECONDS
            self._uids.pop(name, None)
            self._checked.discard(name)
            self._index = None

    def answer(self, cluster: Cluster, uid: str | None) -> None:
        """Records a cluster's UID: None if it is unreachable, empty if we may not read the UID."""
        with self._changed:
            deadline = self._awaited.pop(cluster.name, 0)
            if uid is not None:  # It has connected anew, perhaps to another cluster.
                for name in cluster.target.namespaces:
                    self._namespace_uids.pop((cluster.name, name), None)
                for other in self._distinct.pop(cluster.name, ()):
                    self._distinct[other].discard(cluster.name)
            if uid is not None and cluster.access:
                if self._uid(cluster) != uid:
                    self._checked.discard(cluster.name)
                    self._index = None
                self._uids[cluster.name] = (cluster.access.server, uid)
                self._targets[cluster.name] = cluster.target
            if deadline > max(self._awaited.values(), default=0):  # Or no wait gets shorter.
                self._changed.notify_all()

    def ask(self, cluster: Cluster, timeout: float) -> None:
        uid = None
        with suppress(ClusterError), closing(cluster.connect(timeout, lambda: False)) as api:
            uid = namespaces.cluster_uid(api)
        self.answer(cluster, uid)

    def ask_all(self, cluster: Cluster, fleet: Fleet, timeout: float) -> None:
        """Asks the targets that no pass has identified, such as those that --cluster leaves out."""
        with self._changed:
            if cluster.name in self._checked or not self._uid(cluster):
                return
            for other in self._index_of(fleet).unidentified:
                if other.name not in self._awaited and cluster.target.overlaps(other.target):
                    self.expect(other.name)
                    threads.try_start("identify", partial(self.ask, other, timeout))

    def duplicate_of(self, cluster: Cluster, fleet: Fleet, timeout: float) -> str | None:
        """Only a cluster's first check waits for others. One that joins later checks itself."""
        with self._changed:
            is_first = cluster.name not in self._checked
            while (
                is_first and (left := max(self._awaited.values(), default=0) - time.monotonic()) > 0
            ):
                self._changed.wait(left)
        ours = self._uid(cluster)
        for other in self._suspects(cluster, ours, fleet):
            if self._uid(other) is None:
                if not is_first:
                    continue
                self.ask(other, timeout)
            # One address can lead to many clusters, so UIDs decide where both are known.
            if ours and (theirs := self._uid(other)):
                if theirs == ours:
                    return other.name
            elif not self._are_distinct(cluster, other, timeout):
                return other.name
        self._checked.add(cluster.name)
        return None

    def _suspects(self, cluster: Cluster, uid: str | None, fleet: Fleet) -> list[Cluster]:
        """Returns the targets with its address or UID that manage one of its namespaces."""
        index, server = self._index_of(fleet), cluster.access.server if cluster.access else ""
        if (key := (cluster.name, server, uid, cluster.target.namespaces)) not in index.suspects:
            index.suspects[key] = [
                other
                for other in [*index.by_server.get(server, ()), *index.by_uid.get(uid or "", ())]
                if other.name != cluster.name and cluster.target.overlaps(other.target)
            ]
        return index.suspects[key]

    def _are_distinct(self, cluster: Cluster, other: Cluster, timeout: float) -> bool:
        """Compares what both can read in a namespace that they share. In doubt, False."""
        if other.name in self._distinct.get(cluster.name, ()):
            return True
        shared = [
            name
            for name in cluster.target.namespaces or other.target.namespaces
            if other.target.covers(name)
        ]
        if not any(self._differ_in(name, (cluster, other), timeout) for name in sorted(shared)):
            return False
        with self._changed:
            self._distinct.setdefault(cluster.name, set()).add(other.name)
            self._distinct.setdefault(other.name, set()).add(cluster.name)
        return True

    def _differ_in(self, namespace: str, pair: tuple[Cluster, Cluster], timeout: float) -> bool:
        with suppress(ClusterError), ExitStack() as stack:
            apis = [stack.enter_context(closing(it.connect(timeout, lambda: False))) for it in pair]
            uids = []
            for cluster, api in zip(pair, apis, strict=True):
                until, uid = self._namespace_uids.get((cluster.name, namespace), (0, ""))
                if until < time.monotonic():
                    uid = found.uid if (found := namespaces.look_up(api, namespace)) else ""
                    until = time.monotonic() + _NAMESPACE_UID_SECONDS
                    self._namespace_uids[cluster.name, namespace] = until, uid
                uids.append(uid)
            if all(uids):
                return uids[0] != uids[1]
            return hold_different_secrets(apis[0], apis[1], namespace)
        return False

    def _resembling(self, cluster: Cluster) -> list[str]:
        """Returns those that overlap this one, and have its UID or, if that is hidden, address."""
        with self._changed:
            address, ours = self._uids.get(cluster.name, ("", ""))
            return [
                name
                for name, (server, uid) in self._uids.items()
                if (uid == ours if uid and ours else server == address)
                and name != cluster.name
                and cluster.target.overlaps(self._targets[name])
            ]

    def _index_of(self, fleet: Fleet) -> _Index:
        """The index is cached, or every pass would loop over all clusters."""
        with self._changed:
            if self._index is None or self._index.fleet is not fleet:
                self._index = index = _Index(fleet, {}, {}, [], {})
                for cluster in fleet.clusters.values():
                    if not (cluster.is_target and cluster.state is ClusterState.OK):
                        continue
                    if cluster.access:
                        index.by_server.setdefault(cluster.access.server, []).append(cluster)
                    if uid := self._uid(cluster):
                        index.by_uid.setdefault(uid, []).append(cluster)
                    elif uid is None:
                        index.unidentified.append(cluster)
            return self._index

    def _uid(self, cluster: Cluster) -> str | None:
        server, uid = self._uids.get(cluster.name, ("", ""))
        return uid if cluster.access and cluster.access.server == server else None
