"""The commits and writes that the page shows."""

import re
from contextlib import closing
from dataclasses import replace

import pytest

from reconciler.config.source import SourceSettings
from reconciler.daemon.status.recent import RecentWrites
from reconciler.model.change import Action
from reconciler.model.commit import Commit
from reconciler.model.errors import Problem
from reconciler.model.report import ClusterState
from reconciler.report.page import FleetState, RecentChange, render_page
from reconciler.source.repository import GitSource
from tests.report.samples import COMMIT, NOON, OLDER, change, cluster, held, report
from tests.support.git_servers import HttpsGit

UPDATE = change("app/db", Action.UPDATE)


def test_a_change_that_many_clusters_share_is_stored_once_and_a_repeat_is_kept():
    writes, names = RecentWrites(), tuple(f"c{n:04}" for n in range(1000))
    for name in (*names, names[7]):
        writes.add(name, UPDATE, COMMIT, OLDER)
    assert {it.clusters for it in writes.newest_first()} == {names, (names[7],)}


def test_writes_that_are_no_longer_kept_are_counted_on_the_page():
    writes = RecentWrites()
    for n in range(5010):
        for name in ("a", "b"):
            writes.add(name, change(f"app/s{n}", Action.UPDATE), COMMIT, OLDER)
    state = FleetState(report(applied=True), writes.newest_first(), dropped=writes.dropped)
    html = render_page(state, "", NOON)
    assert "5,000 Secrets" in html
    assert "20 older writes" in html


def test_a_rollback_is_not_shown_as_the_older_commits_own_change():
    commits = [Commit(COMMIT, (OLDER,), "Test", NOON, "Bad"), Commit(OLDER, (), "Test", NOON, "Ok")]
    recent = [RecentChange(NOON, "a", UPDATE, OLDER, COMMIT)]
    assert "Back to" in render_page(FleetState(report(), recent, commits=commits), "", NOON)


def test_a_move_from_an_unknown_commit_is_not_shown_as_the_new_commits_own_change():
    commits = [Commit(COMMIT, (OLDER,), "Test", NOON, "Add a README")]
    recent = [RecentChange(NOON, "a", UPDATE, COMMIT, "f" * 40)]
    html = render_page(FleetState(report(), recent, commits=commits), "", NOON)
    assert "From a commit outside the recent history" in html


def test_unreachable_clusters_are_listed_by_reason_and_called_current_at_no_commit():
    reasons = {"a": "refused", "b": "timed out", "c": "timed out", "d": "401", "e": "403"}
    lost = (cluster(n, state=ClusterState.UNREACHABLE, reason=it) for n, it in reasons.items())
    html = render_page(FleetState(report(*lost)), "", NOON)
    text = " ".join(re.sub("<[^>]*>", " ", html).split())
    assert "unreachable b, c timed out a refused d 401 and 1 more cluster" in text
    assert "last seen on all 5 clusters" in text


def test_a_hold_on_many_clusters_is_listed_once_with_the_chosen_clusters_command():
    def held_on(name):
        return cluster(name, replace(held("app/db"), commands=(f"kubectl --context {name}",)))

    html = render_page(FleetState(report(*map(held_on, "abcde"))), "cluster=d", NOON)
    assert re.findall(r"kubectl --context (\w)", html) == ["d"]


@pytest.mark.parametrize(
    ("message", "copied"),
    [
        ("run `git log -p -- 'a b.yaml'`", 1),
        ("run `reconcile fold`", 1),
        ("make it with `sops edit`", 0),
        ("run `git log -p -- 'a`b`.yaml'`", 0),
    ],
)
def test_only_a_whole_command_is_offered_for_copying(message, copied):
    html = render_page(FleetState(report(problems=(Problem(None, message),))), "", NOON)
    assert html.count('class="copy"') == copied


def test_the_last_commit_to_a_file_is_found_beyond_a_shallow_fetch(project):
    project.write_plain("a[1].yaml", "one")
    project.commit()
    project.write_plain("a[1].yaml", "two")
    wanted = project.commit("Change a")
    for n in range(3):
        project.write_plain("a1.yaml", str(n))
        project.commit()
    with closing(HttpsGit(project.folder)) as host:
        host.token = None
        settings = SourceSettings(url=f"{host.url}/repo", auth={"ca_file": str(host.ca_file)})
        with GitSource(settings) as source:
            snapshot = source.fetch()
            assert len(snapshot.commits(())) == 1
            [found] = snapshot.commits(["a[1].yaml"])
    assert (found.id, found.author, found.subject) == (wanted, "Test", "Change a")
