"""The daemon's state, as the page needs it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Generic, NamedTuple, TypeVar

from reconciler.model.change import Change
from reconciler.model.commit import Commit
from reconciler.model.report import Report

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True, slots=True)
class RecentChange:
    time: datetime
    cluster: str
    change: Change
    revision: str | None = None  # The commit that it was written from.
    previous: str | None = None  # The commit that its clusters were at before.
    other_clusters: tuple[str, ...] = ()  # Those that had the same change.

    @property
    def clusters(self) -> tuple[str, ...]:
        return self.cluster, *self.other_clusters


@dataclass(frozen=True, slots=True)
class Lookup(Generic[T_co]):
    """The result of a read in the background. Until that has ended, both fields are None."""

    value: T_co | None = None
    error: str | None = None


class Key(NamedTuple):
    name: str
    file: str
    expires: datetime | None  # If its value is a certificate.


@dataclass(frozen=True, slots=True)
class GitDefinition:
    """A Secret as git defines it for some clusters, with all layers merged."""

    clusters: tuple[str, ...]
    keys: tuple[Key, ...]
    files: tuple[str, ...]
    last_commit: Commit | None = None  # To the files that hold it and its values, if known.
    copy_from: str | None = None
    substitute_from: tuple[str, ...] = ()  # The Secrets that its `${KEY}` references are read from.
    objects: tuple[str, ...] = ()  # The chain of Flux or Argo CD objects that leads to it.
    variables: tuple[tuple[str, str], ...] = ()  # Flux's, each with its source.
    depends_on_labels: bool = False  # Of the namespace, which were assumed to match.


class Workload(NamedTuple):
    title: str  # Kind/name.
    via: tuple[str, ...]
    rolled: bool | None  # Whether it runs on the current value. None: that cannot be told.
    reason: str


@dataclass(frozen=True, slots=True)
class LiveSecret:
    type: str | None = None  # None: the Secret does not exist.
    keys: tuple[str, ...] = ()
    workloads: tuple[Workload, ...] = ()
    unread: str | None = None  # Why there may be more workloads.


@dataclass(frozen=True, slots=True)
class SecretDetails:
    definitions: Lookup[Sequence[GitDefinition]]
    live: Mapping[str, Lookup[LiveSecret]]  # For a few of its clusters.


@dataclass(frozen=True, slots=True)
class FleetState:
    report: Report
    recent: Sequence[RecentChange] = ()  # Newest first.
    first_seen: datetime | None = None  # When `report.revision` was first fetched.
    # For earlier commits: when a later one was first fetched.
    outdated: Mapping[str, datetime] = field(default_factory=dict)
    dropped: int = 0  # The number of older writes that `recent` no longer has.
    has_replicas: bool = False  # If so, `recent` lacks the writes of the others.
    commits: Sequence[Commit] = ()  # The newest of the ref, each before its parents.
    unrelated: frozenset[str] = frozenset()  # Those of `commits` that changed no Secret's files.
    removed: frozenset[str] = frozenset()  # Fetched earlier, and since force-pushed away.
    details: SecretDetails | None = None  # Of the Secret that the query opens.
