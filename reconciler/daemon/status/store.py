"""Stores the latest report of each cluster, and builds the fleet's report from them."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from reconciler.daemon.state import DaemonState
from reconciler.daemon.status.recent import RecentWrites
from reconciler.daemon.status.transitions import Kind, Transition
from reconciler.daemon.status.writes import WriteLog, with_writes
from reconciler.engine.once import fleet_report
from reconciler.model.change import Change
from reconciler.model.errors import Problem
from reconciler.model.report import ClusterReport, ClusterState, Report
from reconciler.model.rollout import RolloutReport
from reconciler.model.selector import Selector
from reconciler.report.page import FleetState
from reconciler.source.history import History

_REVISIONS = 200


class StatusStore:
    def __init__(self, state: Callable[[], DaemonState], *, applying: bool) -> None:
        self.applying = applying
        self.problems: tuple[Problem, ...] = ()  # The daemon's own: its source, config and Leases.
        self.warnings: tuple[Problem, ...] = ()
        self.from_replicas: Callable[[str], ClusterReport | None] = lambda _: None
        self._state = state
        self._lock = threading.Lock()
        self._local: dict[str, ClusterReport] = {}
        self._recent = RecentWrites()
        self._revisions: deque[str] = deque(maxlen=_REVISIONS)
        self._writes: dict[str, WriteLog] = defaultdict(WriteLog)
        self._fetched_since: dict[str, set[str]] = {}  # By cluster, since its last report.
        self._first_seen: datetime | None = None
        self._outdated: dict[str, datetime] = {}

    def with_written(self, report: ClusterReport) -> ClusterReport:
        if not report.revision:
            return report
        with self._lock:
            log = self._writes[report.name]
            if report.state is ClusterState.OK:
                log.note(report.revision)
            return replace(report, written=log.first_of([report.revision]))

    def put(self, report: ClusterReport) -> ClusterReport | None:
        """Returns the report that it replaces."""
        with self._lock:
            before, self._local[report.name] = self._local.get(report.name), report
            if report.state is ClusterState.OK:
                self._fetched_since[report.name] = set(list(self._revisions)[-1:])
        return before

    def serves(self, cluster: str) -> bool:
        """Whether this daemon or one of its replicas is to reconcile the cluster."""
        return cluster in self._state().chosen

    def remove(self, cluster: str) -> None:
        with self._lock:
            self._local.pop(cluster, None)
            self._writes.pop(cluster, None)
            self._fetched_since.pop(cluster, None)

    def note_transitions(self, transitions: Sequence[Transition]) -> None:
        with self._lock:
            for it in transitions:
                if it.kind is Kind.WRITTEN and it.cluster and it.change:
                    self._writes[it.cluster].note(it.revision, [it.change])
                    before = self._local.get(it.cluster)
                    previous = before.revision if before else None
                    self._recent.add(it.cluster, it.change, it.revision, previous)

    def note_revision(self, revision: str) -> None:
        with self._lock:
            self._first_seen = now = datetime.now(UTC)
            known = {*self._revisions, *(report.revision for report in self._local.values())}
            self._outdated = {
                it: self._outdated.get(it, now) for it in known if it and it != revision
            }
            self._revisions.append(revision)
            for fetched in self._fetched_since.values():
                if len(fetched) < _REVISIONS:
                    fetched.add(revision)

    def revisions(self) -> list[str]:
        """Returns the commits that this process has fetched, newest last."""
        with self._lock:
            return list(self._revisions)

    def local(self) -> Mapping[str, ClusterReport]:
        with self._lock:
            return dict(self._local)

    def latest(self, cluster: str) -> ClusterReport | None:
        return self._local.get(cluster) or self.from_replicas(cluster)

    def report(self, names: Sequence[str] = (), selector: Selector | None = None) -> Report:
        state, local = self._state(), self.local()
        asked_for = {cluster.name for cluster in state.fleet.matching(names, selector)}
        waits_for = "its first pass" if state.catalog else "the first fetch"
        clusters = [
            local.get(name)
            or self.from_replicas(name)
            or ClusterReport(name, ClusterState.PENDING, reason=f"waiting for {waits_for}")
            for name in state.chosen
            if name in asked_for
        ]
        notes = state.catalog.snapshot.warnings if state.catalog else ()
        warnings = [*self.warnings, *(Problem(None, note) for note in notes)]
        report = fleet_report(
            state.revision, self.applying, clusters, state.fleet, self.problems, warnings
        )
        if not state.rollout:
            return report
        waves = state.rollout.waves
        if names or selector:  # A wave that has failed fails only a question about its clusters.
            waves = tuple(it for it in waves if not asked_for.isdisjoint(it.clusters))
        return replace(report, rollout=RolloutReport(waves))

    def awaited(self, report: Report, commit: str, history: History) -> tuple[Report, list[str]]:
        """Returns the report with the writes of `commit`, and the clusters that have it."""
        revisions, clusters, reached = history.descendants(commit), [], []
        with self._lock:
            for cluster in report.clusters:
                # A pass that is still running may be writing a commit that a force-push removed.
                fetched = self._fetched_since.get(cluster.name, set())
                if cluster.revision in revisions and fetched <= history.parents.keys():
                    reached.append(cluster.name)
                    log = self._writes.get(cluster.name)
                    written = log.first_of(revisions) if log else cluster.written
                    clusters.append(with_writes(cluster, written))
                else:
                    clusters.append(cluster)
        return replace(report, clusters=tuple(clusters)), reached

    def stopped(self, commit: str, history: History) -> dict[str, str]:
        """Returns why a failed wave keeps `commit` from a cluster, by the cluster's name."""
        rollout = self._state().rollout
        waves = rollout.stopped(history.descendants(commit)) if rollout else {}
        return {name: f"the wave {it.name} stopped it: {it.reason}" for name, it in waves.items()}

    def changed_by(
        self, cluster: ClusterReport, commit: str, history: History
    ) -> Sequence[Change] | None:
        """Returns the writes that brought a cluster to `commit`, or None if they are not known."""
        revisions = history.descendants(commit)
        with self._lock:
            if log := self._writes.get(cluster.name):
                is_known = self.applying and log.saw_arrival(revisions)
                return log.first_of(revisions) if is_known else None
        # Another replica posts only the writes of the commit that its cluster is at.
        return (cluster.written or None) if cluster.revision == history.find(commit) else None

    def page_state(self) -> FleetState:
        with self._lock:
            recent, dropped = self._recent.newest_first(), self._recent.dropped
            first_seen, outdated = self._first_seen, self._outdated
        has_replicas = self.applying and self._state().settings.high_availability is not None
        return FleetState(self.report(), recent, first_seen, outdated, dropped, has_replicas)
