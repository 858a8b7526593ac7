"""The inputs of the gate: what git says of the commits, and what the clusters show of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from reconciler.model.identity import SecretId
from reconciler.rollout.state import Verdict

ANYWHERE = ""  # In place of the namespace of a fan-out, which git alone does not tell.


@dataclass(frozen=True, slots=True)
class Changes:
    """How one cluster's Secrets differ between two commits, as far as git alone tells."""

    data: frozenset[SecretId] = frozenset()
    secrets: frozenset[SecretId] = frozenset()  # Those whose data or metadata differs.
    uncertain: bool = False  # A file cannot be read, so more may differ.
    hidden: bool = False  # And the commit may have edited that file.

    @property
    def may_change_data(self) -> bool:
        return bool(self.data or self.uncertain)


def overlap(these: Iterable[SecretId], those: Iterable[SecretId]) -> bool:
    namespaces: dict[str, set[str]] = {}
    for namespace, name in these:
        namespaces.setdefault(name, set()).add(namespace)
    return any(
        namespace == ANYWHERE or not namespaces[name].isdisjoint((namespace, ANYWHERE))
        for namespace, name in those
        if name in namespaces
    )


class Commits(Protocol):
    @property
    def head(self) -> str: ...

    def has(self, commit: str | None) -> bool:
        """Whether the commit is in the followed ref's history, trusted and readable."""

    def precedes(self, older: str, newer: str | None) -> bool:
        """Whether `older` is an ancestor of `newer`, and not `newer` itself."""

    def changes(self, old: str | None, new: str, cluster: str) -> Changes:
        """With no `old`, every Secret counts as changed."""


class Question(NamedTuple):
    """Asks a cluster about the Secrets that differ from `base` to `commit`.

    Evidence is filed under its question, so what was seen of one commit never counts for another.
    """

    cluster: str
    base: str | None
    commit: str
    revision: str  # What the wave is at: `commit`, or a later one.
    soak_end: float | None = None  # Set once that has come. The answer must be read after it.


class Evidence(NamedTuple):
    verdict: Verdict
    reason: str = ""  # Names the cluster, and the Secret and workload if there is one.

    @property
    def weight(self) -> int:
        return list(Verdict).index(self.verdict)


def worst(evidence: Iterable[Evidence]) -> Evidence:
    return max(evidence, key=lambda it: it.weight, default=Evidence(Verdict.UNCHANGED))
