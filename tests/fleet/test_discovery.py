"""Clusters found through Cluster API's objects and Argo CD's Secrets."""

import pytest

from sandbox.client import unique
from sandbox.proxy import Answer, FaultProxy
from tests.fleet.helpers import (
    argo_config,
    await_data,
    await_state,
    define,
    messages,
    start_daemon,
)
from tests.support.cluster import rule
from tests.support.project import eventually

DATA = {"password": "p"}
WRITER = [rule("get list watch create patch delete"), rule("get list watch", "namespaces")]


def states(result):
    return {it["name"]: it["state"] for it in result.report["clusters"]}


def test_the_selector_chooses_and_the_cluster_takes_its_name_and_labels(project, mgmt, cluster2):
    mgmt.add("a", cluster2.kubeconfig, labels={"fleet": "yes", "env": "prod", "tier": "theirs"})
    mgmt.add("b", cluster2.kubeconfig)
    mgmt.discover(selector="fleet=yes", name="{namespace}.{name}", labels={"tier": "ours"})
    name = f"{mgmt.namespace}.a"
    define(project, "db", DATA, clusters=f"env=prod,tier=ours,name={name}")
    define(project, "other", clusters="env=dev")
    assert states(project.apply()) == {name: "ok"}
    assert cluster2.secrets(project.namespace).keys() == {"db"}
    assert mgmt.server.secrets(project.namespace) == {}


def test_a_discovery_that_finds_nothing_says_so(project, mgmt):
    mgmt.add("a", status={})
    define(project, "db")
    mgmt.discover(from_namespaces=[mgmt.namespace] * 2)
    assert states(project.preview()) == {"a": "pending"}
    mgmt.discover(selector="env=prod")
    said = f"found no cluster with env=prod in {mgmt.namespace}"
    assert said in messages(project.preview(), "warnings")
    explained = project.run("explain", f"{project.namespace}/db").stdout
    assert said in explained
    assert "in no layer" not in explained


@pytest.mark.parametrize(
    ("version", "up"),
    [
        ("v1beta1", {"controlPlaneReady": True}),
        ("v1beta1", {"conditions": [{"type": "ControlPlaneInitialized", "status": "True"}]}),
        ("v1beta2", {"initialization": {"controlPlaneInitialized": True}}),
    ],
)
def test_a_cluster_is_pending_until_its_control_plane_is_up(
    project, mgmt, proxy, cluster2, version, up
):
    absent = "v1beta2" if version == "v1beta1" else "v1beta1"
    proxy.rule = lambda it: Answer(404) if f"/{absent}" in it.path else None
    down = {"conditions": [{"type": "ControlPlaneInitialized", "status": "False"}]}
    mgmt.add("a", cluster2.kubeconfig, status=down)
    mgmt.discover(via=proxy)
    define(project, "db")
    result = project.apply()
    assert (states(result), result.exit_code) == ({"a": "pending"}, 0)
    assert cluster2.secrets(project.namespace) == {}
    mgmt.change("a", status=up)
    assert project.apply().actions() == {"db": "create"}
    assert cluster2.secret(project.namespace, "db")


def test_a_paused_or_ending_cluster_is_not_contacted(project, mgmt, cluster2):
    with FaultProxy(cluster2) as workload:
        mgmt.add("spec", workload.kubeconfig, spec={"paused": True})
        mgmt.add("marked", workload.kubeconfig, annotations={"cluster.x-k8s.io/paused": ""})
        mgmt.add("ending", workload.kubeconfig, finalizers=["cluster.cluster.x-k8s.io"])
        mgmt.kind.delete(mgmt.namespace, "ending")
        mgmt.discover()
        define(project, "db")
        assert states(project.apply()) == dict.fromkeys(["spec", "marked", "ending"], "paused")
        assert workload.requests == []


def test_two_clusters_of_one_name_are_neither_written_nor_copied_from(
    project, mgmt, cluster, cluster2
):
    elsewhere = cluster.create_namespace()
    mgmt.add("second", cluster2.kubeconfig)
    mgmt.add("second", cluster2.kubeconfig, namespace=elsewhere)
    mgmt.discover(from_namespaces=[mgmt.namespace, elsewhere], target=True)
    cluster2.create_secret(project.namespace, "source", DATA)
    project.configure(copy_sources=["*/*/*"])
    define(project, "copy", copy_from=f"second/{project.namespace}/source")
    result = project.apply()
    assert result.exit_code == 1
    assert "2 clusters are named second" in messages(result, "problems")
    assert result.change("copy", "mgmt")["hold"] == "unreadable"
    assert cluster2.secrets(project.namespace).keys() == {"source"}


def test_a_lost_kubeconfig_a_failed_discovery_or_a_removed_cluster_never_prunes(
    project, mgmt, proxy, cluster, cluster2
):
    mgmt.add("a", cluster2.kubeconfig)
    mgmt.discover(via=proxy, target=True)
    project.configure(prune={"secrets": "delete"})
    define(project, "anchor")
    define(project, "db")
    project.apply()
    define(project, "db", clusters="name=a")

    cluster.delete_secret(mgmt.namespace, "a-kubeconfig")
    result = project.apply()
    assert (states(result)["a"], result.exit_code) == ("unreachable", 1)
    assert "a-kubeconfig is missing" in result.cluster("a")["reason"]
    assert result.change("db", "mgmt")["hold"] == "still-needed"

    proxy.on(Answer(403), resource="clusters", times=None)
    result = project.apply()
    assert "discovery from mgmt failed" in messages(result, "problems")
    assert result.change("db", "mgmt")["hold"] == "still-needed"
    assert cluster.secret(project.namespace, "db")

    proxy.reset()
    mgmt.kind.delete(mgmt.namespace, "a")
    assert states(project.apply()) == {"mgmt": "ok"}
    assert cluster2.secrets(project.namespace).keys() == {"anchor", "db"}


def test_a_targets_kubeconfig_is_still_needed(project, mgmt, cluster, cluster2):
    mgmt.add("a")
    mgmt.discover(target=True, name="workload-{name}")
    project.configure(prune={"secrets": "delete"})
    define(project, "anchor")
    data, fields = {"value": cluster2.kubeconfig.read_text()}, {"namespace": mgmt.namespace}
    define(project, "a-kubeconfig", data, fields=fields, clusters="name=mgmt")
    project.apply()
    project.remove("a-kubeconfig.yaml")
    assert project.apply().change("a-kubeconfig", "mgmt")["hold"] == "still-needed"
    assert cluster.data(mgmt.namespace, "a-kubeconfig") == data


def test_the_narrow_roles_of_the_manual_are_enough(project, mgmt, cluster, cluster2):
    mgmt.add("a", cluster2.kubeconfig_with(WRITER, [project.namespace]))
    named = rule("get") | {"resourceNames": ["a-kubeconfig"]}
    roles = [rule("list watch", "clusters", "cluster.x-k8s.io"), named]
    mgmt.discover(namespaces=[project.namespace])
    host = project.settings["clusters"][0]
    kubeconfig = cluster.kubeconfig_with(roles, [mgmt.namespace])
    project.configure(clusters=[host | {"kubeconfig": kubeconfig}])
    define(project, "db", DATA)
    assert project.apply().exit_code == 0
    assert cluster2.data(project.namespace, "db") == DATA


def test_the_daemon_follows_a_cluster_through_its_life(project, mgmt, proxy, cluster, cluster2):
    namespace = project.namespace
    mgmt.add("a", cluster2.kubeconfig)
    mgmt.discover(via=proxy)
    define(project, "db", DATA)
    daemon = start_daemon(project, prune={"secrets": "delete"})
    await_data(cluster2, namespace, "db", DATA)

    mgmt.change("a", spec={"paused": True})
    await_state(daemon, "a", "paused")
    cluster2.edit_secret(namespace, "db", {"password": "edited"})
    define(project, "new")
    commit = daemon.push()
    eventually(lambda: daemon.status().report["revision"] == commit)
    assert cluster2.data(namespace, "db") == {"password": "edited"}
    assert cluster2.secret(namespace, "new") is None
    mgmt.change("a", spec={"paused": False})
    await_data(cluster2, namespace, "db", DATA)
    daemon.settle("a")

    cluster.delete_secret(mgmt.namespace, "a-kubeconfig")
    await_state(daemon, "a", "unreachable")
    mgmt.set_kubeconfig("a", cluster2.kubeconfig)
    await_state(daemon, "a", "ok")

    # While discovery fails, the clusters that it has found are still served.
    proxy.partition()
    eventually(lambda: "discovery from mgmt failed" in messages(daemon.status(), "problems"))
    cluster2.delete_secret(namespace, "db")
    await_data(cluster2, namespace, "db", DATA)

    # The daemon sees no gap between the old cluster and the new one of its name.
    mgmt.kind.delete(mgmt.namespace, "a")
    mgmt.add("a", cluster.kubeconfig, status={})
    proxy.heal()
    await_state(daemon, "a", "pending")
    stale_revision = daemon.status().cluster("a")["revision"]
    mgmt.change("a", status={"controlPlaneReady": True})
    await_data(cluster, namespace, "db", DATA)
    assert cluster2.secrets(namespace).keys() == {"db", "new"}
    assert stale_revision is None


@pytest.mark.parametrize("labelled", [True, False], ids=["by watch", "after a 401"])
def test_the_daemon_picks_up_rotated_credentials(project, mgmt, cluster2, labelled):
    with FaultProxy(cluster2) as workload:
        mgmt.set_kubeconfig("a", workload.kubeconfig, labelled=labelled)
        mgmt.add("a")
        mgmt.discover()
        define(project, "db", DATA)
        start_daemon(project).settle("a")
        old = f"Bearer {cluster2.token}"
        rotated = workload.kubeconfig_like(cluster2.kubeconfig_with(WRITER))
        mgmt.set_kubeconfig("a", rotated)
        if not labelled:
            workload.rule = lambda it: Answer(401) if it.headers["Authorization"] == old else None

        def repaired_with_the_new_token():
            cluster2.delete_secret(project.namespace, "db")
            await_data(cluster2, project.namespace, "db", DATA)
            return [it for it in workload.requests if it.is_write][-1].headers[
                "Authorization"
            ] != old

        eventually(repaired_with_the_new_token)


def test_argo_secrets_give_names_labels_namespaces_and_pauses(project, mgmt, cluster, cluster2):
    outside = cluster2.create_namespace()
    chosen = {"labels": {"env": "prod"}}
    mgmt.register("a", cluster2, data={"namespaces": f"{project.namespace}, spare"}, **chosen)
    mgmt.register("unselected", cluster2)
    skip = {"argocd.argoproj.io/skip-reconcile": "true"}
    mgmt.register("skipped", cluster, annotations=skip, **chosen)
    mgmt.register("deep", cluster, data={"config": "[" * 100_000}, **chosen)
    mgmt.register("odd", cluster, data={"name": "???"}, **chosen)
    for name, given in {"arn": "arn:aws:eks:eu:1:cluster/x", "words": "My cluster (EU)"}.items():
        annotations = dict.fromkeys(skip, "True")
        mgmt.register(name, cluster, data={"name": given}, annotations=annotations, **chosen)
    mgmt.discover("argocd", selector="env=prod", name="argo-{name}")
    define(project, "db", DATA, clusters="env=prod")
    define(project, "beyond", fields={"namespace": outside})
    result = project.apply()
    assert states(result) == {
        "argo-a": "ok",
        "argo-skipped": "paused",
        "argo-deep": "unreachable",
        "argo-x.eu.1": "paused",
        "argo-My-cluster-EU": "paused",
    }
    assert "cluster-odd is left out" in messages(result, "warnings")
    assert cluster2.data(project.namespace, "db") == DATA
    assert cluster2.secrets(outside) == cluster.secrets(project.namespace) == {}


def test_an_argo_secret_outside_argos_namespace_registers_nothing(project, mgmt, cluster2):
    mark = unique("mark")
    mgmt.register("a", cluster2, labels={mark: "yes"})
    mgmt.discover("argocd", selector=mark, from_namespaces=[])
    define(project, "db", DATA)
    result = project.apply()
    assert states(result) == {}
    assert "set `from_namespaces`" in messages(result, "warnings")
    assert cluster2.secrets(project.namespace) == {}


def test_the_daemon_follows_argo_secrets(project, mgmt, cluster, cluster2):
    mgmt.discover("argocd")
    define(project, "db", DATA)
    daemon = start_daemon(project)
    mgmt.register("a", cluster2, {"bearerToken": "expired"})
    await_state(daemon, "a", "unreachable")
    cluster.edit_secret(mgmt.namespace, "cluster-a", {"config": argo_config(cluster2)})
    await_data(cluster2, project.namespace, "db", DATA)
    cluster.delete_secret(mgmt.namespace, "cluster-a")
    eventually(lambda: states(daemon.status()) == {})
    assert cluster2.data(project.namespace, "db") == DATA
