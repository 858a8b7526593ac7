"""The thread that watches one cluster while its wave is judged. A silent one delays no other."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from reconciler.backoff import Backoff
from reconciler.daemon.controller.watches import ClusterWatches
from reconciler.daemon.loop import Loop
from reconciler.daemon.pacing import wait_for_turn
from reconciler.engine.cluster_state import ClusterCache
from reconciler.engine.pool import Pool
from reconciler.model.report import ClusterReport, ClusterState
from reconciler.rollout.evidence import Inquiry
from reconciler.rollout.facts import Evidence, Question
from reconciler.rollout.state import Verdict

_POLL_SECONDS = 5.0
# No watch event announces that a write has failed, or that a copy's source is back.
_POLLED = (Verdict.UNWRITTEN, Verdict.REFUSED, Verdict.UNKNOWN)


@dataclass(frozen=True, slots=True)
class ProbeServices:
    pool: Pool
    agent: str
    last_report: Callable[[str], ClusterReport | None]
    on_answer: Callable[[], None]


class Probe:
    def __init__(self, inquiry: Inquiry, services: ProbeServices) -> None:
        self.answers: Mapping[Question, Evidence] = {}
        self._inquiry, self._services = inquiry, services
        self._open: tuple[ClusterCache, ClusterWatches] | None = None
        self._opened_at = 0.0  # In Unix seconds.
        self._backoff = Backoff(0.5, 15)
        name = f"rollout on {inquiry.cluster.name}"
        self.loop = Loop(name, self._step, self._close, wait_for_turn)
        self.loop.start()

    def ask(self, inquiry: Inquiry) -> None:
        if inquiry != self._inquiry:
            self._inquiry = inquiry
            self.loop.wake()

    def _step(self) -> float | None:
        began, inquiry, pause = time.thread_time(), self._inquiry, None
        try:
            if inquiry.cluster.state is ClusterState.OK:
                answers, pause = self._answer(inquiry)
                self._backoff.reset()
            else:
                self._close()
                answers = inquiry.unanswerable()
        except Exception as error:  # One cluster's failure must not stop the others.
            self._close()
            answers, pause = inquiry.unanswerable(error), self._backoff.take()
        if answers != self.answers:
            self.answers = answers
            self._services.on_answer()
        # Each Secret that a pass writes wakes us, and the pass needs the processor more.
        self.loop.stopping.wait(min(_POLL_SECONDS, 4 * (time.thread_time() - began)))
        return pause

    def _answer(self, inquiry: Inquiry) -> tuple[dict[Question, Evidence], float | None]:
        # A watch can stall unnoticed, so the end of a soak is confirmed by new lists.
        soak_end = max(it.soak_end or 0 for it in inquiry.questions)
        if self._open and (self._open[0].cluster != inquiry.cluster or self._opened_at < soak_end):
            self._close()
        cache, watches = self._open or self._connect(inquiry)
        report = self._services.last_report(inquiry.cluster.name)
        answers = inquiry.answer(cache, self._services.pool, report)
        polls = not watches.follow(()) or any(it.verdict in _POLLED for it in answers.values())
        return answers, _POLL_SECONDS if polls else None

    def _connect(self, inquiry: Inquiry) -> tuple[ClusterCache, ClusterWatches]:
        self._opened_at, cache = time.time(), inquiry.connect(self._services.agent)
        try:
            cache.inventory.relist()
        except BaseException:
            cache.close()
            raise
        self._open = cache, ClusterWatches(cache, self.loop.wake, inquiry.settings.resync_interval)
        return self._open

    def _close(self) -> None:
        if self._open:
            (cache, watches), self._open = self._open, None
            watches.stop()
            cache.close()
