"""What the daemon does about changes on the cluster. No poll or resync is due in these tests."""

import time
from urllib.parse import urlsplit

from sandbox.client import unique
from sandbox.process import eventually
from tests.support.cluster import rule

OWNER, RECORD = "secret-reconciler/owner", "secret-reconciler/record"
MOVING = "clusterctl.cluster.x-k8s.io/delete-for-move"
WRITER = rule("get list watch create patch delete")


def test_drift_is_repaired_by_watch_and_an_idle_daemon_sends_nothing(scenario, project, proxy):
    project.use(one=proxy)
    scenario.define("kept", "other")
    daemon, cluster, namespace = scenario.start(), scenario.cluster, scenario.namespace
    eventually(lambda: len(scenario.events("Created")) == proxy.open_watches == 2)
    proxy.reset()
    time.sleep(1)  # Nothing can be waited for: nothing is to happen.
    assert [it for it in proxy.requests if not it.is_watch] == []

    def marks():
        metadata = cluster.secret(namespace, "db")["metadata"]
        return metadata.get("labels"), metadata.get("annotations")

    before = marks()
    scenario.edit()
    scenario.await_password("one")
    cluster.delete_secret(namespace, "db")
    scenario.await_password("one")
    cluster.edit_secret(namespace, "db", labels={OWNER: None})
    eventually(lambda: marks() == before)
    cluster.edit_secret(namespace, "db", annotations={RECORD: None})
    eventually(lambda: marks() == before)
    assert {it.name for it in proxy.requests if it.resource == "secrets"} - {None} == {"db"}
    eventually(lambda: daemon.metric("reverts_total", cluster="one") == 4)


def test_without_apply_drift_is_reported_and_nothing_is_written(scenario, project, proxy):
    scenario.define("gone", "old")
    project.apply()
    project.remove("old.yaml")
    scenario.define("new", "new", namespace=unique("ns"))
    project.use(one=proxy)
    availability = {"cluster": "one", "namespace": scenario.namespace}
    project.configure(
        prune={"secrets": "delete"}, create_namespaces=True, high_availability=availability
    )
    daemon = scenario.launch()
    assert daemon.settle().actions() == {"db": "unchanged", "new": "create", "old": "delete"}
    scenario.edit()
    scenario.await_change(action="update")
    scenario.await_log("drift", secret=f"{scenario.namespace}/db")
    assert daemon.metric("applying") == 0
    own = project.folder / "own.yaml"
    own.write_text(f"server: {{listen: '{urlsplit(daemon.url()).netloc}'}}")
    assert project.run("status", "--config", own, "--exit-code").exit_code == 3
    scenario.edit("one")
    scenario.await_log("resolved", secret=f"{scenario.namespace}/db")
    assert daemon.process.stop().exit_code == 0
    assert [it for it in proxy.requests if it.is_write] == []


def owned_by(name):
    return {"ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": name}]}


def create_owner(scenario, name):
    path = f"/api/v1/namespaces/{scenario.namespace}/configmaps"
    return scenario.cluster.create(path, {"metadata": {"name": name}})["metadata"]["uid"]


def await_owner(scenario, name, uid):
    scenario.await_password("owned", name)
    (owner,) = scenario.cluster.secret(scenario.namespace, name)["metadata"]["ownerReferences"]
    assert owner["uid"] == uid


def test_a_new_namespace_or_owner_ends_waiting(scenario, project, proxy):
    project.use(one=proxy)
    later = unique("ns")
    scenario.define("placed", "early", namespace=later)
    scenario.define("owned", "child", metadata=owned_by("parent"))
    actions = scenario.start().status().actions()
    assert (actions["early"], actions["child"]) == ("waiting", "waiting")
    eventually(lambda: any(it.is_watch and it.resource == "configmaps" for it in proxy.requests))
    scenario.cluster.create_namespace(later)
    scenario.await_password("placed", "early", namespace=later)
    await_owner(scenario, "child", create_owner(scenario, "parent"))


def test_roles_are_enough_to_watch_and_to_end_waiting(scenario, project, proxy):
    cluster, later = scenario.cluster, unique("ns")
    rules = [WRITER, rule("get list watch", "configmaps")]
    kubeconfig = proxy.kubeconfig_like(cluster.kubeconfig_with(rules, [scenario.namespace]))
    entry = {"name": "one", "kubeconfig": kubeconfig, "namespaces": [scenario.namespace, later]}
    project.configure(clusters=[entry])
    scenario.define("placed", "early", namespace=later)
    scenario.define("owned", "child", metadata=owned_by("parent"))
    scenario.start()
    scenario.await_change("child", action="waiting")
    assert later in scenario.await_change("early", action="held")["reason"]
    eventually(lambda: proxy.open_watches == 2)
    await_owner(scenario, "child", create_owner(scenario, "parent"))
    scenario.edit()
    scenario.await_password("one")

    cluster.create_namespace(later)
    for kind in ("roles", "rolebindings"):
        path = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{{}}/{kind}"
        (found,) = cluster.list(path.format(scenario.namespace))
        cluster.create(
            path.format(later), found | {"metadata": {"name": found["metadata"]["name"]}}
        )
    scenario.await_password("placed", "early", namespace=later)
    scenario.await_log("cannot record Events")


def test_suspend_and_approve_take_effect_at_once(scenario, project):
    helm = {"app.kubernetes.io/managed-by": "Helm"}
    release = {"meta.helm.sh/release-name": "app"}
    scenario.cluster.create_secret(scenario.namespace, "theirs", labels=helm, annotations=release)
    scenario.define("ours", "theirs")
    daemon = scenario.start()
    held = scenario.await_change("theirs", hold="other-owner")
    assert held["commands"][-1].endswith(f"secret-reconciler/approve={project.commit()}")
    scenario.annotate("approve", project.commit(), "theirs")
    scenario.await_password("ours", "theirs")

    scenario.annotate("suspend", "true")
    scenario.edit("emergency")
    scenario.await_change(hold="suspended")
    scenario.push("two")
    assert daemon.settle().change("db")["hold"] == "suspended"
    assert scenario.password() == "emergency"
    scenario.annotate("suspend", None)
    scenario.await_password("two")


def test_a_fight_is_held_with_the_writers_name_until_the_definition_changes(scenario, project):
    scenario.define("kept", "other")
    daemon = scenario.start()
    for _ in range(6):
        scenario.edit(manager="rival-operator")
        scenario.await_password("one")
    scenario.edit("theirs", manager="rival-operator")
    assert "rival-operator" in scenario.await_change(hold="contested")["reason"]
    assert daemon.metric("held_secrets", cluster="one", hold="contested") == 1

    scenario.push("changed", "other")
    assert daemon.settle().change("db")["hold"] == "contested"
    assert (scenario.password(), scenario.password("other")) == ("theirs", "changed")
    scenario.push("two")
    scenario.await_password("two")


def test_a_secret_that_cluster_api_has_moved_is_not_recreated(scenario, project):
    daemon = scenario.start()
    annotations = {RECORD: None, MOVING: ""}
    scenario.cluster.edit_secret(scenario.namespace, "db", annotations=annotations)
    scenario.cluster.delete_secret(scenario.namespace, "db")
    scenario.push("two")
    assert "Cluster API" in daemon.settle().change("db")["reason"]

    for paused, state in ((True, "paused"), (False, "ok")):  # It connects anew after a pause.
        project.configure(clusters=[project.cluster_entry("one", paused=paused)])
        scenario.await_state(state)
    assert daemon.status().change("db")["action"] == "waiting"
    assert scenario.password() is None
