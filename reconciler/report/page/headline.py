"""The page's first line: the most urgent thing that is true of the fleet."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from reconciler.model.report import Report
from reconciler.model.rollout import WaveState
from reconciler.report.page import marks
from reconciler.report.page.summary import ClusterSummary, SyncStatus
from reconciler.report.wording import count


class Headline(NamedTuple):
    style: str
    text: str


def headline(report: Report, clusters: Sequence[ClusterSummary]) -> Headline:
    total, statuses = len(clusters), Counter(cluster.status for cluster in clusters)

    def share(number: int, singular: str, plural: str) -> str:
        return f"{number:,} of {count(total, 'cluster')} {singular if number == 1 else plural}"

    if failed := next((wave for wave in report.waves if wave.has_failed), None):
        return Headline("bad", f"The wave {failed.name} has {failed.state}")
    if unhealthy := statuses[SyncStatus.UNREACHABLE] + statuses[SyncStatus.DEGRADED]:
        return Headline("bad", share(unhealthy, "needs attention", "need attention"))
    if report.problems:
        return Headline("bad", f"{count(len(report.problems), 'problem')} to look at")
    if not total:
        return Headline("idle", "No clusters yet")
    if differing := statuses[SyncStatus.OUT_OF_SYNC]:
        return Headline("busy", share(differing, "is out of sync", "are out of sync"))
    if rollout := _of_rollout(report):
        return rollout
    if (synced := statuses[SyncStatus.IN_SYNC]) == total:
        text = "The cluster is in sync" if total == 1 else f"All {total:,} clusters are in sync"
        return Headline("done", text)
    if synced + statuses[SyncStatus.PARTLY_SUSPENDED] < total:
        return Headline("busy", share(synced, "is in sync", "are in sync"))
    changes = (change for cluster in clusters for change in cluster.active)
    suspended = len({it.id for it in changes if marks.mark_of(it, False) is marks.SUSPENDED})
    verb = "is" if suspended == 1 else "are"
    return Headline("suspended", f"{count(suspended, 'Secret')} {verb} suspended")


def _of_rollout(report: Report) -> Headline | None:
    if wave := next((it for it in report.waves if it.needs_approval), None):
        return Headline("suspended", f"The wave {wave.name} waits for approval")
    for state in (WaveState.PINNED, WaveState.ROLLING, WaveState.SOAKING):
        if wave := next((it for it in report.waves if it.state is state), None):
            return Headline(marks.OF_WAVE[state].style, f"The wave {wave.name} is {state}")
    return None
