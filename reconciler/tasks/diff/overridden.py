"""Warns of an edit that changes no cluster, because a later layer overrides its key everywhere."""

from collections.abc import Iterable, Iterator

from reconciler.definitions.contents import Definition
from reconciler.definitions.merge import in_force
from reconciler.definitions.placement import ClusterLayers
from reconciler.model.errors import Problem
from reconciler.report.wording import some


def overridden_edits(clusters: Iterable[tuple[ClusterLayers, ClusterLayers]]) -> Iterator[Problem]:
    """`clusters` has the layers of each cluster before and after the edit."""
    overriders: dict[tuple[str, str, str], set[str | None]] = {}  # None: the key is applied.
    for before, after in clusters:
        for definition, key in _edited_keys(before, after):
            place = (definition.file_of(key), definition.name, key)
            overriders.setdefault(place, set()).update(_overriders(after, definition, key))
    for (file, name, key), files in overriders.items():
        if files and None not in files:
            yield Problem.about(
                name,
                file,
                f"the new value of {key} reaches no cluster, because "
                f"{some(sorted(filter(None, files)), 3)} overrides it; set the key there instead",
            )


def _edited_keys(before: ClusterLayers, after: ClusterLayers) -> Iterator[tuple[Definition, str]]:
    earlier = {layer.path: layer.contents.by_name for layer in before.layers}
    for layer in after.layers:
        for definition in layer.contents.definitions:
            old = earlier.get(layer.path, {}).get(definition.name, ())
            for key, value in definition.data.items() if old and definition not in old else ():
                if all(it.data.get(key) != value for it in old):
                    yield definition, key


def _overriders(layers: ClusterLayers, definition: Definition, key: str) -> Iterator[str | None]:
    for chain in layers.place(definition.name).chains.values():
        if any(part.definition is definition for part in chain):
            counting = [part.definition for part in in_force(chain)]
            last = [it for it in counting if key in it.data or it.steering.copy_from]
            winner = last[-1] if last else counting[0]
            yield None if winner is definition else winner.file_of(key)
