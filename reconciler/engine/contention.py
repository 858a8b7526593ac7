"""Backs off from a Secret when another writer keeps undoing our changes to it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from reconciler.model.change import WRITES, Action, Hold
from reconciler.model.equality import same_content
from reconciler.model.identity import SecretId
from reconciler.model.observed import Part
from reconciler.model.wanted import Wanted
from reconciler.plan.rollbacks import rolled_back_to
from reconciler.plan.step import Step

_MOST_UNDONE = 5
_WINDOW_SECONDS = 60.0
_LONGEST_BACKOFF = 900.0


@dataclass(slots=True)
class _Conflict:
    wanted: Wanted
    repairs: list[float] = field(default_factory=list)
    writer: str = ""
    held_until: float = 0.0
    backoff: float = _WINDOW_SECONDS


def is_drift(earlier: Step | None, step: Step) -> bool:
    """Whether a write is due to a change on the cluster, and not in git."""
    if not (earlier and earlier.wanted and step.wanted and step.action in WRITES):
        return False
    if rolled_back_to(earlier.live) != rolled_back_to(step.live) and not step.change.keys:
        return False
    settled = earlier.action in (*WRITES, Action.UNCHANGED) or earlier.change.hold is Hold.CONTESTED
    if earlier.change.hold is Hold.IN_USE:  # Only its removals were outstanding.
        settled = step.action is Action.UPDATE and not step.change.keys.removed
    return settled and same_content(earlier.wanted, step.wanted)


class ContentionTracker:
    def __init__(self) -> None:
        self._conflicts: dict[SecretId, _Conflict] = {}

    def repaired(self, step: Step) -> None:
        if step.wanted:
            self._conflicts.setdefault(step.change.id, _Conflict(step.wanted)).repairs.append(
                time.monotonic()
            )

    def contested(self, steps: Mapping[SecretId, Step]) -> dict[SecretId, str]:
        """Returns the Secrets that must not be written for now, each with the other writer."""
        now, found = time.monotonic(), {}
        for secret, conflict in list(self._conflicts.items()):
            step = steps.get(secret)
            conflict.repairs = [at for at in conflict.repairs if at > now - _WINDOW_SECONDS]
            is_over = not conflict.repairs and now > conflict.held_until + _WINDOW_SECONDS
            if is_over or not (step and step.wanted and same_content(conflict.wanted, step.wanted)):
                del self._conflicts[secret]
            elif step.action in WRITES:
                if len(conflict.repairs) > _MOST_UNDONE:
                    conflict.repairs, conflict.writer = [], _writer(step)
                    conflict.held_until = now + conflict.backoff
                    conflict.backoff = min(_LONGEST_BACKOFF, 2 * conflict.backoff)
                if now < conflict.held_until:
                    found[secret] = conflict.writer
        return found


def _writer(step: Step) -> str:
    if step.live is None:
        return "something that deletes it"
    change = step.change
    sections = {"data": change.keys, "labels": change.labels, "annotations": change.annotations}
    parts = [
        Part(section, name) for section, it in sections.items() for name in it.changed + it.removed
    ]
    writer = next(filter(None, map(step.live.writer_of, parts)), None)
    # The server does not record who removed a field.
    return f"the writer {writer}" if writer else "another writer"
