"""One pass over one cluster: observe, plan, write, and only then delete."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from reconciler.cluster.errors import ClusterError, Refused, explain
from reconciler.cluster.secrets import collection_path
from reconciler.engine import restart
from reconciler.engine.cluster_state import ClusterCache, WatchTarget
from reconciler.engine.contention import is_drift
from reconciler.engine.context import ReconcileContext
from reconciler.engine.execute import UPSERTS, Executor
from reconciler.engine.fleet import Cluster
from reconciler.engine.fleet_state import ClusterProgress, FleetStateReader
from reconciler.engine.observe import observe
from reconciler.model.change import DELETIONS, TROUBLES, WRITES, Action, Change
from reconciler.model.errors import Problem, describe
from reconciler.model.marks import OWNER_LABEL
from reconciler.model.report import ClusterReport, ClusterState
from reconciler.plan.deletions import DeletionGate
from reconciler.plan.planner import Planner
from reconciler.plan.step import Step


def reconcile_cluster(
    session: ClusterCache, run: ReconcileContext, neighbours: FleetStateReader
) -> ClusterReport:
    """The session's inventory must be listed. Whatever goes wrong ends up in the report."""
    member = session.member
    try:
        planner = observe(session, run, lambda it: neighbours.copy_sources(member.name, it, run))
        timeout = run.catalog.settings.request_timeout
        if twin := neighbours.roll_call.twin_of(member, run.fleet, timeout):
            return _twin_report(member, twin)
        return _Pass(session, run, neighbours, planner).carry_out()
    except Exception as error:  # One cluster's failure is no other's.
        return unreachable_report(member, error, session)


def unreachable_report(
    member: Cluster, error: Exception, session: ClusterCache | None
) -> ClusterReport:
    reason = explain(error) if isinstance(error, ClusterError) else describe(error)
    if isinstance(error, Refused) and error.code == 401:
        reason += "; its credentials were not accepted, so renew them"
    elif isinstance(error, Refused) and error.code == 403:
        reason += "; grant that, or set `namespaces` for this cluster if it has only Roles"
    return ClusterReport(
        member.name,
        ClusterState.UNREACHABLE,
        revision=session.revision if session else None,
        last_success=session.last_success if session else None,
        reason=reason,
    )


def _twin_report(member: Cluster, twin: str) -> ClusterReport:
    first, second = sorted([member.name, twin])
    reason = (
        f"{first} and {second} are one cluster, so neither is written; "
        "correct a kube context, or give them separate `namespaces`"
    )
    problems = (Problem(None, reason),)
    return ClusterReport(member.name, ClusterState.PAUSED, reason=reason, problems=problems)


class _Pass:
    def __init__(
        self,
        session: ClusterCache,
        run: ReconcileContext,
        neighbours: FleetStateReader,
        planner: Planner,
    ) -> None:
        self.session, self.run, self.neighbours = session, run, neighbours
        self.name = session.member.name
        self.plan = planner.plan_all(session.plan)
        if contested := session.contests.contested(self.plan.steps):
            planner = Planner(
                planner.desired, planner.observed, replace(planner.policy, contested=contested)
            )
            self.plan = planner.plan_all(self.plan)
        self.steps = dict(self.plan.steps)
        self.desired, self.policy = planner.desired, planner.policy
        self.executor = Executor(session, run, planner)
        # Most Secrets need nothing, and from here on cost nothing.
        self.busy = [
            key
            for key in self.plan.unsettled
            if (step := self.steps.get(key)) and step.action is not Action.UNCHANGED
        ]

    def carry_out(self) -> ClusterReport:
        applying = self.run.intent.apply
        self._each(
            self.executor.write, self._having(UPSERTS), "Writing" if applying else "Checking"
        )
        standing = ClusterProgress(self.run.catalog_for(self.name), self.desired, dict(self.steps))
        self.neighbours.publish(self.name, standing)
        if self._having(DELETIONS):
            self._delete(standing)
        if self.run.catalog.settings.restart_workloads:
            due = list(filter(restart.is_due, self.steps.values()))
            for step in restart.restart(self.session, due, dry_run=not applying):
                self.steps[step.change.id] = step
        self._remember()
        return self._report()

    def _delete(self, standing: ClusterProgress) -> None:
        names = {step.change.id.name for step in self._having([Action.DELETE])}
        view = self.neighbours.view(self.name, standing, names, self.run)
        gate = DeletionGate(self._having(Action), self.desired, self.policy, view)

        def gate_all(steps: Iterable[Step]) -> None:
            self.steps |= {step.change.id: gate(step) for step in steps}

        gate_all(self._having(DELETIONS))
        proved = self._each(
            partial(self.executor.prove, gate=gate), self._having(DELETIONS), "Checking"
        )
        gate.note_failures(proved)
        gate_all(self._having(DELETIONS))
        if not self.run.intent.apply:
            return
        # A recreate is a write too, so a delete must wait for it.
        for step in [*self._having([Action.RECREATE]), *self._having([Action.DELETE])]:
            if (gated := gate(step)).action not in DELETIONS:
                self.steps[step.change.id] = gated
                continue
            gate.note_failures(
                self._each(partial(self.executor.destroy, gate=gate), [step], "Deleting")
            )

    def _having(self, actions: Iterable[Action]) -> list[Step]:
        wanted = set(actions)
        return [
            step for key in self.busy if (step := self.steps.get(key)) and step.action in wanted
        ]

    def _each(
        self, act: Callable[[Step], Step | None], steps: Sequence[Step], stage: str
    ) -> list[Step]:
        meter = self.run.meter
        if meter and steps:
            meter.add(stage, len(steps))

        def counted(step: Step) -> Step | None:
            outcome = act(step)
            if meter:
                meter.advance(stage)
            return outcome

        outcomes = self.run.pool.map(counted, steps)
        for step, outcome in zip(steps, outcomes, strict=True):
            if outcome:
                self.steps[step.change.id] = outcome
            else:
                del self.steps[step.change.id]
        return list(filter(None, outcomes))

    def _remember(self) -> None:
        session = self.session
        for step in self._having(WRITES) if self.run.intent.apply else ():
            if is_drift(session.steps.get(step.change.id), step):
                session.contests.repaired(step)
                self.steps[step.change.id] = replace(
                    step, change=replace(step.change, reverted=True)
                )
        scoped = bool(session.member.target.namespaces)
        for step in self._having(TROUBLES if self.run.intent.apply else Action):
            # Our own watch sees only the Secrets with our label.
            if step.wanted and not (
                step.live and step.live.labels.get(OWNER_LABEL) == self.policy.owner
            ):
                namespace, name = step.change.id
                if step.live or step.wanted.steering.metadata_only:
                    session.interests.add(
                        WatchTarget(collection_path(namespace if scoped else None), name)
                    )
        session.plan, session.steps = self.plan, self.steps

    def _report(self) -> ClusterReport:
        session, outage = self.session, self.executor.outage
        changes = tuple([step.change for step in self.steps.values()])
        if not outage:
            session.revision = self.policy.revision
        if not (outage or self.desired.problems or any(it.action in TROUBLES for it in changes)):
            session.last_success = datetime.now(UTC)
        return ClusterReport(
            self.name,
            ClusterState.UNREACHABLE if outage else ClusterState.OK,
            revision=session.revision,
            last_success=session.last_success,
            secrets=changes,
            reason=str(outage) if outage else None,
            problems=self.desired.problems,
            warnings=(*self.desired.warnings, *self._expiry_warnings(changes)),
            new_namespaces=tuple(sorted(self.executor.new_namespaces)),
        )

    def _expiry_warnings(self, changes: Iterable[Change]) -> Iterator[Problem]:
        now = time.time()
        soon = now + self.run.catalog.settings.expiry_warning
        ending = {
            (it.id.name, it.expires)
            for it in changes
            if it.expires is not None and it.expires < soon
        }
        for name, expires in sorted(ending):
            day = f"{datetime.fromtimestamp(expires, UTC):%Y-%m-%d}"
            verb = "expired" if expires < now else "expires"
            yield Problem(None, f"the certificate in the Secret {name} {verb} on {day}; renew it")
