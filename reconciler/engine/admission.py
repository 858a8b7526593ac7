"""What admission does to our writes: changes that must not be fought, and quoted values."""

import re
import time
from collections.abc import Container, Mapping
from dataclasses import dataclass

from reconciler.cluster.scrub import scrub_known
from reconciler.model.change import WRITES, Action, Hold
from reconciler.model.equality import same_content
from reconciler.model.identity import SecretId
from reconciler.model.marks import OWNER_LABEL, PROTECT, RECORD
from reconciler.model.observed import Live, Part
from reconciler.model.wanted import Wanted
from reconciler.plan.policy import Objection, Policy
from reconciler.plan.step import Step

_REMEDY = "Exempt it from the mutating webhook or policy."
_DENIAL = re.compile(r"denied (?:the )?request: ")
_TRIES = 3  # A recreate counts double.
_REPAIRS_WHILE_HELD = 5
_FIRST_HOLD_SECONDS = 60.0
_LONGEST_HOLD_SECONDS = 900.0
_PREFIXES = {"data": "", "labels": "the label ", "annotations": "the annotation "}


def altered_parts(step: Step, stored: Live) -> list[str]:
    """Names the parts of a write that the server did not store as they were sent.

    Other people's metadata, and whatever admission merely adds, does not count.
    """
    write = step.write
    assert write
    record = write.record
    labels = {OWNER_LABEL, *(record.labels if record else ())} & write.labels.keys()
    notes = {PROTECT, *(record.annotations if record else ())} & write.annotations.keys()
    sent: dict[Part, object] = {
        **dict.fromkeys(it for it in write.doomed if it.section in _PREFIXES),
        **dict.fromkeys(Part("data", key) for key in step.change.keys.removed),
        **{Part("data", key): value.digest for key, value in write.data.items()},
        **{Part("labels", key): write.labels[key] for key in labels},
        **{Part("annotations", key): write.annotations[key] for key in notes},
    }
    found: dict[str, Mapping[str, object]] = {
        "data": stored.digests,
        "labels": stored.labels,
        "annotations": stored.annotations,
    }
    parts = [
        _PREFIXES[section] + name
        for (section, name), value in sent.items()
        if found[section].get(name) != value
    ]
    owners = {it for it in write.owners if record and it.id in record.owners}
    others = {
        f"the annotation {RECORD}": stored.record != record,
        "its type": write.type not in (None, stored.type),
        "`immutable`": write.immutable not in (None, stored.immutable),
        "its ownerReferences": not owners <= set(stored.owners)
        or any(Part("ownerReferences", it.uid) in write.doomed for it in stored.owners),
    }
    return sorted(parts) + [part for part, differs in others.items() if differs]


def without_known_values(reason: str, digests: Container[bytes]) -> str:
    """Redacts the values with these digests in a denial that `reason` quotes."""
    if not (denial := _DENIAL.search(reason)):
        return reason
    return reason[: denial.end()] + scrub_known(reason[denial.end() :], digests)


@dataclass(slots=True)
class _Attempts:
    wanted: Wanted | None
    reason: str = ""
    digests: Mapping[str, bytes] | None = None  # What the last one left.
    count: int = 0
    repairs: int = 0  # During this hold.
    held_until: float = 0.0
    hold_seconds: float = _FIRST_HOLD_SECONDS


class AlterationTracker:
    def __init__(self) -> None:
        self._attempts: dict[SecretId, _Attempts] = {}

    def failed(self, step: Step, parts: list[str]) -> Step:
        """Counts a write that admission changed, and returns its outcome."""
        now = time.monotonic()
        attempts = self._attempts.setdefault(step.change.id, _Attempts(step.wanted))
        attempts.reason = (
            f"the server stored something else under {', '.join(parts)}: "
            "a mutating admission webhook or policy changes what we write"
        )
        attempts.digests = step.live.digests if step.live else None
        attempts.count += 2 if step.action is Action.RECREATE else 1
        if now < attempts.held_until:
            attempts.repairs += 1
        elif attempts.count >= _TRIES:
            attempts.repairs, attempts.held_until = 0, now + attempts.hold_seconds
            attempts.hold_seconds = min(_LONGEST_HOLD_SECONDS, 2 * attempts.hold_seconds)
        return step.ending(Action.FAILED, attempts.reason, _REMEDY)

    def held(self, steps: Mapping[SecretId, Step], policy: Policy) -> dict[SecretId, Step]:
        """Returns, as `held`, the steps that must not be written for now."""
        now, found = time.monotonic(), {}
        for secret, attempts in list(self._attempts.items()):
            step = steps.get(secret)
            if not step or step.action is Action.UNCHANGED or not _is_same(attempts.wanted, step):
                del self._attempts[secret]
            elif step.action in WRITES and now < attempts.held_until:
                # Someone else's change of the data is still repaired.
                is_edited = not step.live or step.live.digests != attempts.digests
                if not is_edited or attempts.repairs >= _REPAIRS_WHILE_HELD:
                    objection = Objection(Hold.CONTESTED, attempts.reason, _REMEDY)
                    found[secret] = policy.judge(step, [objection])
        return found


def _is_same(wanted: Wanted | None, step: Step) -> bool:
    return same_content(wanted, step.wanted) if wanted and step.wanted else wanted is step.wanted
