"""Waves of discovered clusters, whose Secrets come from Flux's objects and from a fan-out."""

import pytest

from sandbox.kubelet import create_workload
from sandbox.process import eventually
from tests.fleet.helpers import Management, fan_out, label_namespace
from tests.follow.repos import add_secret, config_map, flux_object, follow_flux, write
from tests.rollout.scenario import states, wave
from tests.support.daemon import Daemon, configure_daemon

LIVE_VARIABLES = {"substituteFrom": [{"kind": "ConfigMap", "name": "vars"}]}


def test_followed_and_fanned_out_secrets_reach_discovered_clusters_in_waves(project, cluster2):
    cluster = project.cluster
    mgmt, servers, ns = Management(project, cluster), [cluster, cluster2], project.namespace
    mgmt.discover()
    for name, server in zip(["staging", "prod"], servers, strict=True):
        mgmt.add(name, server.kubeconfig, labels={"env": name})
        label_namespace(server, server.create_namespace(ns), {ns: "yes"})
        server.create(f"/api/v1/namespaces/{ns}/configmaps", config_map("vars", ns, env=name))
    waves = [
        {"name": "staging", "clusters": "env=staging"},
        {"name": "prod", "clusters": "env=prod", "approval": True},
    ]
    configure_daemon(
        project,
        layers=[{"path": "flux", "follow": "flux"}, {"path": "all"}],
        rollout={"state": {"cluster": "mgmt", "namespace": mgmt.namespace}, "waves": waves},
    )
    write(project, "flux/apps.yaml", flux_object("shop", namespace=ns, postBuild=LIVE_VARIABLES))

    def push(db, pull):
        if db:
            add_secret(project, "apps/shop", "db", {"v": f"{db} in ${{env}}"})
        if pull:
            fan_out(project, "pull", {"v": pull}, path="all/pull.yaml", namespace_selector=ns)
        return daemon.push() if daemon else project.commit()

    def settle(waves, *values):
        def has_settled():
            result = daemon.status()
            assert wave(result, "staging")["revision"] == project.commit()
            found = [
                (it.data(ns, name) or {}).get("v") for it in servers for name in ("db", "pull")
            ]
            assert (states(result), found) == (waves, list(values)), result.report["rollout"]
            return waves[1] != "waiting" or wave(result, "prod")["needs_approval"]

        eventually(has_settled, 60)

    def rollout(*words):
        result = project.run("rollout", *words, "--apply")
        assert result.exit_code == 0, result

    daemon = None
    first = push("one", "a")
    daemon = Daemon(project, "--apply")
    settle(["current", "waiting"], "one in staging", "a", None, None)
    rollout("promote", "--wave", "prod")
    settle(["current", "current"], "one in staging", "a", "one in prod", "a")
    push("two", None)
    settle(["current", "waiting"], "two in staging", "a", "one in prod", "a")
    push(None, "b")
    settle(["current", "waiting"], "two in staging", "b", "one in prod", "a")
    rollout("promote", "--wave", "prod")
    settle(["current", "current"], "two in staging", "b", "two in prod", "b")
    rollout("pin", "--wave", "prod", first)
    settle(["current", "pinned"], "two in staging", "b", "one in prod", "a")
    push("three", None)
    rollout("unpin", "--wave", "prod")
    settle(["current", "waiting"], "three in staging", "b", "one in prod", "a")
    mgmt.change("staging", metadata={"labels": {"env": "prod"}})
    settle(["waiting", "waiting"], "three in staging", "b", "one in prod", "a")


@pytest.mark.parametrize("namespace", ["{}", "${{ns}}"])
def test_a_live_variable_does_not_hide_that_a_value_was_replaced(project, cluster2, namespace):
    ns, servers = project.namespace, {"staging": project.cluster, "prod": cluster2}
    project.use(**servers)
    for server in servers.values():
        server.create(f"/api/v1/namespaces/{ns}/configmaps", config_map("vars", ns, ns=ns))
    follow_flux(project, flux_object("shop", namespace=ns, postBuild=LIVE_VARIABLES))

    def push(value, soak):
        waves = [
            {"name": "staging", "clusters": "name=staging", "soak": soak},
            {"name": "prod", "clusters": "name=prod", "approval": value != "one"},
        ]
        project.configure(rollout={"state": {"cluster": "prod", "namespace": ns}, "waves": waves})
        data = {"v": value + " in ${ns}"}
        add_secret(project, "apps/shop", "db", data, namespace=namespace.format(ns))
        assert project.apply().exit_code == 0

    push("one", "0s")
    push("typo", "0s")
    push("fixed", "1h")
    assert "has replaced one" in project.run("rollout", "promote", "--wave", "prod").stderr
    assert cluster2.data(ns, "db") == {"v": f"one in {ns}"}


@pytest.fixture
def live(project, cluster2):
    """Two waves whose Secrets `db` and `api` need a live variable, and one from the repo."""
    ns, servers = project.namespace, {"staging": project.cluster, "prod": cluster2}
    project.use(**servers)
    for server in servers.values():
        server.create(f"/api/v1/namespaces/{ns}/configmaps", config_map("vars", ns, env="x"))

    def push(name=None, value=None, port="1", soak="0s", approval=False, **rollout):
        waves = [
            {"name": "staging", "clusters": "name=staging", "soak": soak},
            {"name": "prod", "clusters": "name=prod", "approval": approval},
        ]
        state = {"cluster": "prod", "namespace": ns}
        project.configure(rollout={"state": state, "waves": waves, **rollout})
        post_build = LIVE_VARIABLES | {"substitute": {"port": port}}
        follow_flux(project, flux_object("shop", namespace=ns, postBuild=post_build))
        if name:
            add_secret(project, "apps/shop", name, {"v": value + " in ${env}:${port}"})
        return project.apply()

    add_secret(project, "apps/shop", "api", {"v": "one in ${env}"})
    push("db", "one")
    return push


def test_a_push_to_another_secret_with_live_variables_holds_no_commit_back(live, project, cluster2):
    live("db", "two", approval=True)
    live("api", "two", soak="1h")
    found = [cluster2.data(project.namespace, it)["v"] for it in ("db", "api")]
    assert found == ["two in x:1", "one in x"]


def test_a_live_variable_does_not_hide_that_one_from_the_repo_was_replaced(live, project, cluster2):
    live(port="typo", approval=True)
    assert "has replaced a value" in wave(live(port="2", soak="1h"), "prod")["reason"]
    assert cluster2.data(project.namespace, "db") == {"v": "one in x:1"}


def test_a_reverted_value_with_live_variables_is_not_tried_again(live, project, cluster):
    create_workload(cluster, project.namespace, "web", "db")  # Nothing here makes it healthy.
    live("db", "bad", on_failure="revert", timeout="1ms")
    eventually(lambda: states(project.apply())[0] == "reverted")
    assert "is not tried" in wave(live("api", "two"), "staging")["reason"]
