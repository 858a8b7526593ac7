"""The daemon's clusters as neighbours. None waits for another for more than a moment."""

import threading
import time
from collections.abc import Callable, Collection, Mapping

from reconciler.daemon.controller.copy_sources import CopySourceWatcher
from reconciler.engine.context import ReconcileContext
from reconciler.engine.duplicate_clusters import DuplicateDetector
from reconciler.engine.fleet import Cluster, Fleet
from reconciler.engine.fleet_state import ClusterProgress, FleetStateReader
from reconciler.model.change import Action
from reconciler.model.identity import SecretAddress
from reconciler.model.wanted import Blocked, CopySource

# A move mostly arrives within this time, which spares a hold that would last a moment.
_PATIENCE_SECONDS = 2.0
_SURVEY_LIFE_SECONDS = 3.0
_ASK_AGAIN_SECONDS = 2.0


class _LiveDuplicateDetector(DuplicateDetector):
    """Asks again of clusters that were away, since another replica's worker tells us nothing."""

    def __init__(self, is_local: Callable[[str], bool], wake: Callable[[str], None]) -> None:
        super().__init__()
        self._is_local, self._wake = is_local, wake
        self._askers: dict[str, set[str]] = {}

    def twin_of(self, member: Cluster, fleet: Fleet, timeout: float) -> str | None:
        twin = super().twin_of(member, fleet, timeout)
        with self._changed:
            for other in self._roll_of(fleet).unheard:
                if not self._is_local(other.name) and member.target.overlaps(other.target):
                    if other.name not in self._askers:
                        threading.Thread(
                            target=self._ask_again, args=(other, timeout), daemon=True
                        ).start()
                    self._askers.setdefault(other.name, set()).add(member.name)
        return twin

    def _ask_again(self, member: Cluster, timeout: float) -> None:
        """No pass waits for this, or a dead cluster would slow the others."""
        try:
            self.ask(member, timeout)
            if self._uid(member) is None:
                time.sleep(_ASK_AGAIN_SECONDS)
                self.ask(member, timeout)
        finally:
            with self._changed:
                askers = self._askers.pop(member.name)
        for asker in askers if self._uid(member) else ():
            self._wake(asker)


class LiveFleetState(FleetStateReader):
    def __init__(self, wake: Callable[[str], None]) -> None:
        super().__init__()
        self.sources = CopySourceWatcher(wake)
        self._wake = wake
        self._changed = threading.Condition()
        self._local: dict[str, ClusterProgress | None] = {}  # The clusters whose worker here is up.
        self._surveys: dict[
            str, ClusterProgress | None
        ] = {}  # Of the others; each is kept a moment.
        self._surveying: set[str] = set()
        self._askers: dict[str, set[str]] = {}
        self._patient_until: dict[str, tuple[int, float]] = {}  # With the catalog's generation.
        self.roll_call = _LiveDuplicateDetector(self._local.__contains__, wake)

    def arrive(self, cluster: str) -> None:
        with self._changed:
            self._local[cluster] = None

    def depart(self, cluster: str) -> None:
        """What a worker last saw counts for nothing once it has lost sight of its cluster."""
        with self._changed:
            self._local.pop(cluster, None)
            self._patient_until.pop(cluster, None)
            self._changed.notify_all()

    def copy_sources(
        self, cluster: str, addresses: Collection[SecretAddress], run: ReconcileContext
    ) -> Mapping[SecretAddress, CopySource | Blocked]:
        return self.sources.read(cluster, addresses, run)

    def publish(self, cluster: str, standing: ClusterProgress) -> None:
        with self._changed:
            before, self._local[cluster] = self._local.get(cluster), standing
            # Two clusters that wait for each other must not keep waking each other.
            if self._askers.get(cluster) and _gist(before) != _gist(standing):
                self._wake_askers(cluster)
            self._changed.notify_all()

    def standing_of(
        self, member: Cluster, asker: str, run: ReconcileContext
    ) -> ClusterProgress | None:
        name = member.name
        ours, theirs = run.catalog_for(asker).generation, run.catalog_for(name).generation
        with self._changed:
            if self._patient_until.get(asker, (None,))[0] != ours:
                self._patient_until[asker] = (ours, time.monotonic() + _PATIENCE_SECONDS)
            if (
                name not in self._local
                and name not in self._surveys
                and name not in self._surveying
            ):
                self._surveying.add(name)
                threading.Thread(target=self._survey, args=(member, run), daemon=True).start()

            def current() -> ClusterProgress | None:
                standing = self._local.get(name) or self._surveys.get(name)
                # The commit alone will not do: the config and labels can move a Secret too.
                return standing if standing and standing.catalog.generation == theirs else None

            self._changed.wait_for(
                lambda: current() or not (name in self._local or name in self._surveying),
                self._patient_until[asker][1] - time.monotonic(),
            )
            self._askers.setdefault(name, set()).add(asker)
            return current()

    def _survey(self, member: Cluster, run: ReconcileContext) -> None:
        standing = None
        try:
            standing = self.survey(member, run)
        finally:
            with self._changed:
                self._surveying.discard(member.name)
                self._surveys[member.name] = standing
                if standing:
                    self._wake_askers(member.name)
                self._changed.notify_all()
            time.sleep(_SURVEY_LIFE_SECONDS)
            with self._changed:
                del self._surveys[member.name]

    def _wake_askers(self, cluster: str) -> None:
        for asker in self._askers.pop(cluster, ()):
            self._wake(asker)


def _gist(standing: ClusterProgress | None) -> object:
    if standing is None:
        return None
    steps = standing.steps.items()
    return standing.catalog.generation, {
        (key, it.action) for key, it in steps if it.action is not Action.UNCHANGED
    }
