"""Summarises each cluster for the page: its sync status, and the Secrets that change."""

from dataclasses import dataclass
from enum import StrEnum

from reconciler.model.change import NEEDS_ATTENTION, WRITES, Action, Change
from reconciler.model.report import ClusterReport, ClusterState, Report

# Most urgent first.
URGENCY = (
    Action.FAILED,
    Action.HELD,
    Action.WAITING,
    Action.DELETE,
    Action.RECREATE,
    Action.UPDATE,
    Action.CREATE,
    Action.ORPHANED,
    Action.UNCHANGED,
)
RANK = {action: rank for rank, action in enumerate(URGENCY)}


class SyncStatus(StrEnum):
    """A cluster's status on the page, most urgent first."""

    UNREACHABLE = "unreachable"
    DEGRADED = "degraded"
    OUT_OF_SYNC = "out of sync"
    BEHIND = "behind"
    PENDING = "pending"
    PAUSED = "paused"
    IN_SYNC = "in sync"


@dataclass(frozen=True, slots=True)
class ClusterSummary:
    report: ClusterReport
    status: SyncStatus
    active: list[Change]  # All but the unchanged ones, which are nearly all.


def summarise(report: Report) -> list[ClusterSummary]:
    """Returns a summary of each cluster, most urgent first."""
    summaries = []
    unchanged = Action.UNCHANGED  # Looking it up would take most of the loop's time.
    for cluster in report.clusters:
        active = [change for change in cluster.secrets if change.action is not unchanged]
        actions = {change.action for change in active}
        summaries.append(ClusterSummary(cluster, _sync_status(cluster, actions, report), active))
    order = list(SyncStatus)
    return sorted(summaries, key=lambda item: (order.index(item.status), item.report.name))


def _sync_status(cluster: ClusterReport, actions: set[Action], report: Report) -> SyncStatus:
    if cluster.state is ClusterState.UNREACHABLE:
        return SyncStatus.UNREACHABLE
    if cluster.problems or actions & NEEDS_ATTENTION:
        return SyncStatus.DEGRADED
    if cluster.state is not ClusterState.OK:
        return SyncStatus(cluster.state.value)
    if not report.applied and actions & WRITES:
        return SyncStatus.OUT_OF_SYNC
    return SyncStatus.IN_SYNC if cluster.revision == report.revision else SyncStatus.BEHIND
