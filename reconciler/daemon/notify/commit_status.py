"""Sets the newest commit's status on the git host, once every cluster has tried to apply it."""

import logging
from collections.abc import Callable

from reconciler.backoff import Backoff
from reconciler.daemon.loop import Loop
from reconciler.daemon.notify.git_hosts import set_status
from reconciler.daemon.state import DaemonState
from reconciler.daemon.status.store import StatusStore
from reconciler.model.change import NEEDS_ATTENTION
from reconciler.model.errors import ReconcilerError
from reconciler.model.report import ClusterState, Report
from reconciler.model.rollout import WaveState
from reconciler.report.wording import count
from reconciler.source.http_client import HttpFailure

_GATHER_SECONDS = 0.5
# The host will never take this one, as when a commit has GitHub's limit of 1,000 statuses.
_FINAL_REFUSALS = (400, 422)

log = logging.getLogger(__name__)


class CommitStatus:
    def __init__(
        self,
        state: Callable[[], DaemonState],
        store: StatusStore,
        is_leader: Callable[[], bool],
        count_outcome: Callable[[str], None],
    ) -> None:
        self._state, self._store = state, store
        self._is_leader, self._count_outcome = is_leader, count_outcome
        self._posted: object = None
        self._backoff = Backoff(2, 300)
        self.loop = Loop("commit status", self._post)

    def wake(self) -> None:
        if self._state().settings.commit_status:
            self.loop.wake()

    def _post(self) -> float | None:
        host = self._state().settings.commit_status
        if not host or not self._store.applying or self.loop.stopping.wait(_GATHER_SECONDS):
            return None
        if not self._is_leader():
            self._posted = None  # Another replica may post something else meanwhile.
            return None
        state = self._state()
        verdict = _verdict(self._store.report(), state)
        if verdict and verdict[1] is None and host.kind == "gitlab":
            verdict = verdict[0], None, "Rolling out"  # It refuses a second pending status.
        if not verdict or (host, verdict) == self._posted:
            return None
        try:
            context = f"secret-reconciler/{state.settings.name}"
            set_status(host, state.settings.source, context, *verdict)
        except ReconcilerError as error:
            remedy = "Check commit_status: its api_url, its repository, and what its token may do."
            facts = {"reason": str(error), "remedy": remedy}
            log.warning("a commit status was not set", extra={"facts": facts})
            self._count_outcome("failure")
            if isinstance(error, HttpFailure) and error.code in _FINAL_REFUSALS:
                self._posted = host, verdict
                return None
            # Reports keep coming in, and must not cut the pause short.
            self.loop.stopping.wait(self._backoff.take())
            return 0
        self._posted = host, verdict
        self._backoff.reset()
        self._count_outcome("success")
        return None


def _verdict(report: Report, state: DaemonState) -> tuple[str, bool | None, str] | None:
    """Returns commit, success and a summary. That has only counts, as the host may be public.

    Success is None while the commit is on its way through the waves of a rollout.
    """
    if state.settings.rollout:
        if not (report.revision and state.staging and state.staging.head == report.revision):
            return None
        if failed := next((it for it in report.waves if it.has_failed), None):
            text = f"The wave {failed.name} has {failed.state}; see `reconcile rollout status`"
            return report.revision, False, text
        for wave in report.waves:
            if wave.state is not WaveState.CURRENT:
                doing = "needs approval" if wave.needs_approval else f"is {wave.state}"
                return report.revision, None, f"The wave {wave.name} {doing}"
    if not (state.fleet.is_whole or state.fleet.problems):  # A discovery is yet to answer.
        return None
    idle = (ClusterState.PAUSED, ClusterState.PENDING)
    known = state.fleet.clusters
    clusters = [
        it for it in report.clusters if it.name in known and known[it.name].state not in idle
    ]
    reached = [it for it in clusters if it.state is not ClusterState.UNREACHABLE]
    if not report.revision or any(
        it.revision != report.revision and not it.troubled for it in reached
    ):
        return None
    if any(it.state is ClusterState.OK and it.revision != report.revision for it in reached):
        return None
    problems = {*state.fleet.problems, *(problem for it in reached for problem in it.problems)}
    stuck = sum(change.action in NEEDS_ATTENTION for it in reached for change in it.secrets)
    parts = [
        (len(clusters) - len(reached), "cluster", "unreachable"),
        (stuck, "Secret", "held, waiting or failed"),
        (len(problems), "problem", "found"),
    ]
    wrong = [f"{count(number, noun)} {what}" for number, noun, what in parts if number]
    return (
        report.revision,
        not wrong,
        "; ".join(wrong) or f"Applied to {count(len(reached), 'cluster')}",
    )
