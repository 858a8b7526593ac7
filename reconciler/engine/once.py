"""One pass over a fleet, with its clusters side by side."""

import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing, suppress

from reconciler.engine.cluster_pass import reconcile_cluster, unreachable_report
from reconciler.engine.cluster_state import ClusterCache
from reconciler.engine.context import ReconcileContext
from reconciler.engine.copy_sources import SourceReader
from reconciler.engine.duplicate_clusters import DuplicateDetector
from reconciler.engine.fleet import Cluster, Fleet
from reconciler.engine.fleet_state import ClusterProgress, FleetStateReader
from reconciler.model.errors import Problem
from reconciler.model.identity import SecretAddress
from reconciler.model.report import ClusterReport, ClusterState, Report
from reconciler.model.wanted import Blocked, CopySource


def reconcile_once(run: ReconcileContext, members: Sequence[Cluster]) -> Report:
    """After an interrupt, the writes in flight finish and the rest are reported as not done."""
    reports: dict[str, ClusterReport] = {}
    interrupted = threading.Event()
    with closing(_OnceFleetState(members)) as company:

        def work(member: Cluster) -> None:
            try:
                reports[member.name] = _visit(member, run, company, interrupted)
            finally:
                company.leave(member)

        workers = [threading.Thread(target=work, args=(it,), daemon=True) for it in members]
        for worker in workers:
            worker.start()
        try:
            for member in members:  # Decrypt while the workers wait for their lists.
                if member.state is ClusterState.OK and not run.intent.releasing:
                    # Its worker reports that. Leaving here could cut another's recreate in two.
                    with suppress(Exception):
                        run.catalog_for(member.name).layers_for(member.target)
            for worker in workers:
                while worker.is_alive():
                    worker.join(0.5)  # A signal that went to another thread is seen only then.
        except KeyboardInterrupt:
            interrupted.set()
            company.await_all()
    clusters = [reports[member.name] for member in members]
    snapshot = run.catalog.snapshot
    warnings = [Problem(None, warning) for warning in snapshot.warnings]
    return fleet_report(snapshot.revision, run.intent.apply, clusters, run.fleet, (), warnings)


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


def _visit(
    member: Cluster, run: ReconcileContext, company: "_OnceFleetState", interrupted: threading.Event
) -> ClusterReport:
    if member.state is not ClusterState.OK:
        return ClusterReport(member.name, member.state, reason=member.reason)
    try:
        session = ClusterCache(member, run.catalog.settings, lambda: not interrupted.is_set())
        with closing(session.api):
            if len(run.fleet.targets) > 1:
                session.identify()
            company.roll_call.answer(member, session.uid)
            session.inventory.relist()
            if session.uid:
                _ask_recorded_targets(session, run, company.roll_call)
            return reconcile_cluster(session, run, company)
    except Exception as error:  # One cluster's failure is no other's.
        return unreachable_report(member, error, None)


def _ask_recorded_targets(
    session: ClusterCache, run: ReconcileContext, roll_call: DuplicateDetector
) -> None:
    """A target that records here name may be this cluster, though it is slow or not in the run."""
    secrets, _ = session.inventory.secrets()
    named = {live.record.cluster for live in secrets.values() if live.record}
    for name in (named & run.fleet.targets.keys()) - {session.member.name}:
        if (other := run.fleet.members[name]).state is ClusterState.OK:
            roll_call.ask(other, run.catalog.settings.request_timeout)


class _OnceFleetState(FleetStateReader):
    """The clusters of one run. A deletion waits for the writes on those that want its name."""

    def __init__(self, members: Sequence[Cluster]) -> None:
        super().__init__()
        self._sources = SourceReader()
        self._written = {member.name: threading.Event() for member in members}
        self._left = {member.name: threading.Event() for member in members}
        self._standings: dict[str, ClusterProgress | None] = {}
        self._survey_locks: dict[str, threading.Lock] = {}
        for member in members:
            self.roll_call.expect(member.name)

    def close(self) -> None:
        self._sources.close()

    def leave(self, member: Cluster) -> None:
        self.roll_call.answer(member, None)
        self._written[member.name].set()
        self._left[member.name].set()

    def await_all(self) -> None:
        # A join that an interrupt has broken can return while its thread still runs.
        for left in self._left.values():
            left.wait()

    def copy_sources(
        self, cluster: str, addresses: Collection[SecretAddress], run: ReconcileContext
    ) -> Mapping[SecretAddress, CopySource | Blocked]:
        return self._sources.read(addresses, run)

    def publish(self, cluster: str, standing: ClusterProgress) -> None:
        self._standings[cluster] = standing
        self._written[cluster].set()

    def standing_of(
        self, member: Cluster, asker: str, run: ReconcileContext
    ) -> ClusterProgress | None:
        if written := self._written.get(member.name):
            written.wait()
            return None if run.intent.releasing else self._standings.get(member.name)
        with self._survey_locks.setdefault(member.name, threading.Lock()):
            if member.name not in self._standings:
                self._standings[member.name] = self.survey(member, run)
        return self._standings[member.name]
