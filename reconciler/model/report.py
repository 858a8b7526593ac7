"""The outcome of a pass over the fleet."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from reconciler.model.change import NEEDS_ATTENTION, WRITES, Change
from reconciler.model.errors import Problem
from reconciler.model.rollout import RolloutReport, WaveReport


class ClusterState(StrEnum):
    OK = "ok"
    UNREACHABLE = "unreachable"
    PAUSED = "paused"
    PENDING = "pending"


@dataclass(frozen=True, slots=True)
class ClusterReport:
    name: str
    state: ClusterState
    revision: str | None = None  # The last commit reconciled here.
    last_success: datetime | None = None  # The end of the last pass with nothing wrong.
    secrets: tuple[Change, ...] = ()  # Sorted by namespace and name.
    reason: str | None = None  # Why the state is not `ok`, with the remedy.
    problems: tuple[Problem, ...] = ()  # Of the files that reach it; `Report.problems` has all.
    warnings: tuple[Problem, ...] = ()
    new_namespaces: tuple[str, ...] = ()  # Created, or to be created.
    written: tuple[Change, ...] = ()  # In the daemon: by all passes of `revision` so far.

    @property
    def needs_attention(self) -> bool:
        return (
            self.state is ClusterState.UNREACHABLE
            or bool(self.problems)
            or any(change.action in NEEDS_ATTENTION for change in self.secrets)
        )

    troubled = needs_attention  # Its released name.


@dataclass(frozen=True, slots=True)
class AccessChange:
    """The recipients that a file gains and loses, by name where they have one."""

    file: str
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Report:
    revision: str | None  # None for a working tree, or when the source could not be read.
    applied: bool
    clusters: tuple[ClusterReport, ...] = ()
    problems: tuple[Problem, ...] = ()  # The run's and every cluster's, each once.
    warnings: tuple[Problem, ...] = ()  # Likewise.
    base: str | None = None  # Set in a diff: the commit compared against. No cluster was consulted.
    rollout: RolloutReport | None = None
    access: tuple[AccessChange, ...] = ()  # Only in a diff.

    @property
    def waves(self) -> tuple[WaveReport, ...]:
        return self.rollout.waves if self.rollout else ()

    @property
    def needs_attention(self) -> bool:
        return (
            bool(self.problems)
            or any(cluster.needs_attention for cluster in self.clusters)
            or any(wave.has_failed for wave in self.waves)
        )

    troubled = needs_attention  # Its released name.

    @property
    def has_writes(self) -> bool:
        return any(
            change.action in WRITES or change.restarts
            for cluster in self.clusters
            for change in cluster.secrets
        )
