"""Tells a layer that was emptied or renamed on purpose from one that has gone missing.

Git has no empty folders. If only the folder was renamed, its files are still in the repo, unread.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

from reconciler.definitions import detect
from reconciler.definitions.catalog import Catalog
from reconciler.definitions.earlier import RECENT, newest_changes
from reconciler.definitions.files import join
from reconciler.definitions.renames import is_new
from reconciler.model.snapshot import HistoryEnds
from reconciler.model.target import Target

_WORD = re.compile(r"[a-z0-9.-]+")
# With these, a file need not contain the name of a Secret that it makes.
_HIDES_NAMES = re.compile(r"namePrefix|nameSuffix|secretGenerator|\bname\"?: \"?ENC\[")
_ANY_NAME = "*"


@dataclass(frozen=True, eq=False)
class EmptiedLayers:
    catalog: Catalog
    target: Target
    targets: Mapping[str, Target]

    def __call__(self, layer: str, name: str) -> bool:
        """Whether the definition of `name` in this missing layer was deleted, and not moved."""
        is_optional = any(
            entry.path.replace("{cluster}", self.target.name) == layer
            and entry.optional
            and not entry.follow
            and (entry.clusters is None or entry.clusters.matches(self.target.labels))
            for entry in self.catalog.settings.layers
        )
        is_intended = is_optional or self.was_renamed(layer)
        return is_intended and self._stray_names.isdisjoint((name, _ANY_NAME))

    def was_renamed(self, layer: str) -> bool:
        """Whether it has left the config, and a commit has moved its folder to another layer's."""
        key = (EmptiedLayers, layer, self.target.name)
        return self.catalog.cached(key, partial(self._was_renamed, layer))

    def _was_renamed(self, layer: str) -> bool:
        catalog, root = self.catalog, self.catalog.snapshot.root
        paths = [it.path.replace("{cluster}", self.target.name) for it in catalog.settings.layers]
        if layer in paths or catalog.files.below(old := join(root, layer)):
            return False
        with suppress(HistoryEnds):
            return any(
                is_new(changes[moved][0])
                for changes in newest_changes(catalog, RECENT)
                for path, (_, blob) in changes.items()
                if blob is None and path.startswith(f"{old}/")
                for new in paths
                if (moved := join(join(root, new), path.removeprefix(f"{old}/"))) in changes
            )
        return False

    def _is_stray(self, path: str) -> bool:
        """Whether the file is in no cluster's layers."""
        return not (path in self._read or path.startswith(self._folders))

    @cached_property
    def _read(self) -> set[str]:
        layers = self.catalog.layers_for(self.target)
        return {it for layer in layers for it in layer.contents.reached}

    @cached_property
    def _folders(self) -> tuple[str, ...]:
        catalog = self.catalog
        return tuple(
            join(catalog.snapshot.root, entry.path.replace("{cluster}", name)) + "/"
            for entry in catalog.settings.layers
            for name in {self.target.name, *self.targets}
        )

    @cached_property
    def _stray_names(self) -> frozenset[str]:
        """The words of the stray files that may define Secrets."""
        catalog = self.catalog
        paths = [
            path
            for path in catalog.snapshot.entries
            if self._is_stray(path)
            and path.lower().endswith((".yaml", ".yml", ".json", "/kustomization"))
        ]
        names: set[str] = set()
        unread = len(paths)
        for _, raw in catalog.files.each(paths):
            unread -= 1
            text = detect.loose_text(raw)
            if _HIDES_NAMES.search(text):
                return frozenset([_ANY_NAME])
            if detect.text_shows_secret(text):
                names.update(_WORD.findall(text))
        return frozenset([_ANY_NAME] if unread else names)
