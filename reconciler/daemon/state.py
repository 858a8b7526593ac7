"""The current config, commit and fleet, as one immutable value that the workers read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from reconciler.config.settings import Settings
from reconciler.definitions.catalog import Catalog
from reconciler.engine.fleet import Fleet
from reconciler.model.errors import ConfigError
from reconciler.model.rollout import Rollbacks, RolloutReport, WaveState
from reconciler.model.target import Target
from reconciler.rollout.waves import strategy_for

if TYPE_CHECKING:
    from reconciler.rollout.assignment import Assignment


@dataclass(frozen=True, slots=True)
class Staging:
    """The commits that a rollout assigns to the clusters, and what that was decided from."""

    assignment: "Assignment"
    settings: Settings
    targets: Mapping[str, Target]
    head: str | None
    fetch_began: float


@dataclass(frozen=True, slots=True)
class DaemonState:
    settings: Settings
    fleet: Fleet
    chosen: tuple[str, ...] = ()  # The targets that this daemon serves, with its replicas.
    catalog: Catalog | None = None  # None until a fetch has succeeded.
    fetch_began: float = float("-inf")  # Of the last such fetch, on the monotonic clock.
    staging: Staging | None = None  # With `rollout`, once the stored state has been consulted.

    @property
    def revision(self) -> str | None:
        return self.catalog.snapshot.revision if self.catalog else None

    @property
    def rollout(self) -> RolloutReport | None:
        if self.staging or not self.settings.rollout:
            return self.staging.assignment.report if self.staging else None
        strategy = strategy_for(self.settings.rollout, self.fleet.targets, self.chosen)
        return strategy.waiting("the daemon is starting")

    @property
    def catalogs(self) -> Mapping[str, Catalog]:
        return self.staging.assignment.catalogs if self.staging else {}

    @property
    def rollbacks(self) -> Mapping[str, Rollbacks]:
        return self.staging.assignment.rollbacks if self.staging else {}

    def catalog_for(self, cluster: str) -> Catalog | None:
        """Returns what a cluster should be reconciled to, or None if that is not known."""
        if not (self.settings.rollout and self.catalog):
            return self.catalog
        return self.catalogs.get(cluster) if self._is_staged(cluster) else None

    def revision_for(self, cluster: str) -> str | None:
        catalog = self.catalog_for(cluster)
        return catalog.snapshot.revision if catalog else None

    def why_pending(self, cluster: str) -> str | None:
        """Returns why the rollout gives a cluster no commit."""
        return self.staging.assignment.pending.get(cluster) if self.staging else None

    def refuse_losing_rollout(self, new: Settings) -> None:
        """Raises `ConfigError` if these settings would forget a pinned or failed wave."""
        old = self.settings
        if (new.name, new.rollout_state) == (old.name, old.rollout_state) or not self.rollout:
            return
        for wave in self.rollout.waves:
            if wave.has_failed or wave.state is WaveState.PINNED:
                raise ConfigError(
                    f"rollout: the wave {wave.name} is {wave.state}, and that is lost without "
                    "`rollout`, or with another `name` or `rollout.state`; end it first, or restart"
                )

    def _is_staged(self, cluster: str) -> bool:
        """A new config or new labels may have moved the cluster to another wave."""
        staging, target = self.staging, self.fleet.targets.get(cluster)
        is_current = staging and staging.settings is self.settings
        return bool(staging and is_current and staging.targets.get(cluster) == target)

    @property
    def pass_deadline(self) -> float:
        """After this many seconds a pass stops writing, and leaves the rest to the next."""
        return 30 * self.settings.request_timeout


def has_changed_a_cluster(before: Fleet, now: Fleet) -> bool:
    pairs = ((before.clusters.get(name, it), it) for name, it in now.clusters.items())
    return any((old.target, old.place) != (new.target, new.place) for old, new in pairs)
