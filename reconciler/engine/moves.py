"""Tells where a Secret is moving to, when its name alone does not.

An unrelated Secret elsewhere may have that name, and a name in another team's layer holds nothing.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from posixpath import basename

from reconciler.definitions.catalog import Layer
from reconciler.definitions.contents import Definition
from reconciler.definitions.name_index import clusters_that_may_define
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

# A hold tells a team that it has guessed its neighbour's values, so it gets only a few tries.
_MOST_NAMESAKES = 8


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
        catalog, targets = self._own.catalog, self._context.fleet.targets
        for live in secrets:
            if not clusters_that_may_define(catalog, targets, live.id.name):
                continue
            for place, is_applied in self._destinations(live):
                if is_applied:
                    awaited.pop(live.id, None)
                    break
                awaited.setdefault(live.id, place)
        return awaited

    def _destinations(self, live: Live) -> Iterator[tuple[str, bool]]:
        def is_in_reach(layer: Layer, _: Definition) -> bool:
            return layer.scope.covers(live.id.namespace)

        def may_take(layer: Layer, it: Definition) -> bool:
            if layer.scope.takes_moves or is_in_reach(layer, it):
                return True
            # Another team must know every value, and not just a user name.
            return bool(live.record and it.data.keys() >= set(live.record.keys)) and (
                len(layer.contents.by_name[it.name]) <= _MOST_NAMESAKES
                or it.file in self._successors(live)
            )

        def may_succeed(layer: Layer, it: Definition) -> bool:
            kept = (live.digests.get(key) == value.digest for key, value in it.data.items())
            return is_in_reach(layer, it) or any(kept)

        is_found = False
        for place in self._places(live, lambda it: _has_values(live.digests, it.data), may_take):
            is_found = True
            yield place
        if not is_found and (files := self._successors(live)):
            yield from self._places(
                live, lambda it: bool(it.data) and it.file in files, may_succeed
            )
            yield from ((file, False) for file in self._unreadable_after_move(live, files))

    def _successors(self, live: Live) -> frozenset[str]:
        """Only someone who may remove the Secret can add a file in the same commit."""
        left = None if self._policy.releasing else self._policy.departure(live.id, "")
        return left.successors if left else frozenset()

    def _unreadable_after_move(self, live: Live, successors: frozenset[str]) -> Iterator[str]:
        """Yields where `git mv` has put its file, if that layer's keys, say, do not open it."""
        for contents in self._own.catalog.contents():
            for fault in contents.faults:
                file = fault.problem.file
                if (
                    file in successors
                    and any(claim.name == live.id.name for claim in fault.claims)
                    and self._was_moved(file, successors - {file})
                ):
                    yield file

    def _was_moved(self, file: str, origins: frozenset[str]) -> bool:
        """Whether the file has the name of one of `origins`, or took over its content."""
        if basename(file) in map(basename, origins):
            return True
        deleted = self._own.catalog.versions.deleted_for([file]).get(file, ())
        return any(it.path in origins and it.blob == it.successor for it in deleted)

    def _places(
        self,
        live: Live,
        is_it: Callable[[Definition], bool],
        may_take: Callable[[Layer, Definition], bool],
    ) -> Iterator[tuple[str, bool]]:
        """Yields each place that such a definition reaches, and whether it is applied there."""
        catalog, context = self._own.catalog, self._context
        name, targets = live.id.name, context.fleet.targets

        def read_all() -> None:
            for target in targets.values():
                catalog.layers_for(target)

        catalog.cached((Destinations, len(targets)), read_all)
        if not any(any(map(is_it, it.by_name.get(name, ()))) for it in catalog.contents()):
            return
        for target in sorted(targets, key=lambda it: it != self._cluster):
            cluster = context.fleet.clusters[target]
            found = [
                (layer.scope, {key: value.digest for key, value in it.data.items()})
                for layer in catalog.layers_for(cluster.target)
                for it in layer.contents.by_name.get(name, ())
                if is_it(it) and it.placement.selects(cluster.target) and may_take(layer, it)
            ]
            if not found:
                continue
            progress = self._progress_of(cluster)
            if progress is None:
                yield target, False
                continue
            for secret, wanted in progress.desired.secrets.items():
                if secret.name == name and (
                    not isinstance(wanted, Wanted)
                    or any(_has_values(it, wanted.data) for _, it in found)
                ):
                    step = progress.steps.get(secret)
                    is_applied = bool(step and step.wanted and step.action in APPLIED)
                    yield f"{target}/{secret.namespace}", is_applied
            doubts = filter(None, (progress.desired.confined.get(scope) for scope, _ in found))
            is_unplaced = any(name in it.unknown_names or name in it.out_of_reach for it in doubts)
            # Its wave may be behind.
            if is_unplaced or progress.catalog.generation != catalog.generation:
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
