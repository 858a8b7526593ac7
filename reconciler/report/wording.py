"""The words and symbols that text, Markdown and the page share. Nothing here is escaped."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from reconciler.model.change import Action, Change
from reconciler.model.marks import OWNER_LABEL, PREFIX
from reconciler.model.report import ClusterReport, ClusterState, Report

SYMBOLS = {
    Action.CREATE: "+",
    Action.UPDATE: "~",
    Action.RECREATE: "-/+",
    Action.DELETE: "-",
    Action.UNCHANGED: "=",
    Action.ORPHANED: "o",
    Action.WAITING: "...",
    Action.HELD: "!",
    Action.FAILED: "x",
}
_DONE = {
    Action.CREATE: "created",
    Action.UPDATE: "updated",
    Action.RECREATE: "recreated",
    Action.DELETE: "deleted",
}
_COMMIT = re.compile(r"[0-9a-f]{40,64}")

PRUNE_UNKNOWN = f"{PREFIX}prune-keys: unknown"


class Detail(NamedTuple):
    """One thing that happens inside a Secret."""

    symbol: str
    kind: str  # key, label, annotation, owner or restart
    name: str
    note: str = ""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], limit: int) -> str:
    rest = len(names) - limit
    return ", ".join(names[:limit]) + (f" and {rest:,} more" if rest > 0 else "")


def short(revision: str) -> str:
    return revision[:12] if _COMMIT.fullmatch(revision) else revision


def timestamp(time: datetime) -> str:
    """RFC 3339, in UTC and whole seconds."""
    return time.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def heading(report: Report, quote: Callable[[str], str] = str) -> str:
    subject = f"commit {quote(short(report.revision))}" if report.revision else "the working tree"
    if report.base:
        return f"Changes from {quote(short(report.base))} to {subject}"
    # No source was read if it failed, or in a release, which only takes our marks off.
    changes = (change for cluster in report.clusters for change in cluster.secrets)
    if not report.revision and all(OWNER_LABEL in change.labels.removed for change in changes):
        return "Apply" if report.applied else "Preview"
    return f"Apply of {subject}" if report.applied else f"Preview of {subject}"


def notes(change: Change) -> list[str]:
    """Returns the notes that follow the action, such as a hold or "adopted"."""
    candidates = (
        change.hold,
        change.adopted and "adopted",
        change.reverted and "reverts an edit on the cluster",
        change.unchecked and "not checked by the server",
    )
    return [str(note) for note in candidates if note]


def details(change: Change) -> Iterator[Detail]:
    for kind, names in (
        ("key", change.keys),
        ("label", change.labels),
        ("annotation", change.annotations),
        ("owner", change.owners),
    ):
        yield from (Detail("-", kind, name) for name in names.removed)
        yield from (Detail("+", kind, name) for name in names.added)
        yield from (Detail("~", kind, name) for name in names.changed)
        yield from (Detail("~", kind, name, "possibly changed") for name in names.possibly_changed)
    writers: dict[str, list[str]] = {}
    for key, manager in change.writers:
        writers.setdefault(key, []).append(manager)
    for key in change.keys.foreign:
        by = f", written by {' and '.join(writers[key])}" if key in writers else ""
        yield Detail("?", "key", key, f"foreign{by}")
    yield from (Detail(">", "restart", workload) for workload in change.restarts)


def tally(clusters: Iterable[ClusterReport], *, applied: bool) -> str:
    """Counts Secrets by action, then new namespaces and restarts."""
    changes: list[Change] = []
    namespaces = restarts = 0
    for cluster in clusters:
        changes += cluster.secrets
        namespaces += len(cluster.new_namespaces)
        restarts += len({(c.id.namespace, name) for c in cluster.secrets for name in c.restarts})
    actions = Counter(change.action for change in changes)
    parts = []
    for action in filter(actions.get, Action):
        word = (_DONE[action] if applied else f"to {action}") if action in _DONE else action
        parts.append(f"{actions[action]:,} {word}")
        if action is Action.UPDATE and (unsure := sum(map(_is_only_possible, changes))):
            parts[-1] += f" ({unsure:,} only possibly)"
    if namespaces:
        parts.append(count(namespaces, "new namespace"))
    if restarts:
        parts.append(count(restarts, "restart"))
    return ", ".join(parts)


def summary(report: Report) -> str:
    """One sentence of counts that tells a preview, an apply and a diff apart."""
    states = Counter(cluster.state for cluster in report.clusters)
    others = [
        f"{count(states[state], 'cluster')} {state}"
        for state in ClusterState
        if states[state] and state is not ClusterState.OK
    ]
    others += (f"the wave {it.name} {it.state}" for it in report.waves if it.has_failed)
    if report.problems:
        others.append(count(len(report.problems), "problem"))
    if report.warnings:
        others.append(count(len(report.warnings), "warning"))
    counts = tally(report.clusters, applied=report.applied)
    if report.access:
        readers = f"other readers for {count(len(report.access), 'file')}"
        counts = f"{counts}, {readers}" if counts else readers
    if not counts and not report.needs_attention:
        counts = "no changes"
    lead = "Diff" if report.base else "Applied" if report.applied else "Plan"
    return f"{lead}: {'; '.join(filter(None, [counts, ', '.join(others)]))}."


def caveat(report: Report, *, advice: bool) -> str:
    """Returns the sentence that says that nothing was written. Empty after an apply."""
    if report.base:
        return "This compares git only; no cluster was consulted."
    if report.applied:
        return ""
    if advice and report.has_writes:
        return "Nothing was written; add --apply to make these changes."
    return "Nothing was written."


def _is_only_possible(change: Change) -> bool:
    if change.action is not Action.UPDATE:
        return False
    groups = (change.keys, change.labels, change.annotations, change.owners)
    return any(names.possibly_changed for names in groups) and not any(
        names.added or names.changed or names.removed for names in groups
    )
