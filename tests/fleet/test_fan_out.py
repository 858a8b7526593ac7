"""One definition, a copy in each matching namespace."""

import pytest

from sandbox.client import unique
from tests.fleet.helpers import (
    await_data,
    define,
    fan_out,
    label_namespace,
    messages,
    start_daemon,
)
from tests.support.cluster import rule

DATA = {"token": "t"}
SECRETS = rule("get list watch create patch delete")


@pytest.fixture
def team():
    """A prefix of namespaces, and a label key, that no other test uses."""
    return unique("team")


def holders(cluster, name, project):
    query = {"labelSelector": f"secret-reconciler/owner={project.owner}"}
    found = (it["metadata"] for it in cluster.list("/api/v1/secrets", **query))
    return {it["namespace"] for it in found if it["name"] == name}


def connect(project, kubeconfig, **fields):
    project.configure(clusters=[{"name": "one", "kubeconfig": kubeconfig, **fields}])


def test_globs_and_selectors_add_up_and_skip_terminating_namespaces(project, cluster, team):
    by_glob, ending = (cluster.create_namespace(f"{team}-{it}") for it in "ab")
    by_label = cluster.create_namespace(labels={team: "yes"})
    cluster.create_namespace(labels={team: "no"})
    cluster.delete(f"/api/v1/namespaces/{ending}")
    fan_out(project, "pull", DATA, namespaces=f"{team}-*", namespace_selector=f"{team}=yes")
    result = project.apply()
    assert result.exit_code == 0
    assert {it["namespace"] for it in result.cluster()["secrets"]} == {by_glob, by_label}
    assert cluster.data(by_glob, "pull") == cluster.data(by_label, "pull") == DATA


def test_a_namespace_that_stops_matching_follows_the_prune_rules(project, cluster, team):
    stays, leaves, guarded = (cluster.create_namespace(labels={team: "yes"}) for _ in range(3))
    fan_out(project, "pull", DATA, namespace_selector=team)
    project.apply()
    cluster.edit_secret(guarded, "pull", annotations={"secret-reconciler/protect": "true"})
    for namespace in (leaves, guarded):
        label_namespace(cluster, namespace, {team: None})
    assert project.apply().change("pull", namespace=leaves)["action"] == "orphaned"
    assert holders(cluster, "pull", project) == {stays, leaves, guarded}
    project.configure(prune={"secrets": "delete"})
    project.apply()
    assert holders(cluster, "pull", project) == {stays, guarded}


@pytest.mark.parametrize("named_in", ["early", "late"])
@pytest.mark.parametrize("fanned_in", ["early", "late"])
def test_a_definition_that_names_the_namespace_wins(project, cluster, team, named_in, fanned_in):
    plain, special = (cluster.create_namespace(f"{team}-{it}") for it in "ab")
    project.configure(layers=[{"path": it, "optional": True} for it in ("early", "late")])
    for_all = {"token": "t", "extra": "e"}
    fan_out(project, "pull", for_all, path=f"{fanned_in}/all.yaml", namespaces=f"{team}-*")
    fields = {"namespace": special}
    define(project, "pull", {"token": "own"}, path=f"{named_in}/own.yaml", fields=fields)
    assert project.apply().exit_code == 0
    inherited = {"extra": "e"} if (fanned_in, named_in) == ("early", "late") else {}
    assert cluster.data(special, "pull") == {"token": "own", **inherited}
    assert cluster.data(plain, "pull") == for_all


def test_an_unreadable_namespace_list_holds_the_fan_out_and_nothing_else(project, cluster, team):
    namespace = cluster.create_namespace(f"{team}-a")
    project.configure(prune={"secrets": "delete"})
    fan_out(project, "pull", DATA, namespaces=f"{team}-*")
    project.apply()
    connect(project, cluster.kubeconfig_with([SECRETS]))
    define(project, "named")
    result = project.apply()
    assert (result.exit_code, result.change("pull")["hold"]) == (1, "unreadable")
    assert "list namespaces" in messages(result, "problems")
    assert cluster.data(namespace, "pull") == DATA
    assert cluster.secret(project.namespace, "named")


def test_a_restricted_cluster_fans_out_within_its_namespaces(project, cluster, team):
    labelled, other, _ = (cluster.create_namespace(f"{team}-{it}", {team: it}) for it in "abc")
    scope = [labelled, other]
    fan_out(project, "by-glob", namespaces=f"{team}-*")
    fan_out(project, "by-label", namespace_selector=f"{team} in (a,c)")
    connect(project, cluster.kubeconfig_with([SECRETS], scope), namespaces=scope)
    assert "cannot be read" in messages(project.apply(), "problems")
    assert holders(cluster, "by-glob", project) == set(scope)
    assert holders(cluster, "by-label", project) == set()
    roles = [SECRETS, rule("get", "namespaces")]
    connect(project, cluster.kubeconfig_with(roles, scope), namespaces=scope)
    assert project.apply().exit_code == 0
    assert holders(cluster, "by-label", project) == {labelled}


@pytest.mark.parametrize("restricted", [False, True], ids=["whole", "restricted"])
def test_the_daemon_follows_namespaces_as_they_come_and_change(project, cluster, team, restricted):
    first, second = cluster.create_namespace(labels={team: "yes"}), unique("ns")
    connect(project, cluster.kubeconfig, namespaces=[first, second] if restricted else [])
    fan_out(project, "pull", DATA, namespace_selector=team)
    start_daemon(project, prune={"secrets": "delete"}).settle()
    cluster.create_namespace(second, {team: "yes"})
    await_data(cluster, second, "pull", DATA)
    label_namespace(cluster, first, {team: None})
    await_data(cluster, first, "pull", None)
    assert holders(cluster, "pull", project) == {second}
