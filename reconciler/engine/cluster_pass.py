"""One pass over one cluster: observe, plan, write, and only then delete."""

import functools
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from reconciler.cluster.errors import ClusterError, Refused, explain
from reconciler.cluster.secrets import collection_path
from reconciler.cluster.throttle import NARROW
from reconciler.engine import restart, saved_metadata
from reconciler.engine.admission import without_known_values
from reconciler.engine.cluster_state import ClusterCache, WatchTarget
from reconciler.engine.contention import is_drift
from reconciler.engine.context import ReconcileContext
from reconciler.engine.dependents import unmanaged_dependents
from reconciler.engine.execute import UPSERTS, Executor
from reconciler.engine.fleet import Cluster
from reconciler.engine.fleet_state import ClusterProgress, FleetStateReader
from reconciler.engine.held_groups import HeldGroups
from reconciler.engine.in_use import UsageCheck
from reconciler.engine.moves import Destinations
from reconciler.engine.observe import observe
from reconciler.model.change import DELETIONS, NEEDS_ATTENTION, WRITES, Action, Change
from reconciler.model.errors import Problem, describe
from reconciler.model.identity import SecretId
from reconciler.model.marks import OWNER_LABEL
from reconciler.model.report import ClusterReport, ClusterState
from reconciler.model.wanted import Wanted
from reconciler.plan import slips
from reconciler.plan.commands import void_approvals, with_commands
from reconciler.plan.deletions import DeletionGate, dependents
from reconciler.plan.ownership import own_record
from reconciler.plan.planner import Planner
from reconciler.plan.step import Step

_BEHIND = (
    "a slow request to this cluster has not been answered yet",
    "Wait. If it lasts, check the admission webhooks and the API server.",
)


def reconcile_cluster(
    cache: ClusterCache, context: ReconcileContext, fleet_state: FleetStateReader
) -> ClusterReport:
    """Runs one pass. Call `cache.inventory.relist()` first. Errors are reported, not raised."""
    cluster = cache.cluster
    cache.dispatcher.begin_pass()
    cache.lookups.begin_pass()
    try:
        planner = observe(
            cache, context, lambda it: fleet_state.copy_sources(cluster.name, it, context)
        )
        timeout = context.catalog.settings.request_timeout
        if _is_first_to_adopt(planner):
            fleet_state.duplicates.ask_all(cluster, context.fleet, timeout)
        if duplicate := fleet_state.duplicates.duplicate_of(cluster, context.fleet, timeout):
            return _duplicate_report(cluster, duplicate)
        return _Pass(cache, context, fleet_state, planner).run()
    except Exception as error:  # One cluster's failure must not stop the others.
        return unreachable_report(cluster, error, cache)


def unreachable_report(
    cluster: Cluster, error: Exception, cache: ClusterCache | None
) -> ClusterReport:
    reason = explain(error) if isinstance(error, ClusterError) else describe(error)
    if isinstance(error, Refused) and error.code == 401:
        reason += "; its credentials were not accepted, so renew them"
    elif isinstance(error, Refused) and error.code == 403:
        reason += "; grant that, or set `namespaces` for this cluster if it has only Roles"
    return ClusterReport(
        cluster.name,
        ClusterState.UNREACHABLE,
        revision=cache.revision if cache else None,
        last_success=cache.last_success if cache else None,
        reason=reason,
    )


def _is_first_to_adopt(planner: Planner) -> bool:
    """Whether Secrets may be overwritten on a cluster that no record identifies."""
    secrets = planner.observed.secrets.values()
    return bool(secrets) and not any(own_record(it, planner.policy.owner) for it in secrets)


def _duplicate_report(cluster: Cluster, duplicate: str) -> ClusterReport:
    first, second = sorted([cluster.name, duplicate])
    reason = (
        f"{first} and {second} are one cluster, so neither is written; "
        "correct a kube context, or give them separate `namespaces`. If they are two clusters at "
        "one address, let both read a namespace that they share"
    )
    problems = (Problem(None, reason),)
    return ClusterReport(cluster.name, ClusterState.PAUSED, reason=reason, problems=problems)


class _Pass:
    def __init__(
        self,
        cache: ClusterCache,
        context: ReconcileContext,
        fleet_state: FleetStateReader,
        planner: Planner,
    ) -> None:
        self.cache, self.context, self.fleet_state = cache, context, fleet_state
        self.name = cache.cluster.name
        self.held_groups = HeldGroups(cache, planner, apply=context.options.apply)
        planner = self.held_groups.planner
        self.plan = planner.plan_all(cache.plan)
        if contested := cache.contention.contested(self.plan.steps):
            planner = Planner(
                planner.desired, planner.observed, replace(planner.policy, contested=contested)
            )
            self.plan = planner.plan_all(self.plan)
        self.steps = dict(self.plan.steps)
        self.altered = cache.alterations.held(self.steps, planner.policy)
        self.steps |= self.altered
        self.planner, self.desired, self.policy = planner, planner.desired, planner.policy
        self.earlier = cache.steps
        self.unfinished: set[SecretId] = set()  # Left to a later pass, behind a slow request.
        self.in_use = UsageCheck(cache.consumers, self.policy, applying=context.options.apply)
        self.executor = Executor(cache, context, planner, self.in_use.gate_update)
        # Most Secrets are unchanged, and the rest of the pass skips them.
        self.busy = [
            key
            for key in self.plan.unsettled
            if (step := self.steps.get(key)) and step.action is not Action.UNCHANGED
        ]

    def run(self) -> ClusterReport:
        applying, pool = self.context.options.apply, self.context.pool
        dispatcher = self.cache.dispatcher
        self.in_use.read(self._having(UPSERTS))
        self.in_use.confirm(self._having(UPSERTS))
        self._each(
            self.executor.write, self._having(UPSERTS), "Writing" if applying else "Checking"
        )
        progress = ClusterProgress(
            self.context.catalog_for(self.name), self.desired, dict(self.steps)
        )
        self.fleet_state.publish(self.name, progress)
        if applying and not dispatcher.is_behind:
            leftovers = saved_metadata.leftovers(self.planner, self.plan.unsettled, self.steps)
            dispatcher.run(partial(saved_metadata.discard, self.cache), list(leftovers), pool)
        self.in_use.read(self._having(DELETIONS))
        self.held_groups.add(self._having(Action))
        if self._having(DELETIONS):
            self._delete(progress)
        self.held_groups.settle(self.steps.values())
        if self.context.catalog.settings.restart_workloads:
            due = [step for step in self.steps.values() if restart.is_due(step, self.cache)]
            for step in restart.restart(self.cache, due, pool, dry_run=not applying):
                self.steps[step.change.id] = step
        self._remember()
        self.steps |= {step.change.id: step for step in self.in_use.held_updates(self.steps)}
        self._scrub_failures()
        return self._report()

    def _delete(self, progress: ClusterProgress) -> None:
        names = {step.change.id.name for step in self._having([Action.DELETE])}
        view = self.fleet_state.view(self.name, progress, names, self.context)
        leaving = (step.live for step in self._having([Action.DELETE]) if step.live)
        destinations = Destinations(self.policy, progress, self.fleet_state, self.context)
        unheld = (live for live in leaving if not view.unapplied(live))
        view = replace(view, awaited=destinations.awaited(unheld))
        others, failed = unmanaged_dependents(self.cache, self._having(DELETIONS), self.steps)
        if others:
            view = replace(view, dependents=dependents([*self.steps.values(), *others]))
        self.steps |= {step.change.id: step for step in failed}
        gate = DeletionGate(self._having(Action), self.desired, self.policy, view)
        # A write that admission keeps changing has failed, even while it is not tried again.
        gate.note_failures(it.ending(Action.FAILED, "", "") for it in self.altered.values())

        def gate_all(steps: Iterable[Step]) -> None:
            self.steps |= {step.change.id: gate(step) for step in steps}

        gate.note_usage(self.in_use.usage)
        gate_all(self._having(DELETIONS))
        if self._having(DELETIONS) and self.cache.lookups.has_reused:
            self.cache.lookups.note_change()  # Nothing is deleted on an earlier pass's answers.
            self.cache.dispatcher.is_behind = True
            if background := self.cache.dispatcher.background:
                background.wake()
        self.in_use.confirm(self._having(DELETIONS))
        gate.note_usage(self.in_use.usage)
        proved = self._each(
            partial(self.executor.prove, gate=gate), self._having(DELETIONS), "Checking"
        )
        gate.note_failures(proved)
        gate_all(self._having(DELETIONS))
        if self.context.options.apply:
            self._destroy(gate)

    def _destroy(self, gate: DeletionGate) -> None:
        """Sends no more deletions at a time than have succeeded, so a failure stops most."""
        # A recreate is a write too, so a delete must wait for it.
        queue = deque([*self._having([Action.RECREATE]), *self._having([Action.DELETE])])
        deleted = 0
        while queue:
            size = min(max(1, deleted), NARROW, self.cache.api.throttle.limit, len(queue))
            batch = []
            for step in [queue.popleft() for _ in range(size)]:
                if (gated := gate(step)).action in DELETIONS:
                    batch.append(step)
                else:
                    self.steps[step.change.id] = gated
            outcomes = self._each(partial(self.executor.destroy, gate=gate), batch, "Deleting")
            gate.note_failures(outcomes)
            deleted += sum(it.action is Action.DELETE for it in outcomes)

    def _having(self, actions: Iterable[Action]) -> list[Step]:
        wanted = set(actions)
        return [
            step for key in self.busy if (step := self.steps.get(key)) and step.action in wanted
        ]

    def _each(
        self, act: Callable[[Step], Step | None], steps: Sequence[Step], stage: str
    ) -> list[Step]:
        meter, dispatcher = self.context.meter, self.cache.dispatcher
        is_real = stage != "Checking"
        if meter and steps:
            meter.add(stage, len(steps))

        def counted(step: Step) -> Step | None:
            outcome = act(step)
            if outcome and is_real:
                outcome = self._noting_repair(outcome)
            if meter:
                meter.advance(stage)
            return outcome

        def report_late(step: Step) -> None:
            if is_real and dispatcher.background:
                report = ClusterReport(self.name, ClusterState.OK, self.policy.revision)
                dispatcher.background.publish_writes(replace(report, secrets=(step.change,)))

        # No deletion goes ahead of a write whose outcome is not known yet.
        ready = [it for it in steps if not (dispatcher.is_behind and it.action in DELETIONS)]
        outcomes = dispatcher.run(counted, ready, self.context.pool, report_late)
        for step in steps:
            if (secret := step.change.id) not in outcomes:
                self.steps[secret] = step.ending(Action.WAITING, *_BEHIND)
                self.unfinished.add(secret)
            elif outcome := outcomes[secret]:
                self.steps[secret] = outcome
            else:
                del self.steps[secret]
        return list(filter(None, outcomes.values()))

    def _noting_repair(self, step: Step) -> Step:
        if not is_drift(self.earlier.get(step.change.id), step):
            return step
        self.cache.contention.repaired(step)
        return replace(step, change=replace(step.change, reverted=True))

    def _remember(self) -> None:
        cache = self.cache
        scoped = bool(cache.cluster.target.namespaces)
        for step in self._having(NEEDS_ATTENTION if self.context.options.apply else Action):
            # Our own watch sees only the Secrets with our label.
            if step.wanted and not (
                step.live and step.live.labels.get(OWNER_LABEL) == self.policy.owner
            ):
                namespace, name = step.change.id
                if step.live or step.wanted.steering.metadata_only:
                    cache.watch_targets.add(
                        WatchTarget(collection_path(namespace if scoped else None), name)
                    )
        # For these, the next pass must still be able to tell a repair from a change in git.
        earlier = {key: self.earlier[key] for key in self.unfinished if key in self.earlier}
        cache.plan, cache.steps = self.plan, self.steps | earlier if earlier else self.steps

    def _scrub_failures(self) -> None:
        """A webhook may quote the value of a Secret other than the one that it refuses."""
        if not (failed := [it for it in self.steps.values() if it.action is Action.FAILED]):
            return
        wanted = (it.data for it in self.desired.secrets.values() if isinstance(it, Wanted))
        known = {value.digest for data in wanted for value in data.values()}
        known.update(*(live.digests.values() for live in self.planner.observed.secrets.values()))
        scrub = functools.cache(partial(without_known_values, digests=known))
        for step in failed:
            change = replace(step.change, reason=scrub(step.change.reason or ""))
            self.steps[step.change.id] = replace(step, change=change)

    def _report(self) -> ClusterReport:
        cache, outage = self.cache, self.executor.outage
        changes = with_commands(tuple([step.change for step in self.steps.values()]), self.policy)
        # As planned, because an outcome has the Secret as it is after the write.
        written = filter(None, (self.plan.steps.get(it.change.id) for it in self._having(WRITES)))
        if not outage:
            cache.revision = self.policy.revision
        if not (
            outage or self.desired.problems or any(it.action in NEEDS_ATTENTION for it in changes)
        ):
            cache.last_success = datetime.now(UTC)
        return ClusterReport(
            self.name,
            ClusterState.UNREACHABLE if outage else ClusterState.OK,
            revision=cache.revision,
            last_success=cache.last_success,
            secrets=changes,
            reason=str(outage) if outage else None,
            problems=self.desired.problems,
            warnings=(
                *self.desired.warnings,
                *slips.warnings(written, self.desired, self.policy),
                *self._expiry_warnings(changes),
                *(Problem(None, f"{self.name}: {it}") for it in cache.api.warnings.take()),
                *self.in_use.finish(self.steps),
                *self.held_groups.warnings,
                *void_approvals(self._having([Action.HELD]), self.name),
            ),
            new_namespaces=tuple(sorted(self.executor.new_namespaces)),
        )

    def _expiry_warnings(self, changes: Iterable[Change]) -> Iterator[Problem]:
        now = time.time()
        soon = now + self.context.catalog.settings.expiry_warning
        expiring = {
            (it.id.name, it.expires)
            for it in changes
            if it.expires is not None and it.expires < soon
        }
        for name, expires in sorted(expiring):
            day = f"{datetime.fromtimestamp(expires, UTC):%Y-%m-%d}"
            verb = "expired" if expires < now else "expires"
            yield Problem(
                None, f"the certificate in the Secret {name} {verb} on {day}; renew it", secret=name
            )
