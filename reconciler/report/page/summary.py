"""One walk over each cluster's Secrets, and the standing that follows from it."""

from dataclasses import dataclass
from enum import StrEnum

from reconciler.model.change import TROUBLES, WRITES, Action, Change
from reconciler.model.report import ClusterReport, ClusterState, Report

# Most pressing first.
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
    """A cluster in a word, most pressing first."""

    UNREACHABLE = "unreachable"
    TROUBLED = "troubled"
    OUT_OF_SYNC = "out of sync"
    BEHIND = "behind"
    PENDING = "pending"
    PAUSED = "paused"
    IN_SYNC = "in sync"


@dataclass(frozen=True, slots=True)
class Surveyed:
    report: ClusterReport
    standing: SyncStatus
    active: list[Change]  # All but the unchanged ones, which are nearly all.


def survey(report: Report) -> list[Surveyed]:
    """The clusters, most pressing first."""
    surveyed = []
    unchanged = Action.UNCHANGED  # Looking it up would take most of the loop's time.
    for cluster in report.clusters:
        active = [change for change in cluster.secrets if change.action is not unchanged]
        actions = {change.action for change in active}
        surveyed.append(Surveyed(cluster, _standing(cluster, actions, report), active))
    order = list(SyncStatus)
    return sorted(surveyed, key=lambda item: (order.index(item.standing), item.report.name))


def _standing(cluster: ClusterReport, actions: set[Action], report: Report) -> SyncStatus:
    if cluster.state is ClusterState.UNREACHABLE:
        return SyncStatus.UNREACHABLE
    if cluster.problems or actions & TROUBLES:
        return SyncStatus.TROUBLED
    if cluster.state is not ClusterState.OK:
        return SyncStatus(cluster.state.value)
    if not report.applied and actions & WRITES:
        return SyncStatus.OUT_OF_SYNC
    return SyncStatus.IN_SYNC if cluster.revision == report.revision else SyncStatus.BEHIND
