"""Which clusters each of the newest commits has reached."""

from collections.abc import Sequence
from dataclasses import dataclass

from reconciler.report.page.state import FleetState
from reconciler.report.page.summary import ClusterSummary, SyncStatus

_NEWEST = 20


class CommitGraph:
    """The commits that the daemon has read. Any other is known by its id alone."""

    def __init__(self, state: FleetState) -> None:
        self._unrelated, self.removed = state.unrelated, state.removed
        self.by_id = {commit.id: commit for commit in state.commits}
        self._ancestors: dict[str, set[str]] = {}

    def ancestors(self, revision: str) -> set[str]:
        """Returns the commit and those that lead to it."""
        if revision not in self._ancestors:
            found = self._ancestors[revision] = {revision}
            for commit in self.by_id.values():
                if commit.id in found:
                    found.update(commit.parents)
        return self._ancestors[revision]

    def brought(self, previous: str, revision: str) -> list[str]:
        """Returns the commits that may explain a move's changes, newest first."""
        if previous not in self.ancestors(revision):
            return [revision]
        new = self.ancestors(revision) - self.ancestors(previous) - self._unrelated
        return [it for it in self.by_id if it in new] or [revision]

    def may_be_rewritten(self, previous: str, revision: str) -> bool:
        """Whether the log has the past of `revision`, and `previous` is not in it."""
        commit = self.by_id.get(revision)
        return bool(commit and commit.parents) and previous not in self.ancestors(revision)

    def goes_back(self, previous: str, revision: str) -> bool:
        return previous != revision and revision in self.ancestors(previous)


@dataclass(frozen=True, slots=True)
class Reach:
    revision: str
    at: list[str]  # The clusters that are at this very commit, or were when last seen.
    is_seen: bool  # Whether any of those can be read.
    reached: int  # The clusters that are at it or after it, and can be read.
    incomplete: int  # Of those, the ones with a hold, a failure or a pending write.
    unknown: int  # The other clusters that had it when they were last seen.


def commit_reach(
    graph: CommitGraph, head: str | None, clusters: Sequence[ClusterSummary]
) -> list[Reach]:
    """Returns the newest commits, and every other that a cluster is at."""
    by_revision: dict[str, list[ClusterSummary]] = {}
    for cluster in clusters:
        if cluster.report.revision:
            by_revision.setdefault(cluster.report.revision, []).append(cluster)
    known = (it for index, it in enumerate(graph.by_id) if index < _NEWEST or it in by_revision)
    rows = []
    for revision in dict.fromkeys(filter(None, [head, *known, *by_revision])):
        having = [
            cluster
            for at, group in by_revision.items()
            if revision in graph.ancestors(at)
            for cluster in group
        ]
        seen = [it for it in having if it.is_known]
        incomplete = sum(bool(it.pending) or it.status is SyncStatus.DEGRADED for it in seen)
        at_it = by_revision.get(revision, ())
        names, is_seen = sorted(it.name for it in at_it), any(it.is_known for it in at_it)
        rows.append(Reach(revision, names, is_seen, len(seen), incomplete, len(having) - len(seen)))
    return rows
