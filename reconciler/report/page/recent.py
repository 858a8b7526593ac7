"""The daemon's latest writes that a query selects, grouped by the commits that brought them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from reconciler.model.change import Change
from reconciler.report.page.commits import CommitGraph
from reconciler.report.page.query import Query, Window, window
from reconciler.report.page.state import RecentChange

_PAGE_SIZE = 6
_MERGE_FROM = 4


class Trigger(StrEnum):
    COMMIT = "commit"
    ROLLBACK = "rollback"
    FORCE_PUSH = "force-push"  # The writes may undo a removed commit, whatever the new one did.
    JUMP = "jump"  # From a commit that the log lacks: it was removed, or is very old.
    REPAIR = "repair"
    START = "start"  # A cluster's first pass in this process. Any earlier commit may be the cause.
    OTHER = "other"  # No new commit: a copy's source changed, say, or a hold was lifted.


class Origin(NamedTuple):
    trigger: Trigger
    commits: tuple[str, ...]  # Newest first.


@dataclass(frozen=True, slots=True)
class Row:
    """Changes with the same action, on the same clusters."""

    time: datetime
    clusters: tuple[str, ...]
    changes: list[Change]


@dataclass(frozen=True, slots=True)
class Batch:
    origin: Origin
    rows: list[Row]


def origin_of(item: RecentChange, graph: CommitGraph) -> Origin:
    revision, previous = item.revision, item.previous
    commits = (revision,) if revision else ()
    if item.change.reverted:
        return Origin(Trigger.REPAIR, commits)
    if revision is None or revision == previous:
        return Origin(Trigger.OTHER, commits)
    if previous is None:
        return Origin(Trigger.START, commits)
    if previous in graph.removed:
        return Origin(Trigger.FORCE_PUSH, commits)
    if graph.goes_back(previous, revision):
        return Origin(Trigger.ROLLBACK, commits)
    if graph.may_be_rewritten(previous, revision):
        return Origin(Trigger.JUMP, commits)
    return Origin(Trigger.COMMIT, tuple(graph.brought(previous, revision)))


def recent_batches(
    recent: Iterable[RecentChange], graph: CommitGraph, query: Query
) -> Window[Batch]:
    origins: dict[object, Origin] = {}
    batches: dict[Origin, list[RecentChange]] = {}
    for item in _selected(recent, query):
        if (key := (item.revision, item.previous, item.change.reverted)) not in origins:
            origins[key] = origin_of(item, graph)
        batches.setdefault(origins[key], []).append(item)
    page = window(list(batches.items()), query.changes, _PAGE_SIZE)
    shown = [Batch(origin, list(_rows(items))) for origin, items in page.items]
    return Window(shown, page.number, page.start, page.total)


def _selected(recent: Iterable[RecentChange], query: Query) -> Iterator[RecentChange]:
    for item in recent:
        if query.action in (None, item.change.action) and query.matches(item.change.id):
            if not query.cluster:
                yield item
            elif query.cluster == item.cluster or query.cluster in item.other_clusters:
                yield replace(item, cluster=query.cluster, other_clusters=())


def _rows(items: Sequence[RecentChange]) -> Iterator[Row]:
    alike: dict[object, list[RecentChange]] = {}
    for item in items:
        alike.setdefault((item.change.action, item.cluster, item.other_clusters), []).append(item)
    for group in alike.values():
        for part in [group] if len(group) >= _MERGE_FROM else ([it] for it in group):
            changes = sorted((it.change for it in part), key=lambda it: it.id)
            yield Row(part[0].time, part[0].clusters, changes)
