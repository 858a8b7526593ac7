"""A planned change, with all that is needed to carry it out or plan it again."""

from dataclasses import dataclass, replace

from reconciler.model.change import Action, Change, Hold
from reconciler.model.observed import Live
from reconciler.model.wanted import Wanted
from reconciler.model.write import Write


@dataclass(frozen=True, slots=True)
class Step:
    change: Change
    wanted: Wanted | None = None
    live: Live | None = None
    write: Write | None = None
    counts_as_deletion: bool = False  # Towards the limit; also while another hold stops it.
    starts_restart: bool = False
    # The ids of the holds that its approval has lifted, and of those that --allow has.
    approved: frozenset[str] = frozenset()
    allowed: frozenset[tuple[Hold, str]] = frozenset()
    holds: frozenset[Hold] = frozenset()  # All that stop it; the report shows one.
    void_approval: str | None = None  # Why it is held in spite of an approval.

    @property
    def action(self) -> Action:
        return self.change.action

    def ending(self, action: Action, reason: str, remedy: str) -> "Step":
        change = replace(self.change, action=action, reason=reason, remedy=remedy)
        return replace(self, change=change)
