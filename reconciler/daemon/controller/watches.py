"""The watches of one cluster: on its inventory, and on whatever else its last plan hung on."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable

from reconciler.cluster.api import Object
from reconciler.cluster.collection import Collection, by_name
from reconciler.cluster.watch import Watcher
from reconciler.engine.cluster_state import ClusterCache, WatchTarget

_MOST_INTERESTS = 32  # Each costs a thread and a connection.
_TELLING_FIELDS = ("uid", "deletionTimestamp", "labels", "annotations", "ownerReferences")

_Key = tuple[str, frozenset[str]]  # A collection, and the names in it that matter.


class ClusterWatches:
    def __init__(
        self, session: ClusterCache, on_change: Callable[[], None], resync_interval: float
    ) -> None:
        self._session, self._on_change, self._resync_interval = session, on_change, resync_interval
        self._standing = [
            Watcher(collection, on_change, resync_interval)
            for collection in session.inventory.collections()
        ]
        self._passing: dict[_Key, Watcher] = {}

    def follow(self, interests: Iterable[WatchTarget]) -> bool:
        """False if there are more than can be watched, so that the caller must poll."""
        by_path: defaultdict[str, set[str]] = defaultdict(set)
        for path, name in interests:
            by_path[path].add(name)
        keys = [(path, frozenset([name])) for path, names in by_path.items() for name in names]
        if len(keys) > _MOST_INTERESTS:
            keys = [(path, frozenset(names)) for path, names in by_path.items()]
        watched = set(sorted(keys, key=lambda key: key[0])[:_MOST_INTERESTS])
        for key in self._passing.keys() - watched:
            self._passing.pop(key).stop()
        for key in watched - self._passing.keys():
            self._passing[key] = self._watch(*key)
        return len(watched) == len(keys)

    def stop(self) -> None:
        for watcher in (*self._standing, *self._passing.values()):
            watcher.stop()

    def _watch(self, path: str, names: frozenset[str]) -> Watcher:
        def essence(found: Object) -> int | None:
            metadata = found["metadata"]
            if metadata["name"] not in names:
                return None
            return hash(json.dumps([metadata.get(field) for field in _TELLING_FIELDS]))

        query = by_name(min(names)) if len(names) == 1 else {}
        collection = Collection(self._session.api, path, query, essence, metadata_only=True)
        return Watcher(collection, self._on_change, self._resync_interval)
