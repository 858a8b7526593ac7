"""Checks the health of workloads for `status --wait --healthy`, only while someone asks.

Checks run in the background, one at a time for each cluster, so that a slow cluster holds up no
HTTP thread and many callers cause little load.
"""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

from reconciler import threads
from reconciler.cluster.errors import ClusterError, explain
from reconciler.daemon.state import DaemonState
from reconciler.engine.cluster_state import ClusterCache
from reconciler.engine.health import workload_health
from reconciler.model.change import Change
from reconciler.model.errors import describe
from reconciler.model.identity import SecretId
from reconciler.model.report import ClusterReport
from reconciler.model.usage import Health, HealthState

_REST_SECONDS = 0.5
_KEPT_SECONDS = 60.0


class _Question(NamedTuple):
    cluster: str
    revision: str | None
    secrets: frozenset[SecretId]
    restarted: frozenset[SecretId]


class _Answer(NamedTuple):
    health: Health
    began: float  # On the monotonic clock.
    due: float  # When to check again.


class HealthChecks:
    def __init__(self, state: Callable[[], DaemonState]) -> None:
        self._state = state
        self._lock = threading.Lock()
        self._answers: dict[_Question, _Answer] = {}
        self._running: set[str] = set()  # The clusters that are being checked.

    def ask(
        self, report: ClusterReport, written: Sequence[Change] | None, since: float
    ) -> Health | None:
        """Returns the result of a check that began after `since`, or None until there is one.

        If it is not known what was `written`, all the cluster's Secrets count as changed.
        """
        secrets = restarted = frozenset(it.id for it in report.secrets)
        if written is not None:
            secrets = frozenset(it.id for it in written if it.keys or it.restarts)
            restarted = frozenset(it.id for it in written if it.restarts)
        if not secrets:
            return Health()
        question, now = (
            _Question(report.name, report.revision, secrets, restarted),
            time.monotonic(),
        )
        with self._lock:
            self._answers = {
                k: it for k, it in self._answers.items() if now < it.due + _KEPT_SECONDS
            }
            answer = self._answers.get(question)
            if (not answer or now >= answer.due) and report.name not in self._running:
                if not threads.try_start("health", partial(self._check, question)):
                    return Health(HealthState.UNKNOWN, min(secrets), reason=threads.NO_THREAD)
                self._running.add(report.name)
        return answer.health if answer and answer.began >= since else None

    def _check(self, question: _Question) -> None:
        began = time.monotonic()
        try:
            state = self._state()
            cluster = state.fleet.clusters[question.cluster]
            with closing(ClusterCache(cluster, state.settings, may_write=lambda: False)) as cache:
                cache.inventory.relist()
                health = workload_health(cache, question.secrets, question.restarted)
        except Exception as error:
            reason = explain(error) if isinstance(error, ClusterError) else describe(error)
            health = Health(HealthState.UNKNOWN, min(question.secrets), reason=reason)
        ended = time.monotonic()
        due = ended + max(_REST_SECONDS, 2 * (ended - began))
        with self._lock:
            self._answers[question] = _Answer(health, began, due)
            self._running.discard(question.cluster)
