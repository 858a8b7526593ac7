"""The objects of a build in progress. One build collects one kind of object.

An object that something broken could have changed is blocked. It stays in the set and is renamed
like the others, so that in the end its fault can claim it under its final name.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from reconciler.definitions.contents import Contents, Document
from reconciler.definitions.detect import claim_of
from reconciler.definitions.manifest import define
from reconciler.model.errors import Code, Problem
from reconciler.model.identity import SecretId
from reconciler.model.marks import is_create_only
from reconciler.model.value import text_of

Body = Mapping[str, Any]  # May be shared with the cache: replace it, never change it.
Key = tuple[str, int]  # The step that created an object, and a number within that step.

SECTIONS = ("data", "stringData")


class Kind(NamedTuple):
    name: str
    group: str | None = None  # None: any.
    version: str | None = None

    def matches(self, body: Body) -> bool:
        group, _, version = text_of(body.get("apiVersion")).rpartition("/")
        return (
            body.get("kind") == self.name
            and self.group in (None, group)
            and self.version in (None, version)
        )


SECRET = Kind("Secret", "", "v1")
CONFIG_MAP = Kind("ConfigMap", "", "v1")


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
    merges_into_remote: bool = False  # Its base is in a chart or remote base, which is skipped.
    behavior: str = ""  # "merge" or "replace", while it has met nothing to merge into or replace.
    faults: list[PendingFault] = field(default_factory=list)
    key: Key = ("", 0)
    # What it became in each followed object, or in a plain layer (None), with the inputs.
    defined: dict[object, tuple[object, Contents]] = field(default_factory=dict)
    was_create_only: bool = False  # The patch that hands it over overwrites Flux's mark for that.

    @property
    def id(self) -> SecretId:
        return id_of(self.body)

    def marks(self, section: str) -> Body:
        """Its labels or its annotations."""
        return self.body["metadata"].get(section) or {}

    def set_metadata(self, **fields: object) -> None:
        self.body = {**self.body, "metadata": {**self.body["metadata"], **fields}}

    def remember_marks(self) -> None:
        """Call this before changing its labels or annotations."""
        self.was_create_only |= is_create_only(self.marks("labels"), self.marks("annotations"))

    def remember_name(self) -> None:
        """Call this before changing its name or namespace."""
        if self.id not in self.former:
            self.former += (self.id,)

    def block(self, fault: PendingFault) -> None:
        if not self.faults:  # One claim is enough to hold it.
            self.faults.append(fault)


def id_of(body: Body) -> SecretId:
    return SecretId(body["metadata"].get("namespace") or "default", body["metadata"]["name"])


def size_of(body: Body) -> int:
    """Returns roughly what it costs to copy, where an ordinary Secret costs 1."""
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


def is_well_formed(body: Body, kind: Kind = SECRET) -> bool:
    """Whether it can be transformed. The rest is validated at the end, as patches may fix it."""
    if not has_name(body) or not kind.matches(body):
        return False
    return all(isinstance(each, dict | None) for each in _maps(body))


def malformation(file: str, body: Body) -> PendingFault:
    faults = define([Document(file, body)], allow_plaintext=True).faults
    return PendingFault(faults[0].problem, opaque=placeholder(body) is None, invalid=True)


def placeholder(body: Body) -> Body | None:
    """Returns enough of an invalid Secret to track its renames. None if it has no valid name."""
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
    def __init__(self, faults: list[PendingFault]) -> None:
        self.gaps: list[PendingFault] = []  # Each may hide Secrets, or their names.
        self.has_sealed_names = False
        self.has_remote = False  # A chart or remote base was skipped, so some objects are missing.
        self._faults = faults  # Of the whole build.
        self._resources: dict[Resource, None] = {}
        self._index: dict[str, dict[str, dict[Resource, None]]] = {}  # By any name and namespace.
        self._unblocked: list[Resource] = []

    def __iter__(self) -> Iterator[Resource]:
        return iter(list(self._resources))

    def __contains__(self, resource: Resource) -> bool:
        return resource in self._resources

    def __len__(self) -> int:
        return len(self._resources)

    def new_set(self) -> "ResourceSet":
        """Returns an empty set of the same build."""
        return ResourceSet(self._faults)

    def named(self, name: str) -> list[Resource]:
        """Returns the objects that have the name or had it, in any namespace."""
        buckets = self._index.get(name, {}).values()
        return list(
            {each: None for bucket in buckets for each in bucket if each in self._resources}
        )

    def find(self, wanted: SecretId, *, until_clash: bool = False) -> list[Resource]:
        """Returns the objects that have this identity or had it, the newest first.

        `until_clash` stops at two blocked duplicates, of which there may be thousands.
        """
        found = []
        for each in self._known_as(wanted):
            if wanted in (each.id, *each.former):
                found.append(each)
                if (
                    until_clash
                    and len(found) == 2
                    and all(it.faults and it.id == wanted for it in found)
                ):
                    break
        return found

    def add(self, resource: Resource) -> None:
        own = resource.id
        if duplicate := next((each for each in self._known_as(own) if each.id == own), None):
            self.clash([duplicate, resource])
        self._resources[resource] = None
        self._unblocked.append(resource)
        self.index(resource)

    def extend(self, other: "ResourceSet") -> None:
        for resource in other:
            self.add(resource)
        self.take_gaps(other)

    def take_gaps(self, other: "ResourceSet") -> None:
        self.gaps += other.gaps
        self.has_sealed_names |= other.has_sealed_names
        self.has_remote |= other.has_remote

    def remove(self, resource: Resource) -> None:
        del self._resources[resource]

    def index(self, resource: Resource) -> None:
        """Call this after changing a name or a namespace."""
        for namespace, name in (resource.id, *resource.former):
            self._index.setdefault(name, {}).setdefault(namespace, {})[resource] = None

    def report(self, fault: PendingFault, blocked: Iterable[Resource] = ()) -> None:
        self._faults.append(fault)
        if fault.opaque:
            self.gaps.append(fault)
        for resource in blocked:
            resource.block(fault)

    def block_all(self, fault: PendingFault) -> None:
        for resource in self._unblocked:
            resource.block(fault)
        self._unblocked = []

    def clash(self, duplicates: list[Resource]) -> None:
        """Blocks Secrets that kustomize could not tell apart."""
        first, last = duplicates[0], duplicates[-1]
        if known := next((each.faults[0] for each in duplicates if each.faults), None):
            for each in duplicates:
                each.block(known)
            return
        claim, kind = claim_of(last.body), last.body["kind"]
        message = (
            f"{f'{kind} {claim.name}' if claim else f'a {kind}'} clashes with one from "
            f"{first.file}; remove or rename one, or generate the later with `behavior: merge`"
        )
        self.report(
            PendingFault(
                Problem(last.file, message, Code.DUPLICATE, claim.name if claim else None),
                invalid=True,
            ),
            duplicates,
        )

    def _known_as(self, wanted: SecretId) -> Iterator[Resource]:
        """Yields candidates, the newest first. The index keeps stale names, so check each."""
        bucket = self._index.get(wanted.name, {}).get(wanted.namespace, {})
        return (each for each in reversed(bucket) if each in self._resources)
