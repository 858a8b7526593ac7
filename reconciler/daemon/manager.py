"""Starts and stops the daemon's threads to match the config, and gives the workers each commit.

It is level-triggered. A push, a poll, a watch event or a timer only wakes a loop, which then works
from the newest state.
"""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from reconciler import __version__, threads
from reconciler.cluster.errors import Unreachable
from reconciler.cluster.leases import Lease
from reconciler.config.load import Config
from reconciler.daemon import pacing
from reconciler.daemon.controller.fleet_state import LiveFleetState
from reconciler.daemon.controller.worker import Services
from reconciler.daemon.controller.workers import WorkerSet
from reconciler.daemon.loop import Loop
from reconciler.daemon.sharding.coordinator import Hooks, ShardCoordinator
from reconciler.daemon.sharding.membership import process_name
from reconciler.daemon.state import DaemonState, Staging, has_changed_a_cluster
from reconciler.daemon.watchers.config import LoadedConfig, Reloader
from reconciler.daemon.watchers.discovery import FleetWatcher
from reconciler.daemon.watchers.git import Fetcher
from reconciler.daemon.wiring import Reporting
from reconciler.engine import recreate
from reconciler.engine.context import ReconcileOptions
from reconciler.engine.fleet import Fleet, assemble
from reconciler.engine.pool import Pool
from reconciler.model.errors import ConfigError, Problem
from reconciler.model.report import ClusterState
from reconciler.model.selector import Selector

if TYPE_CHECKING:
    from reconciler.daemon.rollout.controller import RolloutController

_WRITES_MAY_FINISH_SECONDS = 3.0
_LAST_MESSAGES_SECONDS = 1.2

log = logging.getLogger(__name__)


class Daemon:
    def __init__(
        self,
        load: Callable[[], Config],
        options: ReconcileOptions,
        names: Sequence[str],
        selector: Selector | None,
    ) -> None:
        self._names, self._selector = names, selector
        self._started = time.monotonic()
        self._loop = Loop("manager", self._step)
        self._reloader = Reloader(load, self._loop.wake)
        loaded = self._reloader.loaded
        self._state = DaemonState(loaded.settings, Fleet({}))
        self._loader, self._attempts = loaded.loader, 0  # As of the last step.
        self._reporting = reporting = Reporting(self.state, self._is_leader, applying=options.apply)
        self._store, self._metrics = reporting.store, reporting.metrics
        self._workers = WorkerSet()
        self._thread_faults: dict[str, str] = {}
        self._fleet_state = LiveFleetState(self._workers.wake)
        self._services = Services(
            self.state, options, Pool(), self._fleet_state, reporting.publisher, process_name()
        )
        self._discovery = FleetWatcher(self._loop.wake)
        self._fetcher = Fetcher(loaded.settings.source, self._fetched, self._replicas_commits)
        self._rollout: RolloutController | None = None
        reporting.publisher.on_report.append(
            lambda report: self._rollout.note_report(report.name) if self._rollout else None
        )
        self._coordinator = self._join_replicas(loaded) if options.apply else None
        self._listeners = reporting.listeners(
            self._reloader, self._wedged, self._pushed, lambda: self._fetcher
        )

    def state(self) -> DaemonState:
        return self._state

    def start(self) -> None:
        loaded = self._reloader.loaded
        self._accept(loaded)()
        facts = {
            "version": __version__,
            "name": loaded.settings.name,
            "applying": self._store.applying,
        }
        log.info("started", extra={"facts": facts})
        for loop in (self._fetcher.loop, self._loop, self._reporting.commit_status.loop):
            loop.start()

    def supervise(self) -> None:
        """Restarts threads, and reports those that fail. Call it about once a second."""
        threads.retry()
        faults = {it.name: failure for it in self._loops() if (failure := it.failure)}
        if (faults := faults | threads.down()) != self._thread_faults:
            self._thread_faults = faults
            self._loop.wake()

    def stop(self) -> None:
        """Finishes each recreate that has begun, and waits briefly for other requests."""
        began = time.monotonic()
        self._loop.stop()
        if self._rollout:
            self._rollout.loop.stop()
        for worker in self._workers.workers():
            worker.loop.stop()
        self._fetcher.stop()
        self._reloader.stop()
        for worker in self._workers.workers():
            if worker.is_reconciling:
                worker.loop.join(began + _WRITES_MAY_FINISH_SECONDS)
        # The other replicas need not wait for a recreate, except on its cluster.
        leaving = [_in_background(self._coordinator.leave)] if self._coordinator else []
        if recreate.in_progress():
            log.info("finishing a recreate before stopping")
            recreate.await_all()
        until = time.monotonic() + _LAST_MESSAGES_SECONDS
        leaving += (_in_background(self._listeners.stop), self._fetcher.loop)
        self._reporting.notifier.flush(until)
        for loop in (*leaving, *(worker.loop for worker in self._workers.workers())):
            loop.join(until)
        self._reporting.notifier.flush(until)  # What the last passes have added.
        log.info("stopped")

    def _accept(self, loaded: LoadedConfig) -> Callable[[], None]:
        settings, old = loaded.settings, self._state.settings
        fixed = ("high_availability", "name") if self._coordinator else ("high_availability",)
        for field in fixed:
            if self._store.applying and getattr(settings, field) != getattr(old, field):
                raise ConfigError(f"{field}: with Leases, a change of this needs a restart")
        if self._coordinator and (own := settings.high_availability):
            access = next(it.access for it in loaded.listed if it.name == own.cluster)
            if access and access.server != self._coordinator.api.server:
                raise ConfigError("high_availability.cluster: a new address needs a restart")
        self._state.refuse_losing_rollout(settings)
        if not settings.discovery:  # With discovery, a cluster of that name may yet appear.
            assemble(settings, loaded.listed, [], {}).choose(self._names, self._selector)
        fetcher = self._fetcher
        if not fetcher.serves(settings.source):
            fetcher = Fetcher(settings.source, self._fetched, self._replicas_commits)
        switch_listeners = self._listeners.prepare(settings)

        def switch() -> None:
            if fetcher is not self._fetcher:
                # First stop the passes, which would find the old source's files unreadable.
                self._state = DaemonState(settings, self._state.fleet, self._state.chosen)
                self._fetcher.stop()
                self._fetcher = fetcher
                fetcher.loop.start()
            fetcher.follow(settings.source)
            switch_listeners()

        return switch

    def _step(self) -> float:
        self._reloader.refresh(self._accept)
        loaded, old = self._reloader.loaded, self._state
        # Read first, so that no wave is at a commit that is newer than the catalog's.
        staging = self._rollout.latest if self._rollout else None
        self._state = state = self._staged(self._next_state(loaded, old), loaded, staging)
        if state.fleet is not old.fleet:
            self._follow_fleet(state, old)
        if state.revision and state.revision != old.revision:
            self._store.note_revision(state.revision)
            log.info("fetched", extra={"facts": {"revision": state.revision}})
        settled = self._loop.stopping.is_set() or self._follow_workers(state, old)
        self._publish_problems(state)
        return self._reloader.due_in if settled else 0.1

    def _next_state(self, loaded: LoadedConfig, old: DaemonState) -> DaemonState:
        fleet = self._discovery.fleet(loaded)
        state = replace(old, settings=loaded.settings, fleet=fleet)
        if fleet is not old.fleet:
            chosen = fleet.matching(self._names, self._selector)
            state = replace(state, chosen=tuple(cluster.name for cluster in chosen))
        if (fetched := self._fetcher.latest) is None:
            return DaemonState(state.settings, fleet, state.chosen)
        catalog, attempts = old.catalog, self._fetcher.attempts
        if (
            catalog is None
            or catalog.snapshot is not fetched.snapshot
            or self._loader is not loaded.loader
            # Deletions trust what other clusters planned from the same catalog.
            or (fleet is not old.fleet and has_changed_a_cluster(old.fleet, fleet))
            # A key service may be back, even while git is not.
            or (attempts != self._attempts and catalog.worth_rereading)
        ):
            self._loader, catalog = loaded.loader, loaded.loader.catalog(fetched.snapshot)
        self._attempts = attempts
        return replace(state, catalog=catalog, fetch_began=fetched.began)

    def _staged(
        self, state: DaemonState, loaded: LoadedConfig, staging: Staging | None
    ) -> DaemonState:
        """Passes the state to the rollout, and adds the rollout's latest decision to it."""
        if not state.settings.rollout:
            if self._rollout:
                self._rollout.loop.stop()
                self._rollout = self._fetcher.wanted = self._fetcher.revisions = None
            return replace(state, staging=None)
        from reconciler.daemon.rollout.controller import (
            RolloutController,
            RolloutHooks,
            RolloutInputs,
        )

        inputs, services = RolloutInputs(state, loaded.loader, self._fetcher), self._services
        if self._rollout is None:
            hooks = RolloutHooks(
                self._loop.wake, self._is_leader, self._store.latest, self._replicas_commits
            )
            self._rollout = RolloutController(
                inputs, services.options, services.pool, services.agent, hooks
            )
        self._rollout.follow(inputs)
        began = min(state.fetch_began, staging.fetch_began if staging else float("-inf"))
        return replace(state, staging=staging, fetch_began=began)

    def _follow_fleet(self, state: DaemonState, old: DaemonState) -> None:
        self._fleet_state.sources.follow(state.fleet)
        if not self._coordinator or not (own := state.settings.high_availability):
            return
        if access := state.fleet.clusters[own.cluster].access:
            self._coordinator.api.use(access)
        # Another replica's cluster may be one of ours under a second name.
        duplicates, before = self._fleet_state.duplicates, old.fleet.clusters
        clusters = (state.fleet.clusters[name] for name in state.chosen)
        fresh = [
            it
            for it in clusters
            if it.state is ClusterState.OK
            and (it.name not in before or before[it.name].place != it.place)
        ]
        for cluster in fresh:
            duplicates.expect(cluster.name)
        ask = partial(duplicates.ask, timeout=state.settings.request_timeout)
        threads.start("identify", partial(self._services.pool.map, ask, fresh))

    def _follow_workers(self, state: DaemonState, old: DaemonState) -> bool:
        owned_since: Mapping[str, float] = dict.fromkeys(state.chosen, self._started)
        if coordinator := self._coordinator:
            latest, can_fetch = self._fetcher.latest, self._fetcher.failure is None
            committed = latest.committed if latest else 0
            coordinator.note_source(
                state.revision, committed, state.fetch_began, can_fetch=can_fetch
            )
            if state.catalog:
                coordinator.serve(state.chosen, is_whole=state.fleet.is_whole)
            owned_since = {
                name: since
                for name, since in coordinator.owned_since.items()
                if name in owned_since
            }
        pacing.fit_to(len(owned_since))
        known = set(self._workers.workers())
        settled = self._workers.follow(
            owned_since, self._services, coordinator.may_write if coordinator else lambda *_: True
        )
        for worker in self._workers.workers():
            if worker not in known and worker.since > max(self._started, state.fetch_began):
                self._fetch_now()
            if (
                state.catalog_for(worker.name) is not old.catalog_for(worker.name)
                or state.why_pending(worker.name) != old.why_pending(worker.name)
                or state.rollbacks.get(worker.name) != old.rollbacks.get(worker.name)
                or state.fleet.clusters.get(worker.name) != old.fleet.clusters.get(worker.name)
                or old.fetch_began < worker.since <= state.fetch_began
            ):
                worker.loop.wake()
        return settled

    def _publish_problems(self, state: DaemonState) -> None:
        messages = (
            self._reloader.problem,
            self._fetcher.failure,
            self._coordinator and self._coordinator.problem,
            *(
                f'the thread "{name}" failed, and is tried again: {reason}'
                for name, reason in self._thread_faults.items()
            ),
        )
        own = tuple(Problem(None, message) for message in messages if message)
        self._store.problems = own + (state.staging.assignment.problems if state.staging else ())
        if self._is_leader() and (state.staging or not state.settings.rollout):
            self._reporting.publisher.publish_waves(state.rollout)
        self._metrics.config_is_valid = not self._reloader.problem
        self._store.warnings = self._reloader.loaded.warnings
        self._reporting.publisher.publish_problems(
            None,
            self._store.problems + state.fleet.problems,
            self._store.warnings + state.fleet.warnings,
        )
        self._reporting.commit_status.wake()

    def _fetched(self, succeeded: bool) -> None:
        self._metrics.count("fetches", "success" if succeeded else "failure")
        self._metrics.source_is_up = succeeded
        if latest := self._fetcher.latest:
            self._metrics.last_fetch = latest.time
        self._loop.wake()

    def _fetch_now(self) -> None:
        self._fetcher.loop.wake()

    def _pushed(self) -> None:
        self._fetch_now()
        if self._coordinator:
            self._coordinator.heartbeat.announce_push()

    def _join_replicas(self, loaded: LoadedConfig) -> ShardCoordinator | None:
        if (own := loaded.settings.high_availability) is None:
            return None
        host = next(cluster for cluster in loaded.listed if cluster.name == own.cluster)
        hooks = Hooks(self._loop.wake, self._fetch_now, self._workers.is_writing)
        try:
            coordinator = ShardCoordinator(loaded.settings, own, host, hooks)
        except Unreachable as error:
            raise ConfigError(f"high_availability.cluster: {error}") from None
        self._store.from_replicas = coordinator.shared_status.read
        self._reporting.publisher.on_report.append(coordinator.shared_status.post)
        return coordinator

    def _is_leader(self) -> bool:
        return self._coordinator is None or self._coordinator.is_leader

    def _replicas_commits(self) -> Mapping[str, Lease]:
        return self._coordinator.peers.commits if self._coordinator else {}

    def _loops(self) -> list[Loop]:
        loops = [self._loop, *(worker.loop for worker in self._workers.workers())]
        loops += [self._rollout.loop] if self._rollout else []
        loops += (watcher.loop for watcher in self._discovery.all())
        loops += (
            [self._coordinator.loop, self._coordinator.heartbeat.loop] if self._coordinator else []
        )
        return loops

    def _wedged(self) -> list[str]:
        """Every request and subprocess has a timeout, so no step should take this long."""
        longest = 2 * self._state.pass_deadline
        wedged = [*threads.down(), *(it.name for it in self._loops() if it.is_wedged(longest))]
        fetcher = self._fetcher
        return wedged + [fetcher.loop.name] * fetcher.loop.is_wedged(
            longest + fetcher.settings.timeout
        )


def _in_background(task: Callable[[], None]) -> Loop:
    """Runs `task` once, in a thread that the caller need not wait for."""
    loop = Loop("stopping", lambda: None, cleanup=task)
    loop.stop()
    loop.start()
    return loop
