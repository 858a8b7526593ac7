"""Shares each cluster's progress among the daemon's workers, which wait only briefly for it."""

import threading
import time
from collections.abc import Callable, Collection, Mapping
from functools import partial

from reconciler import threads
from reconciler.daemon.controller.copy_sources import CopySourceWatcher
from reconciler.engine.context import ReconcileContext
from reconciler.engine.duplicate_clusters import DuplicateDetector
from reconciler.engine.fleet import Cluster, Fleet
from reconciler.engine.fleet_state import ClusterProgress, FleetStateReader
from reconciler.model.change import Action
from reconciler.model.identity import SecretAddress
from reconciler.model.wanted import Blocked, CopySource

# A moved Secret is usually applied within this time, so waiting avoids a short-lived hold.
_WAIT_SECONDS = 2.0
_REMOTE_CACHE_SECONDS = 3.0
_ASK_AGAIN_SECONDS = 2.0


class _LiveDuplicateDetector(DuplicateDetector):
    """Keeps asking for the UIDs of unreachable clusters that have no worker in this process."""

    def __init__(self, is_local: Callable[[str], bool], wake: Callable[[str], None]) -> None:
        super().__init__()
        self._is_local, self._wake = is_local, wake
        self._askers: dict[str, set[str]] = {}

    def duplicate_of(self, cluster: Cluster, fleet: Fleet, timeout: float) -> str | None:
        duplicate = super().duplicate_of(cluster, fleet, timeout)
        with self._changed:
            for other in self._index_of(fleet).unidentified:
                if not self._is_local(other.name) and cluster.target.overlaps(other.target):
                    if other.name not in self._askers:
                        threads.start("identify", partial(self._ask_again, other, timeout))
                    self._askers.setdefault(other.name, set()).add(cluster.name)
        return duplicate

    def answer(self, cluster: Cluster, uid: str | None) -> None:
        """Wakes the clusters that this one may duplicate, since they have not waited for it."""
        before = self._uid(cluster)
        super().answer(cluster, uid)
        if uid is not None and uid != before:
            for name in self._resembling(cluster):
                self._wake(name)

    def _ask_again(self, cluster: Cluster, timeout: float) -> None:
        """Runs in its own thread, so that an unreachable cluster does not slow the others."""
        try:
            self.ask(cluster, timeout)
            if self._uid(cluster) is None:
                time.sleep(_ASK_AGAIN_SECONDS)
                self.ask(cluster, timeout)
        finally:
            with self._changed:
                askers = self._askers.pop(cluster.name, set())
        for asker in askers if self._uid(cluster) else ():
            self._wake(asker)


class LiveFleetState(FleetStateReader):
    def __init__(self, wake: Callable[[str], None]) -> None:
        super().__init__()
        self.sources = CopySourceWatcher(wake)
        self._wake = wake
        self._changed = threading.Condition()
        self._local: dict[str, ClusterProgress | None] = {}  # The clusters whose worker here is up.
        self._remote: dict[str, ClusterProgress | None] = {}  # The others, cached.
        self._reading: set[str] = set()
        self._askers: dict[str, set[str]] = {}
        self._wait_until: dict[str, tuple[int, float]] = {}  # With the catalog's generation.
        self.duplicates = _LiveDuplicateDetector(self._local.__contains__, wake)

    def add_local(self, cluster: str) -> None:
        with self._changed:
            self._local[cluster] = None

    def remove_local(self, cluster: str) -> None:
        """Discards a cluster's progress, which is stale once its worker is disconnected."""
        with self._changed:
            self._local.pop(cluster, None)
            self._wait_until.pop(cluster, None)
            self._changed.notify_all()

    def copy_sources(
        self, cluster: str, addresses: Collection[SecretAddress], context: ReconcileContext
    ) -> Mapping[SecretAddress, CopySource | Blocked]:
        return self.sources.read(cluster, addresses, context)

    def publish(self, cluster: str, progress: ClusterProgress) -> None:
        with self._changed:
            before, self._local[cluster] = self._local.get(cluster), progress
            # Two clusters that wait for each other must not keep waking each other.
            if self._askers.get(cluster) and _summary(before) != _summary(progress):
                self._wake_askers(cluster)
            self._changed.notify_all()

    def progress_of(
        self, cluster: Cluster, asker: str, context: ReconcileContext
    ) -> ClusterProgress | None:
        name = cluster.name
        ours, theirs = context.catalog_for(asker).generation, context.catalog_for(name).generation
        with self._changed:
            if self._wait_until.get(asker, (None,))[0] != ours:
                self._wait_until[asker] = (ours, time.monotonic() + _WAIT_SECONDS)
            if name not in self._local and name not in self._remote and name not in self._reading:
                self._reading.add(name)
                threads.start("read cluster", partial(self._read_remote, cluster, context))

            def current() -> ClusterProgress | None:
                progress = self._local.get(name) or self._remote.get(name)
                # The same commit is not enough: the config and labels can move a Secret too.
                return progress if progress and progress.catalog.generation == theirs else None

            self._changed.wait_for(
                lambda: current() or not (name in self._local or name in self._reading),
                self._wait_until[asker][1] - time.monotonic(),
            )
            self._askers.setdefault(name, set()).add(asker)
            return current()

    def _read_remote(self, cluster: Cluster, context: ReconcileContext) -> None:
        progress = None
        try:
            progress = self.read_progress(cluster, context)
        finally:
            with self._changed:
                self._reading.discard(cluster.name)
                self._remote[cluster.name] = progress
                if progress:
                    self._wake_askers(cluster.name)
                self._changed.notify_all()
            time.sleep(_REMOTE_CACHE_SECONDS)
            with self._changed:
                self._remote.pop(cluster.name, None)

    def _wake_askers(self, cluster: str) -> None:
        for asker in self._askers.pop(cluster, ()):
            self._wake(asker)


def _summary(progress: ClusterProgress | None) -> object:
    if progress is None:
        return None
    steps = progress.steps.items()
    return progress.catalog.generation, {
        (key, it.action) for key, it in steps if it.action is not Action.UNCHANGED
    }
