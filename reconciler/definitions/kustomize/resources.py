"""The Secrets of a build in progress.

A Secret that something broken could have changed is *spoiled*: it stays in the pile and is renamed
like the others, so that in the end its fault can claim it under its final name.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from reconciler.definitions.contents import Document
from reconciler.definitions.detect import claim_of
from reconciler.definitions.manifest import define
from reconciler.model.errors import Problem
from reconciler.model.identity import SecretId

Body = Mapping[str, Any]  # May be shared with the cache: replace it, never change it.

SECTIONS = ("data", "stringData")


@dataclass(slots=True, eq=False)
class PendingFault:
    """A `Fault` whose claims are not known yet."""

    problem: Problem
    opaque: bool = False
    mentions: frozenset[str] | None = None
    invalid: bool = False


@dataclass(slots=True, eq=False)
class Resource:
    file: str
    body: Body
    other_files: dict[str, None] = field(default_factory=dict)
    key_files: dict[str, str] = field(default_factory=dict)
    former: tuple[SecretId, ...] = ()  # Oldest first. Patches and merges still find it by these.
    moved: tuple[str, str] | None = None  # The last kustomization to set a namespace, and that.
    hashed: bool = False
    behavior: str = ""  # "merge" or "replace", while it has met nothing to merge into or replace.
    troubles: list[PendingFault] = field(default_factory=list)

    @property
    def id(self) -> SecretId:
        return id_of(self.body)

    def marks(self, section: str) -> Body:
        """Its labels or its annotations."""
        return self.body["metadata"].get(section) or {}

    def set_metadata(self, **fields: object) -> None:
        self.body = {**self.body, "metadata": {**self.body["metadata"], **fields}}

    def remember_name(self) -> None:
        """Call this before changing its name or namespace."""
        if self.id not in self.former:
            self.former += (self.id,)

    def spoil(self, trouble: PendingFault) -> None:
        if not self.troubles:  # One claim is enough to hold it.
            self.troubles.append(trouble)


def id_of(body: Body) -> SecretId:
    return SecretId(body["metadata"].get("namespace") or "default", body["metadata"]["name"])


def size_of(body: Body) -> int:
    """Roughly what it costs to copy, where an ordinary Secret costs 1."""
    return 1 + sum(len(each) for each in _maps(body) if isinstance(each, dict)) // 32


def _maps(body: Body) -> list[object]:
    return [*map(body["metadata"].get, ("labels", "annotations")), *map(body.get, SECTIONS)]


def has_name(body: Body) -> bool:
    metadata = body.get("metadata")
    return (
        isinstance(metadata, dict)
        and isinstance(metadata.get("name"), str)
        and bool(metadata["name"])
        and isinstance(metadata.get("namespace"), str | None)
    )


def is_well_formed(body: Body) -> bool:
    """Whether it can be transformed. The rest is validated at the end, as patches may mend it."""
    if not has_name(body) or (body.get("apiVersion"), body.get("kind")) != ("v1", "Secret"):
        return False
    return all(isinstance(each, dict | None) for each in _maps(body))


def malformation(file: str, body: Body) -> PendingFault:
    faults = define([Document(file, body)], allow_plaintext=True).faults
    return PendingFault(faults[0].problem, opaque=placeholder(body) is None, invalid=True)


def placeholder(body: Body) -> Body | None:
    """What is needed to follow a Secret that cannot be used. None if its name is unreadable."""
    if is_well_formed(body) and claim_of(body):
        return body
    if not claim_of(body) or not has_name(body):
        return None
    metadata = body["metadata"]
    if not isinstance(metadata.get("annotations"), dict | None):
        return None
    labels = metadata.get("labels")
    metadata = {**metadata, "labels": labels if isinstance(labels, dict) else None}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}


class ResourceSet:
    def __init__(self, troubles: list[PendingFault]) -> None:
        self.gaps: list[PendingFault] = []  # Each may hide Secrets, or their names.
        self.has_sealed_names = False
        self._troubles = troubles  # Of the whole build.
        self._resources: dict[Resource, None] = {}
        self._index: dict[str, dict[str, dict[Resource, None]]] = {}  # By any name and namespace.
        self._unspoiled: list[Resource] = []

    def __iter__(self) -> Iterator[Resource]:
        return iter(list(self._resources))

    def __len__(self) -> int:
        return len(self._resources)

    def spawn(self) -> "ResourceSet":
        """An empty pile of the same build."""
        return ResourceSet(self._troubles)

    def named(self, name: str) -> list[Resource]:
        """Those that have the name or had it, in any namespace."""
        buckets = self._index.get(name, {}).values()
        return list(
            {each: None for bucket in buckets for each in bucket if each in self._resources}
        )

    def find(self, wanted: SecretId) -> list[Resource]:
        return [each for each in self._known_as(wanted) if wanted in (each.id, *each.former)]

    def add(self, resource: Resource) -> None:
        own = resource.id
        if twin := next((each for each in self._known_as(own) if each.id == own), None):
            self.clash([twin, resource])
        self._resources[resource] = None
        self._unspoiled.append(resource)
        self.index(resource)

    def extend(self, other: "ResourceSet") -> None:
        for resource in other:
            self.add(resource)
        self.gaps += other.gaps
        self.has_sealed_names |= other.has_sealed_names

    def remove(self, resource: Resource) -> None:
        del self._resources[resource]

    def index(self, resource: Resource) -> None:
        """Call this after changing a name or a namespace."""
        for namespace, name in (resource.id, *resource.former):
            self._index.setdefault(name, {}).setdefault(namespace, {})[resource] = None

    def report(self, trouble: PendingFault, spoiled: Iterable[Resource] = ()) -> None:
        self._troubles.append(trouble)
        if trouble.opaque:
            self.gaps.append(trouble)
        for resource in spoiled:
            resource.spoil(trouble)

    def spoil_all(self, trouble: PendingFault) -> None:
        for resource in self._unspoiled:
            resource.spoil(trouble)
        self._unspoiled = []

    def clash(self, rivals: list[Resource]) -> None:
        """Spoil Secrets that kustomize could not tell apart."""
        first, last = rivals[0], rivals[-1]
        if known := next((each.troubles[0] for each in rivals if each.troubles), None):
            for rival in rivals:
                rival.spoil(known)
            return
        claim = claim_of(last.body)
        message = (
            f"{f'Secret {claim.name}' if claim else 'a Secret'} clashes with one from "
            f"{first.file}; remove or rename one, or generate the later with `behavior: merge`"
        )
        self.report(PendingFault(Problem(last.file, message), invalid=True), rivals)

    def _known_as(self, wanted: SecretId) -> Iterator[Resource]:
        """The newest first. The index keeps names that were forgotten, so check the result."""
        bucket = self._index.get(wanted.name, {}).get(wanted.namespace, {})
        return (each for each in reversed(bucket) if each in self._resources)
