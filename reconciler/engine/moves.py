"""Tells where a Secret is moving to, when an unrelated Secret elsewhere has the same name."""

from collections.abc import Iterable, Iterator, Mapping

from reconciler.definitions.catalog import Layer
from reconciler.definitions.contents import Contents, Definition
from reconciler.engine.context import ReconcileContext
from reconciler.engine.fleet import Cluster
from reconciler.engine.fleet_state import ClusterProgress, FleetStateReader
from reconciler.model.identity import SecretId
from reconciler.model.observed import Live
from reconciler.model.report import ClusterState
from reconciler.model.value import Value
from reconciler.model.wanted import Wanted
from reconciler.plan.deletions import APPLIED


class Destinations:
    """Finds the places where git defines both the name and the values of a live Secret."""

    def __init__(
        self, cluster: str, own: ClusterProgress, fleet: FleetStateReader, context: ReconcileContext
    ) -> None:
        self._cluster, self._own, self._fleet, self._context = cluster, own, fleet, context

    def awaited(self, secrets: Iterable[Live]) -> dict[SecretId, str]:
        """Returns one such place for each Secret that has not been applied in any of them."""
        awaited: dict[SecretId, str] = {}
        for live in secrets:
            for place, is_applied in self._places(live):
                if is_applied:
                    awaited.pop(live.id, None)
                    break
                awaited.setdefault(live.id, place)
        return awaited

    def _places(self, live: Live) -> Iterator[tuple[str, bool]]:
        catalog, context = self._own.catalog, self._context
        targets = context.fleet.targets

        def read_all() -> None:
            for target in targets.values():
                catalog.layers_for(target)

        catalog.cached((Destinations, len(targets)), read_all)
        if not any(_with_its_values(contents, live) for contents in catalog.contents()):
            return
        for name in sorted(targets, key=lambda it: it != self._cluster):
            cluster = context.fleet.clusters[name]
            if not any(_may_take(it, cluster, live) for it in catalog.layers_for(cluster.target)):
                continue
            progress = self._progress_of(cluster)
            if progress is None:
                yield name, False
                continue
            for secret, wanted in progress.desired.secrets.items():
                if secret.name == live.id.name and (
                    not isinstance(wanted, Wanted) or _has_values_of(live, wanted.data)
                ):
                    step = progress.steps.get(secret)
                    is_applied = bool(step and step.wanted and step.action in APPLIED)
                    yield f"{name}/{secret.namespace}", is_applied
            if progress.catalog.generation != catalog.generation:  # Its wave may be behind.
                yield name, False

    def _progress_of(self, cluster: Cluster) -> ClusterProgress | None:
        if cluster.name == self._cluster:
            return self._own
        if cluster.state is not ClusterState.OK:
            return None
        return self._fleet.progress_of(cluster, self._cluster, self._context)


def _may_take(layer: Layer, cluster: Cluster, live: Live) -> bool:
    is_in_reach = layer.scope.takes_moves or layer.scope.covers(live.id.namespace)
    twins = _with_its_values(layer.contents, live)
    return is_in_reach and any(it.placement.selects(cluster.target) for it in twins)


def _with_its_values(contents: Contents, live: Live) -> list[Definition]:
    return [it for it in contents.by_name.get(live.id.name, ()) if _has_values_of(live, it.data)]


def _has_values_of(live: Live, data: Mapping[str, Value]) -> bool:
    """A move may add or drop a key on the way."""
    shared = live.digests.keys() & data.keys()
    return bool(shared) and all(live.digests[key] == data[key].digest for key in shared)
