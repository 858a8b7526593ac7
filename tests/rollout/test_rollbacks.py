"""What a gate must notice beyond the changed Secret, and what a rollback must leave alone."""

import shlex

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
