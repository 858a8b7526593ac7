"""The `deletion-limit` hold, which lasts for a Secret even when others of its group are rescued."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from reconciler.model.change import Action, Hold
from reconciler.model.identity import SecretId
from reconciler.model.scope import EVERYWHERE, Scope
from reconciler.model.wanted import Desired
from reconciler.plan.policy import Objection, Policy
from reconciler.plan.step import Step

# By each held Secret's `key_of`: the number of deletions that were held with it.
HeldTogether = Mapping[str, int]

_ALL = 0  # In place of a number: git defined nothing at all, which no limit allows.
_SETTLED = (Action.UNCHANGED, Action.CREATE, Action.UPDATE, Action.ORPHANED)


def key_of(secret: SecretId) -> str:
    """Short, so that an annotation has room for over 20,000."""
    return hashlib.sha256(str(secret).encode()).hexdigest()[:10]


def over_limit(steps: Iterable[Step], desired: Desired, policy: Policy) -> dict[Scope, int]:
    """Returns the size of each group that must be held. A confined layer counts by itself."""
    counts = Counter(scope_of(step, desired) for step in steps if step.counts_as_deletion)
    sizes = {scope: it for scope, it in counts.items() if it > policy.target.max_deletions}
    return sizes if desired.secrets or policy.releasing else {EVERYWHERE: _ALL} | sizes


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


def to_earlier_limit(secret: SecretId, held: HeldTogether, policy: Policy) -> Iterator[Objection]:
    size, limit = held.get(key_of(secret)) if held else None, policy.target.max_deletions
    if size is None or _ALL < size <= limit:
        return
    reason = f"it is one of {size} deletions that were held together; max_deletions is {limit}"
    if size == _ALL:
        reason = "it was held when git defined no Secret at all for this cluster"
    yield Objection(Hold.DELETION_LIMIT, reason, "Restore it in git, or lift the hold.")


def grown(held: HeldTogether, steps: Iterable[Step], size: int) -> dict[str, int]:
    """Adds this pass's deletions. One that was in a larger group stays in that."""
    keys = (key_of(step.change.id) for step in steps if step.counts_as_deletion)
    sizes = {key: (size, held.get(key, size)) for key in keys}
    return {**held, **{key: _ALL if _ALL in it else max(it) for key, it in sizes.items()}}


def remaining(held: HeldTogether, steps: Iterable[Step], *, saw_all: bool) -> dict[str, int]:
    """Drops the Secrets that are gone, kept or defined again. `steps` are outcomes."""
    done = (*_SETTLED, Action.DELETE, Action.RECREATE)
    pending = {key_of(it.change.id): bool(it.live) and it.action not in done for it in steps}
    return {key: size for key, size in held.items() if pending.get(key, not saw_all)}


def dump(held: HeldTogether) -> str:
    groups: dict[int, list[str]] = {}
    for key, size in sorted(held.items()):
        groups.setdefault(size, []).append(key)
    return json.dumps({size: " ".join(keys) for size, keys in groups.items()})


def parse(text: str) -> dict[str, int]:
    with suppress(ValueError, AttributeError, RecursionError):
        return {key: int(size) for size, keys in json.loads(text).items() for key in keys.split()}
    return {}
