"""Stores the latest report of each cluster, and builds the fleet's report from them."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime

from reconciler.daemon.state import DaemonState
from reconciler.daemon.status.transitions import Kind, Transition
from reconciler.engine.once import fleet_report
from reconciler.model.errors import Problem
from reconciler.model.report import ClusterReport, ClusterState, Report
from reconciler.model.selector import Selector
from reconciler.report.page import FleetState, RecentChange

_RECENT = 200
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
        self._recent: deque[RecentChange] = deque(maxlen=_RECENT)
        self._revisions: deque[str] = deque(maxlen=_REVISIONS)
        self._first_seen: datetime | None = None
        self._outdated: dict[str, datetime] = {}

    def put(self, report: ClusterReport) -> ClusterReport | None:
        """Returns the report that it replaces."""
        with self._lock:
            before, self._local[report.name] = self._local.get(report.name), report
        return before

    def remove(self, cluster: str) -> None:
        with self._lock:
            self._local.pop(cluster, None)

    def note_transitions(self, transitions: Iterable[Transition]) -> None:
        now = datetime.now(UTC)
        with self._lock:
            self._recent.extendleft(
                RecentChange(now, it.cluster, it.change)
                for it in transitions
                if it.kind is Kind.WRITTEN and it.cluster and it.change
            )

    def note_revision(self, revision: str) -> None:
        with self._lock:
            self._first_seen = now = datetime.now(UTC)
            known = {*self._revisions, *(report.revision for report in self._local.values())}
            self._outdated = {
                it: self._outdated.get(it, now) for it in known if it and it != revision
            }
            self._revisions.append(revision)

    def revisions(self) -> list[str]:
        """Returns the commits that this process has fetched, newest last."""
        with self._lock:
            return list(self._revisions)

    def local(self) -> Mapping[str, ClusterReport]:
        with self._lock:
            return dict(self._local)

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
        return fleet_report(
            state.revision, self.applying, clusters, state.fleet, self.problems, warnings
        )

    def page_state(self) -> FleetState:
        with self._lock:
            recent, first_seen = list(self._recent), self._first_seen
        return FleetState(self.report(), recent, first_seen, self._outdated)
