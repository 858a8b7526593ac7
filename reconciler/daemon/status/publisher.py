"""Passes each report on: to the board, the log, the metrics and those who asked to be told."""

import logging
import threading
from collections.abc import Callable, Sequence

from reconciler.daemon.notify.notifier import Notifier
from reconciler.daemon.status.metrics import Metrics
from reconciler.daemon.status.store import StatusStore
from reconciler.daemon.status.transitions import (
    ClusterHistory,
    Kind,
    Transition,
    problem_news,
    writes_in,
)
from reconciler.model.change import TROUBLES
from reconciler.model.errors import Problem
from reconciler.model.report import ClusterReport, ClusterState

log = logging.getLogger(__name__)


class StatusPublisher:
    def __init__(self, board: StatusStore, metrics: Metrics, notifier: Notifier) -> None:
        self.metrics = metrics
        self.listeners: list[Callable[[ClusterReport], None]] = []
        self._board, self._notifier = board, notifier
        self._histories: dict[str, ClusterHistory] = {}
        self._lock = threading.Lock()
        # By the cluster that met them; None for the daemon's own.
        self._remarks: dict[str | None, tuple[Sequence[Problem], Sequence[Problem]]] = {}
        self._problems: dict[Problem, None] = {}
        self._warnings: set[Problem] = set()

    def tell(self, report: ClusterReport) -> list[Transition]:
        history = self._histories.setdefault(
            report.name, ClusterHistory(applying=self._board.applying)
        )
        news = history.update(report)
        self._spread(news)
        before = self._board.put(report)
        if report.state is not ClusterState.UNREACHABLE:
            self.tell_problems(report.name, report.problems, report.warnings)
            if not before or (before.state, before.revision) != (report.state, report.revision):
                facts = {
                    "cluster": report.name,
                    "revision": report.revision,
                    "reason": report.reason,
                }
                word = "reconciled" if report.state is ClusterState.OK else report.state.value
                log.info(word, extra={"facts": facts})
        for listener in self.listeners:
            listener(report)
        return news

    def tell_writes(self, report: ClusterReport) -> list[Transition]:
        news = list(writes_in(report)) if self._board.applying else []
        self._spread(news)
        return news

    def tell_problems(
        self, teller: str | None, problems: Sequence[Problem], warnings: Sequence[Problem]
    ) -> None:
        """A problem is news once, however many clusters meet it."""
        with self._lock:
            if self._remarks.pop(teller, ((), ())) == ((), ()) and not problems and not warnings:
                return
            if problems or warnings:
                self._remarks[teller] = (problems, warnings)
            all_problems = dict.fromkeys(it for each, _ in self._remarks.values() for it in each)
            all_warnings = {it for _, each in self._remarks.values() for it in each}
            news, new_warnings = (
                problem_news(self._problems, all_problems),
                all_warnings - self._warnings,
            )
            self._problems, self._warnings = all_problems, all_warnings
        self._spread(news)
        for warning in new_warnings:
            log.warning("warning", extra={"facts": {"reason": str(warning)}})

    def forget(self, cluster: str) -> None:
        self._histories.pop(cluster, None)
        self._board.remove(cluster)
        self.metrics.forget(cluster)
        self.tell_problems(cluster, (), ())

    def _spread(self, news: list[Transition]) -> None:
        if not news:
            return
        self._board.note_news(news)
        self.metrics.count_writes(news)
        self._notifier.tell(news)
        for item in news:
            is_bad = item.kind is Kind.STARTED and (
                not item.change or item.change.action in TROUBLES
            )
            message = {Kind.ENDED: "resolved", Kind.WRITTEN: "written"}.get(
                item.kind, item.word if is_bad else "drift"
            )
            log.log(
                logging.WARNING if is_bad else logging.INFO, message, extra={"facts": _facts(item)}
            )


def _facts(news: Transition) -> dict[str, object]:
    facts: dict[str, object] = {"cluster": news.cluster}
    if change := news.change:
        facts |= {"secret": str(change.id), "action": news.word, "hold": change.hold}
        if news.kind is not Kind.ENDED:
            keys = change.keys
            facts |= {"added": keys.added, "changed": keys.changed, "removed": keys.removed}
            facts |= {"reverted": change.reverted or None, "restarts": change.restarts}
            facts |= {"remedy": change.remedy, "command": next(reversed(change.commands), None)}
    elif news.kind is Kind.ENDED:
        facts["was"] = news.word
    return facts | {"reason": news.reason, "revision": news.revision}
