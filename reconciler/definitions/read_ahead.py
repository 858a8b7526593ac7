"""Fewer and larger reads, for a walk that learns of its files one by one."""

from bisect import bisect_left
from collections.abc import Sequence

from reconciler.model.errors import Unreadable
from reconciler.model.snapshot import Snapshot

_SINGLE_READS = 8  # A push of a few files needs no more.
_BATCH = 200
_MOST_BYTES = 32 * 1024 * 1024


class ReadAhead:
    """Each read of a commit starts git. After a few, a read also takes the manifests nearby."""

    def __init__(self, snapshot: Snapshot, paths: Sequence[str]) -> None:
        """`paths` are all of the snapshot's, sorted."""
        self._snapshot, self._paths = snapshot, paths
        self._kept: dict[str, bytes] = {}
        self._tried: set[str] = set()
        self._reads = self._bytes = 0

    def read(self, paths: Sequence[str]) -> list[bytes | Unreadable]:
        found: dict[str, bytes | Unreadable] = {}
        if missing := [path for path in paths if path not in self._kept]:
            self._reads += 1
            self._tried.update(missing)
            has_room = self._bytes < _MOST_BYTES
            if has_room and self._reads > _SINGLE_READS:
                missing += self._near(missing[0])
            found = dict(zip(missing, self._snapshot.read(missing), strict=True))
            for path, raw in found.items():
                if isinstance(raw, bytes) and self._bytes < _MOST_BYTES:
                    self._kept[path] = raw
                    self._bytes += len(raw)
        return [found[path] if path in found else self._kept[path] for path in paths]

    def _near(self, path: str) -> list[str]:
        start = max(0, bisect_left(self._paths, path) - _BATCH // 4)
        near = [
            it
            for it in self._paths[start : start + _BATCH]
            if it.endswith((".yaml", ".yml"))
            and it not in self._tried
            and not self._snapshot.entries[it].fault
        ]
        self._tried.update(near)
        return near
