"""Where each wave of a rollout stands, as reports show it."""

from collections.abc import Collection
from dataclasses import dataclass, field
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
class Stop:
    """The commits after `good`, up to `newest`, pass a wave only with a new commit or a command."""

    good: str | None
    newest: str


@dataclass(frozen=True, slots=True)
class Rollbacks:
    """What the rollout state knows of pins and reverts, for one cluster."""

    current: str | None = None  # The commit that its wave is pinned or reverted to.
    ended: tuple[str, ...] = ()  # The commits of those that a command or a fix has ended.
    is_moving: bool = False  # Its wave has not passed its commit, so it may have older values.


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
    stop: Stop | None = field(default=None, compare=False)  # Not in the JSON.

    @property
    def has_failed(self) -> bool:
        return self.state in (WaveState.FAILED, WaveState.REVERTED)


@dataclass(frozen=True, slots=True)
class RolloutReport:
    waves: tuple[WaveReport, ...]

    def stopped(self, descendants: Collection[str]) -> dict[str, WaveReport]:
        """For a commit and its descendants: the wave that keeps them from each cluster, if any."""
        for index, wave in enumerate(self.waves):
            if wave.stop and wave.stop.newest in descendants and wave.stop.good not in descendants:
                return {name: wave for it in self.waves[index:] for name in it.clusters}
        return {}
