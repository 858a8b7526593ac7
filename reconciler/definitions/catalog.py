"""The layers of one snapshot, read when a cluster first needs them."""

import itertools
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

from reconciler import sops
from reconciler.config.fleet import LayerSettings
from reconciler.config.settings import Settings
from reconciler.config.source import KeySettings
from reconciler.definitions.contents import Contents, Fault
from reconciler.definitions.files import Files, Memory, join
from reconciler.definitions.layer_cache import LayerCache
from reconciler.definitions.versions import Versions
from reconciler.model.errors import Problem, Unreadable
from reconciler.model.scope import EVERYWHERE, Scope
from reconciler.model.snapshot import Entry, Snapshot
from reconciler.model.target import Target
from reconciler.model.wanted import ReadVariables

if TYPE_CHECKING:
    from reconciler.definitions.follow.layers import FollowedLayers

T = TypeVar("T")

_ANY_CLUSTER = Target("{cluster}")
_generations = itertools.count(1)


class Layer(NamedTuple):
    path: str  # From the root, as the record holds it.
    namespace: str | None
    contents: Contents
    scope: Scope = EVERYWHERE
    confines_copies: bool = False  # `namespaces` does; `namespace` leaves that to `copy_sources`.


class _Cache(NamedTuple):
    decryptor: sops.Decryptor
    memory: Memory
    builds: LayerCache


class CatalogLoader:
    """Reads one commit after another under one set of settings, and remembers unchanged files.

    Its caches hold one version of each file. Older catalogs stay correct, but commits that are
    read in turn evict each other's files: give each sequence of commits a `fork`.
    """

    def __init__(
        self,
        settings: Settings,
        decryptor: sops.Decryptor | None = None,
        *,
        keys_optional: bool = False,
    ) -> None:
        """Pass an earlier loader's `decryptor` to avoid asking key services again."""
        self.settings = settings
        self.decryptor = decryptor or sops.Decryptor(settings.shared_keys)
        self._keys_optional = keys_optional
        # A layer with its own keys has its own caches, which hold decrypted files.
        self._caches: dict[KeySettings | None, _Cache] = {
            None: _Cache(self.decryptor, {}, LayerCache())
        }
        for keys in filter(None, (layer.keys for layer in settings.layers)):
            self._caches[keys] = _Cache(self.decryptor.for_layer(keys), {}, LayerCache())

    def fork(self) -> "CatalogLoader":
        """Returns a loader with the same decryptor, and its own copy of the caches."""
        other = CatalogLoader(self.settings, self.decryptor, keys_optional=self._keys_optional)
        other._caches = {
            keys: _Cache(it.decryptor, it.memory.copy(), it.builds.copy())
            for keys, it in self._caches.items()
        }
        return other

    def catalog(self, snapshot: Snapshot) -> "Catalog":
        catalogs: dict[KeySettings | None, Catalog] = {}
        for keys, cache in self._caches.items():
            files = Files(
                snapshot,
                cache.decryptor,
                cache.memory,
                keys_optional=self._keys_optional,
                layers=self.settings.layers,
            )
            if keys:
                files.share_listing(catalogs[None].files)
            cache.builds.keep_existing(files)
            catalogs[keys] = Catalog(files, self.settings, cache.builds)
        catalog = catalogs.pop(None)
        catalog.with_own_keys = catalogs
        return catalog


class Catalog:
    """One snapshot's layers. Thread-safe. Each is read once, even if reading it fails."""

    def __init__(self, files: Files, settings: Settings, builds: LayerCache) -> None:
        self.generation = next(_generations)  # Unique in this process. Compare catalogs by it.
        self.files = files
        self.builds = builds
        self.settings = settings
        self.snapshot = files.snapshot
        self.with_own_keys: dict[KeySettings | None, Catalog] = {}  # Reads the layers with `keys`.
        self._contents: dict[str, Contents | None] = {}
        self._locks: dict[Hashable, threading.Lock] = {}
        self.versions = Versions(files)
        self.history_error: str | None = None  # Once git has failed, it is not asked again.
        self._cache: dict[Hashable, object] = {}
        self._followed: FollowedLayers | None = None
        if any(entry.follow for entry in settings.layers):
            from reconciler.definitions.follow import layers

            self._followed = layers.FollowedLayers(
                files, settings, builds.followed(files, settings)
            )

    def files_of(self, entry: LayerSettings) -> Files:
        """Returns the files as this layer's keys open them."""
        return self.with_own_keys.get(entry.keys, self).files

    def for_comparing(self) -> "Catalog":
        """Returns a view with stand-ins for the values that need live variables. Never apply it."""
        if not (followed := self._followed):
            return self

        def view() -> Catalog:
            other = copy(self)
            other._followed, other._cache = followed.for_comparing(), {}
            other.with_own_keys = {k: it.for_comparing() for k, it in self.with_own_keys.items()}
            return other

        return self.cached(Catalog.for_comparing, view)

    def layers_for(
        self, target: Target, read_variables: ReadVariables | None = None
    ) -> tuple[Layer, ...]:
        """Returns the layers that select the cluster, in order, without missing optional ones.

        A followed layer may use live variables. Without `read_variables`, the last read are used.
        """
        layers = (
            self.layer(entry, entry.path.replace("{cluster}", target.name), target, read_variables)
            for entry in self.settings.layers
            if entry.clusters is None or entry.clusters.matches(target.labels)
        )
        return tuple(filter(None, layers))

    def layer(
        self,
        entry: LayerSettings,
        path: str,
        target: Target = _ANY_CLUSTER,
        read_variables: ReadVariables | None = None,
    ) -> Layer | None:
        """Returns one layer, or None if it is optional and missing. `target` is for `follow`."""
        if own := self.with_own_keys.get(entry.keys):
            return own.layer(entry, path, target, read_variables)
        folder = join(self.snapshot.root, path)
        if entry.follow and self._followed:
            contents = self._followed.read(entry, folder, target, read_variables)
        else:
            with self._locks.setdefault(folder, threading.Lock()):
                if folder not in self._contents:
                    self._contents[folder] = self._read(folder)
            contents = self._contents[folder]
        if contents is None and entry.optional and path:
            return None
        if contents is None and path:
            contents = _opaque(
                folder,
                "this layer's folder is missing (git drops empty folders); "
                "restore it, or mark the layer `optional: true`",
            )
        return Layer(
            path or ".",
            entry.namespace,
            contents or Contents(),
            entry.scope,
            bool(entry.namespaces),
        )

    @property
    def worth_rereading(self) -> bool:
        """Whether there was an error that may be temporary, as when a key service was down."""
        faults = (fault for contents in self.contents() for fault in contents.faults)
        return bool(self.history_error) or any(not fault.invalid for fault in faults)

    def contents(self) -> list[Contents]:
        """Returns the contents of the layers that have been read."""
        read = [*filter(None, list(self._contents.values()))]
        read += (it for own in self.with_own_keys.values() for it in own.contents())
        return read + (self._followed.contents() if self._followed else [])

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Returns the result of `compute`, which all clusters then share."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._cache:
                self._cache[key] = compute()
        return cast(T, self._cache[key])

    def restored(self, versions: Mapping[str, str | None]) -> "Catalog":
        """Returns this catalog with some files at earlier blobs. None leaves a file out."""
        snapshot, blobs = self.snapshot, {path: it for path, it in versions.items() if it}

        def read(paths: Sequence[str]) -> list[bytes | Unreadable]:
            earlier = snapshot.read_blobs({blobs[path] for path in paths if path in blobs})
            current = iter(snapshot.read([path for path in paths if path not in blobs]))
            return [earlier[blobs[path]] if path in blobs else next(current) for path in paths]

        def make() -> Catalog:
            entries = {**snapshot.entries, **{path: Entry(it) for path, it in blobs.items()}}
            for path in versions.keys() - blobs.keys():
                entries.pop(path, None)
            return self._of(replace(snapshot, entries=entries, read=read))

        return self.cached(frozenset(versions.items()), make)

    def _of(self, snapshot: Snapshot) -> "Catalog":
        other = Catalog(self.files.of(snapshot), self.settings, self.builds.copy())
        other.with_own_keys = {keys: it._of(snapshot) for keys, it in self.with_own_keys.items()}
        return other

    def _read(self, folder: str) -> Contents | None:
        if obstacle := self.files.obstacle(folder):
            return _opaque(folder, obstacle)
        if not self.files.below(folder):
            return None
        return self.builds.read(folder, self.files, self.settings)


def _opaque(folder: str, message: str) -> Contents:
    return Contents(faults=(Fault(Problem(folder, message), opaque=True),))
