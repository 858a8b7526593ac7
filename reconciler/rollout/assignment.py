"""From the state of a rollout to each cluster's catalog, and to the questions that it is asked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from reconciler.definitions.catalog import Catalog
from reconciler.engine.fleet import Fleet
from reconciler.model.errors import Problem
from reconciler.model.rollout import Rollbacks, RolloutReport
from reconciler.report.wording import short
from reconciler.rollout.commits import CommitCatalogs
from reconciler.rollout.describe import Description
from reconciler.rollout.evidence import Inquiry
from reconciler.rollout.facts import Question
from reconciler.rollout.regrouping import clusters_ahead
from reconciler.rollout.waves import Strategy


@dataclass(frozen=True, slots=True)
class Assignment:
    report: RolloutReport
    catalogs: Mapping[str, Catalog] = field(default_factory=dict)  # By cluster.
    pending: Mapping[str, str] = field(default_factory=dict)  # Why each other cluster has none.
    problems: tuple[Problem, ...] = ()
    rollbacks: Mapping[str, Rollbacks] = field(default_factory=dict)  # By cluster.

    @classmethod
    def of(cls, description: Description, commits: CommitCatalogs) -> "Assignment":
        report, catalogs, pending = description.report(), dict[str, Catalog](), dict[str, str]()
        state, rollbacks = description.state, dict[str, Rollbacks]()
        ahead = clusters_ahead(description.gate.strategy, commits, state)
        for wave in report.waves:
            record = state.of(wave.name)
            known = Rollbacks(record.rolled_back_to, state.ended, record.revision != record.good)
            rollbacks |= dict.fromkeys(wave.clusters, known)
            if wave.revision and commits.has(wave.revision):
                catalogs |= dict.fromkeys(wave.clusters, commits.catalog(wave.revision))
                for name in ahead.keys() & wave.clusters:
                    pending[name] = (
                        f"it is left as it is until its new wave {wave.name} reaches commit "
                        f"{short(ahead[name])}, which it has; to take it back, pin that wave"
                    )
            else:
                reason = f"it is left as it is until its wave {wave.name} has a commit"
                pending |= dict.fromkeys(wave.clusters, reason)
        for name, clusters in description.left_behind_pins().items():
            reason = f"it is left as it is, because it has left the pinned wave {name}"
            pending |= dict.fromkeys(clusters, reason)
        catalogs = {name: it for name, it in catalogs.items() if name not in pending}
        return cls(report, catalogs, pending, tuple(description.problems()), rollbacks)

    @classmethod
    def unknown(cls, strategy: Strategy, problem: str) -> "Assignment":
        """Without the state, no cluster is written: its wave may be pinned."""
        reason = "the rollout state cannot be read"
        names = (name for wave in strategy.waves for name in wave.clusters)
        pending = dict.fromkeys(names, f"it is left as it is while {reason}")
        return cls(strategy.waiting(reason), {}, pending, (Problem(None, problem),))


def inquiries(
    questions: Sequence[Question], commits: CommitCatalogs, fleet: Fleet
) -> list[Inquiry]:
    by_cluster: dict[str, list[Question]] = {}
    for question in questions:
        by_cluster.setdefault(question.cluster, []).append(question)
    return [
        Inquiry(
            fleet.clusters[name],
            tuple(asked),
            {
                it: commits.catalog(it)
                for each in asked
                for it in (each.base, each.commit, each.revision)
                if it
            },
            fleet,
        )
        for name, asked in by_cluster.items()
    ]
