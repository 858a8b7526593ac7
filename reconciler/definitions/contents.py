"""The contents of a layer: its definitions, and the faults of files that cannot be used."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property

from reconciler.model.errors import Code, Problem
from reconciler.model.identity import OwnerReference
from reconciler.model.selector import Selector
from reconciler.model.target import Target
from reconciler.model.value import Value
from reconciler.model.wanted import NO_STEERING, Blocked, Steering

KUSTOMIZATION_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
NEEDS_HASH = "kustomize.config.k8s.io/needs-hash"


@dataclass(frozen=True, slots=True)
class Document:
    """A decrypted manifest that looks like a Secret, and has not been validated yet."""

    file: str
    body: Mapping[str, object]
    other_files: tuple[str, ...] = ()  # Patches and value files that shaped it too.
    key_files: Mapping[str, str] | None = None  # For keys that come from one of those.


@dataclass(frozen=True, slots=True)
class Placement:
    """The clusters and namespaces of a definition, and whether it replaces earlier layers."""

    replaces: bool = False
    clusters: Selector | None = None
    namespace_globs: tuple[str, ...] = ()
    namespace_selector: Selector | None = None

    @property
    def fans_out(self) -> bool:
        return bool(self.namespace_globs or self.namespace_selector)

    def selects(self, target: Target) -> bool:
        return self.clusters is None or self.clusters.matches(target.labels)

    def globs_match(self, namespace: str) -> bool:
        return any(fnmatchcase(namespace, glob) for glob in self.namespace_globs)


NO_PLACEMENT = Placement()


@dataclass(frozen=True, slots=True, eq=False)
class Definition:
    file: str
    name: str
    namespace: str | None
    type: str | None
    immutable: bool | None
    data: Mapping[str, Value]
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    owners: tuple[OwnerReference, ...] = ()
    placement: Placement = NO_PLACEMENT
    steering: Steering = NO_STEERING
    other_files: tuple[str, ...] = ()
    key_files: Mapping[str, str] | None = None
    objects: tuple[str, ...] = ()  # The chain of Flux or Argo CD objects that leads to it.
    variables: tuple[tuple[str, str], ...] = ()  # Those that it uses, each with its source.

    @property
    def claim(self) -> "Claim":
        return Claim(self.name, self.namespace, self.placement.fans_out, self.placement.clusters)

    def file_of(self, key: str) -> str:
        return (self.key_files or {}).get(key, self.file)


@dataclass(frozen=True, slots=True)
class Claim:
    """A Secret that a broken file names."""

    name: str
    namespace: str | None  # None: it names none.
    anywhere: bool = False  # It fans out, or its namespace cannot be read.
    clusters: Selector | None = None


@dataclass(frozen=True, slots=True)
class Fault:
    """A file's error. It holds the Secrets in `claims`, and all deletions on its clusters."""

    problem: Problem
    claims: tuple[Claim, ...] = ()
    # Its names cannot be read or trusted: it also holds what earlier layers define, and what
    # later ones merge over it. Definitions beside it in its own layer go on, unless claimed.
    opaque: bool = False
    # Of an opaque fault: the names it seems to hold, for telling whether a Secret that leaves
    # another cluster may be on its way here. None: it could hold any.
    mentions: frozenset[str] | None = None
    invalid: bool = False  # Read in full, but not a valid Secret: `failed`, not `held`.
    scoped: bool = False  # It holds only the deletions of its own followed object.


@dataclass(frozen=True, eq=False)
class Contents:
    definitions: tuple[Definition, ...] = ()
    faults: tuple[Fault, ...] = ()
    warnings: tuple[Problem, ...] = ()
    reached: frozenset[str] = field(default_factory=frozenset)  # Every file that was looked at.
    left_alone: Mapping[Claim, str] = field(default_factory=dict)  # Each with the reason.
    objects: Mapping[str, Blocked | None] = field(default_factory=dict)  # As in `Desired`.
    folders: tuple[str, ...] = ()  # Those whose files are chosen by extension, and not listed.
    unread: tuple[str, ...] = ()  # The files in them that were skipped.

    @cached_property
    def by_name(self) -> Mapping[str, list[Definition]]:
        index: dict[str, list[Definition]] = {}
        for definition in self.definitions:
            index.setdefault(definition.name, []).append(definition)
        return index

    @cached_property
    def secret_files(self) -> frozenset[str]:
        return frozenset(definition.file for definition in self.definitions)

    @cached_property
    def fan_outs(self) -> list[Definition]:
        return [
            it
            for it in self.definitions
            if it.placement is not NO_PLACEMENT and it.placement.fans_out
        ]

    @property
    def selects_namespaces(self) -> bool:
        return any(definition.placement.namespace_selector for definition in self.fan_outs)


def sealed_contents(path: str) -> Contents:
    message = "it was not read: its Secrets' names are encrypted, and no available key decrypts it"
    return Contents(warnings=(Problem(path, message, Code.NAMES_UNKNOWN),))
