"""The current config, commit and fleet, as one immutable value that the workers read."""

from dataclasses import dataclass

from reconciler.config.settings import Settings
from reconciler.definitions.catalog import Catalog
from reconciler.engine.fleet import Fleet


@dataclass(frozen=True, slots=True)
class DaemonState:
    settings: Settings
    fleet: Fleet
    chosen: tuple[str, ...] = ()  # The targets that this daemon serves, with its replicas.
    catalog: Catalog | None = None  # None until a fetch has succeeded.
    fetch_began: float = float("-inf")  # Of the last such fetch, on the monotonic clock.

    @property
    def revision(self) -> str | None:
        return self.catalog.snapshot.revision if self.catalog else None

    @property
    def generation(self) -> int | None:
        return self.catalog.generation if self.catalog else None

    @property
    def pass_deadline(self) -> float:
        """After this many seconds a pass stops writing, and leaves the rest to the next."""
        return 30 * self.settings.request_timeout
