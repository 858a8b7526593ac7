"""The desired state of one cluster, as git defines it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from types import MappingProxyType
from typing import NamedTuple

from reconciler.model.errors import Problem
from reconciler.model.identity import OwnerReference, SecretAddress, SecretId, VariableSource
from reconciler.model.scope import EVERYWHERE, Scope
from reconciler.model.value import Value

OPAQUE = "Opaque"
TLS = "kubernetes.io/tls"
SERVICE_ACCOUNT_TOKEN = "kubernetes.io/service-account-token"


@dataclass(frozen=True, slots=True)
class Steering:
    """What a definition's annotations ask for. None leaves the choice to an earlier layer."""

    prune_unknown_keys: bool | None = None
    keep_keys: tuple[str, ...] | None = None
    protect: bool | None = None
    recreate: bool | None = None
    restart: bool | None = None
    metadata_only: bool | None = None
    copy_from: str | None = None  # With its placeholders.
    copy_keys: tuple[tuple[str, str], ...] | None = None  # The copy's key, then the source's.
    create_only: bool | None = None
    substitute_from: tuple[str, ...] | None = None  # Each as NAME or NAMESPACE/NAME.
    copy_scope: Scope | None = None  # Of a confined layer that has chosen the source or its keys.
    take_over: str | None = None  # The followed tool that hands it over.


NO_STEERING = Steering()


class Template(NamedTuple):
    """Marks a value whose `${KEY}` references are filled in from other Secrets."""

    sources: tuple[str, ...]
    file: str
    scope: Scope  # Of its layer.

    def sources_for(self, secret: SecretId) -> list[SecretId]:
        parts = (source.rpartition("/") for source in self.sources)
        return [SecretId(namespace or secret.namespace, name) for namespace, _, name in parts]


@dataclass(frozen=True, slots=True, eq=False)
class Wanted:
    """One Secret, with all its layers combined. Copies in many namespaces share one of these."""

    type: str | None  # None: Opaque, or the type of the source that is yet to be copied.
    data: Mapping[str, Value]
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    layers: tuple[str, ...]
    immutable: bool | None = None
    owners: tuple[OwnerReference, ...] = ()
    steering: Steering = NO_STEERING
    copy_of: SecretAddress | None = None
    expires: int | None = None  # Of a TLS certificate, in Unix seconds.
    warning: str | None = None
    objects: tuple[str, ...] = ()  # The chain of Flux or Argo CD objects that leads to it.
    templates: Mapping[str, Template] = field(default_factory=dict)  # By key.
    scope: Scope = EVERYWHERE  # Of the last confined layer that has a part in it.
    copied: Mapping[str, Value] | None = None  # The part of `data` that `copy_of` gave.


@dataclass(frozen=True, slots=True)
class Blocked:
    """A Secret that git names, but whose content is unknown or invalid."""

    reason: str
    remedy: str
    invalid: bool = False
    scoped: bool = False  # The error is within one followed object, and holds no other's deletions.
    scope: Scope = EVERYWHERE  # Of the layer with the error.
    left_alone: bool = False  # No error: another tool has it, or its object is suspended.
    may_be_ours: bool = False  # A skipped object that may well deliver Secrets of this repo.


VariableValues = Mapping[str, str] | Blocked | None  # None: the source does not exist.
ReadVariables = Callable[[VariableSource], VariableValues]


@dataclass(frozen=True, slots=True)
class Desired:
    secrets: Mapping[SecretId, Wanted | Blocked]
    layers: frozenset[str]  # Those that exist and select the cluster.
    # Names that git may want in any namespace.
    unknown_names: Mapping[str, Blocked] = field(default_factory=dict)
    # Set when git may want any Secret at all, so that none is known to be absent.
    unknown_rest: Blocked | None = None
    # Set when any file that reaches the cluster is broken, which holds every deletion.
    broken: Blocked | None = None
    # Names that git puts in a namespace which the cluster's `namespaces` leave out.
    out_of_reach: frozenset[str] = frozenset()
    problems: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()
    # Each followed object. If it is broken, suspended or skipped: why nothing of it is pruned.
    objects: Mapping[str, Blocked | None] = field(default_factory=dict)
    followed_layers: frozenset[str] = frozenset()

    # The doubts above are those of unconfined layers. Those of confined ones are here.
    confined: Mapping[Scope, "Desired"] = field(default_factory=dict)
    layer_scopes: Mapping[str, Scope] = field(default_factory=dict)  # Of the confined layers.

    def doubt_about(self, secret: SecretId, objects: tuple[str, ...] = ()) -> Blocked | None:
        """Why a Secret that no layer defines may still be wanted. `objects` once delivered it."""
        doubts = (it._doubt(secret.name, objects) for it in self.doubts_in(secret.namespace))
        return next(filter(None, doubts), None)

    def scope_of(self, secret: SecretId, recorded_layers: tuple[str, ...] = ()) -> Scope:
        """The namespaces in which its failure, or its count among deletions, may hold others."""
        if wanted := self.secrets.get(secret):
            return wanted.scope
        scopes = [self.layer_scopes.get(layer, EVERYWHERE) for layer in recorded_layers]
        is_confined = scopes and EVERYWHERE not in scopes and scopes[-1].covers(secret.namespace)
        return scopes[-1] if is_confined else EVERYWHERE

    def doubts_in(self, namespace: str) -> list["Desired"]:
        """This, and the doubts of each confined layer that reaches the namespace."""
        return [self, *(it for scope, it in self.confined.items() if scope.covers(namespace))]

    def _doubt(self, name: str, objects: tuple[str, ...]) -> Blocked | None:
        for title in objects:
            blocked = self.objects.get(title)
            if blocked and (blocked.left_alone or title == objects[-1]):
                return blocked
        if unknown := self.unknown_names.get(name) or self.unknown_rest:
            return unknown
        if objects and objects[-1] in self.objects:
            return None
        # Its object is gone or was never recorded, so a broken or skipped one may be its successor.
        held = filter(None, self.objects.values())
        return next((it for it in held if not it.left_alone or (objects and it.may_be_ours)), None)


@dataclass(frozen=True, slots=True)
class CopySource:
    """The type and data of a live Secret that is copied."""

    type: str
    data: Mapping[str, Value]


class Departure(NamedTuple):
    """What the commit did in which a Secret left a cluster's layers, or one of them."""

    dropped: frozenset[SecretId] = frozenset()  # All that it would delete from the cluster.
    dropped_since: frozenset[SecretId] = frozenset()  # By it or a later one, and not restored.
    left_none: bool = False  # It left the cluster with no definition at all.
    is_uncommitted: bool = False  # Then undoing a part of it leaves no trace of the rest.
    # The files that it added, and those that it dropped a Secret from. A move goes to one of them.
    successors: frozenset[str] = frozenset()
    with_layer: bool = False  # The layer's whole folder went.
    moved_to: str | None = None  # Where its file is now, if that is outside all layers.
    is_set_aside: bool = False  # That place looks intended, as an archive does.
    renamed: str | None = None  # Which other Secret its file defines in its place.
    # If it had a `clusters` selector: all those that definitions had then. These are no typos.
    selectors: frozenset[str] = frozenset()
    error: str | None = None  # Why history could not be read. Then nothing else is known.


class DiversionKind(Enum):
    NO_CLUSTER = auto()  # Its selector matches none.
    REFUSED = auto()  # Its layer may not write to its namespace.
    MOVED = auto()  # The config gives it another namespace.


class Diversion(NamedTuple):
    """Why a definition that has a Secret's live values no longer reaches that Secret."""

    kind: DiversionKind
    reason: str
    selector: str | None = None  # The one that matches no cluster.


class Risk(NamedTuple):
    """What applying the desired state would do to one Secret."""

    layers: tuple[str, ...] = ()  # Those in its record. Empty if it would be created.
    lost_layers: tuple[str, ...] = ()  # Those that no longer define it.
    loses_keys: bool = False
    objects: tuple[str, ...] = ()  # The Flux or Argo CD objects in its record.
    digests: Mapping[str, bytes] = MappingProxyType({})  # Of its live values.


class AtRisk(NamedTuple):
    """The Secrets whose data would be created, changed or deleted, and all that exist."""

    risks: Mapping[SecretId, Risk]
    exists: Callable[[SecretId], bool]
