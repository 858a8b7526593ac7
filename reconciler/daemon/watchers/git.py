"""The thread that fetches the git repo and publishes its snapshots. No other uses the repo."""

import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from reconciler.backoff import Backoff, jittered
from reconciler.config.source import SourceSettings
from reconciler.daemon.loop import Loop
from reconciler.model.errors import describe
from reconciler.model.snapshot import Snapshot
from reconciler.source.repository import GitSource


class Fetched(NamedTuple):
    snapshot: Snapshot
    began: float  # When the fetch that last confirmed it began, on the monotonic clock.
    time: datetime


class Fetcher:
    def __init__(self, settings: SourceSettings, on_fetch: Callable[[bool], None]) -> None:
        """`on_fetch` is called after each fetch, with whether it succeeded."""
        self.settings = settings
        self.latest: Fetched | None = None  # Still used while fetches fail.
        self.failure: str | None = None
        self.attempts = 0
        self._on_fetch = on_fetch
        self._source = GitSource(settings)
        self._backoff = _backoff_for(settings)
        self.loop = Loop("fetch", self._fetch, self._source.close)

    def serves(self, settings: SourceSettings) -> bool:
        """Whether `settings` equal ours, apart from the interval."""
        return settings.model_copy(update={"interval": self.settings.interval}) == self.settings

    def follow(self, settings: SourceSettings) -> None:
        """Switches to a new interval, and keeps the current commit."""
        if settings != self.settings:
            self.settings, self._backoff = settings, _backoff_for(settings)
            self.loop.wake()

    def stop(self) -> None:
        self.loop.stop()
        self._source.cancel()

    def _fetch(self) -> float:
        began = time.monotonic()
        try:
            self.latest, self.failure = (
                Fetched(self._source.fetch(), began, datetime.now(UTC)),
                None,
            )
            self._backoff.reset()
        except Exception as error:
            # git's error may include a duration or a port. Each retry must not be a new problem.
            failure = describe(error)
            if re.sub(r"\d+", "", failure) != re.sub(r"\d+", "", self.failure or ""):
                self.failure = failure
        self.attempts += 1
        if not self.loop.stopping.is_set():
            self._on_fetch(self.failure is None)
        return self._backoff.take() if self.failure else jittered(self.settings.interval)


def _backoff_for(settings: SourceSettings) -> Backoff:
    return Backoff(min(1, settings.interval), settings.interval)
