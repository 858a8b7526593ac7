"""What a gate must notice beyond the changed Secret, and what a rollback must leave alone."""

import json
import shlex

import pytest

from sandbox.kubelet import create_workload, workload_path
from sandbox.process import eventually
from tests.rollout.scenario import problems, states, wave


def test_a_rollback_deletes_no_secret_that_the_newest_commit_defines(fleet, cluster):
    project, staging = fleet.project, fleet.namespaces["staging"]
    project.configure(prune={"secrets": "delete"})
    project.apply()
    cluster.create_secret(staging, "legacy", {"password": "by hand"})
    fleet.define("by hand", "legacy", "staging")
    fleet.define("new", "added", "base")
    fleet.waves(on_failure="revert", timeout="1ms")
    fleet.commit("two")
    with cluster.deny(staging, "UPDATE", names=["db"]):
        assert states(project.apply())[0] == "reverted"
    assert fleet.passwords("legacy") == ["by hand", None, None]

    fleet.rollout("pin", "--wave", "staging", fleet.first, "--apply")
    assert project.apply().change("added", "staging")["hold"] == "rollout"
    project.remove("base/added.yaml")
    project.apply()
    assert fleet.passwords("added") == [None] * 3
    assert fleet.passwords("legacy") == ["by hand", None, None]


def test_a_pin_outlasts_the_renaming_of_its_wave(fleet):
    project = fleet.project
    fleet.commit("two")
    project.apply()
    fleet.rollout("pin", "--wave", "prod", fleet.first, "--apply")
    project.apply()
    fleet.waves(prod={"name": "production"})
    result = project.apply()
    assert (result.exit_code, fleet.passwords()) == (1, ["two", "two", "one"])
    assert project.run(*shlex.split(problems(result).split("`")[1])[1:]).exit_code == 0
    assert (project.apply().exit_code, fleet.passwords()) == (0, ["two"] * 3)
    assert "prod" not in fleet.stored()["waves"]


def test_a_key_that_is_held_as_in_use_does_not_block_a_wave(apps):
    project, staging = apps.project, apps.namespaces["staging"]
    project.configure(prune={"in_use": "hold"})
    project.apply()
    variable = {"name": "X", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}}
    pod = {"containers": [{"name": "c", "image": "c", "env": [variable]}]}
    template = {"metadata": {"labels": {"app": "web"}}, "spec": pod}
    create_workload(apps.cluster, staging, "web", "db", template=template, replicas=0)
    project.write("base/db.yaml", project.secret("db", {"renamed": "one"}, namespace=None))
    eventually(lambda: states(project.apply()) == ["current"] * 3)
    assert apps.cluster.data(staging, "db") == {"password": "one", "renamed": "one"}
    assert apps.cluster.data(apps.namespaces["prod"], "db") == {"renamed": "one"}


def test_a_bad_value_is_stopped_by_a_workload_that_uses_only_its_copy(apps):
    project, staging = apps.project, apps.namespaces["staging"]
    project.configure(copy_sources=["*/*/db"])
    annotations = {
        "secret-reconciler/copy-from": "{cluster}/{namespace}/db",
        "secret-reconciler/restart": "true",
    }
    copy = project.secret("copy", namespace=None, annotations=annotations)
    project.write("staging/copy.yaml", copy)
    eventually(lambda: states(project.apply()) == ["current"] * 3)
    create_workload(apps.cluster, staging, "web", "copy")
    eventually(lambda: apps.kubelet.running(staging))
    apps.commit("bad")
    eventually(lambda: "Deployment/web" in (wave(project.apply(), "staging")["reason"] or ""))
    assert apps.passwords() == ["bad", "one", "one"]


def test_the_fix_is_tried_when_two_commits_restart_the_workload_that_fails(apps):
    project, staging = apps.project, apps.namespaces["staging"]
    apps.waves(staging={"soak": "0s"}, on_failure="revert")
    apps.define("one", "api")
    project.apply()
    uses = [{"secretRef": {"name": it}} for it in ("api", "db")]
    pod = {"containers": [{"name": "c", "image": "c", "envFrom": uses}]}
    template = {"metadata": {"labels": {"app": "web"}}, "spec": pod}
    create_workload(apps.cluster, staging, "web", "db", template=template)
    eventually(lambda: apps.kubelet.running(staging))
    apps.waves(staging={"soak": "1h"}, on_failure="revert")
    apps.commit("two", "api")
    project.apply()
    apps.cluster.patch(workload_path(staging, "web"), {"spec": {"progressDeadlineSeconds": 1}})
    apps.commit("bad")
    eventually(lambda: states(project.apply())[0] == "reverted")
    apps.cluster.patch(workload_path(staging, "web"), {"spec": {"progressDeadlineSeconds": 600}})
    fix = apps.commit("fixed")
    entry = wave(project.apply(), "staging")
    assert entry["revision"] == fix, entry["reason"]


def test_an_old_broken_file_does_not_get_a_reverted_value_tried_again(apps):
    project = apps.project
    project.write("staging/broken.yaml", project.secret("other", {"no key/": "x"}, namespace=None))
    good = project.commit()
    apps.waves(on_failure="revert", timeout="1ms")
    assert "broken.yaml" in problems(project.apply())
    assert apps.rollout("promote", "--wave", "canary", good, "--apply").exit_code == 0
    create_workload(apps.cluster, apps.namespaces["staging"], "web", "db")
    apps.commit("bad")
    eventually(lambda: states(project.apply())[0] == "reverted")
    apps.commit("unrelated", "api")
    assert "is not tried" in wave(project.apply(), "staging")["reason"]


def delete_the_state(fleet):
    fleet.cluster.delete(fleet.state_path)


def move_the_state(fleet):
    fleet.project.configure(rollout={"state": {"namespace": fleet.cluster.create_namespace()}})


def remove_the_rollout(fleet):
    fleet.project.configure(rollout=None)


def rename_the_config(fleet):
    fleet.project.configure(name=f"{fleet.project.owner}-new")


@pytest.fixture
def pinned(fleet):
    """Every wave has had the password "bad", and prod is pinned to the commit before it."""
    fleet.define("one", "api")
    fleet.first = fleet.project.commit()
    fleet.commit("bad")
    fleet.project.apply()
    fleet.rollout("pin", "--wave", "prod", fleet.first, "--apply")
    fleet.project.apply()
    return fleet


@pytest.mark.parametrize(
    "slip", [delete_the_state, move_the_state, remove_the_rollout, rename_the_config]
)
def test_a_value_that_a_pin_took_back_does_not_return_when_the_pin_is_lost(pinned, slip):
    project = pinned.project
    slip(pinned)
    pinned.commit("two", "api")
    held = project.apply("--allow", "other-owner").change("db", "prod")
    assert (held["hold"], pinned.passwords()) == ("rollout", ["bad", "bad", "one"])
    assert pinned.passwords("api") == ["two"] * 3
    project.run(*shlex.split(held["commands"][0])[1:], "--allow", "other-owner")
    assert pinned.passwords() == ["bad"] * 3


def test_a_pin_that_has_ended_holds_nothing_later(pinned):
    pinned.commit("one")
    pinned.rollout("unpin", "--wave", "prod", "--apply")
    pinned.project.apply()
    remove_the_rollout(pinned)
    pinned.commit("two")
    assert (pinned.project.apply().exit_code, pinned.passwords()) == (0, ["two"] * 3)


def test_a_reverted_value_does_not_return_when_its_wave_is_renamed(fleet, cluster):
    project = fleet.project
    fleet.define("one", "api")
    project.apply()
    fleet.waves(on_failure="revert", timeout="1ms")
    fleet.define("two", "api")
    fleet.commit("bad")
    with cluster.deny(fleet.namespaces["staging"], "UPDATE", names=["api"]):
        assert states(project.apply())[0] == "reverted"
    fleet.waves(staging={"name": "test"}, timeout="1h")
    assert project.apply().change("db", "staging")["hold"] == "rollout"
    assert fleet.passwords() == ["one"] * 3


def test_a_running_daemon_keeps_a_pin_and_drops_its_marks_when_it_ends(pinned):
    pinned.waves(prod={"approval": True})
    project, rollout = pinned.project, pinned.project.settings["rollout"]
    daemon = pinned.start()
    pinned.await_wave("prod", "pinned")
    remove_the_rollout(pinned)
    eventually(lambda: "the wave prod is pinned" in problems(daemon.status()))
    project.configure(rollout=rollout)
    eventually(lambda: not problems(daemon.status()))
    assert "rolledBackTo" in str(pinned.cluster.secret(pinned.namespaces["prod"], "db"))
    pinned.rollout("unpin", "--wave", "prod", "--apply")
    eventually(
        lambda: "rolledBackTo" not in str(pinned.cluster.secret(pinned.namespaces["prod"], "db"))
    )
    assert pinned.passwords() == ["bad", "bad", "one"]
    assert not eventually(lambda: daemon.logs("written", cluster="prod"))[0].get("reverted")


@pytest.mark.parametrize("way_on", ["promote", "pin"])
def test_a_cluster_that_moves_to_a_later_wave_is_not_rolled_back(fleet, way_on):
    project = fleet.project
    project.apply()
    fleet.waves(prod={"approval": True})
    second = fleet.commit("two")
    project.apply()
    waves = [
        {"name": "staging", "clusters": "name=staging"},
        {"name": "prod", "clusters": "name!=staging", "approval": True},
    ]
    project.configure(rollout={"waves": waves})
    for _ in range(2):
        assert second[:12] in (project.apply().cluster("canary").get("reason") or "")
        assert fleet.passwords() == ["two", "two", "one"]
    commit, password = (second, "two") if way_on == "promote" else (fleet.first, "one")
    fleet.rollout(way_on, "--wave", "prod", commit, "--apply")
    assert project.apply().cluster("canary")["state"] == "ok"
    assert fleet.passwords() == ["two", password, password]


def test_a_rollout_that_is_switched_off_and_on_again_rolls_nothing_back(fleet):
    project, rollout = fleet.project, fleet.project.settings["rollout"]
    fleet.define("at ${password}", "url", annotations={"secret-reconciler/substitute-from": "db"})
    project.apply()
    remove_the_rollout(fleet)
    fleet.commit("two")
    project.apply()
    project.configure(rollout=rollout)
    fleet.waves(staging={"soak": "1h"})
    for newest in ("two", "three"):
        fleet.commit(newest)
        assert project.apply().change("db", "prod")["hold"] == "rollout"
        assert fleet.passwords() == [newest, "two", "two"]
        assert fleet.passwords("url")[1:] == ["at two"] * 2
    explained = project.run("explain", f"{fleet.namespaces['prod']}/db", "--output", "json")
    assert explained.cluster("prod")["change"]["hold"] == "rollout"

    fleet.cluster.edit_secret(fleet.namespaces["canary"], "db", {"password": "three"})
    fleet.rollout("pin", "--wave", "prod", fleet.first, "--apply")
    project.apply()
    assert fleet.passwords() == ["three", "one", "one"]


def test_a_value_that_git_has_restored_is_not_taken_for_a_newer_one(fleet):
    project = fleet.project
    project.apply()
    fleet.waves(prod={"approval": True})
    second = fleet.commit("two")
    project.apply()
    fleet.waves(staging={"soak": "1h"}, prod={"approval": True})
    project.git("revert", "--no-edit", second)
    fleet.run_printed(wave(project.apply(), "prod"), "To take it anyway")
    assert (project.apply().exit_code, fleet.passwords()) == (0, ["one", "two", "two"])


def test_an_old_state_does_not_bring_back_a_value_that_git_has_reverted(fleet):
    project, rollout = fleet.project, fleet.project.settings["rollout"]
    bad = fleet.commit("bad")
    project.apply()
    remove_the_rollout(fleet)
    project.git("revert", "--no-edit", bad)
    project.apply()
    project.configure(rollout=rollout)
    fleet.waves(staging={"soak": "1h"})
    assert project.apply().change("db", "prod")["hold"] == "rollout"
    assert fleet.passwords() == ["one"] * 3


def test_the_end_of_a_pin_is_no_change_to_a_suspended_secret(pinned):
    path = f"/api/v1/namespaces/{pinned.namespaces['prod']}/secrets/db"
    pinned.cluster.patch(path, {"metadata": {"annotations": {"secret-reconciler/suspend": "true"}}})
    pinned.commit("one")
    pinned.rollout("unpin", "--wave", "prod", "--apply")
    assert pinned.project.apply().exit_code == 0


def test_a_pin_that_an_earlier_release_has_ended_holds_nothing(pinned):
    pinned.commit("two")
    pinned.project.apply()
    state = pinned.stored()
    state["waves"]["prod"] |= {"pinned": False, "unpinned": True}
    pinned.overwrite_state(json.dumps(state))
    assert (pinned.project.apply().exit_code, pinned.passwords()) == (0, ["two"] * 3)


def test_the_end_of_a_pin_that_is_ahead_says_that_it_goes_back(fleet):
    project = fleet.project
    project.apply()
    fleet.waves(staging={"soak": "1h"})
    pin = fleet.rollout("pin", "--wave", "prod", fleet.commit("hotfix"), "--apply")
    assert f"go back to commit {fleet.first[:12]}" in wave(pin, "prod")["commands"][0]["purpose"]
    project.apply()
    (warning,) = fleet.rollout("unpin", "--wave", "prod", "--apply").report["warnings"]
    assert project.run(*shlex.split(warning["message"].split("`")[1])[1:]).exit_code == 0
    assert (project.apply().exit_code, fleet.passwords()) == (0, ["hotfix", "one", "hotfix"])
