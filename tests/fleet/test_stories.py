"""The two examples of copies of docs/reference/fleet.md, end to end under the daemon."""

from sandbox.client import secret_manifest, secret_path, unique
from tests.fleet.helpers import (
    UP,
    await_data,
    await_state,
    define,
    fan_out,
    messages,
    metadata,
    start_daemon,
)
from tests.support.project import eventually


def test_a_vault_token_reaches_every_workload_cluster_and_tomorrows_too(
    project, mgmt, cluster, cluster2, gc_cluster
):
    name, vault = unique("vault-token"), project.namespace
    cluster.create_secret(vault, name, {"token": "hvs.first"})
    mgmt.add("today", cluster2.kubeconfig)
    mgmt.discover()
    define(project, name, fields={"namespace": "kube-system"}, copy_from=f"mgmt/{vault}/{name}")
    daemon = start_daemon(project, copy_sources=[f"mgmt/{vault}/{name}"])
    await_data(cluster2, "kube-system", name, {"token": "hvs.first"})

    mgmt.add("tomorrow", status={})
    await_state(daemon, "tomorrow", "pending")
    mgmt.set_kubeconfig("tomorrow", gc_cluster.kubeconfig)
    assert gc_cluster.secret("kube-system", name) is None
    mgmt.change("tomorrow", status=UP)
    await_data(gc_cluster, "kube-system", name, {"token": "hvs.first"})

    cluster.edit_secret(vault, name, {"token": "hvs.second"})
    for workload in (cluster2, gc_cluster):
        await_data(workload, "kube-system", name, {"token": "hvs.second"})
    assert cluster.secret("kube-system", name) is None
    assert "hvs." not in daemon.get("/status")[1] + daemon.process.stop().output


def test_the_move_label_is_warned_of_and_the_preview_names_the_namespace(project):
    labels = {"clusterctl.cluster.x-k8s.io/move": ""}
    define(project, "token", {"token": "t"}, fields={"labels": labels})
    result = project.preview()
    assert "reaches no workload cluster" in messages(result, "warnings")
    assert result.change("token")["namespace"] == project.namespace


def issue(server, namespace, serial):
    """As cert-manager does: a forced apply of the data and its own annotation."""
    data = {"tls.crt": f"certificate {serial}", "tls.key": f"key {serial}"}
    annotations = {"cert-manager.io/certificate-name": "wildcard"}
    body = secret_manifest(
        namespace, "wildcard", data, annotations=annotations, type="kubernetes.io/tls"
    )
    server.apply(secret_path(namespace, "wildcard"), body, "cert-manager-certificates-issuing")
    return data


def test_each_tenant_gets_its_wildcard_certificate_and_keeps_its_own_metadata(
    project, cluster, cluster2
):
    tenant, role = unique("acme"), project.owner
    admin = f"{tenant}-admin"
    for server in (cluster, cluster2):
        server.create_namespace(tenant, {role: "tenant"})
        server.create_namespace(admin, {role: "admin"})
    project.use(one=cluster, two=cluster2)
    fan_out(
        project,
        "wildcard",
        namespace_selector=f"{role}=tenant",
        copy_from="{cluster}/{namespace}-admin/wildcard",
    )

    def decorate(**fields):
        steering = {"namespace_selector": f"{role}=admin", "metadata_only": "true"}
        fan_out(project, "wildcard", path="metadata.yaml", fields=fields, **steering)

    decorate(labels={"team": "web"}, annotations={"example.com/contact": "web"})
    first = issue(cluster, admin, "one")
    daemon = start_daemon(project, copy_sources=["*/*-admin/wildcard"])
    await_data(cluster, tenant, "wildcard", first)
    await_data(cluster2, tenant, "wildcard", issue(cluster2, admin, "two"))
    await_data(cluster, tenant, "wildcard", renewed := issue(cluster, admin, "renewed"))
    assert cluster.secret(tenant, "wildcard")["type"] == "kubernetes.io/tls"
    assert "team" not in metadata(cluster, tenant, "wildcard")["labels"]

    def labels():
        return metadata(cluster, admin, "wildcard")["labels"]

    eventually(lambda: labels().get("team") == "web")
    cluster.edit_secret(admin, "wildcard", labels={"team": "edited", "theirs": "yes"})
    eventually(lambda: labels()["team"] == "web")
    decorate(annotations={"example.com/contact": "web"})
    daemon.push()
    eventually(lambda: "team" not in labels())
    assert labels()["theirs"] == "yes"
    annotations = metadata(cluster, admin, "wildcard")["annotations"]
    assert {"example.com/contact", "cert-manager.io/certificate-name"} <= annotations.keys()
    assert cluster.data(admin, "wildcard") == renewed
