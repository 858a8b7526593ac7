"""`--once` with a rollout: goes on from the stored state, as far as the gates are open now."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from reconciler.definitions.catalog import Catalog
from reconciler.engine.context import ReconcileContext
from reconciler.engine.fleet import Cluster
from reconciler.engine.once import fleet_report, reconcile_once
from reconciler.engine.shown_plan import reconcile_as_shown
from reconciler.model.change import WRITES, Action, Hold
from reconciler.model.errors import Problem, SourceError
from reconciler.model.report import ClusterReport, ClusterState, Report
from reconciler.model.rollout import RolloutReport
from reconciler.rollout.assignment import Assignment, inquiries
from reconciler.rollout.changes import upcoming
from reconciler.rollout.evidence import Inquiry
from reconciler.rollout.facts import Evidence, Question
from reconciler.rollout.session import Session
from reconciler.rollout.store import StateError


@dataclass
class RolloutRun:
    """It waits for no workload and no soak. The next run sees how they have turned out."""

    session: Session
    context: ReconcileContext
    clusters: Sequence[Cluster]
    flags: Sequence[str]
    plans: Sequence[str]
    is_interrupted: Callable[[], bool]
    _void: Report | None = None  # The preview that takes the place of an apply with an old --plan.
    _reports: dict[str, ClusterReport] = field(default_factory=dict)
    _reconciled: dict[str, Catalog | None] = field(default_factory=dict)

    def run(self) -> Report:
        session, problems = self.session, list[Problem]()
        try:
            self._advance({})
            self._reconcile()
            if self._void:
                return self._void
            # Each round passes or reverts a wave, or records what its clusters show.
            for _ in range(3 * len(session.strategy.waves)):
                if self.is_interrupted() or not self._advance(self._evidence()):
                    break
                self._reconcile()
        except (StateError, SourceError) as error:
            problems.append(Problem(None, str(error)))
            self._reconcile()
        assignment, head = self._assignment(), session.commits.catalog(session.commits.head)
        report = fleet_report(
            session.commits.head,
            self.context.options.apply,
            [self._reports[cluster.name] for cluster in self.clusters],
            self.context.fleet,
            [*problems, *assignment.problems],
            [*session.warnings, *(Problem(None, it) for it in head.snapshot.warnings)],
        )
        targets = {it.name: it.target for it in self.clusters}
        waves = (
            replace(wave, upcoming=upcoming(wave, assignment.catalogs, head, targets))
            for wave in assignment.report.waves
        )
        return replace(report, rollout=RolloutReport(tuple(waves)))

    def _advance(self, evidence: Mapping[Question, Evidence]) -> bool:
        return self.session.change(
            lambda state: self.session.gate().advance(state, evidence),
            write=self.context.options.apply,
        )

    def _assignment(self) -> Assignment:
        return Assignment.of(self.session.describe(self.flags), self.session.commits)

    def _evidence(self) -> dict[Question, Evidence]:
        session, context = self.session, self.context

        def ask(inquiry: Inquiry) -> dict[Question, Evidence]:
            report = self._reports.get(inquiry.cluster.name)
            return inquiry.answer_once(context.pool, report, preview=not context.options.apply)

        asked = inquiries(session.gate().questions(session.state), session.commits, context.fleet)
        return {key: it for answers in context.pool.map(ask, asked) for key, it in answers.items()}

    def _reconcile(self) -> None:
        """Reconciles the clusters whose commit has changed since their last pass in this run."""
        assignment = self._assignment()
        catalogs, pending = assignment.catalogs, assignment.pending
        moved = {
            it.name
            for it in self.clusters
            if it.name not in self._reports
            or self._reconciled[it.name] is not catalogs.get(it.name)
        }
        if not moved:
            return
        if self.context.options.apply:  # A Secret that is moving may now arrive.
            moved.update(name for name, it in self._reports.items() if _awaits_a_move(it))
        due = leaving_pending([it for it in self.clusters if it.name in moved], pending)
        context = replace(self.context, catalogs=catalogs, rollbacks=assignment.rollbacks)
        # The holds that --plan names are those of the first pass.
        plans = () if self._reports else self.plans
        if self.plans and not plans:
            context = replace(context, options=replace(context.options, allowed=frozenset()))
        done = reconcile_as_shown(context, due, plans) if plans else reconcile_once(context, due)
        if plans and not done.applied:
            self._void = done
        for report in done.clusters:
            earlier = self._reports.get(report.name) if self.context.options.apply else None
            self._reports[report.name] = _merged(earlier, report) if earlier else report
            self._reconciled[report.name] = catalogs.get(report.name)


def leaving_pending(clusters: Iterable[Cluster], pending: Mapping[str, str]) -> list[Cluster]:
    return [
        replace(it, state=ClusterState.PENDING, reason=pending[it.name])
        if it.name in pending and it.state is ClusterState.OK
        else it
        for it in clusters
    ]


def _awaits_a_move(report: ClusterReport) -> bool:
    return any(it.hold is Hold.STILL_NEEDED for it in report.secrets)


def _merged(earlier: ClusterReport, later: ClusterReport) -> ClusterReport:
    """Keeps the writes of an earlier pass, which a later one finds unchanged."""
    secrets = {it.id: it for it in earlier.secrets if it.action in WRITES or it.restarts}
    secrets |= {
        it.id: it
        for it in later.secrets
        if it.action is not Action.UNCHANGED or it.id not in secrets
    }
    return replace(
        later,
        secrets=tuple(secrets[it] for it in sorted(secrets)),
        new_namespaces=tuple(sorted({*earlier.new_namespaces, *later.new_namespaces})),
    )
