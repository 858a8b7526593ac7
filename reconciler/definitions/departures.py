"""Finds the commit in which a Secret left git, and what else that commit did.

A preview stores no hold. This is how a later run learns of it.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import dropwhile

from reconciler.definitions.catalog import Catalog, Layer
from reconciler.definitions.contents import Contents, Definition
from reconciler.definitions.earlier import RECENT, added_by, earlier, newest_changes
from reconciler.definitions.files import join
from reconciler.definitions.placement import ClusterLayers, Namespaces
from reconciler.definitions.strays import Strays
from reconciler.model.identity import SecretId
from reconciler.model.marks import keep_marks
from reconciler.model.observed import Live
from reconciler.model.snapshot import HistoryEnds
from reconciler.model.target import Target
from reconciler.model.wanted import Departure, Desired, ReadVariables, Wanted

_STEPS = (1, 2, 3, 4, 5, 6, 8, 16, 32, 64, RECENT)

# By Secret and layer, with "" for all layers.
KnownDepartures = dict[tuple[SecretId, str], Departure | None]


@dataclass(frozen=True, eq=False)
class Departures:
    catalog: Catalog
    target: Target
    targets: Mapping[str, Target]
    namespaces: Namespaces | None
    read_variables: ReadVariables | None = None
    known: KnownDepartures = field(default_factory=dict)  # It may be kept for later commits.
    _layerings: dict[int, ClusterLayers] = field(default_factory=dict)
    _departures: dict[int, Departure] = field(default_factory=dict)

    def __call__(self, secret: SecretId, layer: str) -> Departure | None:
        """How it left that layer, or the last of them. None: history does not show it."""
        catalog, key = self.catalog, (secret, layer)
        if key not in self.known and not catalog.history_error:
            try:
                self.known[key] = self._find(secret, layer)
            except HistoryEnds as end:
                catalog.history_error = str(end)
        return self.known[key] if key in self.known else Departure(error=catalog.history_error)

    def _find(self, secret: SecretId, layer: str) -> Departure | None:
        def definitions(back: int) -> list[Definition]:
            chain = self._layering(back).place(secret.name).chains.get(secret.namespace, ())
            return [part.definition for part in chain if layer in ("", part.layer)]

        back = self._fewest_commits_back(secret.name, lambda it: bool(definitions(it)))
        if back is None and (missing := self.catalog.snapshot.missing_history()):
            return Departure(error=missing)
        if back is None:
            return None
        if layer:
            return self._from_layer(secret, back, layer, definitions(back))
        if back not in self._departures:
            self._departures[back] = self._from_cluster(back)
        return self._departures[back]

    def _fewest_commits_back(self, name: str, test: Callable[[int], bool]) -> int | None:
        """Each test reads the layers again, so it tries the likely commits, and then bisects."""
        if newest_changes(self.catalog, 1) and test(1):
            return 1
        commits = newest_changes(self.catalog, RECENT)
        for age in self.catalog.versions.removals([name], commits).values():
            if test(age + 1) and not test(age):
                return age + 1
        backs, failed = self._commits_that_may_drop, 0
        for step in _STEPS:
            if (count := min(step, len(backs))) > failed and test(backs[count - 1]):
                return backs[bisect_left(backs, True, failed, count - 1, key=test)]
            failed = count
        return None

    @cached_property
    def _commits_that_may_drop(self) -> list[int]:
        read = {path for layer in self._layering(0).layers for path in layer.contents.reached}
        return [
            back
            for back, changes in enumerate(newest_changes(self.catalog, RECENT), 1)
            if any(old and (new is None or path in read) for path, (old, new) in changes.items())
        ]

    def _from_cluster(self, back: int) -> Departure:
        before, after, now = self._layering(back), self._layering(back - 1), self._layering(0)
        since, dropped = self._dropped(before, now), self._dropped(before, after)
        is_broken = any(layer.contents.faults for layer in after.layers)
        if is_broken:  # A Secret that is back may only have been unreadable.
            files = self._catalog(back - 1).snapshot.entries
            dropped = {it: path for it, path in dropped.items() if it in since or path not in files}
        left_none = not (is_broken or any(layer.contents.definitions for layer in after.layers))
        return Departure(
            frozenset(dropped),
            frozenset(since),
            left_none=left_none,
            is_uncommitted=back == 1 and self.catalog.snapshot.revision is None,
            successors=frozenset([*added_by(self.catalog, back), *dropped.values()]),
        )

    def _from_layer(
        self, secret: SecretId, back: int, layer: str, definitions: list[Definition]
    ) -> Departure:
        folder = join(self.catalog.snapshot.root, "" if layer == "." else layer)
        strays = Strays(self.catalog, self.target, self.targets, back)
        stays = secret.namespace in self._layering(0).place(secret.name).chains
        is_superseded = self._is_superseded(secret, layer, definitions)
        paths = [] if is_superseded else strays.of(secret, definitions)
        moved_to = min(paths, key=strays.is_set_aside, default=None)
        return Departure(
            with_layer=not self._catalog(back - 1).files.below(folder),
            moved_to=moved_to,
            is_set_aside=bool(moved_to and strays.is_set_aside(moved_to)),
            renamed=next(self._renamed(back, layer, definitions[-1]), None) if stays else None,
            selectors=self._selectors(back) if definitions[-1].placement.clusters else frozenset(),
        )

    def _selectors(self, back: int) -> frozenset[str]:
        def read() -> frozenset[str]:
            found = (it for at in self._layering(back).layers for it in at.contents.definitions)
            return frozenset(str(it.placement.clusters) for it in found if it.placement.clusters)

        return self.catalog.cached(("selectors", self.target.name, back), read)

    def _is_superseded(self, secret: SecretId, layer: str, old: list[Definition]) -> bool:
        """Whether later layers have taken it over, as when each cluster gets a file of its own."""
        now = self._layering(0)
        after = set(dropwhile(layer.__ne__, (it.path for it in now.layers)))
        chain = now.place(secret.name).chains.get(secret.namespace, ())
        later = [part.definition for part in chain if part.layer in after]
        keys = {key for it in later for key in it.data}
        return bool(later) and all(keys.issuperset(it.data) for it in old)

    def _renamed(self, back: int, layer: str, old: Definition) -> Iterator[str]:
        """A new Secret in its file is that one if it has its values, or is the only one there.

        The file may have been renamed with it. Then only the values count.
        """
        is_gone = old.file not in self.catalog.snapshot.entries
        files = {old.file, *(added_by(self.catalog, back) if is_gone and old.data else ())}
        before, now = (
            [
                it
                for at in self._layering(age).layers
                if at.path == layer
                for it in at.contents.definitions
                if it.file in files
            ]
            for age in (back, 0)
        )
        known = {(it.namespace, it.name) for it in before}
        for it in now:
            if old.placement.fans_out and it.name == old.name:
                continue  # It goes to fewer namespaces.
            is_alone = len(now) == 1 and not is_gone
            is_alike = it.data == old.data or (is_alone and it.data.keys() == old.data.keys())
            if is_alike and (it.namespace, it.name) not in known:
                name = f"{it.namespace}/{it.name}" if it.namespace else it.name
                yield f"{it.file} now defines {name} in its place"

    def _dropped(self, before: ClusterLayers, after: ClusterLayers) -> dict[SecretId, str]:
        """Returns the Secrets that going from one to the other would delete, each with its file."""
        found: dict[SecretId, str] = {}
        for name in {it for layer in before.layers for it in self._changed_names(layer, after)}:
            staying = after.place(name).chains
            for namespace, chain in before.place(name).chains.items():
                is_spared = any(_is_never_deleted(part.definition) for part in chain)
                if not (namespace in staying or is_spared) and self._exists(namespace):
                    found[SecretId(namespace, name)] = chain[-1].definition.file
        return found

    def _changed_names(self, layer: Layer, after: ClusterLayers) -> set[str]:
        old = layer.contents
        new = next((it.contents for it in after.layers if it.path == layer.path), None)
        return self.catalog.cached((_names_only_in, old, new), partial(_names_only_in, old, new))

    def _exists(self, namespace: str) -> bool:
        found = self.namespaces.get(namespace) if self.namespaces else None
        return self.namespaces is None or bool(found and not found.terminating)

    def _layering(self, back: int) -> ClusterLayers:
        if back not in self._layerings:
            catalog = self._catalog(back)
            catalog.layers_for(self.target, self.read_variables if back else None)
            self._layerings[back] = ClusterLayers.of(catalog, self.target, self.namespaces)
        return self._layerings[back]

    def _catalog(self, back: int) -> Catalog:
        return earlier(self.catalog, back)


def still_true(
    known: KnownDepartures, desired: Desired, live: Mapping[SecretId, Live]
) -> KnownDepartures:
    """Leaves out the Secrets that are gone or back in git, and the files that may change again."""

    def is_pending(secret: SecretId, layer: str) -> bool:
        wanted, record = desired.secrets.get(secret), secret in live and live[secret].record
        if isinstance(wanted, Wanted):
            return bool(record and layer in record.layers and layer not in wanted.layers)
        return bool(record) and wanted is None

    return {
        key: it
        for key, it in known.items()
        if is_pending(*key) and not (it and (it.moved_to or it.renamed))
    }


def _is_never_deleted(definition: Definition) -> bool:
    steering, marks = definition.steering, keep_marks(definition.labels, definition.annotations)
    return bool(steering.protect or steering.metadata_only or marks)


def _names_only_in(old: Contents, new: Contents | None) -> set[str]:
    # This compares pointers: see `model.equality`.
    return {it.name for it in set(old.definitions).difference(new.definitions if new else ())}
