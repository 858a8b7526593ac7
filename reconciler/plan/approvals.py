"""Ties the commands that lift a hold to what the report showed.

Each hold on a Secret has an id, made of names alone. It stays the same from commit to commit, and
changes when lifting the hold would do something else.
"""

import hashlib
import json
from collections.abc import Iterable
from typing import NamedTuple

from reconciler.model.change import Change, Hold
from reconciler.model.marks import APPROVE, APPROVE_HOLDS
from reconciler.model.observed import Live
from reconciler.plan.step import Step

_SHORTEST_COMMIT = 7


class Approval(NamedTuple):
    """What the `approve` annotations of a live Secret ask for."""

    commit: str
    hold_ids: frozenset[str] | None  # None: it was typed, and lifts any hold of that commit.

    @classmethod
    def of(cls, live: Live | None) -> "Approval | None":
        if not live or APPROVE not in live.annotations:
            return None
        commit = live.annotations[APPROVE].strip().lower()
        printed_at, *ids = live.annotations.get(APPROVE_HOLDS, "").split(".")
        # The ids of an earlier approval do not limit one that is typed for a later commit.
        return cls(commit, frozenset(ids) if ids and commit.startswith(printed_at) else None)

    def lifts(self, hold_id: str, revision: str | None) -> bool:
        if self.hold_ids is not None:
            return revision is not None and hold_id in self.hold_ids
        return len(self.commit) >= _SHORTEST_COMMIT and (revision or "").startswith(self.commit)

    def why_void(self, revision: str | None) -> str:
        if revision is None:
            return "an approval does not count for a working tree"
        if self.hold_ids is not None:
            return "it was given for another change or another hold"
        if len(self.commit) < _SHORTEST_COMMIT:
            return f"it needs at least {_SHORTEST_COMMIT} characters of a commit id"
        return "it does not name the newest commit"


def approving(hold_ids: Iterable[str], revision: str) -> tuple[str, str]:
    """Returns the arguments of `kubectl annotate` that lift these holds."""
    ids = ".".join([revision[:_SHORTEST_COMMIT], *sorted(set(hold_ids))])
    return f"{APPROVE_HOLDS}={ids}", f"{APPROVE}={revision}"


def hold_id(cluster: str, step: Step, hold: Hold, subject: str) -> str:
    change = step.change
    parts = [
        # Approving adds annotations, which the write then removes.
        [name for name in names if name not in (APPROVE, APPROVE_HOLDS)]
        for it in (change.keys, change.labels, change.annotations, change.owners)
        for names in (it.added, it.changed, it.removed)
    ]
    uid = step.live and step.live.uid
    return _short_hash([cluster, change.id, uid, change.action, hold, subject, parts])


def plans(changes: Iterable[Change]) -> dict[Hold, tuple[str, frozenset[str]]]:
    """Returns each hold's argument of `--plan`, and the ids that it stands for, in one cluster."""
    ids: dict[Hold, set[str]] = {}
    for change in changes:
        for hold, each in change.hold_ids:
            ids.setdefault(hold, set()).add(each)
    return {hold: (_short_hash(sorted(it)), frozenset(it)) for hold, it in ids.items()}


def _short_hash(names: object) -> str:
    return hashlib.sha256(json.dumps(names).encode()).hexdigest()[:12]
