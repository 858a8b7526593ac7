"""Git and the clusters, as the model sees them. It shares no code with the product."""

from dataclasses import dataclass, field
from typing import NamedTuple

CLUSTERS = ("one", "two")
BASE = "base"
SOURCE = ("one", "src", "token")  # A Secret that only people write.
OWNER_LABEL = "secret-reconciler/owner"
FLUX_MARKS = {
    "kustomize.toolkit.fluxcd.io/name": "apps",
    "kustomize.toolkit.fluxcd.io/namespace": "flux-system",
}
US = "us"
OPAQUE = "Opaque"


def overlay_of(cluster):
    return f"clusters/{cluster}"


@dataclass(frozen=True)
class Definition:
    """The one Secret in the file LAYER/NAME.yaml."""

    namespace: str
    data: dict = field(default_factory=dict)
    labels: dict = field(default_factory=dict)
    type: str | None = None
    replaces: bool = False
    protect: bool = False
    recreate: bool = False
    prune_keys: str | None = None
    keep_key: str | None = None
    only_on: str | None = None  # A cluster.
    fan_out: str | None = None  # "glob" (team-*) or "selector".
    copy_from: tuple | None = None
    metadata_only: bool = False
    has_owner: bool = False
    damage: str | None = None  # "key", "syntax" or "mac".


class Record(NamedTuple):
    owner: str
    id: tuple
    layers: tuple = ()
    keys: frozenset = frozenset()
    labels: frozenset = frozenset()
    metadata_only: bool = False
    prune_keys: str | None = None
    has_owner: bool = False
    keep_key: str | None = None


@dataclass(frozen=True)
class Secret:
    data: dict = field(default_factory=dict)
    labels: dict = field(default_factory=dict)
    type: str = OPAQUE
    protected: bool = False
    suspended: bool = False
    owner_uid: str | None = None
    record: Record | None = None

    def record_for(self, secret):
        """A record that names another Secret came with a mirror's copy, and counts as none."""
        return self.record if self.record and self.record.id == secret else None

    def is_ours(self, secret):
        return bool(self.record_for(secret)) and self.record.owner == US


@dataclass
class Cluster:
    namespaces: dict = field(default_factory=dict)  # Name → whether the selector matches it.
    secrets: dict = field(default_factory=dict)  # By namespace and name.
    owners: dict = field(default_factory=dict)  # Namespace → the UID of the owner in it.
    denied: set = field(default_factory=set)  # Of "namespaces", "source" and "owners".
    over_limit: dict = field(default_factory=dict)  # Secret → the size of its held group; 0: all.
    lost: set = field(default_factory=set)  # Each Secret and layer of a `lost-layer` hold.
    wanted: set = field(default_factory=set)  # What git defined at the last pass.
    departed: set = field(default_factory=set)  # All that it has ever stopped defining.
    was_bare: bool = False  # At some pass, git defined nothing for it.
    lost_overlay: bool = False  # At some pass, its overlay was missing.
    approved: dict = field(default_factory=dict)  # Secret → the hold that was shown and approved.


@dataclass
class State:
    git: dict = field(default_factory=dict)  # By layer and name.
    has_base: bool = True  # The base layer is required; each cluster's overlay is optional.
    strays: set = field(default_factory=set)  # The names in a folder that is no layer.
    clusters: dict = field(default_factory=lambda: {name: Cluster() for name in CLUSTERS})

    def files(self):
        return {key: it for key, it in self.git.items() if self.has_base or key[0] != BASE}


class Options(NamedTuple):
    keys: str = "owned"
    secrets: str = "orphan"
    max_deletions: int = 10
    allow: frozenset = frozenset()


class Outcome(NamedTuple):
    """What the product reports of one Secret."""

    action: str
    hold: str | None
    added: tuple
    changed: tuple
    removed: tuple
