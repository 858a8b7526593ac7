"""Caches each layer's contents from the last commit, so that only changes are read again."""

from dataclasses import replace
from typing import TYPE_CHECKING

from reconciler.config.settings import Settings
from reconciler.definitions.contents import KUSTOMIZATION_NAMES, Contents, Definition
from reconciler.definitions.files import Files, join
from reconciler.definitions.folder import Reading, read_folder
from reconciler.model.equality import same_content

if TYPE_CHECKING:
    from reconciler.definitions.follow.builds import Builds


class LayerCache:
    def __init__(self) -> None:
        self._last: dict[str, tuple[object, Contents]] = {}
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
        from reconciler.definitions.kustomize import read_kustomization

        inputs, old = self._last.get(folder) or (None, Contents())
        # Without keys a build also notes which files are sealed, so it must run.
        if not (old.faults or files.keys_optional) and inputs == _inputs(old, files):
            return old
        contents = _sharing(read_kustomization(folder, files, settings), old)
        self._last[folder] = (_inputs(contents, files), contents)
        return contents

    def keep_existing(self, files: Files) -> None:
        for folder in [*self._last, *self._readings]:
            if not files.below(folder):
                self._last.pop(folder, None)
                self._readings.pop(folder, None)


def _inputs(contents: Contents, files: Files) -> object:
    """Returns a build's inputs: which paths exist, and its files' contents and real folders."""
    snapshot = files.snapshot
    folders = (path.rpartition("/") for path in contents.reached)
    return (
        snapshot.entries.keys(),
        {path: snapshot.entries.get(path) for path in contents.reached},
        {it: snapshot.real_folder(it) for it, _, name in folders if name in KUSTOMIZATION_NAMES},
    )


def _sharing(new: Contents, old: Contents) -> Contents:
    """Returns `new`, with the old objects for unchanged definitions: see `model.equality`."""
    known = {(it.file, it.namespace, it.name): it for it in old.definitions}

    def shared(definition: Definition) -> Definition:
        before = known.pop((definition.file, definition.namespace, definition.name), None)
        return before if before and same_content(before, definition) else definition

    return replace(new, definitions=tuple(map(shared, new.definitions)))
