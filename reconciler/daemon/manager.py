"""The daemon: keeps its threads equal to the config, and hands each new commit to the workers.

It is level-triggered. A push, a poll, a watch event or a timer only wakes a loop, which then works
from the newest state.
"""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from reconciler import __version__
from reconciler.cluster.errors import Unreachable
from reconciler.config.load import Config
from reconciler.daemon.controller.fleet_state import LiveFleetState
from reconciler.daemon.controller.worker import Services
from reconciler.daemon.controller.workers import WorkerSet
from reconciler.daemon.loop import Loop
from reconciler.daemon.notify.commit_status import CommitStatus
from reconciler.daemon.notify.notifier import Notifier
from reconciler.daemon.server.listeners import Listeners
from reconciler.daemon.server.status import StatusApp
from reconciler.daemon.server.webhook import webhook_app
from reconciler.daemon.sharding.coordinator import Hooks, ShardCoordinator
from reconciler.daemon.sharding.membership import process_name
from reconciler.daemon.state import DaemonState
from reconciler.daemon.status.metrics import Metrics
from reconciler.daemon.status.publisher import StatusPublisher
from reconciler.daemon.status.store import StatusStore
from reconciler.daemon.watchers.config import LoadedConfig, Reloader
from reconciler.daemon.watchers.discovery import FleetWatcher
from reconciler.daemon.watchers.git import Fetcher
from reconciler.engine.context import ReconcileOptions
from reconciler.engine.fleet import Fleet, assemble
from reconciler.engine.pool import Pool
from reconciler.model.errors import ConfigError, Problem
from reconciler.model.report import ClusterState
from reconciler.model.selector import Selector

_WRITES_MAY_FINISH_SECONDS = 3.0
_STOPPED_WITHIN_SECONDS = 4.2

log = logging.getLogger(__name__)


class Daemon:
    def __init__(
        self,
        load: Callable[[], Config],
        intent: ReconcileOptions,
        names: Sequence[str],
        selector: Selector | None,
    ) -> None:
        self._names, self._selector = names, selector
        self._started = time.monotonic()
        self._loop = Loop("supervisor", self._step)
        self._reloader = Reloader(load, self._loop.wake)
        setup = self._reloader.setup
        self._world = DaemonState(setup.settings, Fleet({}))
        self._library, self._attempts = setup.library, 0  # What the catalog was last made after.
        self._board = StatusStore(self.world, applying=intent.apply)
        self._metrics = Metrics(self._board, self.world)
        count_sent = partial(self._metrics.count, "notifications")
        self._notifier = Notifier(self.world, count_sent)
        self._herald = StatusPublisher(self._board, self._metrics, self._notifier)
        self._crew = WorkerSet()
        self._neighbourhood = LiveFleetState(self._crew.wake)
        self._services = Services(
            self.world, intent, Pool(), self._neighbourhood, self._herald, process_name()
        )
        self._scouts = FleetWatcher(self._loop.wake)
        self._fetcher = Fetcher(setup.settings.source, self._fetched)
        self._replicas = self._join_replicas(setup) if intent.apply else None
        self._commit_status = CommitStatus(self.world, self._board, self._is_leader, count_sent)
        self._herald.listeners.append(lambda _: self._wake_commit_status())
        status = StatusApp(
            self._board,
            self._metrics,
            token=lambda: self._reloader.setup.token,
            wedged=self._wedged,
            is_ready=lambda: self._world.catalog is not None,
        )
        webhook = webhook_app(
            lambda: self._reloader.setup.webhook_secret,
            self._pushed,
            partial(self._metrics.count, "webhooks"),
        )
        self._listeners = Listeners({"server": status, "webhook": webhook})

    def world(self) -> DaemonState:
        return self._world

    def start(self) -> None:
        setup = self._reloader.setup
        self._accept(setup)()
        facts = {
            "version": __version__,
            "name": setup.settings.name,
            "applying": self._board.applying,
        }
        log.info("started", extra={"facts": facts})
        for loop in (self._fetcher.loop, self._loop, self._commit_status.loop):
            loop.start()

    def stop(self) -> None:
        """Lets the writes in flight finish. Threads that hang on the network are left behind."""
        began = time.monotonic()
        self._loop.stop()
        for worker in self._crew.workers():
            worker.loop.stop()
        self._fetcher.stop()
        self._reloader.stop()
        for worker in self._crew.workers():
            if worker.is_reconciling:
                worker.loop.join(began + _WRITES_MAY_FINISH_SECONDS)
        until = began + _STOPPED_WITHIN_SECONDS
        chores: list[Callable[[], None]] = [
            self._listeners.stop,
            partial(self._notifier.flush, until),
        ]
        chores += [
            partial(self._fetcher.loop.join, until),
            *([self._replicas.leave] if self._replicas else []),
        ]
        threads = [threading.Thread(target=chore, daemon=True) for chore in chores]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0, until - time.monotonic()))
        log.info("stopped")

    def _accept(self, setup: LoadedConfig) -> Callable[[], None]:
        settings, old = setup.settings, self._world.settings
        fixed = ("high_availability", "name") if self._replicas else ("high_availability",)
        for field in fixed:
            if self._board.applying and getattr(settings, field) != getattr(old, field):
                raise ConfigError(f"{field}: with Leases, a change of this needs a restart")
        if self._replicas and (own := settings.high_availability):
            access = next(it.access for it in setup.listed if it.name == own.cluster)
            if access and access.server != self._replicas.api.server:
                raise ConfigError("high_availability.cluster: a new address needs a restart")
        if not settings.discovery:  # With discovery, a cluster of that name may yet appear.
            assemble(settings, setup.listed, [], {}).choose(self._names, self._selector)
        fetcher = self._fetcher
        if not fetcher.serves(settings.source):
            fetcher = Fetcher(settings.source, self._fetched)
        switch_listeners = self._listeners.prepare(settings)

        def switch() -> None:
            if fetcher is not self._fetcher:
                # First stop the passes, which would find the old source's files unreadable.
                self._world = DaemonState(settings, self._world.fleet, self._world.chosen)
                self._fetcher.stop()
                self._fetcher = fetcher
                fetcher.loop.start()
            fetcher.follow(settings.source)
            switch_listeners()

        return switch

    def _step(self) -> float:
        self._reloader.refresh(self._accept)
        setup, old = self._reloader.setup, self._world
        self._world = world = self._next_world(setup, old)
        if world.fleet is not old.fleet:
            self._follow_fleet(world, old)
        if world.revision and world.revision != old.revision:
            self._board.note_revision(world.revision)
            log.info("fetched", extra={"facts": {"revision": world.revision}})
        settled = self._loop.stopping.is_set() or self._follow_crew(world, old)
        self._tell_problems(world)
        return self._reloader.due_in if settled else 0.1

    def _next_world(self, setup: LoadedConfig, old: DaemonState) -> DaemonState:
        fleet = self._scouts.fleet(setup)
        world = replace(old, settings=setup.settings, fleet=fleet)
        if fleet is not old.fleet:
            chosen = fleet.matching(self._names, self._selector)
            world = replace(world, chosen=tuple(member.name for member in chosen))
        if (fetched := self._fetcher.latest) is None:
            return DaemonState(world.settings, fleet, world.chosen)
        catalog, attempts = old.catalog, self._fetcher.attempts
        if (
            catalog is None
            or catalog.snapshot is not fetched.snapshot
            or self._library is not setup.library
            # Deletions trust what other clusters planned from the same catalog.
            or (fleet is not old.fleet and _has_changed_a_member(old.fleet, fleet))
            # A key service may be back, even while git is not.
            or (attempts != self._attempts and catalog.worth_rereading)
        ):
            self._library, catalog = setup.library, setup.library.catalog(fetched.snapshot)
        self._attempts = attempts
        return replace(world, catalog=catalog, fetch_began=fetched.began)

    def _follow_fleet(self, world: DaemonState, old: DaemonState) -> None:
        self._neighbourhood.sources.follow(world.fleet)
        if not self._replicas or not (own := world.settings.high_availability):
            return
        if access := world.fleet.members[own.cluster].access:
            self._replicas.api.use(access)
        # Another replica's cluster may be one of ours under a second name.
        roll_call, before = self._neighbourhood.roll_call, old.fleet.members
        members = (world.fleet.members[name] for name in world.chosen)
        fresh = [
            it
            for it in members
            if it.state is ClusterState.OK
            and (it.name not in before or before[it.name].place != it.place)
        ]
        for member in fresh:
            roll_call.expect(member.name)
        ask = partial(roll_call.ask, timeout=world.settings.request_timeout)
        threading.Thread(target=self._services.pool.map, args=(ask, fresh), daemon=True).start()

    def _follow_crew(self, world: DaemonState, old: DaemonState) -> bool:
        tenures: Mapping[str, float] = dict.fromkeys(world.chosen, self._started)
        if replicas := self._replicas:
            can_fetch = self._fetcher.failure is None
            replicas.note_source(world.revision, world.fetch_began, can_fetch=can_fetch)
            if world.catalog:
                replicas.serve(world.chosen, is_whole=world.fleet.is_whole)
            tenures = {name: since for name, since in replicas.tenures.items() if name in tenures}
        known = set(self._crew.workers())
        settled = self._crew.follow(
            tenures, self._services, replicas.may_write if replicas else lambda *_: True
        )
        for worker in self._crew.workers():
            if worker not in known and worker.since > max(self._started, world.fetch_began):
                self._fetch_now()
            if (
                world.generation != old.generation
                or world.fleet.members.get(worker.name) != old.fleet.members.get(worker.name)
                or old.fetch_began < worker.since <= world.fetch_began
            ):
                worker.loop.wake()
        return settled

    def _tell_problems(self, world: DaemonState) -> None:
        messages = (
            self._reloader.problem,
            self._fetcher.failure,
            self._replicas and self._replicas.problem,
        )
        self._board.problems = tuple(Problem(None, message) for message in messages if message)
        self._metrics.config_is_valid = not self._reloader.problem
        self._board.warnings = self._reloader.setup.warnings
        self._herald.tell_problems(
            None,
            self._board.problems + world.fleet.problems,
            self._board.warnings + world.fleet.warnings,
        )
        self._wake_commit_status()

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
        if self._replicas:
            self._replicas.presence.announce_push()

    def _join_replicas(self, setup: LoadedConfig) -> ShardCoordinator | None:
        if (own := setup.settings.high_availability) is None:
            return None
        host = next(member for member in setup.listed if member.name == own.cluster)
        hooks = Hooks(self._loop.wake, self._fetch_now, self._crew.is_writing)
        try:
            replicas = ShardCoordinator(setup.settings, own, host, hooks)
        except Unreachable as error:
            raise ConfigError(f"high_availability.cluster: {error}") from None
        self._board.from_replicas = replicas.bulletins.read
        self._herald.listeners.append(replicas.bulletins.post)
        return replicas

    def _is_leader(self) -> bool:
        return self._replicas is None or self._replicas.is_leader

    def _wake_commit_status(self) -> None:
        if self._world.settings.commit_status:
            self._commit_status.loop.wake()

    def _wedged(self) -> list[str]:
        """Every request and subprocess has a timeout, so no step should take this long."""
        longest = 2 * self._world.pass_deadline
        loops = [self._loop, *(worker.loop for worker in self._crew.workers())]
        loops += (scout.loop for scout in self._scouts.all())
        loops += [self._replicas.loop, self._replicas.presence.loop] if self._replicas else []
        wedged = [loop.name for loop in loops if loop.is_wedged(longest)]
        fetcher = self._fetcher
        return wedged + [fetcher.loop.name] * fetcher.loop.is_wedged(
            longest + fetcher.settings.timeout
        )


def _has_changed_a_member(before: Fleet, now: Fleet) -> bool:
    pairs = ((before.members.get(name, it), it) for name, it in now.members.items())
    return any((old.target, old.place) != (new.target, new.place) for old, new in pairs)
