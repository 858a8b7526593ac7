"""The inputs that the passes over all clusters share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from reconciler.definitions.catalog import Catalog
from reconciler.engine.fleet import Fleet
from reconciler.engine.pool import Pool
from reconciler.model.change import Hold
from reconciler.model.rollout import Rollbacks


class Meter(Protocol):
    def add(self, stage: str, total: int) -> None: ...

    def advance(self, stage: str, count: int = 1) -> None: ...


@dataclass(frozen=True, slots=True)
class ReconcileOptions:
    """The command-line options that affect a pass."""

    apply: bool = False
    allowed: frozenset[Hold] = frozenset()
    stale_source: str | None = None
    releasing: bool = False
    rerun: tuple[str, ...] = ("reconcile", "--once", "--apply")  # Starts suggested commands.
    granted: frozenset[str] | None = None  # As `Policy.granted`.
    is_remote: bool = False  # Suggested commands are run on other machines, so they name no file.
    skips_rollout: bool = False  # As `Policy.skips_rollout`.


@dataclass(frozen=True, slots=True)
class ReconcileContext:
    catalog: Catalog
    fleet: Fleet
    options: ReconcileOptions
    pool: Pool
    meter: Meter | None = None
    # By name, the clusters that are at another commit than `catalog`. All share its settings.
    catalogs: Mapping[str, Catalog] = field(default_factory=dict)
    rollbacks: Mapping[str, Rollbacks] = field(default_factory=dict)  # By cluster.

    def catalog_for(self, cluster: str) -> Catalog:
        return self.catalogs.get(cluster, self.catalog)

    def rollbacks_for(self, cluster: str) -> Rollbacks | None:
        """Returns None if the rollout state was not consulted."""
        if self.options.releasing:
            return None
        return self.rollbacks.get(cluster) if self.catalog.settings.rollout else Rollbacks()
