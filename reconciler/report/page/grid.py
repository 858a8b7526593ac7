"""The part of the Secrets-by-clusters grid that a query selects."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

from reconciler.model.change import Action, Change
from reconciler.model.identity import SecretId
from reconciler.report.escape import printable
from reconciler.report.page.query import Query, Window, window
from reconciler.report.page.summary import RANK, ClusterSummary

ROWS = 25
COLUMNS = 20

_id_of = attrgetter("id")


@dataclass(frozen=True, slots=True)
class Row:
    id: SecretId
    cells: list[Change | None]
    counts: list[tuple[Action, int]]  # Over every column, shown or not; `unchanged` is left out.


@dataclass(frozen=True, slots=True)
class Grid:
    rows: list[Row]
    row_window: Window[SecretId]
    columns: Window[ClusterSummary]


def build_grid(clusters: Sequence[ClusterSummary], query: Query) -> Grid:
    if query.cluster:
        clusters = [item for item in clusters if printable(item.report.name) == query.cluster]
    ids = _matching(clusters, query)
    counts: defaultdict[SecretId, Counter[Action]] = defaultdict(Counter)
    for cluster in clusters:
        for change in cluster.active:
            counts[change.id][change.action] += 1
    urgent = sorted(
        ids & counts.keys(), key=lambda name: (min(map(RANK.__getitem__, counts[name])), name)
    )
    rows = window(urgent + sorted(ids - counts.keys()), query.rows, ROWS)

    shown = set(rows.items)
    columns = window(_ordered(clusters, shown, query.action), query.columns, COLUMNS)
    cells = [
        {change.id: change for change in column.report.secrets if change.id in shown}
        for column in columns.items
    ]
    return Grid(
        [
            Row(
                name,
                [column.get(name) for column in cells],
                sorted(counts[name].items(), key=lambda item: RANK[item[0]]),
            )
            for name in rows.items
        ],
        rows,
        columns,
    )


def _matching(clusters: Sequence[ClusterSummary], query: Query) -> set[SecretId]:
    ids: set[SecretId] = set()
    for cluster in clusters:
        changes: Sequence[Change] = cluster.report.secrets
        if query.action:
            among = changes if query.action is Action.UNCHANGED else cluster.active
            changes = [change for change in among if change.action is query.action]
        ids.update(map(_id_of, changes))
    for word in set(query.q.lower().split()):
        ids = {name for name in ids if word in str(name).lower()}
    return ids


def _ordered(
    clusters: Sequence[ClusterSummary], shown: set[SecretId], wanted: Action | None
) -> list[ClusterSummary]:
    """Puts first the clusters where these rows change, so that no error is on a later page."""

    def urgency(cluster: ClusterSummary) -> tuple[bool, int]:
        actions = {change.action for change in cluster.active if change.id in shown}
        return wanted not in actions, min(map(RANK.__getitem__, actions), default=len(RANK))

    return sorted(clusters, key=urgency) if len(clusters) > COLUMNS else list(clusters)
