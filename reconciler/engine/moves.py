"""Tells where a Secret is moving to, when an unrelated Secret elsewhere has the same name."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from reconciler.definitions.catalog import Layer
from reconciler.definitions.contents import Definition
from reconciler.engine.context import ReconcileContext
from reconciler.engine.fleet import Cluster
from reconciler.engine.fleet_state import ClusterProgress, FleetStateReader
from reconciler.model.identity import SecretId
from reconciler.model.observed import Live
from reconciler.model.report import ClusterState
from reconciler.model.value import Value
from reconciler.model.wanted import Wanted
from reconciler.plan.deletions import APPLIED
from reconciler.plan.policy import Policy


class Destinations:
    """Finds the places where git defines both the name and the values of a live Secret.

    If there are none, it may have been rotated on the way, and the files of its commit count.
    """

    def __init__(
        self,
        policy: Policy,
        own: ClusterProgress,
        fleet: FleetStateReader,
        context: ReconcileContext,
    ) -> None:
        self._policy, self._cluster = policy, policy.target.name
        self._own, self._fleet, self._context = own, fleet, context
        self._progress: dict[str, ClusterProgress | None] = {self._cluster: own}

    def awaited(self, secrets: Iterable[Live]) -> dict[SecretId, str]:
        """Returns one such place for each Secret that has not been applied in any of them."""
        awaited: dict[SecretId, str] = {}
        for live in secrets:
            for place, is_applied in self._destinations(live):
                if is_applied:
                    awaited.pop(live.id, None)
                    break
                awaited.setdefault(live.id, place)
        return awaited

    def _destinations(self, live: Live) -> Iterator[tuple[str, bool]]:
        def is_in_reach(layer: Layer) -> bool:
            return layer.scope.covers(live.id.namespace)

        is_found = False
        for place in self._places(
            live.id.name,
            lambda it: _has_values(live.digests, it.data),
            lambda layer: layer.scope.takes_moves or is_in_reach(layer),
        ):
            is_found = True
            yield place
        if not (is_found or self._policy.releasing) and (
            left := self._policy.departure(live.id, "")
        ):
            yield from self._places(
                live.id.name, lambda it: bool(it.data) and it.file in left.successors, is_in_reach
            )

    def _places(
        self, name: str, is_it: Callable[[Definition], bool], is_in_reach: Callable[[Layer], bool]
    ) -> Iterator[tuple[str, bool]]:
        """Yields each place that such a definition reaches, and whether it is applied there."""
        catalog, context = self._own.catalog, self._context
        targets = context.fleet.targets

        def read_all() -> None:
            for target in targets.values():
                catalog.layers_for(target)

        catalog.cached((Destinations, len(targets)), read_all)
        if not any(any(map(is_it, it.by_name.get(name, ()))) for it in catalog.contents()):
            return
        for target in sorted(targets, key=lambda it: it != self._cluster):
            cluster = context.fleet.clusters[target]
            values = [
                {key: value.digest for key, value in it.data.items()}
                for layer in filter(is_in_reach, catalog.layers_for(cluster.target))
                for it in layer.contents.by_name.get(name, ())
                if is_it(it) and it.placement.selects(cluster.target)
            ]
            if not values:
                continue
            progress = self._progress_of(cluster)
            if progress is None:
                yield target, False
                continue
            for secret, wanted in progress.desired.secrets.items():
                if secret.name == name and (
                    not isinstance(wanted, Wanted)
                    or any(_has_values(it, wanted.data) for it in values)
                ):
                    step = progress.steps.get(secret)
                    is_applied = bool(step and step.wanted and step.action in APPLIED)
                    yield f"{target}/{secret.namespace}", is_applied
            if progress.catalog.generation != catalog.generation:  # Its wave may be behind.
                yield target, False

    def _progress_of(self, cluster: Cluster) -> ClusterProgress | None:
        """Asks once, however many Secrets move there: the answer may take a list of Secrets."""
        if cluster.name not in self._progress and cluster.state is ClusterState.OK:
            found = self._fleet.progress_of(cluster, self._cluster, self._context)
            self._progress[cluster.name] = found
        return self._progress.get(cluster.name)


def _has_values(digests: Mapping[str, bytes], data: Mapping[str, Value]) -> bool:
    """A move may add or drop a key on the way."""
    shared = digests.keys() & data.keys()
    return bool(shared) and all(digests[key] == data[key].digest for key in shared)
