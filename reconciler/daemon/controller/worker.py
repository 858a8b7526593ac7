"""The thread that reconciles one cluster, and retries after a failure."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from reconciler.backoff import Backoff, jittered
from reconciler.daemon.controller.connection import ClusterConnection
from reconciler.daemon.controller.fleet_state import LiveFleetState
from reconciler.daemon.controller.write_guard import WriteGuard
from reconciler.daemon.loop import Loop
from reconciler.daemon.notify.events import EventRecorder
from reconciler.daemon.pacing import wait_for_turn
from reconciler.daemon.state import DaemonState
from reconciler.daemon.status.publisher import StatusPublisher
from reconciler.engine.cluster_pass import reconcile_cluster, unreachable_report
from reconciler.engine.cluster_state import ClusterCache
from reconciler.engine.context import ReconcileContext, ReconcileOptions
from reconciler.engine.dispatch import CHECK_WEBHOOKS, Background
from reconciler.engine.fleet import Cluster
from reconciler.engine.pool import Pool
from reconciler.model.change import NEEDS_ATTENTION, Action
from reconciler.model.report import ClusterReport, ClusterState

_POLL_SECONDS = 15.0
_REST_AFTER_FAILURE = 1.0
_HEAD_START_SECONDS = 2.0
_LAST_EVENTS_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Services:
    """What all workers share."""

    state: Callable[[], DaemonState]
    options: ReconcileOptions
    pool: Pool
    fleet_state: LiveFleetState
    publisher: StatusPublisher
    agent: str  # Identifies this replica in audit logs.


class Worker:
    """Reconciles one cluster.

    Waits for a fetch that started after `since`, when this replica took the cluster over, because
    the previous owner may have applied a newer commit.
    """

    def __init__(
        self, name: str, services: Services, since: float, holds_lease: Callable[[], bool]
    ) -> None:
        self.name, self.since = name, since
        self.loop = Loop(f"cluster {name}", self._step, self._close, self._wait_for_turn)
        self._services = services
        self._connection = ClusterConnection(
            name, services.fleet_state, services.agent, self.loop.wake
        )
        self._guard = WriteGuard(
            self._connection,
            services.state,
            lambda: not self.loop.stopping.is_set() and holds_lease(),
        )
        self._events = EventRecorder(name)
        self._last = ClusterReport(name, ClusterState.PENDING)
        self._incarnation = ""
        self._generation: int | None = None
        self._behind_since = 0.0
        self._backoff = Backoff(1, 60)
        self._reconnect = Backoff(0.5, 15)
        self._lost: tuple[Cluster, float] | None = None  # Not reached, and when to try again.
        services.fleet_state.duplicates.expect(name)
        services.fleet_state.add_local(name)

    @property
    def is_reconciling(self) -> bool:
        cache = self._connection.cache
        return self._guard.is_in_pass or bool(cache and cache.dispatcher.is_busy)

    def _wait_for_turn(self) -> None:
        state = self._services.state()
        if self._connection.cache and (catalog := state.catalog_for(self.name)):
            # One worker reads a layer for all. Those that wait for it would then start together.
            with suppress(Exception):  # The pass reports it.
                catalog.layers_for(state.fleet.targets[self.name])
        wait_for_turn()

    def _step(self) -> float | None:
        state = self._services.state()
        if (cluster := state.fleet.clusters.get(self.name)) is None:
            return None
        if cluster.incarnation != self._incarnation:  # A new cluster has the old one's name.
            self._incarnation = cluster.incarnation
            self._last = ClusterReport(self.name, ClusterState.PENDING)
        if cluster.state is not ClusterState.OK:
            self._disconnect(
                cluster, ClusterReport(self.name, cluster.state, reason=cluster.reason)
            )
            return None
        if (left := self._until_reconnect(cluster)) > 0:
            return left
        try:
            was_down = self._last.state is ClusterState.UNREACHABLE
            cache = self._connection.open(state, cluster, self._guard, was_unreachable=was_down)
        except Exception as error:
            self._disconnect(cluster, unreachable_report(cluster, error, None))
            pause = self._reconnect.take()
            self._lost = cluster, time.monotonic() + pause
            return pause
        self._reconnect.reset()
        state = self._services.state()
        if state.fleet.clusters.get(self.name) != cluster:
            return 0
        if reason := state.why_pending(self.name):
            self._publish(ClusterReport(self.name, ClusterState.PENDING, reason=reason))
        catalog = state.catalog_for(self.name)
        if state.catalog is None or catalog is None or state.fetch_began < self.since:
            return None
        if catalog.generation != self._generation:  # A new commit gets a fresh series of retries.
            self._generation = catalog.generation
            self._backoff.reset()
        options, pool = self._services.options, self._services.pool
        context = ReconcileContext(
            state.catalog, state.fleet, options, pool, None, state.catalogs, state.rollbacks
        )
        return self._reconcile(cache, state, context)

    def _until_reconnect(self, cluster: Cluster) -> float:
        """A commit brings the next attempt forward, but the reachable clusters go first."""
        if self._lost is None or self._lost[0] != cluster:
            self._lost = None
            return 0
        now = time.monotonic()
        self._lost = cluster, min(self._lost[1], now + _HEAD_START_SECONDS)
        return self._lost[1] - now

    def _reconcile(
        self, cache: ClusterCache, state: DaemonState, context: ReconcileContext
    ) -> float | None:
        """Runs one pass. Returns the seconds until the next, or None to wait for a change."""
        began, before = time.monotonic(), (cache.revision, cache.last_success)

        def publish_writes(report: ClusterReport) -> None:
            self._events.record(self._services.publisher.publish_writes(report), cache)

        if context.options.apply:  # Dry runs make no progress, so their pass must be finished.
            cache.dispatcher.background = Background(
                self.loop.is_woken, self.loop.wake, self._guard.keep_guard, publish_writes
            )
        with self._guard.one_pass(state):
            report = reconcile_cluster(cache, context, self._services.fleet_state)
        self._services.publisher.metrics.count_pass(report, time.monotonic() - began)
        may_reuse = context.options.apply and report.state is ClusterState.OK
        # A slow request is not worth reporting, unless it keeps every pass from finishing.
        self._behind_since = (self._behind_since or began) if cache.dispatcher.is_behind else 0.0
        is_briefly_behind = began - self._behind_since < 3 * state.settings.request_timeout
        if self._guard.was_cut_short or (self._behind_since and is_briefly_behind):
            # Report its writes. Those that we stopped are no failures.
            cache.revision, cache.last_success = before
            publish_writes(report)
            return cache.lookups.keep(1) if may_reuse else 1
        self._publish(report)
        if report.state is ClusterState.UNREACHABLE:
            self._services.fleet_state.remove_local(self.name)
        polls = not self._connection.update_watches()
        actions = {change.action for change in report.secrets}
        remedies = {it.remedy for it in report.secrets if it.action is Action.FAILED}
        is_latest = self._services.state().catalog_for(self.name) is state.catalog_for(self.name)
        if remedies - {CHECK_WEBHOOKS} and is_latest:
            # A failing write can cause a watch event, which would start the next pass at once.
            self.loop.stopping.wait(min(_REST_AFTER_FAILURE, 10 * (time.monotonic() - began)))
        pause: float | None
        if report.state is not ClusterState.OK or actions & NEEDS_ATTENTION:
            pause = min(self._backoff.take(), _POLL_SECONDS) if polls else self._backoff.take()
        else:
            self._backoff.reset()
            pause = jittered(_POLL_SECONDS) if polls else None
        return cache.lookups.keep(pause) if may_reuse else pause

    def _publish(self, report: ClusterReport) -> None:
        self._last = report = replace(
            report,
            revision=report.revision or self._last.revision,
            last_success=report.last_success or self._last.last_success,
        )
        if self.loop.stopping.is_set():
            return
        transitions = self._services.publisher.publish(report)
        if self._connection.cache and self._services.options.apply:
            self._events.record(transitions, self._connection.cache)

    def _disconnect(self, cluster: Cluster, report: ClusterReport) -> None:
        self._connection.close()
        self._services.fleet_state.duplicates.answer(cluster, None)
        self._publish(report)

    def _close(self) -> None:
        if cache := self._connection.cache:
            cache.dispatcher.await_idle()
        self._events.flush(time.monotonic() + _LAST_EVENTS_SECONDS)
        self._connection.close()
        self._services.fleet_state.sources.forget(self.name)
