"""The catalog as it was some commits ago. Uncommitted changes count as one commit."""

from itertools import islice

from reconciler.definitions.catalog import Catalog
from reconciler.definitions.renames import is_new
from reconciler.model.snapshot import UNKNOWN_BLOB, Changes, HistoryEnds
from reconciler.source.ignoring import Ignore

RECENT = 100  # How many commits are searched for the one in which a Secret left git.


def earlier(catalog: Catalog, back: int) -> Catalog:
    """Raises `HistoryEnds` if git fails."""

    def undo() -> Catalog:
        ignore = Ignore(catalog.settings.source.ignore, catalog.snapshot.root)
        blobs = {
            path: None if old == UNKNOWN_BLOB else old
            for changes in newest_changes(catalog, back)
            for path, (old, _) in changes.items()
            if not ignore.hides_file(path)
        }
        return catalog.restored(blobs) if blobs else catalog

    return catalog.cached((earlier, back), undo) if back else catalog


def added_by(catalog: Catalog, back: int) -> list[str]:
    """Returns the files that the oldest of the newest `back` commits added."""
    changes = newest_changes(catalog, back)[-1]
    return [path for path, (old, new) in changes.items() if new and is_new(old)]


def newest_changes(catalog: Catalog, count: int) -> list[Changes]:
    """Returns fewer where history ends. Raises `HistoryEnds` if git fails."""

    def read() -> list[Changes]:
        commits: list[Changes] = []
        try:
            commits.extend(islice(catalog.snapshot.changes(False), count))
        except HistoryEnds as end:
            if str(end):
                raise
        return commits

    return catalog.cached((newest_changes, count), read)
