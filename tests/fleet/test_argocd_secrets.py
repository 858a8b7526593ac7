"""Fields of Argo CD's cluster Secrets that only some fleets use."""

import json

from tests.fleet.helpers import define
from tests.follow.repos import add_secret, application, follow_argocd

ARN = "arn:aws:eks:eu-west-1:111122223333:cluster/prod"


def test_an_application_finds_a_cluster_by_its_arn(project, mgmt, cluster2):
    mgmt.register("prod", cluster2, data={"name": ARN})
    mgmt.discover("argocd")
    add_secret(project, "apps/a", "db")
    follow_argocd(project, application("a", project.namespace, {"name": ARN}), home="mgmt")
    assert project.apply().cluster("prod.eu-west-1.111122223333")["state"] == "ok"
    assert list(cluster2.secrets(project.namespace)) == ["db"]


def test_a_plugin_is_given_the_clusters_own_config(project, mgmt, cluster2, tmp_path):
    script, answer = tmp_path / "login", json.dumps({"status": {"token": cluster2.token}})
    script.write_text(f"#!/bin/sh\necho $KUBERNETES_EXEC_INFO >$0.seen\necho '{answer}'\n")
    script.chmod(0o755)
    plugin = {"command": str(script), "provideClusterInfo": True, "config": {"clusterName": "x"}}
    mgmt.register("a", cluster2, {"execProviderConfig": plugin})
    mgmt.discover("argocd", allow_exec=[str(script)])
    define(project, "db")
    assert project.apply().exit_code == 0
    told = json.loads(script.with_suffix(".seen").read_text())["spec"]["cluster"]
    assert (told["server"], told["config"]) == (cluster2.url, {"clusterName": "x"})
