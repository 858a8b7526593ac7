"""Carries out steps, or has the server check them. A Secret that has changed is planned again."""

import functools
import os
import threading
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from dataclasses import replace

from reconciler.cluster import namespaces, secrets
from reconciler.cluster.api import Object
from reconciler.cluster.errors import ClusterError, Refused, Unreachable, explain
from reconciler.cluster.live import parse_live
from reconciler.engine import restart, saved_metadata
from reconciler.engine.admission import altered_parts
from reconciler.engine.cluster_state import ClusterCache, WatchTarget
from reconciler.engine.context import ReconcileContext
from reconciler.engine.dispatch import CHECK_WEBHOOKS, RUN_AGAIN
from reconciler.engine.lookups import Lookups
from reconciler.engine.observe import look_up_owners
from reconciler.engine.recreate import RecreateFailed, recreate
from reconciler.model.change import DELETIONS, Action
from reconciler.model.marks import RESTART_TOKEN
from reconciler.model.observed import Live
from reconciler.plan.deletions import DeletionGate
from reconciler.plan.planner import Planner, ending_namespace, missing_namespace
from reconciler.plan.step import Step

UPSERTS = frozenset({Action.CREATE, Action.UPDATE})

_PLANS = 4  # For one Secret in one pass.
_MOST_UNANSWERED = 3  # Unanswered requests in a row, after which the rest are not tried.
_READ_ONLY = "these credentials may not write here"


class Executor:
    """Applies or dry-runs planned steps.

    Methods return None if, after replanning, the Secret is neither defined in git nor managed
    by us.
    """

    def __init__(
        self,
        cache: ClusterCache,
        context: ReconcileContext,
        planner: Planner,
        gate_update: Callable[[Step], Step],
    ) -> None:
        self.new_namespaces: set[str] = set()
        self.outage: ClusterError | None = None
        self._cache, self._planner = cache, planner
        self._api, self._gate_update = cache.api, gate_update
        self._dry_run = not context.options.apply
        self._unanswered = 0
        self._namespace_lock = threading.Lock()
        self._deletion_lock = threading.RLock()
        self._namespace_errors: dict[str, ClusterError | None] = {}
        self._may_patch = functools.cache(lambda namespace: secrets.may_patch(self._api, namespace))

    def write(self, step: Step) -> Step | None:
        if (step := self._gate_update(step)).action not in UPSERTS:
            return step
        return self._persist(step, self._write, UPSERTS, self._gate_update)

    def prove(self, step: Step, gate: Callable[[Step], Step]) -> Step | None:
        """Dry-runs a deletion. A step that has to be replanned goes through `gate` again."""
        return self._persist(step, self._prove, DELETIONS, gate)

    def destroy(self, step: Step, gate: DeletionGate) -> Step | None:
        """Deletes or recreates a Secret, after `prove` has succeeded for it.

        From a refusal until the gate knows whether that is a failure, no other deletion starts.
        """

        def act(current: Step) -> Step:
            try:
                return self._destroy(current if current is step else self._prove(current))
            except ClusterError:
                stack.enter_context(self._deletion_lock)
                raise

        with self._deletion_lock:
            if (gated := gate(step)).action not in DELETIONS:
                return gated
        with ExitStack() as stack:
            outcome = self._persist(step, act, DELETIONS, gate)
            gate.note_failures([outcome] if outcome else [])
        return outcome

    def _persist(
        self,
        step: Step,
        act: Callable[[Step], Step],
        actions: Collection[Action],
        gate: Callable[[Step], Step],
    ) -> Step | None:
        for _ in range(_PLANS):
            if self.outage:
                return self._failed(step, self.outage)
            try:
                done, fresh = self._attempt(step, act)
            except ClusterError as error:
                return self._failed(step, error)
            if done or fresh is None:
                return fresh
            step = gate(fresh)
            if step.action not in actions:
                return self.write(step) if step.action in UPSERTS else step
        remedy = "Find what else is writing it, and run again."
        return step.ending(Action.FAILED, "it kept changing while we wrote it", remedy)

    def _attempt(self, step: Step, act: Callable[[Step], Step]) -> tuple[bool, Step | None]:
        """Returns True and the outcome, or False and a new plan if the Secret has changed."""
        refusal, began = None, time.monotonic()
        try:
            outcome = act(step)
            self._unanswered = 0
            return True, outcome
        except secrets.Outdated:
            pass
        except Unreachable:
            if time.monotonic() - began < self._api.timeout:
                raise
            secrets.fetch(self._api, step.change.id)  # Admission does not see reads.
            return True, _unanswered(step)
        except Refused as error:
            if settled := self._plain_refusal(step, error):
                return True, settled
            refusal = error
        # Fetch the Secret to distinguish a race from a denial, and to scrub its values from errors.
        current = secrets.fetch(self._api, step.change.id)
        live = parse_live(current) if current else None
        if refusal and not refusal.is_conflict and _is_as_planned(live, step.live, refusal):
            if refusal.code == 504 and refusal.reason == "Timeout":
                return True, _unanswered(step)
            if refusal.is_transient or refusal.code == 401:
                self._count_unanswered(
                    Unreachable(f"{self._api.server} keeps answering {refusal.code}")
                )
            return True, self._denied(step, refusal, current)
        fresh = self._plan_again(step, live)
        if refusal and refusal.resent and fresh and fresh.action is Action.UNCHANGED:
            return True, replace(step, live=live)  # Our first try did it, and its reply was lost.
        return False, fresh

    def _plan_again(self, step: Step, live: Live | None) -> Step | None:
        secret = step.change.id
        self._cache.inventory.note(step.live, live)
        wanted = [(secret, step.wanted)] if step.wanted else []
        owners = look_up_owners(self._cache, Lookups(), wanted)
        moved_away = frozenset(self._cache.inventory.moved_away)
        return self._planner.seeing(owners=owners, moved_away=moved_away).plan(secret, live)

    def _write(self, step: Step) -> Step:
        if not step.live:
            step = self._resumed(step)
        step = _with_restart_token(step)
        write = step.write
        assert write
        if step.live:
            result = secrets.update(self._api, step.live, write, dry_run=self._dry_run)
            return self._written(step, result)
        secret, known = step.change.id, self._planner.observed.namespaces
        if secret.namespace not in self.new_namespaces and (
            known is None or secret.namespace in known
        ):
            try:
                return self._written(
                    step, secrets.create(self._api, secret, write, dry_run=self._dry_run)
                )
            except Refused as error:
                if not (error.is_missing and self._planner.policy.create_namespaces):
                    raise
        self._create_namespace(secret.namespace)
        if self._dry_run:
            return _unchecked(step, "its namespace does not exist yet")
        return self._written(step, secrets.create(self._api, secret, write, dry_run=False))

    def _resumed(self, step: Step) -> Step:
        """Adds to a create what is known of the Secret that was there before."""
        secret, write = step.change.id, step.write
        assert write
        if saved_metadata.place_of(secret) in self._planner.observed.secrets:
            step = replace(step, write=saved_metadata.restore(self._api, secret, write))
        if restart.only_restores(self._cache.steps.get(secret), write):
            step = replace(step, starts_restart=False)
        return step

    def _prove(self, step: Step) -> Step:
        assert step.live
        if self._admission_undoes(step):
            keys = step.change.keys
            return self._cache.alterations.failed(step, [*keys.added, *keys.changed])
        secrets.delete(self._api, step.live, dry_run=True)
        if step.write:
            secrets.prove_replacement(self._api, step.live.id, step.write)
        return step

    def _admission_undoes(self, step: Step) -> bool:
        """An immutable Secret accepts new data only if admission turns it back into the old."""
        live, write, keys = step.live, step.write, step.change.keys
        if live and live.immutable and write and (keys.added or keys.changed):
            with suppress(Refused):
                secrets.update(self._api, live, write, dry_run=True)
                return True
        return False

    def _destroy(self, step: Step) -> Step:
        if step.action is Action.FAILED:
            return step
        assert step.live
        self._cache.before_deletion()
        if step.action is Action.DELETE:
            secrets.delete(self._api, step.live, dry_run=False)
            if not step.live.finalizers:
                self._cache.inventory.note(step.live, None)
            return step
        live, step = step.live, _with_restart_token(step)
        assert step.write
        try:
            return self._written(step, recreate(self._cache, live, step.write))
        except RecreateFailed as failure:
            self._cache.inventory.note(live, failure.live)
            return step.ending(Action.FAILED, str(failure), "Fix the cause and run again.")

    def _written(self, step: Step, result: Live | None) -> Step:
        if result is None or step.write is None:
            return step
        self._cache.inventory.note(step.live, result)
        step = replace(step, live=result)
        altered = altered_parts(step, result)
        return self._cache.alterations.failed(step, altered) if altered else step

    def _create_namespace(self, name: str) -> None:
        with self._namespace_lock:
            if name not in self._namespace_errors:
                self._namespace_errors[name] = None
                try:
                    namespaces.create(self._api, name, dry_run=self._dry_run)
                except ClusterError as error:
                    if not self._is_read_only(error, name):
                        message = f"its namespace could not be created: {explain(error)}"
                        self._namespace_errors[name] = ClusterError(message)
            if failure := self._namespace_errors[name]:
                raise failure
            self.new_namespaces.add(name)

    def _plain_refusal(self, step: Step, error: Refused) -> Step | None:
        """Returns the outcome of a refusal that is not about the Secret's content, or else None."""
        namespace = step.change.id.namespace
        if self._is_read_only(error, namespace):
            return _unchecked(step, _READ_ONLY)
        if error.by_rbac:
            remedy = "Grant that to the reconciler; the manifests in config/ show the roles."
            return step.ending(Action.FAILED, error.explain(), remedy)
        if error.is_missing and error.mentions(f'namespaces "{namespace}"'):
            self._cache.watch_targets.add(WatchTarget(namespaces.PATH, namespace))
            return step.ending(Action.WAITING, *missing_namespace(namespace))
        if error.code == 403 and not error.by_admission and error.mentions("is being terminated"):
            return step.ending(Action.WAITING, *ending_namespace(namespace))
        return None

    def _is_read_only(self, error: ClusterError, namespace: str) -> bool:
        """Whether a preview has read-only credentials. Ones that lack a single verb must fail."""
        if self._dry_run and isinstance(error, Refused) and error.by_rbac:
            with suppress(ClusterError):
                return not self._may_patch(namespace)
            return True
        return False

    def _denied(self, step: Step, error: Refused, current: Object | None) -> Step:
        values = secrets.values_in(current) if current else []
        values += (value.reveal() for value in (step.write.data.values() if step.write else ()))
        remedy = "Run again, and check the API server if the error persists."
        if error.mentions("failed calling webhook"):
            remedy = CHECK_WEBHOOKS
        elif not error.is_transient:
            remedy = "Change the definition, or the policy or webhook that refuses it."
        return step.ending(
            Action.FAILED, f"the {step.action} was refused; {error.explain(values)}", remedy
        )

    def _failed(self, step: Step, error: ClusterError) -> Step:
        if isinstance(error, Unreachable):
            self._count_unanswered(error)
        return step.ending(Action.FAILED, str(error), RUN_AGAIN)

    def _count_unanswered(self, error: ClusterError) -> None:
        self._unanswered += 1
        if self._unanswered >= _MOST_UNANSWERED:
            self.outage = self.outage or error


def _with_restart_token(step: Step) -> Step:
    """Adds the restart token to the write of the data, so a crash cannot lose the restart."""
    if not (step.starts_restart and step.write):
        return step
    annotations = {**step.write.annotations, RESTART_TOKEN: os.urandom(8).hex()}
    return replace(step, write=replace(step.write, annotations=annotations))


def _unanswered(step: Step) -> Step:
    reason = (
        f"the {step.action} timed out, though the server answers reads; "
        "most likely an admission webhook does not answer"
    )
    return step.ending(Action.FAILED, reason, CHECK_WEBHOOKS)


def _unchecked(step: Step, why: str) -> Step:
    return replace(
        step, change=replace(step.change, unchecked=True, reason=step.change.reason or why)
    )


def _is_as_planned(now: Live | None, planned: Live | None, refusal: Refused) -> bool:
    if now is None or planned is None:
        return now is planned
    if refusal.by_admission:  # Our own patch to managedFields may have gone before.
        parts = ("uid", "digests", "labels", "annotations", "owners", "record")
        return all(getattr(now, part) == getattr(planned, part) for part in parts)
    return now.resource_version == planned.resource_version
