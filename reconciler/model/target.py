"""A target cluster's name, labels and prune policy. `cluster.access` has its credentials."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    namespaces: tuple[str, ...] = ()  # Empty: all of them.
    previous_names: tuple[str, ...] = ()
    prune_unknown_keys: bool = False
    delete_secrets: bool = False
    max_deletions: int = 10
    server: str | None = None  # Its address, by which Argo CD's objects may name it.
    hold_in_use: bool = False
    argocd_name: str | None = None  # Its name in Argo CD, where that is no valid name here.

    def __post_init__(self) -> None:
        object.__setattr__(self, "labels", {**self.labels, "name": self.name})

    def covers(self, namespace: str) -> bool:
        return not self.namespaces or namespace in self.namespaces

    def overlaps(self, other: "Target") -> bool:
        """Whether two targets on the same cluster would manage a common namespace."""
        return not self.namespaces or any(map(other.covers, self.namespaces))

    def answers_to(self, name: str) -> bool:
        return name == self.name or name in self.previous_names


@dataclass(frozen=True, slots=True)
class Namespace:
    labels: Mapping[str, str] | None  # None: we may use the namespace, but not read it.
    terminating: bool = False
    uid: str = ""
