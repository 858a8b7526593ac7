"""The followed layers of one snapshot, read once for each cluster and set of live variables."""

import threading
from collections.abc import Collection
from typing import NamedTuple

from reconciler.config.fleet import LayerSettings
from reconciler.config.settings import Settings
from reconciler.definitions import rebuilds
from reconciler.definitions.contents import Contents, Fault
from reconciler.definitions.files import Files
from reconciler.definitions.follow.argocd import follow_argocd, root_files
from reconciler.definitions.follow.builds import Builds
from reconciler.definitions.follow.flux import LiveValues, follow_flux
from reconciler.definitions.follow.repos import ThisRepo
from reconciler.definitions.follow.tree import FollowedLayer
from reconciler.model.errors import Problem, describe
from reconciler.model.identity import VariableSource
from reconciler.model.target import Target
from reconciler.model.wanted import Blocked, ReadVariables


class _Result(NamedTuple):
    target: Target
    contents: Contents
    live: LiveValues


class FollowedLayers:
    """Safe to share among threads. A slow cluster delays only its own result."""

    def __init__(
        self, files: Files, settings: Settings, builds: Builds, *, is_for_comparing: bool = False
    ) -> None:
        self._files, self._settings, self._builds = files, settings, builds
        self._is_for_comparing = is_for_comparing
        self._results: dict[object, _Result] = {}
        self._shared: dict[object, _Result] = {}
        self._locks: dict[object, threading.Lock] = {}

    def for_comparing(self) -> "FollowedLayers":
        return FollowedLayers(self._files, self._settings, self._builds, is_for_comparing=True)

    def contents(self) -> list[Contents]:
        return [result.contents for result in list(self._results.values())]

    def read(
        self, entry: LayerSettings, path: str, target: Target, read_live: ReadVariables | None
    ) -> Contents | None:
        """None if the path is missing. Without `read_live`, the values last read count."""
        repo = ThisRepo(entry, self._settings.source, self._files.snapshot)
        layer = FollowedLayer(
            entry, path, self._files, self._settings, self._builds, repo, self._is_for_comparing
        )
        key = (entry, path, target.name)
        if key not in self._results and not self._exists(layer):
            return None
        if read_live is None:
            return self._last_result(key, layer, target).contents
        # A lock of its own: other clusters ask about this one, and must not wait for its server.
        with self._locks.setdefault((key, "live"), threading.Lock()):
            result = self._last_result(key, layer, target)
            current = _live_values(layer, target, read_live, result.live)
            if current != result.live:
                result = _follow(layer, target, read_live, current)
                with self._locks[key]:
                    self._results[key] = result
                    rebuilds.note(target.name)
            return result.contents

    def _last_result(self, key: object, layer: FollowedLayer, target: Target) -> _Result:
        with self._locks.setdefault(key, threading.Lock()):
            before = self._results.get(key)
            if before is None or before.target != target:
                self._results[key] = self._offline(layer, target)
                if before:
                    rebuilds.note(target.name)
            return self._results[key]

    def _exists(self, layer: FollowedLayer) -> bool:
        is_folder = self._files.below(layer.path) or self._files.obstacle(layer.path)
        return bool(is_folder or (layer.entry.follow == "argocd" and root_files(layer)))

    def _offline(self, layer: FollowedLayer, target: Target) -> _Result:
        """Without live variables, a Flux layer is the same for all clusters."""
        if layer.entry.follow != "flux":
            return _follow(layer, target, None, {})
        key = (layer.entry, layer.path)
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._shared:
                self._shared[key] = _follow(layer, target, None, {})
        return self._shared[key]._replace(target=target)


def _follow(
    layer: FollowedLayer, target: Target, read_live: ReadVariables | None, known: LiveValues
) -> _Result:
    def read(sources: Collection[VariableSource]) -> LiveValues:
        unread = _live_values(layer, target, read_live, set(sources) - known.keys())
        return {it: known[it] for it in sources if it in known} | unread

    try:
        with layer.files.reading_ahead():
            if layer.entry.follow == "argocd":
                return _Result(target, follow_argocd(layer, target), {})
            return _Result(target, *follow_flux(layer, read))
    except Exception as error:  # Even a bug here must hold this layer, and stop no other.
        fault = Fault(Problem(layer.path, describe(error)), opaque=True)
        return _Result(target, Contents(faults=(fault,)), {})


def _live_values(
    layer: FollowedLayer,
    target: Target,
    read_live: ReadVariables | None,
    sources: Collection[VariableSource],
) -> LiveValues:
    values: LiveValues = {}
    for source in sources:
        if read_live is None:
            reason = f"{source} is not in the repo, and the cluster has not been read"
            values[source] = Blocked(reason, "Restore access to the cluster.")
        elif target.covers(source.namespace) and layer.entry.scope.covers(source.namespace):
            values[source] = read_live(source)
        else:
            reason = f"{source} is not in the repo, and its namespace may not be read"
            values[source] = Blocked(reason, "Put it in the repo, or allow that namespace.")
    return values
