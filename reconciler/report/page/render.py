"""Fills the page's templates."""

from datetime import datetime
from functools import cache

import jinja2
from markupsafe import Markup

from reconciler.report import grouping, wording
from reconciler.report.escape import printable
from reconciler.report.page import marks, prose
from reconciler.report.page.attention import needing_attention
from reconciler.report.page.commits import CommitGraph, commit_reach
from reconciler.report.page.grid import build_grid
from reconciler.report.page.headline import headline
from reconciler.report.page.opened import open_secret
from reconciler.report.page.query import Query
from reconciler.report.page.recent import origin_of, recent_batches
from reconciler.report.page.state import FleetState
from reconciler.report.page.summary import summarise


def render_page(state: FleetState, query_string: str, now: datetime) -> str:
    """The whole page, for a request's raw query string. Its size does not grow with the Secrets."""
    report, query = state.report, Query.parse(query_string)
    clusters, graph = summarise(report), CommitGraph(state)
    template = _environment().get_template("page.html")
    return template.render(
        state=state,
        report=report,
        query=query,
        now=now,
        graph=graph,
        headline=headline(report, clusters),
        attention=needing_attention(report, clusters, query),
        reach=commit_reach(graph, report.revision, clusters),
        clusters=clusters,
        wave_of={name: wave for wave in report.waves for name in wave.clusters},
        opened=open_secret(state, clusters, query) if query.secret else None,
        grid=build_grid(clusters, query, applied=report.applied),
        batches=recent_batches(state.recent, graph, query),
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
        marks=marks,
        prose=prose,
        labelled_commands=grouping.labelled_commands,
        origin_of=origin_of,
        EVERYTHING=Query(),
    )
    environment.filters["number"] = "{:,}".format
    return environment
