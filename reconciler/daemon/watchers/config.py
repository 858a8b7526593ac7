"""Reloads the config and the files that it names. After an invalid change, the old ones stay."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from reconciler import threads
from reconciler.cluster.errors import Unreachable
from reconciler.cluster.kubeconfig import Kubeconfig
from reconciler.config.fleet import ClusterSettings
from reconciler.config.load import Config
from reconciler.config.settings import Settings
from reconciler.config.webhook import read_secret
from reconciler.daemon.notify.client import read_line
from reconciler.daemon.notify.notifier import unusable
from reconciler.definitions.catalog import CatalogLoader
from reconciler.engine.fleet import Cluster, kubeconfig_paths, listed_clusters
from reconciler.model.errors import ConfigError, Problem, describe
from reconciler.source.watching import changes

_RETRY_SECONDS = 3.0

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class LoadedConfig:
    config: Config
    listed: Sequence[Cluster]
    loader: CatalogLoader
    webhook_secret: bytes = field(repr=False)
    token: str | None = field(repr=False)
    warnings: tuple[Problem, ...]

    @property
    def settings(self) -> Settings:
        return self.config.settings


class FileWatch:
    """Calls back after any of a changing set of files has changed."""

    def __init__(self, on_change: Callable[[], None], *, recursive: bool = False) -> None:
        self._on_change, self._recursive = on_change, recursive
        self._paths: set[Path] = set()
        self._stop = threading.Event()

    def follow(self, paths: Iterable[Path]) -> bool:
        """Watches `paths` from now on. Returns whether the set has changed."""
        if (wanted := set(paths)) == self._paths:
            return False
        self.stop()
        self._paths, self._stop = wanted, threading.Event()
        stop = self._stop
        unread = [changes(wanted, stop, self._recursive)]

        def relay() -> None:
            if not unread:  # The thread has died, and may have missed a change.
                unread.append(changes(wanted, stop, self._recursive))
                self._on_change()
            for _ in unread.pop():
                self._on_change()

        threads.start("files", relay)
        return True

    def stop(self) -> None:
        self._stop.set()


class Reloader:
    def __init__(self, load: Callable[[], Config], on_change: Callable[[], None]) -> None:
        """Raises `ConfigError` for an invalid config, since there is no earlier one to keep."""
        self.problem: str | None = None
        self._load, self._on_change = load, on_change
        self._stale, self._keys_stale = threading.Event(), threading.Event()
        self._files = FileWatch(self._mark_stale)
        self._keys = FileWatch(self._mark_keys_stale)
        self._contexts = PinnedContexts()
        self._read_at = time.monotonic()
        self.loaded = self._read(None)
        self._watch(self.loaded.config)

    @property
    def due_in(self) -> float:
        """Seconds until the files are read again anyway.

        No watch covers what a kubeconfig points to, or a file or port that a refused config lacks.
        """
        interval = _RETRY_SECONDS if self.problem else self.loaded.settings.resync_interval
        return max(0, self._read_at + interval - time.monotonic())

    def refresh(self, accept: Callable[[LoadedConfig], Callable[[], None]]) -> None:
        """Reloads if needed. `accept` raises to reject a config, or returns how to switch to it."""
        if self._keys_stale.is_set():
            self._keys_stale.clear()
            self.loaded = replace(self.loaded, loader=CatalogLoader(self.loaded.settings))
            log.info("keys reloaded")
        if self.due_in and not self._stale.is_set():
            return
        self._stale.clear()
        self._read_at = time.monotonic()
        try:
            loaded = self._read(self.loaded)
            switch = accept(loaded)
        except Exception as error:
            cause = describe(error).replace("\n", "; ")
            self.problem = (
                f"the changed config is not used, and the old one stays in force: {cause}"
            )
            return
        old, self.loaded, self.problem = self.loaded, loaded, None
        switch()
        self._watch(loaded.config)
        if loaded.settings != old.settings:
            log.info("config reloaded")

    def stop(self) -> None:
        self._files.stop()
        self._keys.stop()

    def _mark_stale(self) -> None:
        self._stale.set()
        self._on_change()

    def _mark_keys_stale(self) -> None:
        self._keys_stale.set()
        self._on_change()

    def _read(self, old: LoadedConfig | None) -> LoadedConfig:
        config = self._load()
        settings = config.settings
        if not settings.source.url:
            raise ConfigError(
                "source.url: the daemon needs it, as it never applies uncommitted files; "
                "set it in the config, or use --once or --watch"
            )
        if old and old.settings == settings:
            config, loader = old.config, old.loader
        elif old and old.settings.shared_keys == settings.shared_keys:
            loader = CatalogLoader(settings, old.loader.decryptor)
        else:
            loader = CatalogLoader(settings)
        token_file = settings.server.token_file
        return LoadedConfig(
            config,
            listed_clusters(self._contexts.pinned(settings)),
            loader,
            read_secret(settings.webhook.secret_file) if settings.webhook else b"",
            read_line(token_file, "server.token_file") if token_file else None,
            tuple(unusable(settings.notifications)),
        )

    def _watch(self, config: Config) -> None:
        settings = config.settings
        paths = [
            config.path,
            settings.server.token_file,
            settings.webhook.secret_file if settings.webhook else None,
            *(it.url_file for it in settings.notifications),
        ]
        clusters = self._contexts.pinned(settings).clusters
        paths += (path for it in clusters if not it.in_cluster for path in kubeconfig_paths(it))
        if self._files.follow(filter(None, paths)):
            self._mark_stale()  # One may have changed between our read and the start of its watch.
        self._keys.follow(self.loaded.loader.decryptor.watched_paths())


class PinnedContexts:
    """Keeps the daemon on the kube contexts that it started with.

    Otherwise `kubectl config use-context` would send its Secrets to another cluster.
    """

    def __init__(self) -> None:
        self._first: dict[Path | None, str] = {}  # By kubeconfig; None is the default one.
        self._unlisted: ClusterSettings | None = None  # The cluster of a config that lists none.

    def pinned(self, settings: Settings) -> Settings:
        """Returns the settings with every cluster listed, and with its context named."""
        entries = tuple(map(self._with_context, settings.clusters)) or (self._current(settings),)
        return settings.model_copy(update={"clusters": entries})

    def _with_context(self, entry: ClusterSettings) -> ClusterSettings:
        if entry.context or entry.in_cluster:
            return entry
        if not self._first.get(entry.kubeconfig):
            with suppress(Unreachable):  # The cluster's worker reports the error.
                kubeconfig = Kubeconfig.from_files(kubeconfig_paths(entry))
                self._first[entry.kubeconfig] = kubeconfig.current_context
        return entry.model_copy(update={"context": self._first.get(entry.kubeconfig) or None})

    def _current(self, settings: Settings) -> ClusterSettings:
        if self._unlisted is None:
            (cluster,) = listed_clusters(settings)
            self._first.setdefault(None, cluster.name)
            # A context may have any name, so this is not validated.
            self._unlisted = ClusterSettings.model_construct(
                name=cluster.name, context=cluster.name
            )
        return self._unlisted
