"""The state of one cluster that is kept between passes. It can all be rebuilt from the cluster."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple, TypeVar

from reconciler.cluster import namespaces
from reconciler.cluster.consumers import Consumers
from reconciler.cluster.inventory import Inventory
from reconciler.cluster.owners import Owners
from reconciler.config.settings import Settings
from reconciler.definitions.compose import Composer
from reconciler.definitions.departures import KnownDepartures
from reconciler.engine.admission import AlterationTracker
from reconciler.engine.contention import ContentionTracker
from reconciler.engine.dispatch import Dispatcher
from reconciler.engine.fleet import Cluster
from reconciler.engine.lookups import Lookups
from reconciler.engine.pool import Pool
from reconciler.model.identity import SecretId
from reconciler.plan.memory import Plan
from reconciler.plan.step import Step

T = TypeVar("T")
R = TypeVar("R")

_READERS = Pool()  # Apart from the writers, whose threads a webhook can keep waiting.


class WatchTarget(NamedTuple):
    """An object outside the inventory whose change would change the plan."""

    path: str  # Of its collection.
    name: str


class ClusterCache:
    def __init__(
        self, cluster: Cluster, settings: Settings, may_write: Callable[[], bool], agent: str = ""
    ) -> None:
        """Raises `Unreachable` for a cluster without credentials."""
        self.cluster = cluster
        self.dispatcher = Dispatcher(may_write, self._width)
        self.api = cluster.connect(settings.request_timeout, self.dispatcher.may_write, agent)
        self.inventory = Inventory(self.api, settings.name, cluster.target.namespaces, self.map)
        self.owners = Owners(self.api)
        self.lookups = Lookups()
        self.consumers = Consumers(
            self.api, cluster_wide=not cluster.target.namespaces, each=self.map
        )
        # The version that each Secret had when its workloads were last listed to judge them.
        self.health_versions: dict[SecretId, str] = {}
        self.composer = Composer()
        self.contention = ContentionTracker()
        self.alterations = AlterationTracker()
        self.stuck_tokens: dict[SecretId, str] = {}  # Restart tokens that admission puts back.
        self.before_deletion: Callable[[], None] = lambda: None
        self.uid = ""  # Of kube-system; empty if we may not read it.
        self.plan = Plan()
        self.steps: dict[SecretId, Step] = {}  # The last pass's, with their outcomes.
        self.held_groups: dict[str, int] = {}  # In case the cluster cannot store them.
        self.departures: KnownDepartures = {}  # So that history is searched once for each.
        self.watch_targets: set[WatchTarget] = set()
        self.revision: str | None = None
        self.last_success: datetime | None = None

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Runs reads in parallel, as many at a time as suits this cluster."""
        return _READERS.map(work, items, self._width)

    def identify(self) -> None:
        self.uid = namespaces.cluster_uid(self.api)

    def close(self) -> None:
        self.dispatcher.await_idle()  # A recreate may be among them.
        self.api.close()

    def _width(self) -> int:
        return self.api.throttle.width()
