"""A report for a terminal or a log."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from reconciler.model.change import Action, Change
from reconciler.model.report import ClusterReport, ClusterState, Report
from reconciler.model.rollout import WaveReport
from reconciler.report import grouping, waves, wording
from reconciler.report.escape import printable
from reconciler.report.terminal import encodable, painter

# A line is pieces of text, each with its Rich style. Only `write_lines` escapes and joins them.
Line = list[tuple[str, str]]

NOTICE_STYLES = {"problem": "bold red", "warning": "bold yellow"}

_PLAIN = "none"
_ACTION_STYLES = {
    Action.CREATE: "green",
    Action.UPDATE: "yellow",
    Action.RECREATE: "bold red",
    Action.DELETE: "bold red",
    Action.UNCHANGED: "dim",
    Action.ORPHANED: "cyan",
    Action.WAITING: "cyan",
    Action.HELD: "bold magenta",
    Action.FAILED: "bold red",
}
_DETAIL_STYLES = {"+": "green", "~": "yellow", "-": "red", "?": "cyan", ">": "yellow"}
_INDENT = " " * 8
_NAMES_IN_GROUP = 20


def write_text(
    report: Report, stream: TextIO, *, verbose: bool = False, advice: bool = True
) -> None:
    """`verbose` shows every Secret on its own; `advice` suggests --apply after a preview."""
    write_lines(_report(report, verbose, advice), stream)


def write_lines(lines: Iterable[Line], stream: TextIO) -> None:
    paint = painter(stream)
    text = "".join(
        "".join([paint(printable(piece), style) for piece, style in line]) + "\n" for line in lines
    )
    stream.write(encodable(text, stream))
    stream.flush()


def _report(report: Report, verbose: bool, advice: bool) -> Iterator[Line]:
    yield [(wording.heading(report), "bold")]
    spaced = True
    for cluster in report.clusters:
        body = list(_cluster_body(cluster, verbose))
        if body or spaced:
            yield []
        yield _cluster_heading(cluster, report)
        yield from body
        spaced = bool(body)  # Quiet clusters stand on consecutive lines.
    yield from _access(report)
    if report.waves:
        yield []
    for wave in report.waves:
        yield from _wave(wave, report)
    if notices := grouping.notices(report):
        yield []
    for group in [[notice] for notice in notices] if verbose else grouping.by_message(notices):
        yield from _notices(group)
    yield []
    caveat = wording.caveat(report, advice=advice)
    yield [(wording.summary(report), "bold"), (caveat and f" {caveat}", _PLAIN)]


def _access(report: Report) -> Iterator[Line]:
    for (added, removed), files in grouping.by_readers(report.access).items():
        yield []
        yield [(f"Readers of {wording.count(len(files), 'file')}", "bold")]
        yield from ([(f"    + {name}", "bold red")] for name in added)
        yield from ([(f"    - {name}", "yellow")] for name in removed)
        yield from ([(f"{_INDENT}{file}", _PLAIN)] for file in files)


def _wave(wave: WaveReport, report: Report) -> Iterator[Line]:
    style = "bold red" if wave.has_failed else _PLAIN
    yield [(f"Wave {wave.name}", "bold"), (f" {waves.standing(wave, report.base)}", style)]
    for text in filter(None, [waves.upcoming(wave, report.base), wave.reason]):
        yield [(f"    {text}", _PLAIN)]
    for it in wave.commands:
        yield [(f"    {it.purpose}, run:", "dim")]
        yield [(f"      {it.command}", "bold")]


def _notices(group: Sequence[grouping.Notice]) -> Iterator[Line]:
    kind, problem, clusters = group[0]
    text = f"each of {len(group):,} files: {problem.message}" if group[1:] else str(problem)
    yield [
        (f"{kind.capitalize()}:", NOTICE_STYLES[kind]),
        (f" {text}", _PLAIN),
        (f" (on {wording.some(clusters, 5)})" if clusters else "", "dim"),
    ]
    if group[1:]:
        yield from ([(f"{_INDENT}{it.problem.file}", _PLAIN)] for it in group[:_NAMES_IN_GROUP])
        yield from _rest(len(group))


def _rest(total: int) -> Iterator[Line]:
    if total > _NAMES_IN_GROUP:
        yield [(f"{_INDENT}and {total - _NAMES_IN_GROUP:,} more; --verbose shows each", "dim")]


def _cluster_heading(cluster: ClusterReport, report: Report) -> Line:
    line = [(f"Cluster {cluster.name}", "bold")]
    if cluster.state is not ClusterState.OK:
        style = "bold red" if cluster.state is ClusterState.UNREACHABLE else "yellow"
        line.append((f" is {cluster.state}", style))
    if counts := wording.tally([cluster], applied=report.applied):
        line.append((f": {counts}", _PLAIN))
    elif cluster.state is ClusterState.OK:
        line.append((": no changes" if report.base else ": no Secrets", _PLAIN))
    if cluster.problems:
        line.append((f"; {wording.count(len(cluster.problems), 'problem')}", "red"))
    if cluster.revision and cluster.revision != report.revision:
        line.append((f" (at commit {wording.short(cluster.revision)})", "dim"))
    return line


def _cluster_body(cluster: ClusterReport, verbose: bool) -> Iterator[Line]:
    if cluster.reason:
        yield [(f"    {cluster.reason}", _PLAIN)]
    for namespace in cluster.new_namespaces:
        yield _action_line(Action.CREATE, f"namespace {namespace}", [])
    shown = [change for change in cluster.secrets if verbose or grouping.is_notable(change)]
    if verbose:
        groups = [[change] for change in shown]
    else:
        groups = grouping.by_cause(grouping.without_repeated_problems(shown, cluster.problems))
    for group in groups:
        yield from _secret(group[0]) if len(group) == 1 else _group(group)
    if any(change.keys.foreign for change in shown):
        hint = f'To remove them, annotate the definition with "{wording.PRUNE_UNKNOWN}".'
        yield [(f"    Foreign keys (?) are not in git, and are kept. {hint}", "dim")]


def _action_line(action: Action, subject: str, notes: Sequence[str]) -> Line:
    return [
        (f"  {wording.SYMBOLS[action]:>3} {action:<9}", _ACTION_STYLES[action]),
        (f" {subject}", "bold"),
        (f" ({', '.join(notes)})" if notes else "", _PLAIN),
    ]


def _secret(change: Change) -> Iterator[Line]:
    yield _action_line(change.action, str(change.id), wording.notes(change))
    for symbol, kind, name, note in wording.details(change):
        yield [
            (f"{_INDENT}{symbol} {kind} {name}", _DETAIL_STYLES[symbol]),
            (note and f" ({note})", "dim"),
        ]
    yield from _explanation(change)
    yield from _commands([change])


def _group(changes: Sequence[Change]) -> Iterator[Line]:
    first = changes[0]
    subject = wording.count(len(changes), "Secret")
    yield _action_line(first.action, subject, [first.hold] if first.hold else [])
    for change in changes[:_NAMES_IN_GROUP]:
        inside = [f"{item.symbol} {item.kind} {item.name}" for item in wording.details(change)]
        yield [
            (f"{_INDENT}{change.id}", _PLAIN),
            (f" ({wording.some(inside, 5)})" if inside else "", "dim"),
        ]
    yield from _rest(len(changes))
    yield from _explanation(first)
    yield from _commands(changes)


def _explanation(change: Change) -> Iterator[Line]:
    for label, text in (("Reason", change.reason), ("Remedy", change.remedy)):
        if text:
            yield [(f"{_INDENT}{label}:", "dim"), (f" {text}", _PLAIN)]


def _commands(changes: Sequence[Change]) -> Iterator[Line]:
    for label, commands in grouping.labelled_commands(changes):
        yield [(f"{_INDENT}{label}, run{' one of' if len(commands) > 1 else ''}:", "dim")]
        yield from ([(f"{_INDENT}  {command}", "bold")] for command in commands)
