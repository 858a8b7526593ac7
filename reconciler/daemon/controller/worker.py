"""One cluster's thread. Whatever wakes it, it reconciles the newest commit with what is there."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from reconciler.backoff import Backoff, jittered
from reconciler.cluster.errors import ClusterError
from reconciler.daemon.controller.fleet_state import LiveFleetState
from reconciler.daemon.controller.watches import ClusterWatches
from reconciler.daemon.loop import Loop
from reconciler.daemon.notify.events import EventRecorder
from reconciler.daemon.state import DaemonState
from reconciler.daemon.status.publisher import StatusPublisher
from reconciler.engine.cluster_pass import reconcile_cluster, unreachable_report
from reconciler.engine.cluster_state import ClusterCache
from reconciler.engine.context import ReconcileContext, ReconcileOptions
from reconciler.engine.fleet import Cluster
from reconciler.engine.pool import Pool
from reconciler.model.change import TROUBLES, Action
from reconciler.model.identity import SecretId
from reconciler.model.report import ClusterReport, ClusterState
from reconciler.plan.memory import Plan

_POLL_SECONDS = 15.0
_REST_AFTER_FAILURE = 1.0
_HEAD_START_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class Services:
    """What all workers share."""

    world: Callable[[], DaemonState]
    intent: ReconcileOptions
    pool: Pool
    neighbourhood: LiveFleetState
    herald: StatusPublisher
    agent: str  # Tells replicas apart in an audit log.


class Worker:
    def __init__(
        self, name: str, services: Services, since: float, holds_lease: Callable[[], bool]
    ) -> None:
        """It acts only on a fetch that began after `since`: an older commit could undo a newer."""
        self.name, self.since = name, since
        self._services, self._holds_lease = services, holds_lease
        self._session: ClusterCache | None = None
        self._basis: object = None  # What the session was built on.
        self._lookouts: ClusterWatches | None = None
        self._events = EventRecorder(name)
        self._last = ClusterReport(name, ClusterState.PENDING)
        self._incarnation = ""
        self._pass: tuple[DaemonState, float] | None = None  # The one under way, with its deadline.
        # By the cluster's place. Nothing on the cluster says this, so it must outlast a session.
        self._moved_away: tuple[object, set[SecretId]] = (None, set())
        self._was_cut_short = False
        self._backoff = Backoff(1, 60)
        self._reconnect = Backoff(0.5, 15)
        self._lost: tuple[Cluster, float] | None = None  # Not reached, and when to try again.
        self._catalog: object = None
        self.loop = Loop(f"cluster {name}", self._step, self._close)
        services.neighbourhood.roll_call.expect(name)
        services.neighbourhood.arrive(name)

    @property
    def is_reconciling(self) -> bool:
        return self._pass is not None

    def _may_write(self) -> bool:
        world = self._services.world()
        begun_in, deadline = self._pass or (world, float("inf"))
        member, session = world.fleet.members.get(self.name), self._session
        return (
            not self.loop.stopping.is_set()
            and time.monotonic() < deadline
            and self._holds_lease()
            # A newer commit ends a pass, but not two in a row: a stream of them would starve it.
            and (world.revision == begun_in.revision or self._was_cut_short)
            # A pause, or a change of the config, takes effect in the middle of a pass.
            and world.settings is begun_in.settings
            and member is not None
            and session is not None
            and member.state is ClusterState.OK
            and member.target == session.member.target
            and _basis_of(world, member) == self._basis
        )

    def _heed_newer_commits(self) -> None:
        """A newer one may have restored the Secret, and a deletion cannot be taken back."""
        self._was_cut_short = False

    def _step(self) -> float | None:
        world = self._services.world()
        if (member := world.fleet.members.get(self.name)) is None:
            return None
        if member.incarnation != self._incarnation:  # What a namesake had reached says nothing.
            self._incarnation = member.incarnation
            self._last = ClusterReport(self.name, ClusterState.PENDING)
        if member.state is not ClusterState.OK:
            self._disconnect()
            self._services.neighbourhood.roll_call.answer(member, None)
            self._tell(ClusterReport(self.name, member.state, reason=member.reason))
            return None
        if (left := self._until_reconnect(member)) > 0:
            return left
        try:
            session = self._connected(world, member)
        except Exception as error:
            self._disconnect()
            self._services.neighbourhood.roll_call.answer(member, None)
            self._tell(unreachable_report(member, error, None))
            pause = self._reconnect.take()
            self._lost = member, time.monotonic() + pause
            return pause
        self._reconnect.reset()
        world = self._services.world()
        if world.fleet.members.get(self.name) != member:
            return 0
        if world.catalog is None or world.fetch_began < self.since:
            return None
        if world.catalog is not self._catalog:  # The newest commit supersedes retries.
            self._catalog = world.catalog
            self._backoff.reset()
        return self._reconcile(
            session,
            world,
            ReconcileContext(
                world.catalog, world.fleet, self._services.intent, self._services.pool
            ),
        )

    def _until_reconnect(self, member: Cluster) -> float:
        """A commit brings the next try forward, but lets the clusters that are up go first."""
        if self._lost is None or self._lost[0] != member:
            self._lost = None
            return 0
        now = time.monotonic()
        self._lost = member, min(self._lost[1], now + _HEAD_START_SECONDS)
        return self._lost[1] - now

    def _reconcile(
        self, session: ClusterCache, world: DaemonState, run: ReconcileContext
    ) -> float | None:
        began, progress = time.monotonic(), (session.revision, session.last_success)
        self._pass = world, began + world.pass_deadline
        try:
            report = reconcile_cluster(session, run, self._services.neighbourhood)
            cut_short = not self._may_write()
        finally:
            self._pass = None
        self._services.herald.metrics.count_pass(report, time.monotonic() - began)
        self._was_cut_short = cut_short
        if cut_short:  # What it did is news; what it was kept from doing is no failure.
            session.revision, session.last_success = progress
            self._events.record(self._services.herald.tell_writes(report), session)
            return 1
        self._tell(report)
        if report.state is ClusterState.UNREACHABLE:
            self._services.neighbourhood.depart(self.name)
        polls = not (self._lookouts and self._lookouts.follow(session.interests))
        actions = {change.action for change in report.secrets}
        if Action.FAILED in actions and self._services.world().catalog is run.catalog:
            # A failing write can cause the very event that would set off the next one.
            self.loop.stopping.wait(min(_REST_AFTER_FAILURE, 10 * (time.monotonic() - began)))
        if report.state is not ClusterState.OK or actions & TROUBLES:
            return min(self._backoff.take(), _POLL_SECONDS) if polls else self._backoff.take()
        self._backoff.reset()
        return jittered(_POLL_SECONDS) if polls else None

    def _connected(self, world: DaemonState, member: Cluster) -> ClusterCache:
        if self._session and _basis_of(world, member) != self._basis:
            self._disconnect()
        if (session := self._session) is None:
            session = ClusterCache(member, world.settings, self._may_write, self._services.agent)
            session.before_deletion = self._heed_newer_commits
            self._session, self._basis = session, _basis_of(world, member)
            if self._moved_away[0] != member.place:
                self._moved_away = member.place, set()
            session.inventory.moved_away = self._moved_away[1]
            self._identify(session)
            session.inventory.relist()
            self._lookouts = ClusterWatches(session, self.loop.wake, world.settings.resync_interval)
            return session
        if member.target != session.member.target:
            session.plan, session.steps = Plan(), {}
        session.member = member
        if member.access:
            session.api.use(member.access)
        if self._last.state is ClusterState.UNREACHABLE and not session.inventory.is_broken():
            with suppress(ClusterError):  # Another cluster may have come up at its address.
                self._identify(session)
        return session

    def _identify(self, session: ClusterCache) -> None:
        session.identify()
        self._services.neighbourhood.roll_call.answer(session.member, session.uid)

    def _tell(self, report: ClusterReport) -> None:
        self._last = report = replace(
            report,
            revision=report.revision or self._last.revision,
            last_success=report.last_success or self._last.last_success,
        )
        if self.loop.stopping.is_set():
            return
        news = self._services.herald.tell(report)
        if self._session and self._services.intent.apply:
            self._events.record(news, self._session)

    def _disconnect(self) -> None:
        if self._lookouts:
            self._lookouts.stop()
        if self._session:
            self._session.close()
        self._session = self._lookouts = self._basis = None
        self._services.neighbourhood.depart(self.name)

    def _close(self) -> None:
        self._disconnect()
        self._services.neighbourhood.sources.forget(self.name)


def _basis_of(world: DaemonState, member: Cluster) -> object:
    settings = world.settings
    return member.place, settings.name, settings.request_timeout, settings.resync_interval
