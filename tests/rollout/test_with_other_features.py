"""Waves of discovered clusters, whose Secrets come from Flux's objects and from a fan-out."""

import pytest

from sandbox.process import eventually
from tests.fleet.helpers import Management, fan_out, label_namespace
from tests.follow.repos import add_secret, config_map, flux_object, write
from tests.rollout.scenario import states, wave
from tests.support.daemon import Daemon, configure_daemon


@pytest.mark.parametrize("mode", ["once", "daemon"])
def test_followed_and_fanned_out_secrets_reach_discovered_clusters_in_waves(
    project, cluster, cluster2, mode
):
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
    variables = {"substituteFrom": [{"kind": "ConfigMap", "name": "vars"}]}
    write(project, "flux/apps.yaml", flux_object("shop", namespace=ns, postBuild=variables))

    def push(db, pull):
        if db:
            add_secret(project, "apps/shop", "db", {"v": f"{db} in ${{env}}"})
        if pull:
            fan_out(project, "pull", {"v": pull}, path="all/pull.yaml", namespace_selector=ns)
        return daemon.push() if daemon else project.commit()

    def settle(waves, *values):
        def has_settled():
            result = daemon.status() if daemon else project.apply()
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
    daemon = Daemon(project, "--apply") if mode == "daemon" else None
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
