"""Changes that a typo may have caused, in files that are all valid.

One that would replace a value which its layer still defines is held as `lost-layer`. One that
looks just like a deliberate change gets a warning.
"""

from collections.abc import Iterable, Iterator

from reconciler.model.change import WRITES, Hold
from reconciler.model.errors import Problem
from reconciler.model.observed import Live
from reconciler.model.references import referenced_keys
from reconciler.model.value import SealedValue
from reconciler.model.wanted import Desired, Diversion, DiversionKind, Wanted
from reconciler.plan.ownership import own_record
from reconciler.plan.policy import Objection, Policy
from reconciler.plan.step import Step


def to_diverted(live: Live, wanted: Wanted | None, policy: Policy) -> Iterator[Objection]:
    """Without `wanted` it is a deletion, which is how a move ends, even to an unknown cluster."""
    for found in _diversions(live, wanted, policy):
        if wanted or found.kind is DiversionKind.REFUSED:
            remedy = "Correct the file or the config, or lift the hold if this is intended."
            yield Objection(Hold.LOST_LAYER, found.reason, remedy, subject=found.reason)


def warnings(steps: Iterable[Step], desired: Desired, policy: Policy) -> Iterator[Problem]:
    for step in steps:
        if step.action in WRITES and step.live and step.change.keys:
            for text in _doubts(step, step.live, desired, policy):
                yield Problem(None, f"{step.change.id}: {text}", secret=step.change.id.name)


def _diversions(live: Live, wanted: Wanted | None, policy: Policy) -> Iterator[Diversion]:
    record = own_record(live, policy.owner)
    for layer in record.layers if record else ():
        if not (wanted and layer in wanted.layers) and (found := policy.diversion(live, layer)):
            # A selector that was in use before is for another reconciler's clusters.
            left = policy.departure(live.id, layer) if found.selector else None
            if not (left and found.selector in left.selectors):
                yield found


def _doubts(step: Step, live: Live, desired: Desired, policy: Policy) -> Iterator[str]:
    if policy.releasing or not (record := own_record(live, policy.owner)):
        return
    if not (wanted := step.wanted):
        for found in _diversions(live, None, policy):
            if found.kind is DiversionKind.NO_CLUSTER:
                yield f"it is deleted because {found.reason}; check that and the cluster's labels"
        return
    old = [it for it in record.layers if it in wanted.layers]
    if old != (new := [it for it in wanted.layers if it in old]):
        yield (
            f"its values change, and the order of its layers has changed from {', '.join(old)} "
            f"to {', '.join(new)}; the last one wins, so check `layers`"
        )
    for key in step.change.keys.changed:
        if key not in wanted.templates and _looks_derived(wanted, key, live, desired):
            yield (
                f"the new value of {key} has a ${{...}} that is not filled in; if it should be, "
                "give the definition of that key the annotation substitute-from"
            )


def _looks_derived(wanted: Wanted, key: str, live: Live, desired: Desired) -> bool:
    """Scripts and config files have such text too, so it must name a key in the same namespace."""
    value = wanted.data[key]
    names = set() if isinstance(value, SealedValue) else referenced_keys(value.reveal())
    return bool(names) and any(
        secret.namespace == live.id.namespace and not names.isdisjoint(it.data)
        for secret, it in desired.secrets.items()
        if isinstance(it, Wanted)
    )
