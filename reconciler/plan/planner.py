"""Plans each Secret of one cluster. Its deletions must still pass the `DeletionGate`."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace
from operator import itemgetter

from reconciler.model.change import Action, Change, Hold, NameChanges
from reconciler.model.identity import OwnerId, OwnerReference, SecretId
from reconciler.model.marks import DELETE_FOR_MOVE, OWNER_LABEL, SUSPEND
from reconciler.model.observed import Live, Observed, OwnerState, Part
from reconciler.model.record import Record
from reconciler.model.wanted import SERVICE_ACCOUNT_TOKEN, Blocked, Desired, Wanted
from reconciler.model.write import Write
from reconciler.plan import difference, objections, rollbacks, slips
from reconciler.plan.memory import Plan
from reconciler.plan.ownership import (
    is_set,
    names_only_another_cluster,
    own_record,
    protections,
    rivals,
)
from reconciler.plan.policy import Objection, Policy
from reconciler.plan.step import Step

Wait = tuple[str, str]  # A reason and a remedy.

_MOVING: Wait = (
    "Cluster API is moving it to another management cluster",
    "Point its definition at that cluster. If the move was undone, restart the daemon.",
)


def missing_namespace(namespace: str) -> Wait:
    return (
        f"the namespace {namespace} does not exist",
        "Create it, or set `create_namespaces: true`.",
    )


def ending_namespace(namespace: str) -> Wait:
    return f"the namespace {namespace} is being deleted", "Create it again once it is gone."


def token_account(wanted: Wanted) -> OwnerReference | None:
    """Returns the ServiceAccount that a `service-account-token` Secret is for."""
    name = wanted.annotations.get("kubernetes.io/service-account.name")
    if wanted.type != SERVICE_ACCOUNT_TOKEN or not name:
        return None
    return OwnerReference("v1", "ServiceAccount", name)


class Planner:
    def __init__(self, desired: Desired, observed: Observed, policy: Policy) -> None:
        self.desired = desired
        self.observed = observed
        self.policy = policy
        self._other_cluster = names_only_another_cluster(observed.secrets.values(), policy)
        self._wrong_cluster = tuple(objections.to_wrong_cluster(self._other_cluster, policy))

    @property
    def is_wrong_cluster(self) -> bool:
        return self._other_cluster is not None

    def plan_all(self, earlier: Plan) -> Plan:
        """`earlier` is the last plan for this target, or an empty one."""
        wanted, live = self.desired.secrets, self.observed.secrets
        steps, unsettled, has_grown = dict(earlier.steps), [], False
        for secret in sorted(earlier.in_doubt(wanted, live)):
            if step := self.plan(secret, live.get(secret)):
                has_grown |= secret not in steps
                steps[secret] = step
                is_done = step.action is Action.UNCHANGED and step.wanted and not step.wanted.owners
                if not is_done or rollbacks.rolled_back_to(step.live):
                    unsettled.append(secret)
            else:
                steps.pop(secret, None)
                if secret in live:
                    unsettled.append(secret)
        if has_grown and earlier.steps:
            steps = dict(sorted(steps.items(), key=itemgetter(0)))
        return Plan(steps, tuple(unsettled), wanted, live)

    def under(self, policy: Policy) -> "Planner":
        """Returns a copy with another policy for the same owner and target."""
        other = copy(self)
        other.policy = policy
        return other

    def seeing(
        self, *, owners: Mapping[tuple[str, OwnerId], OwnerState], moved_away: frozenset[SecretId]
    ) -> "Planner":
        """Returns a copy with newer observations, for replanning one Secret."""
        newer = copy(self)
        newer.observed = replace(self.observed, owners=owners, moved_away=moved_away)
        return newer

    def plan(self, secret: SecretId, live: Live | None) -> Step | None:
        """Returns None if the Secret is neither defined in git nor managed by us."""
        wanted = self.desired.secrets.get(secret)
        if wanted is None:
            return self._absent(live) if live else None
        if isinstance(wanted, Blocked):
            return self._blocked(secret, live, wanted)
        unreadable = self.observed.unreadable_namespaces.get(secret.namespace)
        if unreadable := unreadable or self.observed.unreadable_secrets.get(secret):
            return self._blocked(secret, live, unreadable)
        states = [self.observed.owners[secret.namespace, owner.id] for owner in wanted.owners]
        for state in states:
            if state.unreadable:
                remedy = "Grant the reconciler `get` on that kind of object."
                return self._blocked(secret, live, Blocked(state.unreadable, remedy))
        references = tuple(
            owner._replace(uid=state.uid or "")
            for owner, state in zip(wanted.owners, states, strict=True)
        )
        step, held_by = self._present(secret, wanted, live, references)
        for reason, remedy in self._waits(secret, wanted, live, states):
            waiting = step.ending(Action.WAITING, reason, remedy)
            return self.policy.judge(
                replace(waiting, counts_as_deletion=False), self._wrong_cluster
            )
        if step.action is Action.UNCHANGED:
            if live and is_set(live, SUSPEND):
                return replace(step, change=replace(step.change, reason="it is suspended"))
            if not held_by:
                return step
        to_write = objections.to_any_write(secret, live, self.policy, self._other_cluster)
        return self.policy.judge(step, [*to_write, *held_by])

    def _present(
        self,
        secret: SecretId,
        wanted: Wanted,
        live: Live | None,
        owners: tuple[OwnerReference, ...],
    ) -> tuple[Step, list[Objection]]:
        write = difference.declaration(secret, wanted, owners, self.policy)
        if live and wanted.steering.create_only:
            write = difference.without_data(write, live, self.policy)
        write = rollbacks.noting(write, live, self.policy, sets_data=live is None)
        if live is None:
            return difference.creation(secret, wanted, write), []
        record = own_record(live, self.policy.owner)
        write = self._noting_wrong_cluster(write, record)
        others = rivals(live, wanted, self.policy.owner)
        step = difference.difference(wanted, live, write, others.marks, self.policy)
        held_by = [objections.NEWER_RECORD] if live.newer_record else []
        if record and not self.policy.target.answers_to(record.cluster):
            held_by.append(objections.wrong_cluster(record.cluster, self.policy))
        held_by += objections.to_rivals(others, is_followed=bool(wanted.objects))
        cause = _cause_to_recreate(step.change, live, write, record)
        if cause or step.change.keys:
            write = rollbacks.noting(step.write or write, live, self.policy, sets_data=True)
            step = replace(step, write=write)
            held_by += rollbacks.to_unasked_rollback(live, self.desired, self.observed, self.policy)
            held_by += rollbacks.to_lost_rollback(live, self.policy)
            held_by += objections.to_lost_layers(record, wanted, self.desired, self.policy)
            held_by += objections.to_changed_follow(record, self.desired)
            held_by += slips.to_diverted(live, wanted, self.policy)
            held_by += objections.to_emptied_source(wanted, step.change.keys)
        if cause:
            refusals = list(
                objections.to_recreating(
                    cause,
                    live,
                    protected=bool(wanted.steering.protect),
                    allowed=bool(wanted.steering.recreate),
                )
            )
            for doubts in self.desired.doubts_in(live.id.namespace):
                held_by += objections.to_any_deletion(doubts)
            held_by += [*refusals, *objections.to_destroying(step.change.keys.foreign)]
            step = _recreation(step, write, live, cause)
            goes_ahead = self.policy.judge(step, refusals).action is Action.RECREATE
            step = replace(step, counts_as_deletion=goes_ahead)
        return step, held_by

    def _noting_wrong_cluster(self, write: Write, record: Record | None) -> Write:
        """Marks the record of a Secret that only its own approval can let through."""
        is_allowed = Hold.WRONG_CLUSTER in self.policy.allowed
        if not self._other_cluster or (is_allowed and not (record and record.former_cluster)):
            return write
        assert write.record
        return replace(write, record=replace(write.record, former_cluster=self._other_cluster))

    def _waits(
        self, secret: SecretId, wanted: Wanted, live: Live | None, owners: list[OwnerState]
    ) -> Iterator[Wait]:
        namespaces = self.observed.namespaces
        if live is None and namespaces is not None:
            namespace = namespaces.get(secret.namespace)
            if namespace and namespace.terminating:
                yield ending_namespace(secret.namespace)
            if not namespace and not self.policy.create_namespaces:
                yield missing_namespace(secret.namespace)
        if DELETE_FOR_MOVE in live.annotations if live else secret in self.observed.moved_away:
            yield _MOVING
        if live is None and wanted.steering.metadata_only:
            yield (
                "it is metadata-only, and nothing has created it yet",
                "Check the controller that should create it, and the name and namespace.",
            )
        if live and live.terminating:
            yield _finalizing(live)
        # Kubernetes deletes a token whose account does not exist.
        if live is None and (account := token_account(wanted)):
            found = self.observed.owners.get((secret.namespace, account.id))
            if found and found.absent:
                yield (
                    f"its ServiceAccount {account.name} does not exist, or is being deleted",
                    f"Create that ServiceAccount in the namespace {secret.namespace}.",
                )
        for state in owners:
            if state.absent:
                yield state.absent, "Create the owner, or remove it from ownerReferences."

    def _absent(self, live: Live) -> Step | None:
        record = own_record(live, self.policy.owner)
        # Without the label it is in no list, so planning it again must not find it either.
        if not record or OWNER_LABEL not in live.labels:
            return None
        if (namespaces := self.observed.namespaces) is not None:
            # The namespace list may lag behind the Secret list, so a fan-out may have missed it.
            namespace = namespaces.get(live.id.namespace)
            if not namespace or namespace.terminating:
                return None
        desired, policy = self.desired, self.policy
        if unknown := desired.doubt_about(live.id, record.objects):
            return self._blocked(live.id, live, unknown)
        held_by = list(objections.to_any_write(live.id, live, policy, self._other_cluster))
        if not policy.target.answers_to(record.cluster):
            held_by.append(objections.wrong_cluster(record.cluster, policy))
        if record.metadata_only or (policy.releasing and not policy.target.delete_secrets):
            keeps_metadata = policy.releasing and not policy.target.delete_secrets
            step = difference.letting_go(live, record, with_metadata=not keeps_metadata)
            return policy.judge(step, held_by)
        if (marks := protections(live)) or not policy.target.delete_secrets:
            reason = f"it is protected by {' and '.join(marks)}" if marks else None
            orphan = Step(Change(live.id, Action.ORPHANED, reason=reason), None, live)
            return policy.judge(orphan, self._wrong_cluster)
        return self._deletion(live, record, held_by)

    def _deletion(self, live: Live, record: Record, held_by: list[Objection]) -> Step:
        removed = NameChanges(removed=tuple(sorted(live.digests)))
        reason = (
            f"it stays until the finalizer {', '.join(live.finalizers)} is removed"
            if live.finalizers
            else None
        )
        step = Step(Change(live.id, Action.DELETE, keys=removed, reason=reason), None, live)
        if live.terminating:
            return step.ending(Action.WAITING, *_finalizing(live))
        foreign = live.digests.keys() - set(record.keys) - difference.controller_keys(live)
        if difference.prunes_unknown(record.prune_unknown_keys, self.policy):
            foreign = {key for key in foreign if difference.is_kept(key, record.keep_keys)}
        for doubts in self.desired.doubts_in(live.id.namespace):
            held_by += objections.to_any_deletion(doubts)
        if not self.policy.releasing:
            held_by += objections.to_lost_layers(record, None, self.desired, self.policy)
            held_by += objections.to_changed_follow(record, self.desired)
            held_by += slips.to_diverted(live, None, self.policy)
        held_by += objections.to_rivals(rivals(live, None, self.policy.owner))
        held_by += rollbacks.to_lost_rollback(live, self.policy)
        held_by += objections.to_destroying(foreign)
        return self.policy.judge(replace(step, counts_as_deletion=True), held_by)

    def _blocked(self, secret: SecretId, live: Live | None, blocked: Blocked) -> Step | None:
        if blocked.left_alone:
            is_ours = live and own_record(live, self.policy.owner)
            kept = Change(secret, Action.UNCHANGED, reason=blocked.reason)
            return Step(kept, None, live) if is_ours else None
        step = Step(Change(secret, Action.HELD), None, live)
        if blocked.invalid:
            return step.ending(Action.FAILED, blocked.reason, blocked.remedy)
        return self.policy.judge(step, [Objection.unreadable(blocked)])


def _cause_to_recreate(
    change: Change, live: Live, write: Write, record: Record | None
) -> str | None:
    if write.type is None:
        return None
    if write.type != live.type:
        return f"its type changes from {live.type} to {write.type}"
    if live.immutable and change.keys:
        return "it is immutable and its data changes"
    was_declared = write.immutable is None and record is not None and record.immutable
    if live.immutable and (write.immutable is False or was_declared):
        return "it stops being immutable"
    return None


def _recreation(step: Step, write: Write, live: Live, cause: str) -> Step:
    """Turns an update into a recreate, which keeps others' metadata but loses their keys."""

    def kept(section: str, entries: Mapping[str, str]) -> dict[str, str]:
        return {key: it for key, it in entries.items() if Part(section, key) not in write.doomed}

    owners = {
        owner.uid: owner
        for owner in (*live.owners, *write.owners)
        if Part("ownerReferences", owner.uid) not in write.doomed
    }
    write = replace(
        write,
        labels=kept("labels", live.labels) | dict(write.labels),
        annotations=kept("annotations", live.annotations) | dict(write.annotations),
        owners=tuple(owners.values()),
    )
    keys = step.change.keys
    keys = replace(keys, removed=tuple(sorted(keys.removed + keys.foreign)), foreign=())
    change = replace(step.change, action=Action.RECREATE, reason=cause, keys=keys)
    return replace(step, change=change, write=write)


def _finalizing(live: Live) -> Wait:
    return (
        f"it is being deleted, and waits for the finalizer {', '.join(live.finalizers)}",
        "Check that finalizer's controller.",
    )
