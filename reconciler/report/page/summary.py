"""Summarises each cluster for the page: its sync status, and the Secrets that change."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

from reconciler.model.change import NEEDS_ATTENTION, WRITES, Action, Change
from reconciler.model.identity import SecretId
from reconciler.model.report import ClusterReport, ClusterState, Report
from reconciler.report.page import marks


class SyncStatus(StrEnum):
    """A cluster's status on the page, most urgent first."""

    UNREACHABLE = "unreachable"
    DEGRADED = "degraded"
    OUT_OF_SYNC = "out of sync"
    BEHIND = "behind"
    PENDING = "pending"
    PAUSED = "paused"
    PARTLY_SUSPENDED = "partly suspended"
    IN_SYNC = "in sync"


_MARKS = {
    SyncStatus.UNREACHABLE: marks.FAILED,
    SyncStatus.DEGRADED: marks.HELD,
    SyncStatus.OUT_OF_SYNC: marks.BUSY,
    SyncStatus.BEHIND: marks.WAITING,
    SyncStatus.PENDING: marks.WAITING,
    SyncStatus.PAUSED: marks.SUSPENDED,
    SyncStatus.PARTLY_SUSPENDED: marks.SUSPENDED,
    SyncStatus.IN_SYNC: marks.IN_SYNC,
}


@dataclass(frozen=True, slots=True)
class ClusterSummary:
    report: ClusterReport
    status: SyncStatus
    active: list[Change]  # All but those that were in sync already, which are nearly all.
    deleted: frozenset[SecretId]  # By the last pass, whose report still lists them.
    pending: int  # Writes that wait for --apply.

    @property
    def name(self) -> str:
        return self.report.name

    @property
    def mark(self) -> marks.Mark:
        return _MARKS[self.status].saying(self.status)

    @property
    def stopped(self) -> list[tuple[Action, int]]:
        """The number of Secrets that have failed, are held and are waiting."""
        return list(
            Counter(it.action for it in self.active if it.action in NEEDS_ATTENTION).items()
        )

    @property
    def is_known(self) -> bool:
        """Whether the report says which Secrets the cluster has now."""
        return self.report.state is ClusterState.OK


def summarise(report: Report) -> list[ClusterSummary]:
    """Returns a summary of each cluster, most urgent first."""
    order = list(SyncStatus)
    summaries = (_summary(cluster, report) for cluster in report.clusters)
    return sorted(summaries, key=lambda item: (order.index(item.status), item.name))


def _summary(cluster: ClusterReport, report: Report) -> ClusterSummary:
    unchanged = Action.UNCHANGED  # Looking it up would take most of the loop's time.
    active = [it for it in cluster.secrets if it.action is not unchanged or it.reason]
    writes = [it for it in active if it.action in WRITES]
    deleted = frozenset(it.id for it in writes if report.applied and it.action is Action.DELETE)
    pending = 0 if report.applied else len(writes)
    if cluster.state is ClusterState.UNREACHABLE:
        status = SyncStatus.UNREACHABLE
    elif cluster.problems or any(it.action in NEEDS_ATTENTION for it in active):
        status = SyncStatus.DEGRADED
    elif cluster.state is not ClusterState.OK:
        status = SyncStatus(cluster.state.value)
    elif pending:
        status = SyncStatus.OUT_OF_SYNC
    elif cluster.revision != report.revision:
        status = SyncStatus.BEHIND
    elif any(marks.mark_of(it, report.applied) is marks.SUSPENDED for it in active):
        status = SyncStatus.PARTLY_SUSPENDED
    else:
        status = SyncStatus.IN_SYNC
    return ClusterSummary(cluster, status, active, deleted, pending)
