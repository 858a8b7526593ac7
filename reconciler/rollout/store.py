"""Reads and writes the state of a rollout, which is one ConfigMap."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from reconciler.cluster.config_maps import ConfigMapText
from reconciler.cluster.errors import ClusterError, Refused, explain
from reconciler.config.settings import Settings
from reconciler.engine.fleet import Fleet
from reconciler.model.errors import ReconcilerError
from reconciler.rollout.state import NewerState, RolloutState

KEY = "state.json"


class StateError(ReconcilerError):
    """The state cannot be read or written. It may hold a pin, so no wave may move."""


class Stored(NamedTuple):
    state: RolloutState | None  # None: missing or damaged.
    version: str | None  # None: missing.

    @property
    def is_damaged(self) -> bool:
        return self.state is None and self.version is not None


def config_map_name(owner: str) -> str:
    plain = re.sub(r"[^a-z0-9]+", "-", owner.lower())
    suffix = "" if plain == owner else f"-{hashlib.sha256(owner.encode()).hexdigest()[:8]}"
    return f"secret-reconciler-rollout-{plain}{suffix}"


class StateStore:
    def __init__(
        self, settings: Settings, fleet: Fleet, may_write: Callable[[], bool], agent: str = ""
    ) -> None:
        """Raises `StateError`, as its methods do."""
        place, name = settings.rollout_state, config_map_name(settings.name)
        assert place
        self.title = f"the ConfigMap {place.namespace}/{name} on {place.cluster}"
        with self._explained("read"):
            api = fleet.clusters[place.cluster].connect(settings.request_timeout, may_write, agent)
        self.config_map = ConfigMapText(api, place.namespace, name, KEY, settings.name)

    @property
    def damage_warning(self) -> str:
        return (
            f"the rollout state in {self.title} was damaged, so any pin is lost; "
            "later waves change no data until the earlier ones have passed"
        )

    def close(self) -> None:
        self.config_map.api.close()

    def read(self) -> Stored:
        with self._explained("read"):
            text, version = self.config_map.read()
        try:
            return Stored(RolloutState.parse(text), version)
        except NewerState:
            raise StateError(
                f"a newer release wrote the rollout state in {self.title}, so no wave moves; "
                "upgrade secret-reconciler"
            ) from None

    def write(self, state: RolloutState, replaces: Stored) -> Stored | None:
        """Returns None if someone else has changed the state since it was read."""
        with self._explained("written"):
            written = self.config_map.write(state.dump(), replaces.version)
        return Stored(state, written.version) if written else None

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except ClusterError as error:
            cause = explain(error)
            if isinstance(error, Refused) and error.by_rbac:
                cause += "; grant get, list, watch, create and patch on ConfigMaps there"
            elif isinstance(error, Refused) and error.is_missing:
                cause += "; create that namespace, or correct rollout.state"
            raise StateError(
                f"the rollout state in {self.title} cannot be {verb}, so no wave moves: {cause}"
            ) from None
