"""Caches each layer's contents from the last commit, so that only changes are read again."""

from typing import TYPE_CHECKING

from reconciler.config.settings import Settings
from reconciler.definitions.contents import KUSTOMIZATION_NAMES, Contents
from reconciler.definitions.files import Files, join
from reconciler.definitions.folder import Reading, read_folder

if TYPE_CHECKING:
    from reconciler.definitions.follow.builds import Builds
    from reconciler.definitions.kustomize.built import Built


class LayerCache:
    def __init__(self) -> None:
        self._last: dict[str, tuple[Built, Contents]] = {}
        self._readings: dict[str, Reading] = {}
        self._followed: Builds | None = None

    def copy(self) -> "LayerCache":
        other = LayerCache()
        other._last, other._readings = self._last.copy(), self._readings.copy()
        other._followed = self._followed
        return other

    def followed(self, files: Files, settings: Settings) -> "Builds":
        """Returns the builds of followed objects for a new snapshot."""
        from reconciler.definitions.follow.builds import Builds

        self._followed = Builds(files, settings.kustomize.name_hash, self._followed)
        return self._followed

    def read(self, folder: str, files: Files, settings: Settings) -> Contents:
        if any(join(folder, name) in files.snapshot.entries for name in KUSTOMIZATION_NAMES):
            self._readings.pop(folder, None)
            return self._build(folder, files, settings)
        self._last.pop(folder, None)
        last = self._readings.get(folder) or Reading()
        self._readings[folder] = reading = read_folder(folder, files, settings, last)
        return reading.contents

    def _build(self, folder: str, files: Files, settings: Settings) -> Contents:
        from reconciler.definitions.kustomize.layer import build_layer, contents_of

        earlier, contents = self._last.get(folder) or (None, Contents())
        built = build_layer(folder, files, settings, earlier)
        if not earlier or built.output is not earlier.output:
            contents = contents_of(built, settings, contents)
        self._last[folder] = built, contents
        return contents

    def keep_existing(self, files: Files) -> None:
        for folder in [*self._last, *self._readings]:
            if not files.below(folder):
                self._last.pop(folder, None)
                self._readings.pop(folder, None)
