"""The commits that a rollout has in use at one time, each with its own catalog."""

from collections.abc import Mapping
from dataclasses import replace

from reconciler.definitions.catalog import Catalog, CatalogLoader
from reconciler.model.target import Target
from reconciler.rollout.changes import changes_between
from reconciler.rollout.facts import Changes
from reconciler.source.history import Revisions


class CommitCatalogs:
    """The gate's `Commits`. It remembers what it has read and compared. For one thread only."""

    def __init__(
        self, loader: CatalogLoader, revisions: Revisions, targets: Mapping[str, Target]
    ) -> None:
        self._loader, self._revisions, self._targets = loader, revisions, targets
        self._catalogs: dict[str, Catalog] = {}
        self._changes: dict[tuple[str | None, str, str], Changes] = {}
        self._descendants: dict[str, frozenset[str]] = {}

    @property
    def head(self) -> str:
        return self._revisions.history.tip

    def has(self, commit: str | None) -> bool:
        return commit in self._revisions.snapshots

    def precedes(self, older: str, newer: str | None) -> bool:
        if older == newer or not (self.has(older) and self.has(newer)):
            return False
        if older not in self._descendants:
            self._descendants[older] = self._revisions.history.descendants(older)
        return newer in self._descendants[older]

    def changes(self, old: str | None, new: str, cluster: str) -> Changes:
        if (key := (old, new, cluster)) not in self._changes:
            before, target = self.catalog(old) if old else None, self._targets[cluster]
            if before:  # Read it first, so that the next catalog inherits its files.
                before.layers_for(target)
            after = self.catalog(new)
            found = changes_between(before, after, target)
            # Live variables are read only for the commit that the cluster is at.
            if found.uncertain and (view := after.for_comparing()) is not after:
                found = changes_between(before and before.for_comparing(), view, target)
                found = replace(found, uncertain=True)
            self._changes[key] = found
        return self._changes[key]

    def catalog(self, commit: str) -> Catalog:
        if commit not in self._catalogs:
            self._loader = self._loader.fork()
            self._catalogs[commit] = self._loader.catalog(self._revisions.snapshots[commit])
        return self._catalogs[commit]

    def follow(self, revisions: Revisions, targets: Mapping[str, Target]) -> None:
        """Drops the commits that are no longer in use. `targets` may only gain or lose clusters."""
        self._targets = targets
        if revisions is not self._revisions:
            self._revisions, self._descendants = revisions, {}
            self._drop({commit for commit in self._catalogs if not self.has(commit)})

    def reread(self, *, everything: bool) -> None:
        """Reads the commits again whose files failed in a way that may pass, or all of them."""
        self._drop({key for key, it in self._catalogs.items() if everything or it.worth_rereading})

    def _drop(self, commits: set[str]) -> None:
        self._catalogs = {key: it for key, it in self._catalogs.items() if key not in commits}
        self._changes = {k: it for k, it in self._changes.items() if commits.isdisjoint(k[:2])}
