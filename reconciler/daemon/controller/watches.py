"""Watches one cluster's inventory, and the other objects that its last plan depended on."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable

from reconciler.cluster.api import Object
from reconciler.cluster.collection import Collection, by_name
from reconciler.cluster.watch import Watcher
from reconciler.engine.cluster_state import ClusterCache, WatchTarget
from reconciler.model.usage import Consumer

_MOST_WATCHES = 32  # Each costs a thread and a connection.
_RELEVANT_FIELDS = ("uid", "deletionTimestamp", "labels", "annotations", "ownerReferences")

_Key = tuple[str, frozenset[str]]  # A collection, and the names in it that matter.


class ClusterWatches:
    def __init__(
        self, cache: ClusterCache, on_change: Callable[[], None], resync_interval: float
    ) -> None:
        self._cache, self._on_change, self._resync_interval = cache, on_change, resync_interval
        self._permanent = [
            Watcher(collection, on_change, resync_interval)
            for collection in cache.inventory.collections()
        ]
        self._temporary: dict[_Key, Watcher] = {}
        self._lists: dict[_Key, Collection[int]] = {}  # Of the temporary watches.
        self._consumers: dict[Collection[Consumer], Watcher] = {}

    def follow(self, targets: Iterable[WatchTarget]) -> bool:
        """Watches `targets`. Returns False if there are too many, so that the caller must poll."""
        by_path: defaultdict[str, set[str]] = defaultdict(set)
        for path, name in targets:
            by_path[path].add(name)
        keys = [(path, frozenset([name])) for path, names in by_path.items() for name in names]
        if len(keys) > _MOST_WATCHES:
            keys = [(path, frozenset(names)) for path, names in by_path.items()]
        watched = set(sorted(keys, key=lambda key: key[0])[:_MOST_WATCHES])
        for key in self._temporary.keys() - watched:
            self._temporary.pop(key).stop()
            del self._lists[key]
        for key in watched - self._temporary.keys():
            self._temporary[key] = self._watch(*key)
        return self._follow_consumers() and len(watched) == len(keys)

    def stop(self) -> None:
        for watcher in (*self._permanent, *self._temporary.values(), *self._consumers.values()):
            watcher.stop()

    def _follow_consumers(self) -> bool:
        collections, is_complete = self._cache.consumers.to_watch()
        for unused in self._consumers.keys() - collections:
            self._consumers.pop(unused).stop()
        for new in collections - self._consumers.keys():
            self._consumers[new] = Watcher(new, self._on_change, self._resync_interval)
        return is_complete

    def _watch(self, path: str, names: frozenset[str]) -> Watcher:
        def essence(found: Object) -> int | None:
            metadata = found["metadata"]
            if metadata["name"] not in names:
                return None
            if path.endswith(("/configmaps", "/secrets")):  # Their data may hold variables.
                return hash(metadata["resourceVersion"])
            return hash(json.dumps([metadata.get(field) for field in _RELEVANT_FIELDS]))

        query = by_name(min(names)) if len(names) == 1 else {}
        collection = Collection(self._cache.api, path, query, essence, metadata_only=True)
        self._lists[path, names] = collection

        def changed() -> None:
            # One that may not list polls, and one poll for each path is enough.
            failing = [it for it in list(self._lists.values()) if it.path == path and it.error]
            if collection not in failing[1:]:
                self._cache.lookups.note_change()
                self._on_change()

        self._cache.lookups.note_change()  # It may have changed since the pass read it.
        return Watcher(collection, changed, self._resync_interval)
