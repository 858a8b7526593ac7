"""The deletion gate: the holds that depend on a cluster's other Secrets, or on other clusters."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from reconciler.model.change import DELETIONS, Action, Change, Hold, NameChanges
from reconciler.model.identity import SecretAddress, SecretId
from reconciler.model.marks import SUSPEND
from reconciler.model.observed import Live, Part
from reconciler.model.scope import EVERYWHERE, Scope
from reconciler.model.usage import Usage
from reconciler.model.wanted import Blocked, Desired, Wanted
from reconciler.plan import in_use
from reconciler.plan.held_groups import (
    over_limit,
    scope_of,
    to_earlier_limit,
    to_limit,
)
from reconciler.plan.ownership import is_set, protections
from reconciler.plan.policy import Objection, Policy
from reconciler.plan.step import Step

APPLIED = (Action.UNCHANGED, Action.CREATE, Action.UPDATE)
_ToGroup = Callable[[Step], Iterable[Objection]]  # The holds that a Secret shares with others.


class Presence(NamedTuple):
    """A place where git may define a Secret of some name. `confirmed`: it is applied there."""

    place: str
    confirmed: bool
    scope: Scope = EVERYWHERE  # Of the layer. A confined one counts only for its own namespaces.
    digests: tuple[tuple[str, bytes], ...] = ()  # Of its values, if the scope takes moves.

    def may_replace(self, live: Live) -> bool:
        """From outside the scope, only a Secret with the very same values counts as moving."""
        return self.scope.covers(live.id.namespace) or (
            bool(self.digests) and all(live.digests.get(key) == it for key, it in self.digests)
        )


@dataclass(frozen=True, slots=True)
class FleetView:
    """What the deletion gate knows about other clusters, and about owners in this one."""

    presences: Mapping[str, Collection[Presence]] = field(default_factory=dict)  # By Secret name.
    # These two map a kubeconfig Secret, or a server's URL, to the name of its target cluster.
    kubeconfigs: Mapping[SecretAddress, str] = field(default_factory=dict)
    servers: Mapping[str, str] = field(default_factory=dict)
    targets: Collection[str] = ()
    dependents: Mapping[str, Collection[Step]] = field(default_factory=dict)  # By the owner's UID.
    usage: Usage | None = None  # None: no cluster is read, as in `diff`.
    # Where a Secret's values are to go, if `presences` alone would let it be deleted.
    awaited: Mapping[SecretId, str] = field(default_factory=dict)

    def has_arrived(self, live: Live) -> bool:
        """Whether some Secret of this name has been applied."""
        places = self.presences.get(live.id.name, ())
        return any(it.confirmed and it.may_replace(live) for it in places)

    def unapplied(self, live: Live) -> list[Presence]:
        """Returns the places that define a Secret of this name, if none of them has applied it."""
        places = () if self.has_arrived(live) else self.presences.get(live.id.name, ())
        return sorted(it for it in places if it.may_replace(live))

    def target_behind(self, live: Live, cluster: str) -> str | None:
        by_name = live.id.name.removesuffix("-kubeconfig")
        return (
            self.kubeconfigs.get(SecretAddress(cluster, *live.id))
            or next((self.servers[it] for it in sorted(live.servers) if it in self.servers), None)
            or (by_name if by_name != live.id.name and by_name in self.targets else None)
        )


def presences(
    cluster: str, desired: Desired, steps: Mapping[SecretId, Step], names: Collection[str]
) -> Iterator[tuple[str, Presence]]:
    """Yields each place where git defines one of `names` for this cluster."""
    for secret in desired.secrets:
        if secret.name in names:
            step = steps.get(secret)
            holds_data = bool(step and step.wanted and not step.wanted.steering.metadata_only)
            applied = bool(step and holds_data and step.action in APPLIED)
            if holds_data or not (step and step.wanted):
                scope, wanted = desired.scope_of(secret), desired.secrets[secret]
                data = wanted.data if scope.takes_moves and isinstance(wanted, Wanted) else {}
                digests = tuple((key, value.digest) for key, value in data.items())
                yield (
                    secret.name,
                    Presence(f"{cluster}/{secret.namespace}", applied, scope, digests),
                )
    for scope, doubts in [(EVERYWHERE, desired), *desired.confined.items()]:
        for name in doubts.unknown_names.keys() & set(names):
            yield name, Presence(cluster, False, scope)
        for name in doubts.out_of_reach.intersection(names):
            yield name, Presence(f"{cluster}, outside its `namespaces`", False, scope)


def dependents(steps: Iterable[Step]) -> dict[str, list[Step]]:
    """Returns, by owner UID, the steps whose Secrets have that owner after the writes."""
    found: dict[str, list[Step]] = {}
    for step in steps:
        owners = step.live.owners if step.live and not step.live.terminating else ()
        if step.write and step.action in APPLIED:  # In a preview, `live` is as it was before.
            doomed = step.write.doomed
            kept = (it for it in owners if Part("ownerReferences", it.uid) not in doomed)
            owners = (*kept, *step.write.owners)
        for uid in {owner.uid for owner in owners}:
            found.setdefault(uid, []).append(step)
    return found


class DeletionGate:
    """The last check before a Secret is deleted or recreated. No deletion bypasses it.

    `steps` are the cluster's steps with the outcomes of its writes. Unchanged ones may be left out.
    """

    def __init__(
        self,
        steps: Iterable[Step],
        desired: Desired,
        policy: Policy,
        view: FleetView,
    ) -> None:
        self._policy, self._view = policy, view
        self._desired = desired
        self._to_all = to_all_deletions(steps, desired, policy)

    def __call__(self, step: Step) -> Step:
        """Returns the step as it is, or as `held`."""
        if step.action not in DELETIONS:
            return step
        to_this = to_one_deletion(step, self._view, self._policy, self._to_group)
        return self._policy.judge(step, [*self._to_group(step), *to_this])

    def _to_group(self, step: Step) -> list[Objection]:
        to_all = [it for it in self._to_all if it.scope.covers(step.change.id.namespace)]
        if any(it.hold is Hold.DELETION_LIMIT for it in to_all):
            return to_all
        return [*to_earlier_limit(step, self._desired, self._policy), *to_all]

    def note_usage(self, usage: Usage) -> None:
        self._view = replace(self._view, usage=usage)

    def note_failures(self, outcomes: Iterable[Step]) -> None:
        """One failure holds every deletion that has not happened yet."""
        known = {it.scope for it in self._to_all if it.hold is Hold.INCOMPLETE}
        self._to_all += (
            it for it in _to_failures(outcomes, self._desired) if it.scope not in known
        )


def gate_update(step: Step, usage: Usage, policy: Policy) -> tuple[Step, Change | None]:
    """The gate for removed keys. Returns what may go ahead, and the held change if any stay."""
    change = step.change
    if not (policy.target.hold_in_use and (kept := in_use.keys_to_keep(step, usage))):
        return step, None
    # The removal is judged alone, so a printed command still lifts it once the rest is written.
    removal = replace(step, change=Change(change.id, Action.UPDATE, keys=NameChanges(removed=kept)))
    judged = policy.judge(removal, in_use.to_removal(removal, usage, policy))
    if judged.action is not Action.HELD:
        return replace(judged, change=change), None
    shown = ("keys", "labels", "annotations", "owners", "adopted", "writers", "expires")
    held = replace(judged.change, **{name: getattr(change, name) for name in shown})
    return in_use.without_removing(kept, step, policy), held


def to_all_deletions(steps: Iterable[Step], desired: Desired, policy: Policy) -> list[Objection]:
    """Returns the holds on every deletion. `steps` are the cluster's, after its writes."""
    steps = list(steps)
    sizes = over_limit(steps, desired, policy)
    return [
        *(to_limit(it, scope, policy) for scope, it in sizes.items()),
        *_to_failures(steps, desired),
    ]


def _to_failures(steps: Iterable[Step], desired: Desired) -> list[Objection]:
    first: dict[Scope, SecretId] = {}
    for step in sorted(
        (it for it in steps if it.action is Action.FAILED), key=lambda it: it.change.id
    ):
        wanted = desired.secrets.get(step.change.id)
        # The planner has already held the deletions that a followed object's error may explain.
        if not (isinstance(wanted, Blocked) and wanted.scoped):
            first.setdefault(scope_of(step, desired), step.change.id)
    return [incomplete(secret)._replace(scope=scope) for scope, secret in first.items()]


def incomplete(failed: SecretId) -> Objection:
    return Objection(
        Hold.INCOMPLETE,
        f"the change to {failed} failed, and deletions run only if every other change succeeds",
        "Fix that failure and run again.",
    )


def to_one_deletion(
    step: Step, view: FleetView, policy: Policy, to_group: _ToGroup = lambda _: ()
) -> Iterator[Objection]:
    yield from _to_still_needed(step, view, policy)
    for dependent in _collected_with(step, view, policy, to_group):
        live = dependent.live
        guarded = bool(live and (protections(live) or is_set(live, SUSPEND))) or bool(
            dependent.wanted and dependent.wanted.steering.protect
        )
        reason = f"garbage collection would delete {dependent.change.id} with it"
        remedy = "Remove the owner from that Secret's ownerReferences"
        if guarded:
            reason += ", which is protected or suspended"
        remedy += "." if guarded else ", or lift the hold."
        yield Objection(Hold.STILL_NEEDED, reason, remedy, firm=guarded, subject=reason)


def _collected_with(
    step: Step, view: FleetView, policy: Policy, to_group: _ToGroup
) -> Iterator[Step]:
    """Yields the Secrets that should stay, but that this one owns, directly or indirectly."""
    uids = [step.live.uid] if step.live else []
    seen = set(uids)
    for uid in uids:
        for dependent in sorted(view.dependents.get(uid, ()), key=lambda it: it.change.id):
            if dependent.live:
                if dependent.live.uid in seen:
                    continue
                seen.add(dependent.live.uid)
                uids.append(dependent.live.uid)
            held_by = [*to_group(dependent), *_to_still_needed(dependent, view, policy)]
            judged = policy.judge(dependent, held_by)
            if judged.action is not Action.DELETE:
                yield dependent


def _to_still_needed(step: Step, view: FleetView, policy: Policy) -> Iterator[Objection]:
    if view.usage and step.action in DELETIONS:
        yield from in_use.to_removal(step, view.usage, policy)
    if step.action is not Action.DELETE or not step.live:
        return
    # The commit that is rolled back may have adopted it, or a workload may already need it.
    if policy.is_in_newest(step.live.id):
        reason = "the commit of its wave does not define it, but the newest commit does"
        remedy = (
            "A rollback deletes no Secret that git still has. Remove it from git, or lift the hold."
        )
        yield Objection(Hold.ROLLOUT, reason, remedy)
    if target := view.target_behind(step.live, policy.target.name):
        reason = f"it is a kubeconfig of the target cluster {target}"
        remedy = f"Stop targeting {target} first, or lift the hold."
        yield Objection(Hold.STILL_NEEDED, reason, remedy, subject=reason)
    remedy = "It is deleted once that succeeds. If the two are unrelated, lift the hold."
    if place := view.awaited.get(step.live.id):
        reason = f"it may be moving to {place}, where its values have not been applied yet"
        yield Objection(Hold.STILL_NEEDED, reason, remedy)
    elif places := view.unapplied(step.live):
        more = f" and {len(places) - 1} more places" if len(places) > 1 else ""
        reason = (
            f"it may be moving to {places[0].place}{more}, "
            "where no Secret of this name has been applied yet"
        )
        yield Objection(Hold.STILL_NEEDED, reason, remedy)
