"""What the reports and the recent writes say about the one Secret that a query opens."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

from reconciler.model.change import Change
from reconciler.report.page import marks
from reconciler.report.page.query import Query
from reconciler.report.page.state import FleetState, RecentChange
from reconciler.report.page.summary import ClusterSummary


class Outcome(NamedTuple):
    """The clusters on which the same thing happens. Each has commands of its own."""

    clusters: list[str]
    cluster: str  # The one that `change` is from.
    change: Change
    revision: str | None


@dataclass(frozen=True, slots=True)
class Opened:
    outcomes: list[Outcome]
    unknown: list[str]  # The clusters that may have it too.
    writes: list[RecentChange]  # Newest first.
    expires: datetime | None  # The first of its certificates, on any cluster.

    @property
    def clusters(self) -> list[str]:
        return sorted(name for outcome in self.outcomes for name in outcome.clusters)


def open_secret(state: FleetState, clusters: Sequence[ClusterSummary], query: Query) -> Opened:
    secret = query.secret_id
    alike: dict[tuple[Change, str | None], dict[str, Change]] = {}
    for cluster in clusters:
        change = next((it for it in cluster.report.secrets if it.id == secret), None)
        if change and cluster.is_known:
            key = replace(change, commands=(), command_labels=()), cluster.report.revision
            alike.setdefault(key, {})[cluster.name] = change
    outcomes = []
    for (_, revision), changes in alike.items():
        shown = query.cluster if query.cluster in changes else min(changes)
        outcomes.append(Outcome(sorted(changes), shown, changes[shown], revision))
    outcomes.sort(key=lambda it: (marks.RANK[it.change.action], it.cluster != query.cluster))
    expiries = [
        datetime.fromtimestamp(it.expires, UTC) for it, _ in alike if it.expires is not None
    ]
    definitions = (state.details.definitions.value or ()) if state.details else ()
    expiries += (key.expires for it in definitions for key in it.keys if key.expires)
    return Opened(
        outcomes,
        sorted(it.name for it in clusters if not it.is_known),
        [it for it in state.recent if it.change.id == secret],
        min(expiries, default=None),
    )
