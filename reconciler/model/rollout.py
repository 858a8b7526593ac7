"""Where each wave of a rollout stands, as reports show it."""

from dataclasses import dataclass
from enum import StrEnum


class WaveState(StrEnum):
    CURRENT = "current"
    WAITING = "waiting"
    ROLLING = "rolling"
    SOAKING = "soaking"
    FAILED = "failed"
    REVERTED = "reverted"
    PINNED = "pinned"


@dataclass(frozen=True, slots=True)
class WaveCommand:
    purpose: str  # Such as "To go back".
    command: str


@dataclass(frozen=True, slots=True)
class WaveReport:
    name: str
    revision: str | None  # The commit that its clusters are reconciled to.
    state: WaveState
    reason: str | None = None
    clusters: tuple[str, ...] = ()
    commands: tuple[WaveCommand, ...] = ()
    needs_approval: bool = False  # A commit waits only for `rollout promote`.
    upcoming: tuple[str, ...] = ()  # In a preview or diff: the Secrets that will change here.

    @property
    def has_failed(self) -> bool:
        return self.state in (WaveState.FAILED, WaveState.REVERTED)


@dataclass(frozen=True, slots=True)
class RolloutReport:
    waves: tuple[WaveReport, ...]
