"""Prometheus metrics. Their finest label is `cluster`; none names a Secret."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from reconciler import __version__
from reconciler.daemon.state import DaemonState
from reconciler.daemon.status.store import StatusStore
from reconciler.daemon.status.transitions import Kind, Transition
from reconciler.model.change import WRITES, Action, Hold
from reconciler.model.report import ClusterReport, ClusterState
from reconciler.model.rollout import WaveState

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
WEBHOOK_RESULTS = ("accepted", "unauthorized", "too_large", "malformed")

_PREFIX = "secret_reconciler_"
_PASS_RESULTS = ("ok", "troubled", "unreachable")
_OUTCOMES = ("success", "failure")

Samples = Iterable[tuple[tuple[str, ...], float]]


class Metrics:
    def __init__(self, store: StatusStore, state: Callable[[], DaemonState]) -> None:
        self.last_fetch: datetime | None = None
        self.source_is_up = False
        self.config_is_valid = True
        self._store, self._state = store, state
        self._lock = threading.Lock()
        self._counts: Counter[tuple[str, str]] = Counter()
        self._by_cluster: dict[str, dict[str, float]] = {}
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def count(self, what: str, result: str) -> None:
        with self._lock:
            self._counts[what, result] += 1

    def count_pass(self, report: ClusterReport, seconds: float) -> None:
        result = (
            "unreachable"
            if report.state is ClusterState.UNREACHABLE
            else _PASS_RESULTS[report.troubled]
        )
        self._add(report.name, result, 1)
        self._add(report.name, "seconds", seconds)

    def count_writes(self, transitions: Iterable[Transition]) -> None:
        for item in transitions:
            if item.kind is Kind.WRITTEN and item.cluster and item.change:
                self._add(item.cluster, item.word, 1)
                self._add(item.cluster, "reverted", item.change.reverted)

    def forget(self, cluster: str) -> None:
        with self._lock:
            self._by_cluster.pop(cluster, None)

    def collect(self) -> Iterator[Metric]:
        reports = self._store.local()
        yield from self._of_the_daemon(reports)
        yield from self._of_clusters(reports)
        yield from self._of_passes(reports)
        yield from self._of_waves()

    def _add(self, cluster: str, what: str, amount: float) -> None:
        with self._lock:
            totals = self._by_cluster.setdefault(cluster, {})
            totals[what] = totals.get(what, 0) + amount

    def _of_the_daemon(self, reports: Mapping[str, ClusterReport]) -> Iterator[Metric]:
        problems = {*self._store.problems, *self._state().fleet.problems}
        problems.update(problem for report in reports.values() for problem in report.problems)
        yield _gauge("build_info", "Always 1.", ["version"], [((__version__,), 1)])
        for name, text, value in (
            ("applying", "1 with --apply; 0 if drift is only reported.", self._store.applying),
            (
                "problems",
                "Problems with files, the source, the config or discovery.",
                len(problems),
            ),
            ("config_valid", "0 while a changed config is rejected.", self.config_is_valid),
            ("source_up", "Whether the last fetch succeeded.", self.source_is_up),
            (
                "source_last_success_timestamp_seconds",
                "Last successful fetch, or 0.",
                _seconds(self.last_fetch),
            ),
        ):
            yield _gauge(name, text, [], [((), value)])
        for what, text, results in (
            ("fetches", "Fetches of the repo.", _OUTCOMES),
            ("webhooks", "Calls of /webhook.", WEBHOOK_RESULTS),
            ("notifications", "Notifications and commit statuses sent.", _OUTCOMES),
        ):
            yield _counter(
                what, text, ["result"], [((it,), self._counts[what, it]) for it in results]
            )

    def _of_clusters(self, reports: Mapping[str, ClusterReport]) -> Iterator[Metric]:
        revision_for = self._state().revision_for
        actions = {
            name: Counter(it.action for it in each.secrets) for name, each in reports.items()
        }
        holds = {name: Counter(it.hold for it in each.secrets) for name, each in reports.items()}
        expiries = {
            name: [it.expires for it in each.secrets if it.expires is not None]
            for name, each in reports.items()
        }
        yield _gauge(
            "cluster_state",
            "1 for the state that the cluster is in.",
            ["cluster", "state"],
            (
                ((name, state), it.state is state)
                for name, it in reports.items()
                for state in ClusterState
            ),
        )
        yield _gauge(
            "cluster_current",
            "Whether the newest commit, or that of its wave, has been reconciled there.",
            ["cluster"],
            (
                ((name,), bool(it.revision) and it.revision == revision_for(name))
                for name, it in reports.items()
            ),
        )
        yield _gauge(
            "cluster_last_success_timestamp_seconds",
            "When the last fully successful pass ended; 0 if there was none.",
            ["cluster"],
            (((name,), _seconds(it.last_success)) for name, it in reports.items()),
        )
        yield _gauge(
            "secrets",
            "Secrets by their action in the last pass.",
            ["cluster", "action"],
            (((name, action), actions[name][action]) for name in reports for action in Action),
        )
        yield _gauge(
            "held_secrets",
            "Secrets by the hold that they are under.",
            ["cluster", "hold"],
            (((name, hold), holds[name][hold]) for name in reports for hold in Hold),
        )
        yield _gauge(
            "certificate_expiry_timestamp_seconds",
            "When the first certificate in the cluster's TLS Secrets expires.",
            ["cluster"],
            (((name,), min(times)) for name, times in expiries.items() if times),
        )

    def _of_waves(self) -> Iterator[Metric]:
        waves = rollout.waves if (rollout := self._state().rollout) else ()
        yield _gauge(
            "wave_state",
            "1 for the state that a wave of the rollout is in.",
            ["wave", "state"],
            (((it.name, state), it.state is state) for it in waves for state in WaveState),
        )
        yield _gauge(
            "wave_needs_approval",
            "Whether a commit waits to be promoted into the wave.",
            ["wave"],
            (((it.name,), it.needs_approval) for it in waves),
        )

    def _of_passes(self, reports: Mapping[str, ClusterReport]) -> Iterator[Metric]:
        def totals(*kinds: str) -> Samples:
            for name in reports:
                for kind in kinds:
                    labels = (name, kind) if len(kinds) > 1 else (name,)
                    yield labels, self._by_cluster.get(name, {}).get(kind, 0)

        yield _counter(
            "passes", "Passes over the cluster.", ["cluster", "result"], totals(*_PASS_RESULTS)
        )
        yield _counter("pass_seconds", "Time spent in passes.", ["cluster"], totals("seconds"))
        yield _counter("writes", "Secrets written.", ["cluster", "action"], totals(*sorted(WRITES)))
        yield _counter(
            "reverts", "Changes made outside git that were undone.", ["cluster"], totals("reverted")
        )


def _gauge(name: str, text: str, labels: list[str], samples: Samples) -> Metric:
    return _filled(GaugeMetricFamily(_PREFIX + name, text, labels=labels), samples)


def _counter(name: str, text: str, labels: list[str], samples: Samples) -> Metric:
    return _filled(CounterMetricFamily(_PREFIX + name, text, labels=labels), samples)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, samples: Samples) -> Metric:
    for labels, value in samples:
        family.add_metric(labels, float(value))
    return family


def _seconds(time: datetime | None) -> float:
    return time.timestamp() if time else 0
