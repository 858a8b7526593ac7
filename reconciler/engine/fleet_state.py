"""What a pass over one cluster needs to know about the other clusters."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from typing import NamedTuple

from reconciler.cluster.errors import ClusterError
from reconciler.definitions.catalog import Catalog
from reconciler.definitions.hidden_moves import hidden_by_accident
from reconciler.definitions.name_index import clusters_that_may_define
from reconciler.definitions.placement import may_hide, may_want
from reconciler.engine.cluster_state import ClusterCache
from reconciler.engine.context import ReconcileContext, ReconcileOptions
from reconciler.engine.copy_sources import SourceReader
from reconciler.engine.duplicate_clusters import DuplicateDetector
from reconciler.engine.fleet import Cluster, Fleet
from reconciler.engine.observe import observe
from reconciler.model.change import Action
from reconciler.model.identity import SecretAddress, SecretId
from reconciler.model.report import ClusterState
from reconciler.model.scope import EVERYWHERE
from reconciler.model.wanted import Blocked, CopySource, Desired
from reconciler.plan.deletions import FleetView, Presence, dependents, presences
from reconciler.plan.memory import Plan
from reconciler.plan.step import Step


class ClusterProgress(NamedTuple):
    """One cluster's desired state under one catalog, and the outcomes of its writes."""

    catalog: Catalog
    desired: Desired
    steps: Mapping[SecretId, Step]


class FleetStateReader(ABC):
    def __init__(self) -> None:
        self.duplicates = DuplicateDetector()
        self._last_kubeconfigs: tuple[Fleet, str | None, FleetView] | None = None

    @abstractmethod
    def copy_sources(
        self, cluster: str, addresses: Collection[SecretAddress], context: ReconcileContext
    ) -> Mapping[SecretAddress, CopySource | Blocked]:
        """Returns the live Secrets that `cluster` copies."""

    @abstractmethod
    def publish(self, cluster: str, progress: ClusterProgress) -> None:
        """Called when a cluster's writes are done, before its deletions."""

    @abstractmethod
    def progress_of(
        self, cluster: Cluster, asker: str, context: ReconcileContext
    ) -> ClusterProgress | None:
        """Returns the progress of `cluster` for a deletion on `asker`, or None if unknown."""

    def view(
        self, cluster: str, own: ClusterProgress, names: Collection[str], context: ReconcileContext
    ) -> FleetView:
        """Returns what the deletion gate needs in order to delete Secrets with these names."""
        found: dict[str, list[Presence]] = {name: [] for name in names}
        for name, presence in presences(cluster, own.desired, own.steps, names):
            found[name].append(presence)
        self._add_other_places(found, cluster, context)
        if not context.fleet.is_whole:
            for places in found.values():
                places.append(Presence("a cluster that discovery has failed to find", False))
        # A cluster that is being released no longer needs its own kubeconfig.
        needed = self._kubeconfigs(context.fleet, cluster if context.options.releasing else None)
        return replace(needed, presences=found, dependents=dependents(own.steps.values()))

    def read_progress(self, cluster: Cluster, context: ReconcileContext) -> ClusterProgress | None:
        """Reads a cluster that this process does not write. Only up-to-date Secrets count."""
        with suppress(ClusterError):
            cache = ClusterCache(cluster, context.catalog.settings, may_write=lambda: False)
            with closing(cache.api), closing(SourceReader()) as sources:
                cache.inventory.relist()
                read_only = replace(context, options=ReconcileOptions())
                planner = observe(cache, read_only, lambda it: sources.read(it, read_only))
            steps = {
                key: it
                for key, it in planner.plan_all(Plan()).steps.items()
                if it.action is Action.UNCHANGED
            }
            return ClusterProgress(context.catalog_for(cluster.name), planner.desired, steps)
        return None

    def _add_other_places(
        self, found: dict[str, list[Presence]], asker: str, context: ReconcileContext
    ) -> None:
        """Asks the clusters in turn about each name, until one is known to have that Secret."""
        catalog, fleet = context.catalog_for(asker), context.fleet
        unsettled = {
            name: clusters
            for name, places in found.items()
            if not any(map(_settles, places))
            and (clusters := clusters_that_may_define(catalog, fleet.targets, name))
        }
        for cluster in fleet.targets if unsettled else ():
            if not (names := [name for name, it in unsettled.items() if cluster in it]):
                continue
            for name in names:
                hidden = hidden_by_accident(catalog, fleet.targets[cluster], name)
                found[name] += (Presence(cluster, False, scope) for scope in hidden)
            if cluster != asker:
                for name, place in self._presences(fleet.clusters[cluster], names, asker, context):
                    found[name].append(place)
                    if _settles(place):
                        unsettled.pop(name, None)

    def _kubeconfigs(self, fleet: Fleet, without: str | None) -> FleetView:
        """Returns the part of a view that tells the targets' kubeconfigs. Clusters share it."""
        if (known := self._last_kubeconfigs) and known[0] is fleet and known[1] == without:
            return known[2]
        needed = [fleet.clusters[name] for name in fleet.targets if name != without]
        view = FleetView(
            kubeconfigs={it.credentials: it.name for it in needed if it.credentials},
            servers={it.access.server: it.name for it in needed if it.access},
            targets={it.name for it in needed},
        )
        self._last_kubeconfigs = fleet, without, view
        return view

    def _presences(
        self, cluster: Cluster, names: Collection[str], asker: str, context: ReconcileContext
    ) -> list[tuple[str, Presence]]:
        ours, theirs = context.catalog_for(asker), context.catalog_for(cluster.name)
        wanted = {name: it for name in names if (it := may_want(ours, cluster.target, name))}
        is_open = bool(wanted) and cluster.state is ClusterState.OK
        progress = self.progress_of(cluster, asker, context) if is_open else None
        if not progress or progress.catalog.snapshot is not theirs.snapshot:
            return [
                (name, Presence(cluster.name, False, it)) for name in wanted for it in wanted[name]
            ]
        # A cluster at another commit may define the name only once it has reached ours.
        differs = ours.generation != theirs.generation
        hidden = [
            (name, Presence(cluster.name, False, scope))
            for name in wanted
            for scope in (wanted[name] if differs else may_hide(ours, cluster.target, name))
        ]
        return [*presences(cluster.name, progress.desired, progress.steps, wanted), *hidden]


def _settles(place: Presence) -> bool:
    return place.confirmed and place.scope == EVERYWHERE
