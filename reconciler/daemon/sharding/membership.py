"""Which replicas live: our own Lease, on which our right to write depends, and the others'.

They end ours once they have seen it unchanged for its whole duration, by their own clocks, and
only if it is still unchanged. We stop writing well before that. No clocks need to agree.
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
    """Never an old one again, so that no claim made under that comes back to life."""
    return f"{process_name()}-{os.urandom(3).hex()}"


class Heartbeat:
    """A renewal counts once the watch has shown it, and with it every earlier change of a Lease."""

    def __init__(self, leases: Leases, duration: float, on_renewal: Callable[[], None]) -> None:
        self.failure: str | None = None
        self.is_blind = False  # Whether the Leases cannot be listed.
        self.notice = Notice()
        self.sure_since = 0.0  # Without a break, on the monotonic clock.
        self._leases, self._duration, self._on_renewal = leases, duration, on_renewal
        self._name = _new_name()
        self._lease: Lease | None = None
        self._shown = float("-inf")  # When the last renewal that counts was begun.
        self._pushes = 0
        self.loop = Loop("lease", self._renew)

    @property
    def identity(self) -> str | None:
        return lease.replica if (lease := self._lease) else None

    def is_sure(self) -> bool:
        return _now() < self._shown + self._duration * _WRITING_SHARE

    def is_ahead_of_watch(self) -> bool:
        lease = self._lease
        return lease is not None and lease.beat / 1000 - self._shown > self._duration * _MOST_LAG

    def confirm(self, seen: Lease) -> None:
        """`seen` is our Lease in a view that we have acted on."""
        if not self.is_sure():
            self.sure_since = time.monotonic()
        if (began := seen.beat / 1000) <= _now():
            self._shown = max(self._shown, began)

    def announce_push(self) -> None:
        self._pushes += 1
        self.loop.wake()

    def announce_source(self, revision: str, can_fetch: bool) -> None:
        if (notice := Notice(0, revision, can_fetch)) != self.notice:
            self.notice = notice
            self.loop.wake()

    def resign(self) -> None:
        """Voids all our claims at once."""
        if lease := self._lease:
            with suppress(ClusterError):
                self._leases.resign(lease, self.notice._replace(pushes=self._pushes))

    def _renew(self) -> float:
        if self.is_blind and not self.is_sure():  # We cannot write, so let our clusters go.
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
            log.warning("our Lease has been ended, and our clusters go to the other replicas")
            self._lease, self._name = None, _new_name()
        self._on_renewal()
        return 0 if is_over else max(0, began + self._duration / _RENEWALS - _now())


class _Observation(NamedTuple):
    lease: Lease
    since: float  # When it was first seen at this version.


class Peers:
    """Hears the other replicas' news, and ends the Leases of those that have fallen silent."""

    def __init__(
        self, leases: Leases, heartbeat: Heartbeat, duration: float, on_push: Callable[[], None]
    ) -> None:
        self._leases, self._heartbeat, self._duration = leases, heartbeat, duration
        self._on_push = on_push
        self._observations: dict[str, _Observation] = {}

    def living(self) -> dict[str, Lease]:
        """With ourselves, the oldest first."""
        leases = (it.lease for it in self._observations.values() if it.lease.holder)
        return {it.replica: it for it in sorted(leases, key=lambda it: (it.acquired, it.replica))}

    def has_ended(self, replica: str) -> bool:
        return replica in self._observations and not self._observations[replica].lease.holder

    def update(self, leases: Mapping[str, Lease]) -> None:
        now, before, self._observations = time.monotonic(), self._observations, {}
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
        """An ended Lease stays while a cluster names it. Returns when there could be more to do."""
        due = self._duration
        for name, (lease, seen_at) in self._observations.items():
            if name == self._heartbeat.identity or (not lease.holder and name in claimants):
                continue
            # While we were cut off, they may have been too, and must get their chance to renew.
            since = max(seen_at, self._heartbeat.sure_since)
            left = since + max(lease.seconds, self._duration) - time.monotonic()
            due = min(due, left if left > 0 else _RETRY_SECONDS)
            with suppress(ClusterError):  # A conflict means that it lives, or another came first.
                if left <= 0 and lease.holder:
                    self._leases.end(lease)
                    log.info("a replica's Lease ran out", extra={"facts": {"replica": name}})
                    due = 0
                elif left <= 0:
                    self._leases.delete(lease)
        return due
