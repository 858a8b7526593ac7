"""Records writes, holds and failures as Kubernetes Events on their Secrets."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

from reconciler.cluster import events
from reconciler.cluster.errors import ClusterError, Refused, Stopped, explain
from reconciler.daemon.notify.queue import BatchQueue
from reconciler.daemon.pacing import wait_for_turn
from reconciler.daemon.status.transitions import Kind, Transition
from reconciler.engine.cluster_state import ClusterCache
from reconciler.model.change import DELETIONS, Action, Change
from reconciler.model.marks import SUSPEND
from reconciler.report.wording import details, short

_MOST_AT_ONCE = 100  # A first apply of thousands should not double its load on the server.
_REASONS = {
    Action.CREATE: "Created",
    Action.UPDATE: "Updated",
    Action.RECREATE: "Recreated",
    Action.DELETE: "Deleted",
    Action.UNCHANGED: "Restarted",
    Action.WAITING: "Waiting",
    Action.HELD: "Held",
    Action.FAILED: "Failed",
}

log = logging.getLogger(__name__)


class _Event(NamedTuple):
    cache: ClusterCache
    change: Change
    uid: str
    revision: str | None
    is_warning: bool


class EventRecorder:
    def __init__(self, cluster: str) -> None:
        self._cluster = cluster
        self._has_warned = False
        # Delayed, so that Events do not slow the writes.
        self._queue = BatchQueue(self._send, gather_seconds=2)

    def record(self, transitions: Iterable[Transition], cache: ClusterCache) -> None:
        self._queue.put(
            _Event(
                cache,
                it.change,
                step.live.uid if (step := cache.steps.get(it.change.id)) and step.live else "",
                it.revision,
                is_warning=it.kind is Kind.STARTED or it.change.reverted,
            )
            for it in transitions
            if it.change and it.kind is not Kind.ENDED
        )

    def flush(self, until: float) -> None:
        """Sends what is waiting, even though the worker may no longer write Secrets."""
        self._queue.flush(until)

    def _send(self, batch: list[_Event]) -> None:
        if not self._queue.hurry.is_set():
            wait_for_turn()  # Behind the clusters that are yet to write.
        batch.sort(key=lambda it: not (it.is_warning or it.change.action in DELETIONS))
        for cache, change, uid, revision, is_warning in batch[:_MOST_AT_ONCE]:
            reason = "Reverted" if change.reverted else _REASONS[change.action]
            try:
                events.record(
                    cache.api,
                    change.id,
                    uid,
                    reason,
                    _message(change, revision),
                    warning=is_warning,
                    vital=self._queue.hurry.is_set(),
                )
            except ClusterError as error:
                if isinstance(error, Stopped):  # Later ones may use a newer connection.
                    continue
                is_expected = isinstance(error, Refused) and not error.by_rbac
                if not is_expected and not self._has_warned:
                    self._has_warned = True
                    facts = {"cluster": self._cluster, "reason": explain(error)}
                    log.warning("cannot record Events", extra={"facts": facts})
                if not isinstance(error, Refused):
                    return


def _message(change: Change, revision: str | None) -> str:
    if change.remedy:
        hold = f"{change.hold}: " if change.hold else ""
        commands = [*map("{}, run: {}".format, change.command_labels, change.commands)]
        text = f"{hold}{change.reason}. {change.remedy}"
        whole = " ".join([text, *commands[-1:]])
        return whole if len(whole) <= events.LONGEST_MESSAGE else text  # Never half a command.
    what = ", ".join(f"{it.symbol} {it.kind} {it.name}" for it in details(change)) or change.reason
    if change.reverted:
        namespace, name = change.id
        suspend = f"kubectl -n {namespace} annotate secret {name} {SUSPEND}=true"
        advice = f"To keep one for now, first run `{suspend}`."
        return f"Undid a change made outside git. {advice} {what or ''}"
    return f"Commit {short(revision or '')}: {what or change.action}"
