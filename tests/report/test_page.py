import re
from dataclasses import replace
from datetime import timedelta
from html import unescape

import pytest

from reconciler.model.change import Action
from reconciler.model.errors import Problem
from reconciler.model.report import ClusterState
from reconciler.report.page import FleetState, render_page
from tests.report.samples import COMMIT, NOON, OLDER, change, cluster, fleet, held, report, varied

DRIFTED = cluster("b", change("app/db", Action.UPDATE))


def page_of(subject, query="", **fields):
    return render_page(FleetState(subject, **fields), query, NOON)


def words(html):
    return " ".join(unescape(re.sub("<[^>]*>", "", html)).split())


def rows(html):
    return re.findall('<tr data-key="(.*?)"', html)


def columns(html):
    return re.findall('<th scope="col" title="(.*?)"', html)


def follow(html, parameter):
    link = re.search(f'(?s)data-key="{parameter}">((?!</nav>).)*rel="next".*?href="\\?(.*?)#', html)
    return link and unescape(link[2])


@pytest.mark.parametrize(
    ("subject", "headline"),
    [
        (report(), "No clusters yet"),
        (report(cluster("a"), DRIFTED, applied=True), "All 2 clusters are in sync"),
        (report(cluster("a"), DRIFTED), "1 of 2 clusters is out of sync"),
        (report(cluster("a"), cluster("b", revision=OLDER)), "1 of 2 clusters is in sync"),
        (report(cluster("a", state=ClusterState.PAUSED)), "0 of 1 cluster are in sync"),
        (report(cluster("a"), problems=(Problem(None, "no git"),)), "1 problem to look at"),
        (varied(), "2 of 2 clusters need attention"),
    ],
)
def test_the_headline_claims_no_more_than_is_known(subject, headline):
    assert f"<h1>{headline}</h1>" in page_of(subject)


def test_an_unreachable_cluster_needs_attention_and_is_not_shown_as_empty():
    text = words(page_of(report(cluster("us-1", state=ClusterState.UNREACHABLE))))
    assert "Needs attention \N{MULTIPLICATION SIGN}unreachable us-1" in text
    assert "Last seen at the newest commit Secrets unknown No successful pass yet" in text


def test_lag_counts_from_when_the_commit_was_first_seen():
    text = words(page_of(varied(), first_seen=NOON - timedelta(minutes=7)))
    assert "us-1 \N{MULTIPLICATION SIGN}unreachable At least 7 min behind · at 91c07e55ab20" in text
    assert "3f2a9c1d04be seen 7 min ago" in text


def test_later_commits_do_not_shorten_the_lag_of_a_cluster_that_is_stuck():
    stuck = next(it.revision for it in varied().clusters if it.name == "us-1")
    outdated = {stuck: NOON - timedelta(minutes=40)}
    assert "At least 40 min behind" in words(page_of(varied(), first_seen=NOON, outdated=outdated))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("q=WEB", ["web/denied", "web/tls"]),
        ("q=app+le", ["app/legacy", "app/left"]),
        ("action=unchanged&cluster=eu-1", ["app/quiet", "web/tls"]),
        ("action=held&q=web", []),
        ("cluster=us-1", []),
        ("cluster=gone", []),
    ],
)
def test_filters_combine(query, expected):
    assert rows(page_of(varied(), query)) == expected


@pytest.mark.parametrize(
    "query",
    ["rows=-1&columns=x&action=no", "troubles=%C2%B2&rows=" + "9" * 5000, "%ff=&&=&secret=/"],
)
def test_senseless_parameters_are_harmless(query):
    assert rows(page_of(varied(), query)) == rows(page_of(varied()))


@pytest.mark.parametrize(
    ("parameter", "listed", "total"), [("rows", rows, 60), ("columns", columns, 45)]
)
def test_paging_reaches_everything_once(parameter, listed, total):
    subject, query, seen = report(*fleet(45, 60)), "", []
    while query is not None:
        html = page_of(subject, query)
        seen += listed(html)
        query = follow(html, parameter)
    assert len(set(seen)) == len(seen) == total


def test_one_hold_in_a_large_fleet_comes_first_on_a_small_page():
    clusters = fleet(200, 10_000)
    last = clusters[-1]
    clusters[-1] = replace(last, secrets=(*last.secrets[:-1], held("team-099/secret-09999")))
    html = page_of(report(*clusters))
    assert (rows(html)[0], columns(html)[0]) == ("team-099/secret-09999", "cluster-199")
    assert "10,000 Secrets on 200 clusters" in html
    assert f"annotate secret secret-09999 secret-reconciler/approve={COMMIT}" in html
    assert len(html) < 250_000


def test_a_grouped_hold_has_its_own_command_in_its_details():
    subject = report(cluster("eu-1", *(held(f"app/s{n}") for n in range(50))))
    assert "annotate secret s42 " not in page_of(subject)
    assert "annotate secret s42 " in page_of(subject, "secret=app/s42")
