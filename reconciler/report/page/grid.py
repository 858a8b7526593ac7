"""The part of the Secrets-by-clusters grid that a query selects."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

from reconciler.model.change import WRITES, Action, Change
from reconciler.model.identity import SecretId
from reconciler.report.page import marks
from reconciler.report.page.marks import RANK, Mark
from reconciler.report.page.query import Query, Window, window
from reconciler.report.page.summary import ClusterSummary

ROWS = 25
COLUMNS = 20
_SHORT_HEADER = 4

_id_of = attrgetter("id")


@dataclass(frozen=True, slots=True)
class Row:
    id: SecretId
    cells: list[Mark | None]  # None: the cluster does not have it.
    clusters: list[str]  # All that have it, shown or not.
    counts: list[tuple[Mark, int]]  # Over all of those that are not in sync.


@dataclass(frozen=True, slots=True)
class Grid:
    rows: list[Row]
    row_window: Window[SecretId]
    columns: Window[ClusterSummary]
    headers: list[tuple[str, str]]  # Each name, split where it starts to differ from the others.
    selected: int  # The number of clusters that were searched.
    having: int  # Of those, the number that have a Secret which matches.
    unknown: list[ClusterSummary]  # Those whose Secrets are not known.

    @property
    def prefix(self) -> str:
        """What all headers start with, if the rest is short enough to stand alone."""
        shared = {start for start, _ in self.headers}
        is_numbered = all(0 < len(own) <= _SHORT_HEADER for _, own in self.headers)
        return shared.pop() if len(shared) == 1 and is_numbered and self.headers[3:] else ""


def build_grid(clusters: Sequence[ClusterSummary], query: Query, *, applied: bool) -> Grid:
    clusters = [it for it in clusters if query.selects(it.name)]
    known = [it for it in clusters if it.is_known]
    ids = set(filter(query.matches, set().union(*(_ids(it, query.action) for it in known))))
    ranks: dict[SecretId, int] = {}
    for change in (change for cluster in known for change in cluster.active):
        # A write that is done comes after all that is still open.
        rank = len(RANK) if applied and change.action in WRITES else RANK[change.action]
        ranks[change.id] = min(rank, ranks.get(change.id, rank))
    urgent = sorted(ids & ranks.keys(), key=lambda name: (ranks[name], name))
    rows = window(urgent + sorted(ids - ranks.keys()), query.rows, ROWS)

    shown = set(rows.items)
    changes = {it.name: {c.id: c for c in it.report.secrets if c.id in shown} for it in known}
    having = {it.name for it in known if not ids.isdisjoint(_ids(it, query.action))}
    listed = [it for it in clusters if changes.get(it.name) or it.name in having or not it.is_known]
    columns = window(
        _ordered(listed if query.q or query.action else clusters, changes, query.action),
        query.columns,
        COLUMNS,
    )
    return Grid(
        _rows(rows.items, columns.items, changes, applied=applied),
        rows,
        columns,
        _headers([it.name for it in columns.items]),
        len(clusters),
        len(having),
        [it for it in clusters if not it.is_known],
    )


def _ids(cluster: ClusterSummary, action: Action | None) -> set[SecretId]:
    if action is None:
        return set(map(_id_of, cluster.report.secrets)) - cluster.deleted
    among = cluster.report.secrets if action is Action.UNCHANGED else cluster.active
    return {change.id for change in among if change.action is action}


def _rows(
    secrets: Sequence[SecretId],
    columns: Sequence[ClusterSummary],
    changes: Mapping[str, Mapping[SecretId, Change]],
    *,
    applied: bool,
) -> list[Row]:
    found: defaultdict[SecretId, dict[str, Mark]] = defaultdict(dict)
    for cluster, its_changes in changes.items():
        for secret, change in its_changes.items():
            found[secret][cluster] = marks.mark_of(change, applied)
    return [
        Row(
            secret,
            [found[secret].get(it.name) if it.is_known else marks.UNKNOWN for it in columns],
            sorted(name for name, mark in found[secret].items() if mark is not marks.DELETED),
            list(Counter(it for it in found[secret].values() if it is not marks.IN_SYNC).items()),
        )
        for secret in secrets
    ]


def _ordered(
    clusters: Sequence[ClusterSummary],
    changes: Mapping[str, Mapping[SecretId, Change]],
    wanted: Action | None,
) -> list[ClusterSummary]:
    """Puts first the clusters where these rows change, so that no error is on a later page."""

    def urgency(cluster: ClusterSummary) -> tuple[bool, int]:
        actions = {change.action for change in changes.get(cluster.name, {}).values()}
        return wanted not in actions, min(map(RANK.__getitem__, actions), default=len(RANK))

    by_name = sorted(clusters, key=lambda it: it.name)
    return sorted(by_name, key=urgency) if len(clusters) > COLUMNS else by_name


def _headers(names: Sequence[str]) -> list[tuple[str, str]]:
    def split(name: str) -> tuple[str, str]:
        ends = [index + 1 for index, char in enumerate(name) if char in "-._"]
        shared = (end for end in ends if sum(it.startswith(name[:end]) for it in names) > 1)
        end = max(shared, default=0)
        return name[:end], name[end:]

    return [split(name) for name in names]
