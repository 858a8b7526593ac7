"""Keeps a Secret held when others of its group are rescued.

`deletion-limit` would otherwise end when few enough deletions remain, and `lost-layer` when one
file of the layer is back.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from reconciler.model.change import NEEDS_ATTENTION, Action, Hold
from reconciler.model.identity import SecretId
from reconciler.model.observed import Part
from reconciler.model.scope import EVERYWHERE, Scope
from reconciler.model.wanted import Departure, Desired
from reconciler.plan.ownership import protections
from reconciler.plan.policy import Objection, Policy
from reconciler.plan.step import Step

# By `key_of`: the number of Secrets that were held together with that one.
HeldTogether = Mapping[str, int]

_ALL = 0  # In place of a number: git defined nothing at all, which no limit allows.


def key_of(secret: SecretId, lost_layer: str = "") -> str:
    """Without a layer, it stands for `deletion-limit`. An annotation has room for over 20,000."""
    return hashlib.sha256(f"{secret} {lost_layer}".encode()).hexdigest()[:10]


def over_limit(steps: Iterable[Step], desired: Desired, policy: Policy) -> dict[Scope, int]:
    """Returns the size of each group that must be held. A confined layer counts by itself."""
    steps = list(steps)
    counts = Counter(scope_of(step, desired) for step in steps if step.counts_as_deletion)
    for scope, count in counts.items():
        counts[scope] += _rescued(
            steps, scope, policy.target.max_deletions - count, desired, policy
        )
    sizes = {scope: it for scope, it in counts.items() if it > policy.target.max_deletions}
    return sizes if desired.secrets or policy.releasing else {EVERYWHERE: _ALL} | sizes


def _rescued(steps: list[Step], scope: Scope, room: int, desired: Desired, policy: Policy) -> int:
    """Counts the Secrets that left git with the deletions, and were protected or restored.

    Their group may never have been stored. If history does not show when a deletion's Secret left,
    all that are protected by hand count.
    """
    steps = [it for it in steps if scope_of(it, desired) == scope]
    if room < 0 or policy.releasing:
        return 0
    kept = {it.change.id for it in steps if _is_protected_by_hand(it)}
    rescued: set[SecretId] = set()
    for found in {policy.departure(it.change.id, "") for it in steps if _is_dropped(it)}:
        rescued |= kept & found.dropped_since if found and not found.error else kept
        if found and len(found.dropped) <= policy.target.max_deletions:  # Or it is a group itself.
            rescued.update(
                it for it in found.dropped if it in desired.secrets and scope.covers(it.namespace)
            )
    return len(rescued)


def _is_dropped(step: Step) -> bool:
    return step.counts_as_deletion and not step.wanted


def _departure(step: Step, policy: Policy) -> Departure | None:
    is_asked = _is_dropped(step) and not policy.releasing
    return policy.departure(step.change.id, "") if is_asked else None


def size_in_history(step: Step, desired: Desired, policy: Policy) -> int | None:
    """If the commit that dropped this Secret was over the limit, returns its group's size."""
    if not (found := _departure(step, policy)):
        return None
    scope = scope_of(step, desired)
    size = sum(scope.covers(it.namespace) for it in found.dropped)
    return _ALL if found.left_none else size if size > policy.target.max_deletions else None


def _is_protected_by_hand(step: Step) -> bool:
    if step.action is not Action.ORPHANED or not (live := step.live):
        return False
    from_git = replace(
        live,
        labels={k: v for k, v in live.labels.items() if Part("labels", k) in live.applied},
        annotations={
            k: v for k, v in live.annotations.items() if Part("annotations", k) in live.applied
        },
    )
    return bool(protections(live)) and not protections(from_git)


def scope_of(step: Step, desired: Desired) -> Scope:
    record = step.live.record if step.live else None
    return desired.scope_of(step.change.id, record.layers if record else ())


def to_limit(size: int, scope: Scope, policy: Policy) -> Objection:
    if size == _ALL:
        reason = "git is not known to define any Secret at all for this cluster"
        remedy = "Check the ref, the path and the layers, then lift the hold."
        return Objection(Hold.DELETION_LIMIT, reason, remedy)
    limit = policy.target.max_deletions
    place = "here" if scope == EVERYWHERE else f"in {scope}"
    reason = f"{size} Secrets would be deleted or recreated {place}; max_deletions is {limit}"
    return Objection(
        Hold.DELETION_LIMIT, reason, "Check the list, then lift the hold.", scope=scope
    )


def to_earlier_limit(step: Step, desired: Desired, policy: Policy) -> Iterator[Objection]:
    size, limit = policy.held.get(key_of(step.change.id)), policy.target.max_deletions
    if size is None:
        size = size_in_history(step, desired, policy)
        if (found := _departure(step, policy)) and found.error:
            yield to_unknown_history(Hold.DELETION_LIMIT, found.error)
    if size is None or _ALL < size <= limit:
        return
    reason = f"it is one of {size} deletions that came together; max_deletions is {limit}"
    if size == _ALL:
        reason = "it was dropped when git defined no Secret at all for this cluster"
    yield Objection(Hold.DELETION_LIMIT, reason, "Restore it in git, or lift the hold.")


def to_unknown_history(hold: Hold, error: str) -> Objection:
    reason = f"it may belong to a held group, and git's history cannot be read: {error}"
    return Objection(hold, reason, "Fix that error, or lift the hold.")


def grown(steps: Collection[Step], desired: Desired, policy: Policy) -> dict[str, int]:
    """Adds this pass's groups to the earlier ones. A Secret stays in the larger of two."""
    held = dict(policy.held)
    lost = [step for step in steps if Hold.LOST_LAYER in step.holds]
    for step in lost:
        for layer in set(_layers(step)) - desired.layers:
            held.setdefault(key_of(step.change.id, layer), len(lost))
    if Hold.DELETION_LIMIT in policy.allowed:
        return held
    for scope, size in over_limit(steps, desired, policy).items():
        for step in steps:
            if step.counts_as_deletion and scope.covers(step.change.id.namespace):
                key = key_of(step.change.id)
                sizes = size, held.get(key, size)
                held[key] = _ALL if _ALL in sizes else max(sizes)
    for step in filter(_is_dropped, steps):
        key = key_of(step.change.id)
        if key not in held and (earlier := size_in_history(step, desired, policy)) is not None:
            held[key] = earlier
    return held


def unrecorded(steps: Collection[Step], desired: Desired, policy: Policy) -> int:
    """Counts the held deletions whose group a later pass would find neither stored nor in git."""
    held = grown(steps, desired, policy).keys() - policy.held.keys()

    def is_in_git(step: Step) -> bool:
        if size_in_history(step, desired, policy) is None:
            return False
        found = policy.departure(step.change.id, "")
        return bool(found and not found.is_uncommitted)

    return sum(
        key_of(step.change.id) in held and not is_in_git(step)
        for step in steps
        if step.counts_as_deletion
    )


def remaining(held: HeldTogether, steps: Iterable[Step], *, saw_all: bool) -> dict[str, int]:
    """Drops the Secrets that are gone, kept or written. `steps` are outcomes."""
    pending = {
        key_of(step.change.id, layer): bool(step.live) and step.action in NEEDS_ATTENTION
        for step in steps
        if not saw_all or step.action in NEEDS_ATTENTION
        for layer in ("", *_layers(step))
    }
    return {key: size for key, size in held.items() if pending.get(key, not saw_all)}


def _layers(step: Step) -> tuple[str, ...]:
    return step.live.record.layers if step.live and step.live.record else ()


def dump(held: HeldTogether) -> str:
    groups: dict[int, list[str]] = {}
    for key, size in sorted(held.items()):
        groups.setdefault(size, []).append(key)
    return json.dumps({size: " ".join(keys) for size, keys in groups.items()})


def parse(text: str) -> dict[str, int]:
    with suppress(ValueError, AttributeError, RecursionError):
        return {key: int(size) for size, keys in json.loads(text).items() for key in keys.split()}
    return {}
