"""Tracks which replicas are alive, through one Lease each. We may write only while ours is valid.

The others expire ours once they have seen it unchanged for its whole duration, by their own clocks,
and only if it is still unchanged. We stop writing well before that. No clocks need to agree.
"""

import logging
import os
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from reconciler.cluster.errors import ClusterError, Refused, explain
from reconciler.cluster.leases import Lease, Leases, Notice
from reconciler.daemon.loop import Loop
from reconciler.source.refs import FULL_ID

_RENEWALS = 7  # In one duration.
_WRITING_SHARE = 4 / 7  # Of the duration. The rest is for requests in flight to land.
_MOST_LAG = 1.5 / _RENEWALS  # Of the duration. A watch that is further behind has stalled.
_RETRY_SECONDS = 1.0

log = logging.getLogger(__name__)


def _now() -> float:
    """Unlike the monotonic clock, this one goes on while the machine sleeps."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def process_name() -> str:
    return f"{socket.gethostname()[:63]}-{os.getpid()}"


def _new_name() -> str:
    """Returns a name that was never used, so that no old claim becomes valid again."""
    return f"{process_name()}-{os.urandom(3).hex()}"


class Heartbeat:
    """Renews this replica's Lease.

    Writes are allowed only after our watch delivers that renewal, which proves that we have seen
    all earlier Lease changes.
    """

    def __init__(self, leases: Leases, duration: float, on_renewal: Callable[[], None]) -> None:
        self.failure: str | None = None
        self.cannot_list = False
        self.notice = Notice()
        self.confirmed_since = 0.0  # Without a break, on the monotonic clock.
        self._leases, self._duration, self._on_renewal = leases, duration, on_renewal
        self._name = _new_name()
        self._lease: Lease | None = None
        self._shown = float("-inf")  # When the last confirmed renewal started.
        self._pushes = 0
        self.loop = Loop("lease", self._renew)

    @property
    def identity(self) -> str | None:
        return lease.replica if (lease := self._lease) else None

    def is_confirmed(self) -> bool:
        return _now() < self._shown + self._duration * _WRITING_SHARE

    def is_ahead_of_watch(self) -> bool:
        lease = self._lease
        return lease is not None and lease.beat / 1000 - self._shown > self._duration * _MOST_LAG

    def confirm(self, seen: Lease) -> None:
        """Confirms a renewal. `seen` is our Lease in a list that we have already processed."""
        if not self.is_confirmed():
            self.confirmed_since = time.monotonic()
        if (began := seen.beat / 1000) <= _now():
            self._shown = max(self._shown, began)

    def announce_push(self) -> None:
        self._pushes += 1
        self.loop.wake()

    def announce_source(self, revision: str, committed: int, can_fetch: bool) -> None:
        if (notice := Notice(0, revision, can_fetch, committed)) != self.notice:
            self.notice = notice
            self.loop.wake()

    def resign(self) -> None:
        """Ends our Lease, which releases all our clusters at once."""
        if lease := self._lease:
            with suppress(ClusterError):
                self._leases.resign(lease, self.notice._replace(pushes=self._pushes))

    def _renew(self) -> float:
        if self.cannot_list and not self.is_confirmed():  # We cannot write, so let our clusters go.
            self._on_renewal()
            return self._duration / _RENEWALS
        began, notice = _now(), self.notice._replace(pushes=self._pushes)
        try:
            if self._lease:
                self._lease = self._leases.renew(self._lease.name, int(began * 1000), notice)
            else:
                self._lease = self._leases.join(self._name, int(began * 1000), notice)
                log.info("joined the replicas", extra={"facts": {"replica": self._name}})
            is_over, self.failure = self._lease.holder != self._lease.replica, None
        except ClusterError as error:
            is_over = bool(self._lease) and isinstance(error, Refused) and error.is_missing
            self.failure = f"our Lease cannot be renewed, so nothing is written: {explain(error)}"
        if is_over and not self.loop.stopping.is_set():
            log.warning("this replica's Lease has expired; other replicas take over its clusters")
            self._lease, self._name = None, _new_name()
        self._on_renewal()
        return 0 if is_over else max(0, began + self._duration / _RENEWALS - _now())


class _Observation(NamedTuple):
    lease: Lease
    since: float  # When it was first seen at this version.


class Peers:
    """Reads the other replicas' Leases, and expires those that are no longer renewed."""

    def __init__(
        self, leases: Leases, heartbeat: Heartbeat, duration: float, on_push: Callable[[], None]
    ) -> None:
        self._leases, self._heartbeat, self._duration = leases, heartbeat, duration
        self.commits: Mapping[str, Lease] = {}  # What they last fetched, each with a Lease.
        self._on_push = on_push
        self._observations: dict[str, _Observation] = {}

    def living(self) -> dict[str, Lease]:
        """Returns the live replicas, including this one, oldest first."""
        leases = (it.lease for it in self._observations.values() if it.lease.holder)
        return {it.replica: it for it in sorted(leases, key=lambda it: (it.acquired, it.replica))}

    def has_ended(self, replica: str) -> bool:
        return replica in self._observations and not self._observations[replica].lease.holder

    def update(self, leases: Mapping[str, Lease]) -> None:
        now, before, self._observations = time.monotonic(), self._observations, {}
        self.commits = {
            it.notice.revision: it
            for name, it in leases.items()
            if name != self._heartbeat.identity and FULL_ID.fullmatch(it.notice.revision)
        }
        for name, lease in leases.items():
            old = before.get(name)
            same = old and old.lease.version == lease.version
            self._observations[name] = old if old and same else _Observation(lease, now)
            previous, current = old.lease.notice if old else Notice(), lease.notice
            has_new_commit = current.revision not in (
                previous.revision,
                self._heartbeat.notice.revision,
            )
            if name != self._heartbeat.identity and (
                has_new_commit or current.pushes != previous.pushes
            ):
                self._on_push()

    def expire(self, claimants: set[str]) -> float:
        """Ends expired Leases, and later deletes unused ones. Returns seconds to the next check."""
        due = self._duration
        for name, (lease, seen_at) in self._observations.items():
            # While we cannot fetch, an ended Lease may be all that tells of a newer commit.
            is_needed = name in claimants or not self._heartbeat.notice.can_fetch
            if name == self._heartbeat.identity or (not lease.holder and is_needed):
                continue
            # While we were cut off, they may have been too, and must get their chance to renew.
            since = max(seen_at, self._heartbeat.confirmed_since)
            left = since + max(lease.seconds, self._duration) - time.monotonic()
            due = min(due, left if left > 0 else _RETRY_SECONDS)
            with suppress(ClusterError):  # A conflict means that it was renewed or already ended.
                if left <= 0 and lease.holder:
                    self._leases.end(lease)
                    log.info("a replica's Lease has expired", extra={"facts": {"replica": name}})
                    due = 0
                elif left <= 0:
                    self._leases.delete(lease)
        return due
