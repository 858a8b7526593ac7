"""Finds the values that git gave a Secret after the commit that its cluster's wave is at."""

from collections.abc import Collection
from contextlib import suppress

from reconciler.definitions.catalog import Catalog
from reconciler.definitions.contents import Definition
from reconciler.definitions.earlier import RECENT, earlier, newest_changes
from reconciler.model.identity import SecretId
from reconciler.model.snapshot import HistoryEnds
from reconciler.model.target import Target


def has_newer_values(
    own: Catalog,
    newest: Catalog,
    target: Target,
    secret: SecretId,
    live: Collection[tuple[str, bytes]],
    may_be_behind: bool,
) -> bool:
    """Whether a commit after `own` must have given one of the `live` keys its digest.

    A cluster that `may_be_behind` can also have a value from before `own`, as after `git revert`.
    """

    def definitions(catalog: Catalog) -> list[Definition]:
        return [
            it
            for layer in catalog.layers_for(target)
            for it in layer.contents.by_name.get(secret.name, ())
            if it.placement.selects(target)
            if it.placement.fans_out
            or (layer.namespace or it.namespace) in (None, secret.namespace)
        ]

    def values(found: list[Definition]) -> set[tuple[str, bytes]]:
        return {(key, value.digest) for it in found for key, value in it.data.items()}

    if own is newest:
        return False
    ours, newer = definitions(own), definitions(newest)
    if values(ours) == values(newer):
        return False
    files = {it.file_of(key) for it in (*ours, *newer) for key in it.data}
    with suppress(HistoryEnds):
        for back in _versions_between(own, newest, files):
            newer += definitions(earlier(newest, back))
    found = (values(newer) - values(ours)).intersection(live)
    with suppress(HistoryEnds):
        commits = newest_changes(own, RECENT) if found and may_be_behind else ()
        for back, changes in enumerate(commits, 1):
            if found and not files.isdisjoint(changes):
                found -= values(definitions(earlier(own, back)))
    return bool(found)


def _versions_between(own: Catalog, newest: Catalog, files: set[str]) -> list[int]:
    """Returns how far back each version of the files is. Nothing, if `own` is not found."""

    def blobs(catalog: Catalog) -> dict[str, str | None]:
        entries = catalog.snapshot.entries
        return {path: entries[path].blob if path in entries else None for path in files}

    found: list[int] = []
    then, goal = blobs(newest), blobs(own)
    for back, changes in enumerate(newest_changes(newest, RECENT), 1):
        undone = {path: changes[path][0] for path in files & changes.keys()}
        then |= undone
        if then == goal:
            return found
        found += [back] * bool(undone)
    return []
