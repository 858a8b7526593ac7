"""The commits that lead to a ref's newest commit."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from reconciler.model.errors import SourceError
from reconciler.model.snapshot import Snapshot
from reconciler.source.listing import path_text
from reconciler.source.objects import Objects

MAX_COMMITS = 10_000


@dataclass(frozen=True, slots=True, eq=False)
class History:
    """A commit that a force-push has removed is not in it. Any thread may read it."""

    tip: str
    parents: Mapping[str, tuple[str, ...]]  # Each commit comes before its parents.

    @classmethod
    def read(cls, objects: Objects, tip: str) -> "History":
        output = objects.git(
            "rev-list", "--topo-order", "--parents", f"--max-count={MAX_COMMITS}", tip, "--"
        )
        lines = (line.split() for line in path_text(output).splitlines())
        return cls(tip, {commit: tuple(parents) for commit, *parents in lines})

    def find(self, prefix: str) -> str | None:
        """Returns the full id of the one commit that starts with `prefix`."""
        if prefix in self.parents:
            return prefix
        found = [commit for commit in self.parents if commit.startswith(prefix)]
        return found[0] if len(found) == 1 else None

    def descendants(self, prefix: str) -> frozenset[str]:
        """Returns that commit and all that come after it; nothing if it is not in the history."""
        if (start := self.find(prefix)) is None:
            return frozenset()
        found = {start}
        for commit, parents in reversed(list(self.parents.items())):
            if not found.isdisjoint(parents):
                found.add(commit)
        return frozenset(found)


@dataclass(frozen=True, slots=True, eq=False)
class Revisions:
    """The ref's newest commit, and those of the `wanted` older ones that may be used."""

    history: History
    wanted: frozenset[str]
    snapshots: Mapping[str, Snapshot]  # By full id.
    refusals: Mapping[str, str]  # Why a commit that is in the history has no snapshot.

    def covers(self, commits: Collection[str]) -> bool:
        return all(it in self.wanted or it in self.snapshots for it in commits)

    def resolve(self, prefix: str) -> str:
        """Returns the full id of a wanted commit, or raises `SourceError` if it may not be used."""
        if (commit := self.history.find(prefix)) is None:
            raise SourceError(
                f"no single commit {prefix} is in the history of source.ref; "
                "check the id, and push or merge that commit first"
            )
        if commit in self.refusals:
            raise SourceError(self.refusals[commit])
        return commit
