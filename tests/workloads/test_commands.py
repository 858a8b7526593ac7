"""What `explain` and `status --wait --healthy` say about running workloads."""

import time

import pytest

from sandbox.kubelet import create_workload
from sandbox.process import eventually
from tests.support.cluster import rule
from tests.support.daemon import Daemon, configure_daemon

RESTART = {"secret-reconciler/restart": "true"}


@pytest.fixture
def project(new_project, workload_cluster, kubelet):
    project = new_project(workload_cluster)
    project.configure(restart_workloads=True)
    define(project, "good-1")
    define(project, "good-1", "other")
    project.apply()
    create_workload(workload_cluster, project.namespace, "web", "db", progressDeadlineSeconds=3)
    eventually(lambda: kubelet.running(project.namespace))
    return project


def define(project, value, name="db", annotations=RESTART):
    project.write(f"{name}.yaml", project.secret(name, {"pw": value}, annotations=annotations))


def explain(project, *args):
    return project.run("explain", f"{project.namespace}/db", *args)


def used_by(project):
    return explain(project, "--output", "json").report["clusters"][0]["used_by"]


def wait(daemon, commit, *args):
    flags = ("--url", daemon.url(), "--output", "json", "--wait", commit, "--healthy")
    return daemon.project.run("status", *flags, *args)


def messages(result, field="problems"):
    return " ".join(it["message"] for it in result.report[field])


def without_workload_permissions(project):
    rules = [rule("get list watch create patch", "secrets namespaces events")]
    kubeconfig = project.cluster.kubeconfig_with(rules)
    project.configure(clusters=[{"name": "one", "kubeconfig": kubeconfig}], restart_workloads=None)


def test_explain_says_rolled_only_when_no_pod_can_have_the_old_value(project, kubelet):
    define(project, "bad-2")
    project.apply()
    [user] = used_by(project)
    assert (user["kind"], user["name"], user["via"]) == ("Deployment", "web", ["envFrom"])
    assert user["rolled"] is False
    assert "Used by: Deployment/web, through envFrom" in explain(project).stdout

    define(project, "good-3")
    project.apply()
    eventually(lambda: used_by(project)[0]["rolled"])
    assert [*kubelet.running(project.namespace).values()] == [{"db/pw": "good-3"}]

    time.sleep(1)  # Kubernetes keeps times in whole seconds.
    define(project, "good-4", annotations=None)
    project.apply()
    assert used_by(project)[0]["rolled"] is None
    assert "Rolled: unknown: 1 of its 1 running Pods started before" in explain(project).stdout


def test_status_waits_for_a_good_value_and_names_the_workload_that_a_bad_one_breaks(
    project, kubelet
):
    configure_daemon(project)
    daemon = Daemon(project, "--apply")
    daemon.settle()
    define(project, "good-2")
    assert wait(daemon, project.commit()).exit_code == 0
    assert {"db/pw": "good-2"} in kubelet.running(project.namespace).values()

    define(project, "bad-3")
    bad = project.commit()
    late = wait(daemon, bad, "--timeout", "1")
    assert (late.exit_code, "Deployment/web" in messages(late)) == (1, True)
    expected = (
        f"one: Deployment/web, which uses the Secret {project.namespace}/db, "
        "exceeded its progress deadline"
    )
    failed = wait(daemon, bad)
    assert (failed.exit_code, messages(failed)) == (1, expected)

    define(project, "good-4", "other")
    assert wait(daemon, project.commit()).exit_code == 0

    daemon.process.stop()  # The next one has written nothing, and must not take that for health.
    assert messages(wait(Daemon(project, "--apply"), bad)) == expected


def test_both_commands_name_a_missing_permission(project):
    without_workload_permissions(project)
    assert "may not list deployments" in explain(project).stdout
    configure_daemon(project)
    result = wait(Daemon(project, "--apply"), project.commit())
    assert (result.exit_code, "may not list deployments" in messages(result)) == (1, True)
    assert project.run("status", "--healthy").exit_code == 2
