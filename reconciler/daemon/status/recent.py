"""The daemon's latest writes, for the page. A change that many clusters share is stored once."""

from collections import deque
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

from reconciler.model.change import Change
from reconciler.report.page import RecentChange

_KEPT = 5_000


class _Write(NamedTuple):
    change: Change
    revision: str | None
    previous: str | None


@dataclass(slots=True)
class _Entry:
    write: _Write
    time: datetime
    clusters: int = 0  # One bit for each cluster.


class RecentWrites:
    """The caller holds a lock around each call."""

    def __init__(self) -> None:
        self.dropped = 0  # Writes that have made room for newer ones.
        self._entries: deque[_Entry] = deque()
        self._latest: dict[_Write, _Entry] = {}
        self._bits: dict[str, int] = {}

    def add(self, cluster: str, change: Change, revision: str | None, previous: str | None) -> None:
        """`previous` is the commit that the cluster was at before this pass."""
        bit = 1 << self._bits.setdefault(cluster, len(self._bits))
        write, now = _Write(change, revision, previous), datetime.now(UTC)
        entry = self._latest.get(write)
        if entry is None or entry.clusters & bit:
            entry = self._latest[write] = _Entry(write, now)
            self._entries.append(entry)
        entry.clusters, entry.time = entry.clusters | bit, now
        if len(self._entries) > _KEPT:
            oldest = self._entries.popleft()
            self.dropped += oldest.clusters.bit_count()
            if self._latest[oldest.write] is oldest:
                del self._latest[oldest.write]

    def newest_first(self) -> list[RecentChange]:
        names = list(self._bits)

        @cache
        def clusters(bits: int) -> tuple[str, tuple[str, ...]]:
            found = []
            while bits:
                found.append(names[bits.bit_length() - 1])
                bits ^= 1 << (bits.bit_length() - 1)
            first, *others = sorted(found)
            return first, tuple(others)

        recent = []
        for entry in sorted(self._entries, key=lambda it: it.time, reverse=True):
            (change, revision, previous), (first, others) = entry.write, clusters(entry.clusters)
            recent.append(RecentChange(entry.time, first, change, revision, previous, others))
        return recent
