"""The `in-use` rule: finds who still requires a Secret, or a key, that a step would remove."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from reconciler.model.change import Action, Hold
from reconciler.model.observed import Part
from reconciler.model.usage import Usage
from reconciler.plan.ownership import own_record
from reconciler.plan.policy import Objection, Policy
from reconciler.plan.step import Step

_MOST_NAMED = 5


def removes_data(step: Step) -> bool:
    return step.action is Action.DELETE or bool(step.change.keys.removed)


def to_removal(step: Step, usage: Usage, policy: Policy) -> Iterator[Objection]:
    """Yields the hold, if `prune.in_use` is `hold`. What could not be read holds too."""
    if not policy.target.hold_in_use or not removes_data(step):
        return
    if reason := still_required(step, usage):
        remedy = "It is removed once nothing requires it. Change what uses it, or lift the hold."
        yield Objection(Hold.IN_USE, reason, remedy, subject=reason)
    elif error := usage.error_in(step.change.id.namespace):
        remedy = "Fix that, set `prune.in_use: warn`, or lift the hold."
        yield Objection(Hold.IN_USE, f"it is not known what uses it: {error}", remedy)


def still_required(step: Step, usage: Usage) -> str | None:
    """Says who requires what the step removes, if anything does."""
    users, keys = _requirements(step, usage)
    if not users:
        return None
    named = ", ".join(users[:_MOST_NAMED])
    if len(users) > _MOST_NAMED:
        named += f" and {len(users) - _MOST_NAMED} more"
    if step.action is Action.DELETE:
        return f"it is still used by {named}"
    what = f"key {keys[0]} is" if len(keys) == 1 else f"keys {', '.join(keys)} are"
    return f"its {what} still used by {named}"


def keys_to_keep(step: Step, usage: Usage) -> tuple[str, ...]:
    """Returns the removed keys that are required, or all of them if that is not known."""
    if usage.error_in(step.change.id.namespace):
        return step.change.keys.removed
    return tuple(_requirements(step, usage)[1])


def without_removing(kept: Collection[str], step: Step, policy: Policy) -> Step:
    """Returns what is left of a held update: all but the removals, or `unchanged`.

    The rest must go ahead, because a workload cannot switch to a renamed key until that exists.
    """
    change, live, write = step.change, step.live, step.write
    unchanged = Step(replace(change, action=Action.UNCHANGED), step.wanted, live)
    # Once the Secret is immutable, only a recreate could remove the kept keys.
    if not (live and write and write.record) or write.immutable:
        return unchanged
    # The record goes on listing the kept keys, so that they are still ours to remove.
    old = own_record(live, policy.owner)
    listed = {*write.record.keys, *(key for key in (old.keys if old else ()) if key in kept)}
    record = replace(write.record, keys=tuple(sorted(listed)))
    keys = replace(change.keys, removed=tuple(it for it in change.keys.removed if it not in kept))
    if not (keys or change.labels or change.annotations or change.owners or record != old):
        return unchanged
    doomed = write.doomed - {Part("data", key) for key in kept}
    return replace(
        step,
        change=replace(change, keys=keys),
        write=replace(write, record=record, doomed=doomed),
        starts_restart=step.starts_restart and bool(keys),
    )


def _requirements(step: Step, usage: Usage) -> tuple[list[str], list[str]]:
    """Returns the users that could no longer start, and the removed keys that they name."""
    secret, removed = step.change.id, set(step.change.keys.removed)
    users, keys = [], set[str]()
    for title, consumers in usage.users_of(secret).items():
        uses = [
            use
            for consumer in consumers
            for use in consumer.uses_of(secret.name)
            if not (use.optional or consumer.terminating)
        ]
        named = removed.intersection(key for use in uses for key in use.keys)
        if named or (uses and step.action is Action.DELETE):
            users.append(title)
            keys |= named
    return users, sorted(keys)
