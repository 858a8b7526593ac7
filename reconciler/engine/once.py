"""One pass over a fleet, with one thread for each cluster."""

import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial

from reconciler import threads
from reconciler.engine import recreate
from reconciler.engine.cluster_pass import reconcile_cluster, unreachable_report
from reconciler.engine.cluster_state import ClusterCache
from reconciler.engine.context import ReconcileContext
from reconciler.engine.copy_sources import SourceReader
from reconciler.engine.duplicate_clusters import DuplicateDetector
from reconciler.engine.fleet import Cluster, Fleet
from reconciler.engine.fleet_state import ClusterProgress, FleetStateReader
from reconciler.model.errors import Problem, ReconcilerError
from reconciler.model.identity import SecretAddress
from reconciler.model.report import ClusterReport, ClusterState, Report
from reconciler.model.wanted import Blocked, CopySource


def reconcile_once(
    context: ReconcileContext,
    clusters: Sequence[Cluster],
    interrupted: threading.Event | None = None,
) -> Report:
    """An interrupt sets `interrupted`. Writes in flight finish, and no others begin."""
    reports: dict[str, ClusterReport] = {}
    interrupted, have_started = interrupted or threading.Event(), False
    with closing(_OnceFleetState(clusters)) as fleet_state:

        def work(cluster: Cluster) -> None:
            try:
                reports[cluster.name] = _reconcile_one(cluster, context, fleet_state, interrupted)
            finally:
                fleet_state.leave(cluster)

        try:
            for cluster in clusters:
                if not threads.try_start(f"cluster {cluster.name}", partial(work, cluster)):
                    error = ReconcilerError(threads.NO_THREAD)
                    reports[cluster.name] = unreachable_report(cluster, error, None)
                    fleet_state.leave(cluster)
            have_started = True
            for cluster in clusters:  # Decrypt while the workers wait for their lists.
                if cluster.state is ClusterState.OK and not context.options.releasing:
                    # The worker reports the error. Raising here could interrupt a recreate.
                    with suppress(Exception):
                        context.catalog_for(cluster.name).layers_for(cluster.target)
            fleet_state.await_all()
        except KeyboardInterrupt:
            interrupted.set()
            if not have_started:
                recreate.await_all()
                raise
            fleet_state.await_all()
    in_order = [reports[cluster.name] for cluster in clusters]
    snapshot = context.catalog.snapshot
    warnings = [Problem(None, warning) for warning in snapshot.warnings]
    return fleet_report(
        snapshot.revision, context.options.apply, in_order, context.fleet, (), warnings
    )


def fleet_report(
    revision: str | None,
    applied: bool,
    clusters: Sequence[ClusterReport],
    fleet: Fleet,
    problems: Iterable[Problem],
    warnings: Iterable[Problem],
) -> Report:
    all_problems = [*problems, *fleet.problems, *(it for each in clusters for it in each.problems)]
    all_warnings = [*warnings, *fleet.warnings, *(it for each in clusters for it in each.warnings)]
    return Report(
        revision,
        applied,
        tuple(clusters),
        tuple(dict.fromkeys(all_problems)),
        tuple(dict.fromkeys(all_warnings)),
    )


def _reconcile_one(
    cluster: Cluster,
    context: ReconcileContext,
    fleet_state: "_OnceFleetState",
    interrupted: threading.Event,
) -> ClusterReport:
    if cluster.state is not ClusterState.OK:
        return ClusterReport(cluster.name, cluster.state, reason=cluster.reason)
    try:
        cache = ClusterCache(cluster, context.catalog.settings, lambda: not interrupted.is_set())
        with closing(cache.api):
            if len(context.fleet.targets) > 1:
                cache.identify()
            fleet_state.duplicates.answer(cluster, cache.uid)
            cache.inventory.relist()
            if cache.uid:
                _ask_recorded_targets(cache, context, fleet_state.duplicates)
            return reconcile_cluster(cache, context, fleet_state)
    except Exception as error:  # One cluster's failure must not stop the others.
        return unreachable_report(cluster, error, None)


def _ask_recorded_targets(
    cache: ClusterCache, context: ReconcileContext, duplicates: DuplicateDetector
) -> None:
    """Gets the UID of each other target that records here name, as it may be this cluster."""
    secrets, _ = cache.inventory.secrets()
    named = {live.record.cluster for live in secrets.values() if live.record}
    for name in (named & context.fleet.targets.keys()) - {cache.cluster.name}:
        if (other := context.fleet.clusters[name]).state is ClusterState.OK:
            duplicates.ask(other, context.catalog.settings.request_timeout)


class _OnceFleetState(FleetStateReader):
    """The clusters of one run. A deletion waits for the writes on those that want its name."""

    def __init__(self, clusters: Sequence[Cluster]) -> None:
        super().__init__()
        self._sources = SourceReader()
        self._written = {cluster.name: threading.Event() for cluster in clusters}
        self._left = {cluster.name: threading.Event() for cluster in clusters}
        self._progress: dict[str, ClusterProgress | None] = {}
        self._read_locks: dict[str, threading.Lock] = {}
        for cluster in clusters:
            self.duplicates.expect(cluster.name)

    def close(self) -> None:
        self._sources.close()

    def leave(self, cluster: Cluster) -> None:
        self.duplicates.answer(cluster, None)
        self._written[cluster.name].set()
        self._left[cluster.name].set()

    def await_all(self) -> None:
        for left in self._left.values():
            while not left.wait(0.5):  # A signal that went to another thread is seen only then.
                pass

    def copy_sources(
        self, cluster: str, addresses: Collection[SecretAddress], context: ReconcileContext
    ) -> Mapping[SecretAddress, CopySource | Blocked]:
        return self._sources.read(addresses, context)

    def publish(self, cluster: str, progress: ClusterProgress) -> None:
        self._progress[cluster] = progress
        self._written[cluster].set()

    def progress_of(
        self, cluster: Cluster, asker: str, context: ReconcileContext
    ) -> ClusterProgress | None:
        if written := self._written.get(cluster.name):
            written.wait()
            return None if context.options.releasing else self._progress.get(cluster.name)
        with self._read_locks.setdefault(cluster.name, threading.Lock()):
            if cluster.name not in self._progress:
                self._progress[cluster.name] = self.read_progress(cluster, context)
        return self._progress[cluster.name]
