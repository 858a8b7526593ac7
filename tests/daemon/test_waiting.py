"""`status --wait` answers from the ref's history as it is now."""

import pytest

from tests.daemon.scenario import Gate


@pytest.fixture(params=["in place", "cached"])
def wait(request, scenario, project):
    if request.param == "cached":
        project.configure(source={"url": project.repo.as_uri()})

    def run(commit, *args):
        url = scenario.daemon.url()
        return project.run("status", "--url", url, "--output", "json", "--wait", commit, *args)

    return run


def test_after_a_force_push_back_the_wait_ends_when_the_good_value_is_live(scenario, project, wait):
    daemon, good = scenario.start(), project.commit()
    bad = scenario.push("bad")
    daemon.settle()
    assert wait(good).exit_code == 0

    project.git("reset", "--hard", good)  # No webhook, and the next poll is in an hour.
    result = wait(good)
    assert (result.exit_code, scenario.password()) == (0, "one")
    assert result.change("db")["action"] == "update"

    removed = wait(bad, "--timeout", "0")
    assert removed.exit_code == 1
    assert "not in the history" in removed.report["problems"][-1]["message"]


def test_a_commit_counts_though_no_fetch_saw_it_as_the_tip(scenario, project, wait):
    before_the_start = project.commit()
    for number in range(20):
        project.git("commit", "--allow-empty", "--message", str(number))
    scenario.start()
    scenario.define("two")
    overtaken = project.commit()
    scenario.push("three", name="other")

    result = wait(overtaken[:7])
    assert (result.exit_code, result.change("db")["keys"]["changed"]) == (0, ["password"])
    assert wait(before_the_start, "--timeout", "0").exit_code == 0

    project.git("switch", "--create", "side", overtaken)
    scenario.define("unmerged")
    unmerged = project.commit()
    project.git("switch", "main")
    assert wait(unmerged, "--timeout", "0").exit_code == 1


def test_the_report_shows_what_the_commit_changed_and_not_the_last_pass(scenario, project):
    project.configure(prune={"secrets": "delete"})
    scenario.define("x", name="old")
    daemon = scenario.start()
    project.remove("old.yaml")
    commit = scenario.push("two")
    daemon.settle()
    project.write_plain("README.md", "text")
    daemon.push()
    assert daemon.settle().actions() == {"db": "unchanged"}

    def actions(commit):
        args = ("--url", daemon.url(), "--output", "json", "--wait", commit)
        return project.run("status", *args).actions()

    assert actions(commit) == {"db": "update", "old": "delete"}
    assert actions(project.commit()) == {"db": "unchanged"}


def test_a_removed_commit_that_is_still_being_written_is_waited_out(scenario, project, proxy):
    project.use(one=proxy)
    daemon, good = scenario.start(), project.commit()
    wait = ("status", "--url", daemon.url(), "--wait", good)
    gate = Gate(proxy, "PATCH")
    scenario.push("bad")
    with gate:
        project.git("reset", "--hard", good)
        assert project.run(*wait, "--timeout", "0").exit_code == 1
    assert (project.run(*wait).exit_code, scenario.password()) == (0, "one")
