"""A report as a pull-request comment.

Users' text appears only in code spans, the one place where git hosts look for no link, mention,
issue number, emoji or HTML.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from reconciler.model.change import DELETIONS, NEEDS_ATTENTION, WRITES, Action, Change, NameChanges
from reconciler.model.report import ClusterState, Report
from reconciler.report import grouping, waves, wording
from reconciler.report.escape import printable

# GitHub takes 65,536 characters. The rest is for the note on what was left out, and for a line or
# two that a CI job adds. Bytes are counted, since hosts differ on what a character is.
_BUDGET_BYTES = 64_000
_NAME_LENGTH = 320
_MESSAGE_LENGTH = 2_000
_NAMES_IN_A_LIST = 20
_CLUSTERS_OF_A_DELETION = 500
_BACKTICKS = re.compile("`+")


class _Entry(NamedTuple):
    """A list item, which is shown whole or left out."""

    scope: str  # The line above its list.
    text: str
    weight: int = 1  # How many Secrets it stands for.


def to_markdown(report: Report) -> str:
    sections = (
        ("Deletions", "deletion", _deletions(report)),
        ("Readers", "reader", _access(report)),
        ("Waves", "wave", _waves(report)),
        ("Problems", "problem", _problems(report)),
        ("Held, waiting or failed", "stopped Secret", _needing_attention(report)),
        ("Changes", "change", _changes(report)),
        ("Warnings", "warning", _warnings(report)),
    )
    parts = [
        f"### {wording.heading(report, code_span)}\n\n",
        f"**{wording.summary(report)}** {wording.caveat(report, advice=False)}".rstrip() + "\n",
    ]
    room = _BUDGET_BYTES - len("".join(parts).encode())
    left_out: Counter[str] = Counter()
    for title, noun, entries in sections:
        scope = None
        for entry in entries:
            text = f"\n#### {title}\n" if scope is None else ""
            if entry.scope != scope:
                text += f"\n{entry.scope}\n\n" if entry.scope else "\n"
            text += f"- {entry.text}\n"
            scope = entry.scope
            room -= len(text.encode())  # Once negative it stays so: nothing jumps the queue.
            if room >= 0:
                parts.append(text)
            else:
                left_out[noun] += entry.weight
    if left_out:
        counts = ", ".join(wording.count(number, noun) for noun, number in left_out.items())
        parts.append(f"\n**Left out to fit a comment: {counts}.** `--output text` shows them.\n")
    return "".join(parts)


def code_span(text: str, limit: int = _NAME_LENGTH) -> str:
    text = printable(text)
    if len(text) > limit:
        text = f"{text[:limit]}..."
    if "`" not in text:
        return f"`{text or ' '}`"
    # Renderers give up on very long fences.
    text = _BACKTICKS.sub(lambda run: run[0] if len(run[0]) < 10 else r"\x60" * 3 + "...", text)
    fence = "`" * (1 + max(map(len, _BACKTICKS.findall(text)), default=0))
    return f"{fence} {text} {fence}"


def _codes(names: Sequence[str], limit: int = _NAMES_IN_A_LIST) -> str:
    return wording.some([code_span(name) for name in names], limit)


def _scope(names: Sequence[str], report: Report, limit: int = _NAMES_IN_A_LIST) -> str:
    included = set(names)
    others = [cluster.name for cluster in report.clusters if cluster.name not in included]
    if len(names) > 5 and len(others) < min(len(names), limit):
        but = f" but {_codes(others, limit)}" if others else ""
        return f"On all {len(report.clusters):,} clusters{but}:"
    return f"On {_codes(names, limit)}:"


def _access(report: Report) -> Iterator[_Entry]:
    for (added, removed), files in grouping.by_readers(report.access).items():
        where = f"{wording.count(len(files), 'file')}: {_codes(files)}"
        yield from (_Entry("", f"**add** {code_span(name)} to {where}") for name in added)
        yield from (_Entry("", f"**remove** {code_span(name)} from {where}") for name in removed)


def _waves(report: Report) -> Iterator[_Entry]:
    for wave in report.waves:
        parts = [
            f"{code_span(wave.name)} {waves.standing(wave, report.base, code_span)}",
            waves.upcoming(wave, report.base, code_span),
            wave.reason and code_span(wave.reason, _MESSAGE_LENGTH),
            *(f"{it.purpose.lower()}, run {code_span(it.command)}" for it in wave.commands),
        ]
        yield _Entry("", "; ".join(filter(None, parts)))


def _deletions(report: Report) -> Iterator[_Entry]:
    """Yields the deleted Secrets, then the removed keys."""
    found = [
        (cluster.name, change)
        for cluster in report.clusters
        for change in cluster.secrets
        if change.action in WRITES
    ]
    secrets = ((name, _secret(change)) for name, change in found if change.action in DELETIONS)
    keys = (
        (name, text)
        for name, change in found
        if change.action is Action.UPDATE
        for text in _removed_keys(change)
    )
    for kind in (secrets, keys):
        for names, texts in grouping.by_clusters(kind).items():
            scope = _scope(names, report, _CLUSTERS_OF_A_DELETION)
            yield from (_Entry(scope, text) for text in texts)


def _removed_keys(change: Change) -> Iterator[str]:
    removed = change.keys.removed
    for start in range(0, len(removed), _NAMES_IN_A_LIST):
        keys = removed[start : start + _NAMES_IN_A_LIST]
        noun = "key" if len(keys) == 1 else "keys"
        yield f"**remove** {noun} {_codes(keys)} from {code_span(str(change.id))}"


def _problems(report: Report) -> Iterator[_Entry]:
    yield from _notices(report, "problem")
    yield from _states(report, ClusterState.UNREACHABLE)


def _warnings(report: Report) -> Iterator[_Entry]:
    yield from _states(report, ClusterState.PAUSED, ClusterState.PENDING)
    yield from _notices(report, "warning")


def _states(report: Report, *wanted: ClusterState) -> Iterator[_Entry]:
    states = grouping.by_clusters(
        (cluster.name, (cluster.state, cluster.reason))
        for cluster in report.clusters
        if cluster.state in wanted
    )
    for names, [(state, reason)] in states.items():
        why = f": {code_span(reason, _MESSAGE_LENGTH)}" if reason else ""
        yield _Entry("", f"**{state}** {_codes(names)}{why}")


def _notices(report: Report, wanted: str) -> Iterator[_Entry]:
    for kind, problem, clusters in grouping.notices(report):
        if kind == wanted:
            where = f" (on {_codes(clusters)})" if clusters else ""
            yield _Entry("", code_span(str(problem), _MESSAGE_LENGTH) + where)


def _needing_attention(report: Report) -> Iterator[_Entry]:
    # Commands name their cluster, so they would tell identical clusters apart.
    found: dict[tuple[str, Change], Change] = {
        (cluster.name, replace(change, commands=(), command_labels=(), expires=None)): change
        for cluster in report.clusters
        for change in cluster.secrets
        if change.action in NEEDS_ATTENTION
    }
    for names, changes in grouping.by_clusters(found).items():
        scope = _scope(names, report)
        for group in grouping.by_cause([found[names[0], change] for change in changes]):
            text = _secret(group[0]) if len(group) == 1 else _group(group)
            yield _Entry(scope, text + _commands(group, names), len(group))


def _changes(report: Report) -> Iterator[_Entry]:
    def found() -> Iterator[tuple[str, str]]:
        texts: dict[Change, str] = {}  # A fleet repeats most of its changes.
        for cluster in report.clusters:
            for namespace in cluster.new_namespaces:
                yield cluster.name, f"**create** namespace {code_span(namespace)}"
            for change in filter(grouping.is_notable, cluster.secrets):
                if change.action not in NEEDS_ATTENTION and change.action not in DELETIONS:
                    if change not in texts:
                        texts[change] = _secret(change)
                    yield cluster.name, texts[change]

    for names, shared in grouping.by_clusters(found()).items():
        scope = _scope(names, report)
        yield from (_Entry(scope, text) for text in shared)


def _secret(change: Change) -> str:
    text = f"**{change.action}** {code_span(str(change.id))}"
    if notes := wording.notes(change):
        text += f" ({', '.join(notes)})"
    phrases = [
        *_phrases("key", change.keys),
        *_phrases("label", change.labels),
        *_phrases("annotation", change.annotations),
        *_phrases("owner", change.owners),
    ]
    if change.restarts:
        phrases.append(f"restarts {_codes(change.restarts)}")
    if phrases:
        text += (
            f"{', if applied' if change.action in NEEDS_ATTENTION else ''}: {'; '.join(phrases)}"
        )
    return text + _explanation(change)


def _phrases(noun: str, changes: NameChanges) -> Iterator[str]:
    for verb, names in (
        ("removes", changes.removed),
        ("adds", changes.added),
        ("changes", changes.changed),
        ("possibly changed", changes.possibly_changed),
        ("keeps foreign", changes.foreign),
    ):
        if names:
            yield f"{verb} {noun}{'s' if len(names) > 1 else ''} {_codes(names)}"


def _group(changes: Sequence[Change]) -> str:
    first = changes[0]
    hold = f" ({first.hold})" if first.hold else ""
    names = _codes([str(change.id) for change in changes])
    return f"**{first.action}** {len(changes):,} Secrets{hold}: {names}{_explanation(first)}"


def _explanation(change: Change) -> str:
    return "".join(
        f"\n  - {label}: {code_span(text, _MESSAGE_LENGTH)}"
        for label, text in (("Reason", change.reason), ("Remedy", change.remedy))
        if text
    )


def _commands(changes: Sequence[Change], clusters: Sequence[str]) -> str:
    shared, own = grouping.split_commands(changes)
    where = f" on {code_span(clusters[0])}" if len(clusters) > 1 else ""
    first = f" {code_span(str(changes[0].id))}"
    labelled = [(f"To release{where}", shared), (f"To release{first}{where}", own)]
    if changes[0].command_labels:
        labelled = [
            (code_span(label, _MESSAGE_LENGTH), commands)
            for label, commands in grouping.labelled_commands(changes)
        ]
    return "".join(
        f"\n  - {label}: {code_span(command, _MESSAGE_LENGTH)}"
        for label, commands in labelled
        for command in commands
        if len(printable(command)) <= _MESSAGE_LENGTH  # Half a command could do something else.
    )
