"""Keeps a cluster from being rolled back when a new label or config puts it in a later wave."""

from reconciler.rollout.facts import Commits
from reconciler.rollout.state import RolloutState
from reconciler.rollout.waves import Strategy


def clusters_ahead(strategy: Strategy, commits: Commits, state: RolloutState) -> dict[str, str]:
    """Returns, by cluster, a commit that it got in its old wave, and that its new wave lacks."""
    wave_of = {name: wave.name for wave in strategy.waves for name in wave.clusters}
    left = {
        name: record.revision
        for wave, record in state.waves.items()
        if record.revision and not (record.pinned or record.unpinned or record.failure)
        for name in record.clusters
        if wave_of.get(name) != wave
    }
    records = state.waves.values()

    def is_ahead(name: str, commit: str) -> bool:
        if not commits.has(commit) or any(commit in it.rejected for it in records):
            return False
        if name not in wave_of:  # Discovery may find it again, with other labels.
            return any(commits.precedes(it.revision or "", commit) for it in records)
        if (new := state.of(wave_of[name])).pinned:
            return False
        if not (new.revision and commits.has(new.revision)):
            return True
        return (
            commits.precedes(new.revision, commit)
            and commits.changes(new.revision, commit, name).may_change_data
        )

    return {name: it for name, it in {**left, **state.ahead}.items() if is_ahead(name, it)}
