"""Finds the file that a Secret has moved to, if no layer reads that file."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath

from reconciler.definitions.catalog import Catalog
from reconciler.definitions.contents import Definition
from reconciler.definitions.detect import EXTENSIONS
from reconciler.definitions.earlier import RECENT, added_by, earlier, newest_changes
from reconciler.definitions.files import join
from reconciler.definitions.renames import Renames, is_new
from reconciler.definitions.team_folders import scope_at
from reconciler.definitions.versions import secret_names
from reconciler.model.identity import SecretId
from reconciler.model.target import Target

_ARCHIVE = re.compile(
    r"(?<![a-z])(?:archive[ds]?|attic|bak|deprecated|disabled|obsolete|old|removed"
    r"|retired|trash|unused)(?![a-z])"
    r"|^[._]?backups?$"  # A name such as db-backup is an app's.
)


@dataclass(frozen=True, eq=False)
class Strays:
    """The files that no layer reads, and that have appeared in the newest `back` commits."""

    catalog: Catalog
    target: Target
    targets: Mapping[str, Target]
    back: int

    def of(self, secret: SecretId, definitions: list[Definition]) -> list[str]:
        """`definitions` are the Secret's, as they were before those commits."""
        catalog, old = self.catalog, earlier(self.catalog, self.back).snapshot.entries
        by_blob = catalog.cached(("new files by blob", self.back), self._by_blob)
        blobs = {old[it.file].blob for it in definitions if it.file in old}
        same = {path for blob in blobs for path in by_blob.get(blob, ())}
        # The file may have been edited or encrypted again, on the way or since.
        by_name = catalog.cached(("new files by name", self.back), self._by_name)
        named, root = set(by_name.get(secret.name, ())), catalog.snapshot.root
        # Another team can write the name or copy the file, but not in the commit that removes it.
        paths = (same & named) | {
            path
            for path in same | named
            if scope_at(path, root, catalog.settings.layers).covers(secret.namespace)
        }
        own = [layer.contents.reached for layer in catalog.layers_for(self.target)]
        unread = (path for path in sorted(paths) if not any(path in it for it in own))
        theirs = self.catalog.cached("folders of other clusters", self._folders_of_other_clusters)
        return [path for path in unread if not (path in self._read() or path.startswith(theirs))]

    def is_set_aside(self, path: str) -> bool:
        """Whether it is in an archive, or in an older folder that another reconciler may read.

        A misspelt destination is a new folder, and an unlisted file is among files that are read.
        """
        key = ("folders that are read", self.target.name, self.back)
        ours = self.catalog.cached(key, self._read_folders)
        foreign = [it for it in reversed(PurePosixPath(path).parents[:-1]) if it not in ours]
        names = [*(it.name for it in foreign), *PurePosixPath(path).suffixes]
        if any(_ARCHIVE.search(it.lower()) for it in names):
            return True
        return bool(foreign) and self.catalog.cached(
            (key, foreign[0]), partial(self._was_in_use, str(foreign[0]))
        )

    def _was_in_use(self, folder: str) -> bool:
        """Files that came from our own layers do not count: the same slip may have moved them."""
        older = earlier(self.catalog, self.back).files.below(folder)
        return not all(self._came_from_a_layer(it) for it in older if it.endswith(EXTENSIONS))

    def _came_from_a_layer(self, path: str) -> bool:
        catalog = self.catalog
        for back, changes in enumerate(newest_changes(catalog, RECENT), 1):
            if path in changes and is_new(changes[path][0]):
                renames = catalog.cached(
                    (Renames, back), partial(Renames, changes, catalog.snapshot)
                )
                if (origin := renames.origin_of(path, is_stub=False)) == path:
                    return False
                layers = earlier(catalog, back).layers_for(self.target)
                if any(origin in it.contents.reached for it in layers):
                    return True
                path = origin
        return False

    def _folders_of_other_clusters(self) -> tuple[str, ...]:
        """Reconcilers may share a list of layers, of which each reads some."""
        targets = (self.target, *self.targets.values())
        return tuple(
            join(self.catalog.snapshot.root, entry.path) + "/"
            for entry in self.catalog.settings.layers
            if entry.clusters and not any(entry.clusters.matches(it.labels) for it in targets)
        )

    def _read(self) -> Collection[str]:
        """A file that a layer skips counts too, because it has a hold of its own."""

        def read_all() -> set[str]:
            targets = (self.target, *self.targets.values())
            contents = {layer.contents for it in targets for layer in self.catalog.layers_for(it)}
            return {path for it in contents for path in (*it.reached, *it.unread)}

        return self.catalog.cached((Strays, len(self.targets)), read_all)

    def _read_folders(self) -> set[PurePosixPath]:
        """Those from before count too: the folder that the file has left may now be gone."""
        layers = earlier(self.catalog, self.back).layers_for(self.target)
        paths = {*self._read(), *(path for it in layers for path in it.contents.reached)}
        return {it for path in paths for it in PurePosixPath(path).parents}

    def _by_blob(self) -> dict[str, list[str]]:
        entries, found = self.catalog.snapshot.entries, dict[str, list[str]]()
        for path in entries.keys() - earlier(self.catalog, self.back).snapshot.entries.keys():
            found.setdefault(entries[path].blob, []).append(path)
        return found

    def _by_name(self) -> dict[str, list[str]]:
        paths = [
            it
            for it in added_by(self.catalog, self.back)
            if it in self.catalog.snapshot.entries
            # `mv` to a folder that does not exist makes a file of that name.
            if it.endswith(EXTENSIONS) or "." not in it.rpartition("/")[2]
        ]
        found: dict[str, list[str]] = {}
        for path, raw in self.catalog.files.each(paths):
            for name in secret_names(raw):
                found.setdefault(name, []).append(path)
        return found
