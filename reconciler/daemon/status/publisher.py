"""Sends each report to the status store, the log, the metrics and the subscribers."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Sequence

from reconciler.daemon.status.metrics import Metrics
from reconciler.daemon.status.store import StatusStore
from reconciler.daemon.status.transitions import (
    ClusterHistory,
    Kind,
    Transition,
    problem_transitions,
    writes_in,
)
from reconciler.daemon.status.waves import wave_transitions
from reconciler.model.change import NEEDS_ATTENTION
from reconciler.model.errors import Problem
from reconciler.model.report import ClusterReport, ClusterState
from reconciler.model.rollout import RolloutReport

log = logging.getLogger(__name__)


class StatusPublisher:
    def __init__(self, store: StatusStore, metrics: Metrics) -> None:
        self.metrics = metrics
        self.on_report: list[Callable[[ClusterReport], None]] = []
        self.on_transitions: list[Callable[[Sequence[Transition]], None]] = []
        self._store = store
        self._histories: dict[str, ClusterHistory] = {}
        self._lock = threading.Lock()
        # By the cluster that reported them; None for the daemon's own.
        self._by_origin: dict[str | None, tuple[Sequence[Problem], Sequence[Problem]]] = {}
        self._problems: Counter[Problem] = Counter()  # How often each is in `_by_origin`.
        self._warnings: Counter[Problem] = Counter()
        self._rollout: RolloutReport | None = None

    def publish(self, report: ClusterReport) -> list[Transition]:
        history = self._histories.setdefault(
            report.name, ClusterHistory(applying=self._store.applying)
        )
        transitions = history.update(report)
        self._dispatch(transitions)
        report = self._store.with_written(report)
        before = self._store.put(report)
        if report.state is not ClusterState.UNREACHABLE:
            self.publish_problems(report.name, report.problems, report.warnings)
            if not before or (before.state, before.revision) != (report.state, report.revision):
                facts = {
                    "cluster": report.name,
                    "revision": report.revision,
                    "reason": report.reason,
                }
                word = "reconciled" if report.state is ClusterState.OK else report.state.value
                log.info(word, extra={"facts": facts})
        for subscriber in self.on_report:
            subscriber(report)
        return transitions

    def publish_writes(self, report: ClusterReport) -> list[Transition]:
        transitions = list(writes_in(report)) if self._store.applying else []
        self._dispatch(transitions)
        return transitions

    def publish_problems(
        self,
        origin: str | None,
        problems: Sequence[Problem],
        warnings: Sequence[Problem],
        *,
        announce: bool = True,
    ) -> None:
        """Announces each problem once, however many clusters report it."""
        with self._lock:
            before = self._by_origin.pop(origin, ((), ()))
            if problems or warnings:
                self._by_origin[origin] = (problems, warnings)
            transitions = problem_transitions(*_recount(self._problems, before[0], problems))
            _, new_warnings = _recount(self._warnings, before[1], warnings)
            if announce:  # Under the lock, or a problem's end could overtake its start.
                self._dispatch(transitions)
        for warning in new_warnings:
            log.warning("warning", extra={"facts": {"reason": str(warning)}})

    def publish_waves(self, rollout: RolloutReport | None) -> None:
        if rollout == self._rollout:
            return
        before, self._rollout = self._rollout, rollout
        self._dispatch(wave_transitions(before, rollout))
        known = {(it.name, it.state, it.revision) for it in (before.waves if before else ())}
        for wave in rollout.waves if rollout else ():
            if (wave.name, wave.state, wave.revision) not in known:
                facts = {"wave": wave.name, "state": wave.state, "revision": wave.revision}
                log.info("rollout", extra={"facts": facts})

    def forget(self, cluster: str) -> None:
        self._histories.pop(cluster, None)
        self._store.remove(cluster)
        self.metrics.forget(cluster)
        # A cluster that has moved to another replica still has its problems.
        self.publish_problems(cluster, (), (), announce=not self._store.serves(cluster))

    def _dispatch(self, transitions: list[Transition]) -> None:
        if not transitions:
            return
        self._store.note_transitions(transitions)
        self.metrics.count_writes(transitions)
        for subscriber in self.on_transitions:
            subscriber(transitions)
        for item in transitions:
            is_bad = item.kind is Kind.STARTED and (
                not item.change or item.change.action in NEEDS_ATTENTION
            )
            message = {Kind.ENDED: "resolved", Kind.WRITTEN: "written"}.get(
                item.kind, item.word if is_bad else "drift"
            )
            log.log(
                logging.WARNING if is_bad else logging.INFO, message, extra={"facts": _facts(item)}
            )


def _recount(
    counts: Counter[Problem], before: Sequence[Problem], now: Sequence[Problem]
) -> tuple[list[Problem], list[Problem]]:
    """Replaces one origin's problems. Returns those that no origin has now, and that none had."""
    started = [it for it in dict.fromkeys(now) if it not in counts]
    counts.update(now)
    counts.subtract(before)
    ended = [it for it in dict.fromkeys(before) if not counts[it]]
    for problem in ended:
        del counts[problem]
    return ended, started


def _facts(transition: Transition) -> dict[str, object]:
    facts: dict[str, object] = {"cluster": transition.cluster}
    if wave := transition.wave:
        facts["wave"] = wave.name
        if transition.kind is Kind.STARTED:
            facts["remedy"] = "; ".join(f"{it.purpose}, run `{it.command}`" for it in wave.commands)
    if change := transition.change:
        facts |= {"secret": str(change.id), "action": transition.word, "hold": change.hold}
        if transition.kind is not Kind.ENDED:
            keys = change.keys
            facts |= {"added": keys.added, "changed": keys.changed, "removed": keys.removed}
            facts |= {"reverted": change.reverted or None, "restarts": change.restarts}
            facts |= {"remedy": change.remedy, "command": next(reversed(change.commands), None)}
            facts["command_label"] = next(reversed(change.command_labels), None)
    elif transition.kind is Kind.ENDED:
        facts["was"] = transition.word
    return facts | {"reason": transition.reason, "revision": transition.revision}
