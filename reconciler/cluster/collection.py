"""A local cache of one list of objects, updated by lists, watch events and our own writes."""

import re
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from reconciler.cluster.api import JSON, METADATA_LIST, RESTARTED, Api, Object, Query
from reconciler.cluster.errors import ClusterError
from reconciler.model.identity import SecretId

T = TypeVar("T")


class Collection(Generic[T]):
    """Stores what `parse` returns for each object, by namespace and name. None skips it."""

    def __init__(
        self,
        api: Api,
        path: str,
        query: Query,
        parse: Callable[[Object], T | None],
        *,
        metadata_only: bool = False,
        on_removal: Callable[[T], None] = lambda _: None,
    ) -> None:
        self.api, self.path, self.query, self.metadata_only = api, path, query, metadata_only
        self.version = ""  # Up to which all changes are in. Empty until the first list.
        self.error: ClusterError | None = None  # Why the copy cannot be trusted now.
        self._parse = parse
        self._on_removal = on_removal
        self._items: dict[SecretId, T] = {}
        self._versions: dict[SecretId, str] = {}
        self._lock = threading.Lock()

    def items(self) -> dict[SecretId, T]:
        with self._lock:
            return dict(self._items)

    def relist(self) -> None:
        """Lists the objects again. If any page fails, sets `error` and keeps the old items."""
        with self._lock:
            old, old_versions = dict(self._items), dict(self._versions)
        items: dict[SecretId, T] = {}
        versions: dict[SecretId, str] = {}
        try:
            accept = METADATA_LIST if self.metadata_only else JSON
            for page in self.api.pages(self.path, self.query, accept):
                if page[RESTARTED]:
                    items, versions = {}, {}
                version = page["metadata"].get("resourceVersion", "")
                for found in page["items"]:
                    key, its_version = _identify(found)
                    same = old_versions.get(key) == its_version
                    if (item := old[key] if same else self._parse(found)) is not None:
                        items[key], versions[key] = item, its_version
        except ClusterError as error:
            self.error = error
            return
        with self._lock:  # Whoever sees an item gone must also see what its removal led to.
            for key in old.keys() - items.keys():
                self._on_removal(old[key])
            self._items, self._versions, self.version, self.error = items, versions, version, None

    def absorb(self, kind: str, found: Object) -> bool:
        """Applies a watch event. Returns whether an item changed."""
        key, version = _identify(found)
        with self._lock:
            self.version = version
            if kind == "BOOKMARK" or not _is_after(version, self._versions.get(key)):
                return False
            item, old = self._parse(found), self._items.get(key)
            if kind != "DELETED" and item is not None:
                self._items[key], self._versions[key] = item, version
                return item != old
            if item is not None:
                self._on_removal(item)
            self._versions.pop(key, None)
            return self._items.pop(key, None) is not None

    def note(self, key: SecretId, item: T, version: str) -> None:
        """Stores the result of our own request, unless the watch has a newer version."""
        with self._lock:
            if _is_after(version, self.version) and _is_after(version, self._versions.get(key)):
                self._items[key], self._versions[key] = item, version

    def forget(self, key: SecretId, version: str) -> None:
        """Removes a deleted item, unless a newer version has replaced it."""
        with self._lock:
            if self._versions.get(key) == version:
                del self._items[key], self._versions[key]


def by_name(name: str) -> dict[str, str]:
    escaped = re.sub(r"[\\,=]", r"\\\g<0>", name)
    return {"fieldSelector": f"metadata.name={escaped}"}


def _identify(found: Object) -> tuple[SecretId, str]:
    metadata = found["metadata"]
    key = SecretId(metadata.get("namespace", ""), metadata.get("name", ""))
    return key, metadata["resourceVersion"]


def _is_after(version: str, other: str | None) -> bool:
    # Versions are decimal numbers without leading zeros.
    return not other or (len(version), version) > (len(other), other)
