"""Fills the page's templates."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache

import jinja2
from markupsafe import Markup

from reconciler.model.change import NEEDS_ATTENTION, Change
from reconciler.model.identity import SecretId
from reconciler.model.report import Report
from reconciler.report import grouping, wording
from reconciler.report.escape import printable
from reconciler.report.page.grid import build_grid
from reconciler.report.page.query import Query, window
from reconciler.report.page.state import FleetState
from reconciler.report.page.summary import RANK, URGENCY, ClusterSummary, SyncStatus, summarise

_ATTENTION_PAGE_SIZE = 5
_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60))


def render_page(state: FleetState, query_string: str, now: datetime) -> str:
    """The whole page, for a request's raw query string. Its size does not grow with the Secrets."""
    report = state.report
    query = Query.parse(query_string)
    clusters = summarise(report)
    statuses = Counter(cluster.status for cluster in clusters)
    tone, headline = _headline(report, statuses)
    template = _environment().get_template("page.html")
    return template.render(
        state=state,
        report=report,
        query=query,
        now=now,
        tone=tone,
        headline=headline,
        statuses=statuses,
        clusters=clusters,
        notices=grouping.notices(report),
        attention=window(_needing_attention(clusters), query.troubles, _ATTENTION_PAGE_SIZE),
        grid=build_grid(clusters, query),
        opened=_opened(report, query.secret),
    )


def _headline(report: Report, statuses: Counter[SyncStatus]) -> tuple[str, str]:
    total = len(report.clusters)

    def share(number: int, singular: str, plural: str) -> str:
        verb = singular if number == 1 else plural
        return f"{number:,} of {wording.count(total, 'cluster')} {verb}"

    if failed := next((wave for wave in report.waves if wave.has_failed), None):
        return "bad", f"The wave {failed.name} has {failed.state}"
    if unhealthy := statuses[SyncStatus.UNREACHABLE] + statuses[SyncStatus.DEGRADED]:
        return "bad", share(unhealthy, "needs attention", "need attention")
    if report.problems:
        return "bad", f"{wording.count(len(report.problems), 'problem')} to look at"
    if not total:
        return "idle", "No clusters yet"
    if differing := statuses[SyncStatus.OUT_OF_SYNC]:
        return "busy", share(differing, "is out of sync", "are out of sync")
    if statuses[SyncStatus.IN_SYNC] < total:
        return "busy", share(statuses[SyncStatus.IN_SYNC], "is in sync", "are in sync")
    return "good", "The cluster is in sync" if total == 1 else f"All {total:,} clusters are in sync"


def _needing_attention(clusters: Sequence[ClusterSummary]) -> list[tuple[str, list[Change]]]:
    found = [
        (cluster.report.name, group)
        for cluster in clusters
        for group in grouping.by_cause([c for c in cluster.active if c.action in NEEDS_ATTENTION])
    ]
    return sorted(found, key=lambda item: RANK[item[1][0].action])


def _opened(report: Report, secret: str) -> list[tuple[tuple[str, ...], Change]]:
    """What happens to one Secret, with the clusters on which it does."""
    if not secret:
        return []
    namespace, _, name = secret.partition("/")
    wanted = SecretId(namespace, name)
    shared = grouping.by_clusters(
        (cluster.name, change)
        for cluster in report.clusters
        for change in cluster.secrets
        if change.id == wanted
    )
    found = [(names, change) for names, changes in shared.items() for change in changes]
    return sorted(found, key=lambda item: RANK[item[1].action])


def _span(start: datetime, end: datetime) -> str:
    seconds = max(int((end - start).total_seconds()), 0)
    return next(
        (f"{seconds // size} {unit}" for unit, size in _UNITS if seconds >= size), f"{seconds} s"
    )


def _as_text(value: object) -> object:
    """Runs on every value that a template prints, before the HTML escaping."""
    return value if isinstance(value, Markup) else printable(str(value))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("reconciler.report.page"),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(
        wording=wording,
        labelled_commands=grouping.labelled_commands,
        span=_span,
        from_unix=lambda seconds: datetime.fromtimestamp(seconds, UTC),
        URGENCY=URGENCY,
        EVERYTHING=Query(),
    )
    return environment
