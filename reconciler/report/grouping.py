"""Chooses which changes a report shows, and groups those that are alike."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from reconciler.model.change import NEEDS_ATTENTION, Action, Change
from reconciler.model.errors import Problem
from reconciler.model.report import AccessChange, Report

T = TypeVar("T", bound=Hashable)

_GROUPED_ACTIONS = NEEDS_ATTENTION | {Action.ORPHANED}
_GROUP_FROM = 4


class Notice(NamedTuple):
    """A problem or a warning."""

    kind: str
    problem: Problem
    clusters: list[str]  # Empty when it concerns the run, or every cluster.


def is_notable(change: Change) -> bool:
    return change.action is not Action.UNCHANGED or bool(change.keys.foreign or change.restarts)


def by_readers(
    changes: Iterable[AccessChange],
) -> dict[tuple[tuple[str, ...], tuple[str, ...]], list[str]]:
    """Returns the files by the recipients that they gain and lose."""
    files: dict[tuple[tuple[str, ...], tuple[str, ...]], list[str]] = {}
    for change in changes:
        files.setdefault((change.added, change.removed), []).append(change.file)
    return files


def by_cause(changes: Sequence[Change]) -> list[list[Change]]:
    """Groups the Secrets that are not written for the same reason, if there are many."""
    causes: dict[Hashable, list[Change]] = {}
    for change in changes:
        if change.action in _GROUPED_ACTIONS:
            cause = (change.action, change.hold, change.reason, change.remedy)
            causes.setdefault(cause, []).append(change)
    groups = [group for group in causes.values() if len(group) >= _GROUP_FROM]
    grouped = {change.id for group in groups for change in group}
    return [[change] for change in changes if change.id not in grouped] + groups


def without_repeated_problems(
    changes: Sequence[Change], problems: Iterable[Problem]
) -> Sequence[Change]:
    """Shortens reasons that only repeat a file's problem, so that it is printed once."""
    messages = set(map(str, problems))
    return [
        replace(change, reason="the file has a problem, which is shown below", remedy=None)
        if change.reason in messages
        else change
        for change in changes
    ]


def by_message(found: Iterable[Notice]) -> list[list[Notice]]:
    """Groups the files that have the same message, if there are many."""
    alike: dict[Hashable, list[Notice]] = {}
    for notice in found:
        kind, problem, clusters = notice
        alike.setdefault((kind, problem.message, not problem.file, *clusters), []).append(notice)
    return [
        part
        for group in alike.values()
        for part in ([group] if len(group) >= _GROUP_FROM else [[it] for it in group])
    ]


def by_clusters(found: Iterable[tuple[str, T]]) -> dict[tuple[str, ...], list[T]]:
    """Groups (cluster, item) pairs by the clusters that share each item, largest set first."""
    clusters: dict[T, list[str]] = {}
    for cluster, thing in found:
        clusters.setdefault(thing, []).append(cluster)
    shared: dict[tuple[str, ...], list[T]] = {}
    for thing, names in clusters.items():
        shared.setdefault(tuple(names), []).append(thing)
    return dict(sorted(shared.items(), key=lambda item: -len(item[0])))


def labelled_commands(changes: Sequence[Change]) -> list[tuple[str, list[str]]]:
    """Returns the commands of a group's first Secret, under labels that say what they reach."""
    first = changes[0]
    if first.command_labels:
        return [
            (label, [it]) for label, it in zip(first.command_labels, first.commands, strict=False)
        ]
    shared, own = split_commands(changes)
    labels = (
        "To release them all" if changes[1:] else "To release it",
        f"To release one, such as {first.id}",
    )
    return [it for it in zip(labels, (shared, own), strict=True) if it[1]]


def split_commands(changes: Sequence[Change]) -> tuple[list[str], list[str]]:
    """For an earlier release's report, which has no labels: all Secrets' commands, and the rest."""
    commands = changes[0].commands
    shared = [command for command in commands if all(command in c.commands for c in changes)]
    return shared, [command for command in commands if command not in shared]


def notices(report: Report) -> list[Notice]:
    """Returns problems, then warnings, each once and with the clusters that it affects."""
    reach: dict[tuple[str, Problem], list[str]] = {}
    reach.update((("problem", problem), []) for problem in report.problems)
    reach.update((("warning", warning), []) for warning in report.warnings)
    for cluster in report.clusters:
        for kind, problems in (("problem", cluster.problems), ("warning", cluster.warnings)):
            for problem in problems:
                reach.setdefault((kind, problem), []).append(cluster.name)
    found = [
        Notice(kind, problem, names if len(names) < len(report.clusters) else [])
        for (kind, problem), names in reach.items()
    ]
    return sorted(found, key=lambda notice: notice.kind)
