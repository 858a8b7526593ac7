"""What needs a person. A cause that many clusters share is listed once."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.model.change import NEEDS_ATTENTION, Change
from reconciler.model.report import ClusterState, Report
from reconciler.model.rollout import WaveReport
from reconciler.report import grouping
from reconciler.report.page import marks
from reconciler.report.page.query import Query, Window, window
from reconciler.report.page.summary import ClusterSummary

_PAGE_SIZE = 5


class Cause(NamedTuple):
    """Secrets that are not written for one reason. Each cluster has commands of its own."""

    clusters: list[str]
    cluster: str  # The one that `changes` are from.
    changes: list[Change]


@dataclass(frozen=True, slots=True)
class Attention:
    waves: list[WaveReport]
    unreachable: list[tuple[str | None, list[str]]]  # Clusters by reason, commonest first.
    notices: list[grouping.Notice]
    causes: Window[Cause]

    @property
    def total(self) -> int:
        return len(self.waves) + bool(self.unreachable) + len(self.notices) + self.causes.total


def needing_attention(
    report: Report, clusters: Sequence[ClusterSummary], query: Query
) -> Attention:
    alike: dict[Hashable, dict[str, list[Change]]] = {}
    for cluster in clusters:
        stopped = [
            it
            for it in cluster.active
            if it.action in NEEDS_ATTENTION or marks.mark_of(it, False) is marks.SUSPENDED
        ]
        shortened = grouping.without_repeated_problems(stopped, cluster.report.problems)
        for group in grouping.by_cause(shortened):
            first, secrets = group[0], tuple(it.id for it in group)
            key = first.action, first.hold, first.reason, first.remedy, secrets
            alike.setdefault(key, {})[cluster.name] = group
    causes = []
    for groups in alike.values():
        shown = query.cluster if query.cluster in groups else min(groups)
        causes.append(Cause(sorted(groups), shown, groups[shown]))
    causes.sort(key=lambda it: marks.RANK[it.changes[0].action])
    return Attention(
        [wave for wave in report.waves if wave.has_failed or wave.commands],
        _unreachable(report),
        grouping.notices(report),
        window(causes, query.troubles, _PAGE_SIZE),
    )


def _unreachable(report: Report) -> list[tuple[str | None, list[str]]]:
    by_reason: dict[str | None, list[str]] = {}
    for cluster in report.clusters:
        if cluster.state is ClusterState.UNREACHABLE:
            by_reason.setdefault(cluster.reason, []).append(cluster.name)
    return sorted(by_reason.items(), key=lambda it: -len(it[1]))
