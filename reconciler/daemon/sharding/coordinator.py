"""Shares the clusters among replicas, so that each has one writer at a time.

A cluster's Lease names its holder and is not renewed. It is valid until that replica releases it
or the replica's own Lease expires. So traffic grows with the replicas, not with the clusters.
If a Lease is deleted, its holder may still be writing, so the others wait for its full duration.
"""

import logging
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from reconciler.backoff import Backoff
from reconciler.cluster.errors import ClusterError, Refused, explain
from reconciler.cluster.leases import Lease, Leases
from reconciler.config.daemon import HighAvailabilitySettings
from reconciler.config.settings import Settings
from reconciler.daemon.loop import Loop
from reconciler.daemon.sharding.membership import Heartbeat, Peers, process_name
from reconciler.daemon.sharding.shared_status import SharedStatus
from reconciler.engine.fleet import Cluster
from reconciler.engine.pool import Pool

_MOST_AT_ONCE = 64  # Leases changed in one step, so that our renewals are confirmed in between.

log = logging.getLogger(__name__)


class Hooks(NamedTuple):
    on_change: Callable[[], None]  # Of our clusters, our problem, or another replica's report.
    on_push: Callable[[], None]
    is_writing: Callable[[str], bool]


def quota(rank: int, sharers: int, clusters: int) -> int:
    """Returns an even share. The oldest replicas get the remainder, so fewer clusters move."""
    share, odd = divmod(clusters, sharers)
    return share + (rank < odd)


class ShardCoordinator:
    def __init__(
        self, settings: Settings, own: HighAvailabilitySettings, host: Cluster, hooks: Hooks
    ) -> None:
        self.owned_since: Mapping[str, float] = {}  # Since when each cluster is ours.
        self.problem: str | None = None
        self.api = host.connect(own.lease_duration / 5, lambda: True, process_name())
        self._settings, self._duration, self._hooks = settings, own.lease_duration, hooks
        self._leases = Leases(self.api, own.namespace, settings.name, own.lease_duration)
        self._clusters: frozenset[str] | None = None
        self._is_whole = self._is_oldest = False
        self._fetch_began = float("-inf")
        self._owner: str | None = None  # The identity that `owned_since` belongs to.
        self._claims: Mapping[str, Lease] = {}
        self._waited_out_at: dict[tuple[str, str], float] = {}  # By cluster and lost holder.
        self._refusal: ClusterError | None = None  # Of the last change to a cluster's Lease.
        self._retry = Backoff(0.1, own.lease_duration / 7)
        self._pool = Pool()  # Our own, so that slow clusters cannot delay a takeover.
        self.loop = Loop("replicas", self._step)
        self.heartbeat = Heartbeat(self._leases, own.lease_duration, self.loop.wake)
        self.peers = Peers(self._leases, self.heartbeat, own.lease_duration, hooks.on_push)
        self.shared_status = SharedStatus(self._leases, self._holds, hooks.on_change)

    @property
    def is_leader(self) -> bool:
        """Whether this replica sets commit statuses. Only one does."""
        return self._is_oldest and self.heartbeat.is_confirmed()

    def serve(self, clusters: Collection[str], *, is_whole: bool) -> None:
        """Sets the clusters to share. The first call joins the group, so be ready to reconcile."""
        before, self._clusters, self._is_whole = self._clusters, frozenset(clusters), is_whole
        if before is None:
            for loop in (self.heartbeat.loop, self.loop, self.shared_status.loop):
                loop.start()
        elif before != self._clusters:
            self.loop.wake()

    def note_source(
        self, revision: str | None, committed: int, fetch_began: float, *, can_fetch: bool
    ) -> None:
        """`fetch_began` is when the last successful fetch started."""
        self._fetch_began = fetch_began
        self.heartbeat.announce_source(revision or "", committed, can_fetch)

    def may_write(self, cluster: str, since: float) -> bool:
        # In this order: lost clusters are dropped before the next renewal is confirmed.
        return (
            self.heartbeat.is_confirmed()
            and self._owner == self.heartbeat.identity
            and self.owned_since.get(cluster) == since
            and not self.loop.stopping.is_set()
        )

    def leave(self) -> None:
        """Releases our clusters at once, except those with a write in flight."""
        for loop in (self.loop, self.shared_status.loop, self.heartbeat.loop):
            loop.stop()
        me = self.heartbeat.identity
        busy = [
            it
            for it in self._leases.all()
            if it.cluster and it.holder == me and self._hooks.is_writing(it.cluster)
        ]
        with suppress(ClusterError):  # Then our Lease expires.
            # No replica has this name, so the others wait for the Lease's duration.
            self._pool.map(lambda it: self._leases.hand(it.cluster, it, f"{me}-stopping"), busy)
            self.heartbeat.resign()

    def _holds(self, lease: Lease) -> bool:
        return lease.holder == self._owner and lease.cluster in self.owned_since

    def _step(self) -> float:
        before, unseen = (self.problem, self.is_leader), None
        if self.heartbeat.is_ahead_of_watch():
            try:
                self._leases.watch_afresh(self.loop.wake, self._settings.resync_interval)
            except ClusterError as error:
                unseen = f"the Leases cannot be listed, so nothing is written: {explain(error)}"
        self.heartbeat.cannot_list = unseen is not None
        due = self._balance()
        if not self.heartbeat.is_confirmed():
            self.problem = self.heartbeat.failure or unseen
        elif self._refusal:
            self.problem = f"a cluster's Lease cannot be changed: {explain(self._refusal)}"
        else:
            self.problem = None
        if before != (self.problem, self.is_leader):
            self._hooks.on_change()
        return due

    def _balance(self) -> float:
        me, leases = self.heartbeat.identity, self._leases.all()
        self.peers.update({it.replica: it for it in leases if it.replica})
        living = self.peers.living()
        barred = self._follow_claims({it.cluster: it for it in leases if it.cluster}, living, me)
        holders = {name: it.holder for name, it in self._claims.items() if it.holder in living}
        self.shared_status.update(self._claims, holders.keys())
        if me is None or me not in living:
            self._is_oldest = False
            self._set_owned({})
            return self._duration
        kept = self.owned_since if me == self._owner else {}
        self._set_owned({name: it for name, it in kept.items() if holders.get(name) == me})
        self._owner = me
        self.heartbeat.confirm(living[me])
        if not self.heartbeat.is_confirmed():
            return self._duration
        able = [name for name, it in living.items() if it.notice.can_fetch]
        self._is_oldest = me == next(iter(able or living))
        now = time.monotonic()
        return min(
            self.peers.expire({it.holder for it in self._claims.values()}),
            self._share(me, self._allotted(me, living, holders), holders, barred),
            *(at - now for at in self._waited_out_at.values() if at > now),
        )

    def _follow_claims(
        self, claims: Mapping[str, Lease], living: Collection[str], me: str | None
    ) -> set[str]:
        """Returns the clusters that may still be written under a Lease that was deleted."""
        now, before, self._claims = time.monotonic(), self._claims, claims
        lost = [it for it in claims.values() if it.holder not in living]
        lost += (it for name, it in before.items() if name not in claims and it.holder != me)
        old = self._waited_out_at
        waits = {key: at for key, at in old.items() if key[0] not in claims and at > now}
        for lease in lost:
            if lease.holder and not self.peers.has_ended(lease.holder):
                key = lease.cluster, lease.holder
                waits[key] = old.get(key, now + max(lease.seconds, self._duration))
        self._waited_out_at = waits
        return {cluster for (cluster, _), at in waits.items() if at > now}

    def _allotted(
        self, me: str, living: Mapping[str, Lease], holders: Mapping[str, str]
    ) -> tuple[list[str], int]:
        """Returns the clusters that we keep, and how many more we may take."""
        clusters = self._clusters or frozenset()
        ours = sorted(self.owned_since.keys() & clusters)
        able = [name for name, it in living.items() if it.notice.can_fetch]
        if me in able:
            shared = sum(holders.get(name, me) in able for name in clusters)
            room = quota(able.index(me), len(able), shared)
            return ours[:room], max(0, room - len(ours))
        # Without git we can only repair drift, and that only while no other knows a newer commit.
        if any(living[name].notice.revision != living[me].notice.revision for name in able):
            return [], 0
        return [name for name in ours if self.owned_since[name] <= self._fetch_began], 0

    def _share(
        self, me: str, allotted: tuple[list[str], int], holders: Mapping[str, str], barred: set[str]
    ) -> float:
        (kept, room), clusters = allotted, self._clusters or frozenset()
        owned_since = {name: self.owned_since[name] for name in kept}
        self._set_owned(owned_since)
        # These name us, as after a lost reply. Only a new write proves that we hold them.
        loose = {name for name, holder in holders.items() if holder == me} - owned_since.keys()
        # Each replica goes through the free ones in an order of its own, so that few collide.
        free = sorted(
            (clusters - holders.keys() - barred) | (clusters & loose),
            key=lambda name: (name not in loose, hash((me, name))),
        )
        idle = [name for name in loose - set(free[:room]) if not self._hooks.is_writing(name)]
        moves = [*((name, "") for name in idle), *((name, me) for name in free[:room])]
        self._refusal, moves = None, moves[:_MOST_AT_ONCE]
        done = self._pool.map(lambda move: self._hand(*move), moves)
        won = [name for (name, to), is_done in zip(moves, done, strict=True) if to and is_done]
        self._set_owned(owned_since | dict.fromkeys(won, time.monotonic()))
        if self._is_oldest and self._is_whole:
            for name in sorted(self._claims.keys() - holders.keys() - barred - clusters)[:8]:
                with suppress(ClusterError):
                    self._leases.delete(self._claims[name])
        if not any(done) and (moves or loose):
            return self._retry.take()
        self._retry.reset()
        return 0 if moves else self._duration

    def _hand(self, cluster: str, holder: str) -> bool:
        try:
            self._leases.hand(cluster, self._claims.get(cluster), holder)
        except ClusterError as error:
            if isinstance(error, Refused) and not (error.is_conflict or error.is_missing):
                self._refusal = error
            return False
        return True

    def _set_owned(self, owned_since: Mapping[str, float]) -> None:
        if owned_since != self.owned_since:
            facts = {
                "taken": tuple(sorted(owned_since.keys() - self.owned_since.keys())),
                "given_up": tuple(sorted(self.owned_since.keys() - owned_since.keys())),
            }
            self.owned_since = owned_since
            log.info("this replica's clusters have changed", extra={"facts": facts})
            self._hooks.on_change()
