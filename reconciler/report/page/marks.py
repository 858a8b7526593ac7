"""The word, symbol and colour for the state of a Secret, a cluster or a wave."""

from typing import NamedTuple

from reconciler.model.change import WRITES, Action, Change
from reconciler.model.rollout import WaveState


class Mark(NamedTuple):
    word: str
    glyph: str
    style: str  # A class in page.css.

    def saying(self, word: str) -> "Mark":
        return self._replace(word=word)


FAILED = Mark("failed", "\N{MULTIPLICATION SIGN}", "failed")
HELD = Mark("held", "!", "held")
WAITING = Mark("waiting", "…", "waiting")
SUSPENDED = Mark("suspended", "‖", "suspended")
ORPHANED = Mark("orphaned", "○", "idle")
IN_SYNC = Mark("in sync", "✓", "done")
BUSY = Mark("in progress", "~", "busy")
UNKNOWN = Mark("unknown", "?", "unknown")

_OF_ACTION = {
    Action.FAILED: FAILED,
    Action.HELD: HELD,
    Action.WAITING: WAITING,
    Action.DELETE: Mark("to delete", "\N{MINUS SIGN}", "bad"),
    Action.RECREATE: Mark("to recreate", "±", "bad"),
    Action.UPDATE: BUSY.saying("to update"),
    Action.CREATE: Mark("to create", "+", "busy"),
    Action.ORPHANED: ORPHANED,
    Action.UNCHANGED: IN_SYNC,
}
DELETED = Mark("deleted", "\N{MINUS SIGN}", "gone")

URGENCY = tuple(_OF_ACTION)  # Most urgent first.
RANK = {action: rank for rank, action in enumerate(URGENCY)}

OF_WAVE = {
    WaveState.CURRENT: IN_SYNC.saying("current"),
    WaveState.WAITING: WAITING,
    WaveState.ROLLING: BUSY.saying("rolling"),
    WaveState.SOAKING: BUSY.saying("soaking"),
    WaveState.FAILED: FAILED,
    WaveState.REVERTED: FAILED.saying("reverted"),
    WaveState.PINNED: SUSPENDED.saying("pinned"),
}


def mark_of(change: Change, applied: bool) -> Mark:
    """In a report that was `applied`, the writes are done. In any other, they are pending."""
    if applied and change.action in WRITES:
        return DELETED if change.action is Action.DELETE else IN_SYNC.saying(f"{change.action}d")
    if is_left_alone(change):
        return SUSPENDED if "suspended" in (change.reason or "") else SUSPENDED.saying("left alone")
    return _OF_ACTION[change.action]


def of_write(change: Change) -> Mark:
    """An unchanged Secret is among the writes if its workloads were restarted."""
    return mark_of(change, True) if change.action in WRITES else IN_SYNC.saying("restarted")


def is_left_alone(change: Change) -> bool:
    """An unchanged Secret has a reason only if we do not keep it in sync."""
    return change.action is Action.UNCHANGED and bool(change.reason)
