"""Each role is enough for its job, and has nothing to spare. The audit log is the judge."""

import json

from sandbox.client import secret_manifest
from sandbox.process import eventually
from tests.deploy.installation import Installation
from tests.follow.repos import config_map, flux_object, follow_flux, write
from tests.support.daemon import Daemon, configure_daemon

DATA = {"password": "p"}


def steer(**annotations):
    return {f"secret-reconciler/{key.replace('_', '-')}": it for key, it in annotations.items()}


def define(project, name="db", data=DATA, **fields):
    project.write(f"{name}.yaml", project.secret(name, data, **fields))


def await_data(project, data=DATA, name="db", namespace=None):
    eventually(lambda: project.cluster.data(namespace or project.namespace, name) == data)


def adopt_create_and_repair(project, start):
    project.cluster.create_secret(project.namespace, "db", {"password": "by hand"})
    manifests = [project.secret(name, DATA) for name in ("db", "new")]
    project.write("secrets.yaml", *manifests)
    daemon = start()
    await_data(project)
    await_data(project, name="new")
    project.cluster.edit_secret(project.namespace, "db", {"password": "edited"})
    await_data(project)
    return daemon


def create_workload(project, kind):
    labels = {"app": "web"}
    container = {"name": "web", "image": "web", "envFrom": [{"secretRef": {"name": "db"}}]}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    path = f"/apis/apps/v1/namespaces/{project.namespace}/{kind}"
    project.cluster.create(path, {"metadata": {"name": "web"}, "spec": spec})
    return f"{path}/web"


def test_the_cluster_wide_variant_whose_own_keys_no_push_can_change(project, cluster):
    installed = Installation(project, "cluster-wide")
    keys = (installed.home, "secret-reconciler-keys")
    cluster.create_secret(*keys, {"age.key": "ours"}, annotations=steer(suspend="true"))
    define(project, keys[1], {"age.key": "pushed"}, namespace=installed.home)
    daemon = adopt_create_and_repair(project, installed.start)
    assert daemon.settle().change(keys[1])["hold"] == "suspended"
    installed.assert_exact_fit(daemon)
    assert cluster.data(*keys) == {"age.key": "ours"}


def test_the_replicated_variant(project, cluster):
    installed = Installation(project, "replicated")
    left_over = {  # The Lease of a cluster that has left the config is there to be deleted.
        "name": "left-over",
        "labels": {"secret-reconciler/owner": project.owner},
        "annotations": steer(cluster="gone"),
    }
    leases = f"/apis/coordination.k8s.io/v1/namespaces/{installed.home}/leases"
    cluster.create(leases, {"metadata": left_over})
    installed.assert_exact_fit(adopt_create_and_repair(project, installed.start))


def test_the_namespaced_variant(project, cluster):
    installed = Installation(project, "namespaced")
    cluster.create_namespace(project.namespace, {"tls": "yes"})
    define(project, "tls", namespace=None, annotations=steer(namespace_selector="tls=yes"))
    daemon = adopt_create_and_repair(project, installed.start)
    await_data(project, name="tls")

    def statuses(verb):
        asked = [
            it for it in installed.requests() if (it.verb, it.resource) == (verb, "namespaces")
        ]
        return {(it.name, it.status) for it in asked}

    eventually(lambda: statuses("list"))
    installed.assert_exact_fit(daemon, denied=["get namespaces", "list namespaces"])
    assert statuses("get") == {("kube-system", 403), (project.namespace, 200)}


def test_a_remote_target_with_the_token_that_kubernetes_issues(new_project, gc_cluster):
    project = new_project(gc_cluster)
    installed = Installation(project, "target")
    token = eventually(lambda: gc_cluster.data(installed.home, "secret-reconciler-token"))["token"]
    remote = {"name": "remote", "kubeconfig": gc_cluster.kubeconfig_for({"token": token})}
    configure_daemon(project, clusters=[remote])
    installed.assert_exact_fit(adopt_create_and_repair(project, lambda: Daemon(project, "--apply")))


def test_deletion_and_recreation(project, cluster):
    installed = Installation(project, "cluster-wide", "deletion")
    cluster.create_secret(project.namespace, "db", {"password": "old"}, immutable=True)
    define(project, annotations=steer(recreate="true"), immutable=True)
    define(project, "doomed")
    daemon = installed.start(prune={"secrets": "delete"})
    await_data(project)
    await_data(project, name="doomed")
    project.remove("doomed.yaml")
    daemon.push()
    await_data(project, None, "doomed")
    installed.assert_exact_fit(daemon)


def test_creating_namespaces(project):
    installed = Installation(project, "cluster-wide", "create-namespaces")
    define(project, namespace=installed.namespace("new"))
    daemon = installed.start(create_namespaces=True)
    await_data(project, namespace=installed.namespace("new"))
    installed.assert_exact_fit(daemon)


def test_restarting_workloads(project, cluster):
    installed = Installation(project, "namespaced", "restart")
    paths = [create_workload(project, it) for it in ("deployments", "statefulsets", "daemonsets")]
    cluster.create_secret(project.namespace, "db", {"password": "old"})
    define(project, annotations=steer(restart="true"))
    daemon = installed.start(restart_workloads=True)
    eventually(lambda: all(cluster.get(it)["metadata"]["generation"] == 2 for it in paths))
    installed.assert_exact_fit(daemon, denied=["get namespaces"])


def test_waiting_for_an_owner(project, cluster):
    installed = Installation(project, "cluster-wide", "owners")
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    define(project, metadata={"ownerReferences": [owner]})
    daemon = installed.start()
    assert daemon.settle().actions() == {"db": "waiting"}
    uid = cluster.get(create_workload(project, "deployments"))["metadata"]["uid"]
    secret = eventually(lambda: cluster.secret(project.namespace, "db"))
    assert secret["metadata"]["ownerReferences"] == [owner | {"uid": uid}]
    installed.assert_exact_fit(daemon)


def assert_discovery_fits(installed, kind, namespace):
    """The base has no role, so the component's is all that the daemon has at home."""
    define(installed.project)
    entry = {"kind": kind, "from": "home", "from_namespaces": [namespace]}
    daemon = installed.start({"target": False}, discovery=[entry])
    await_data(installed.project)
    installed.assert_exact_fit(daemon)


def test_cluster_api_discovery(project, cluster):
    kind = cluster.install_crd("cluster.x-k8s.io", "Cluster", "v1beta2")
    installed = Installation(project, "base", "cluster-api")
    namespace = installed.namespace("clusters")
    credentials = {"value": cluster.kubeconfig.read_text()}
    labels = {"cluster.x-k8s.io/cluster-name": "eu"}
    cluster.create_secret(namespace, "eu-kubeconfig", credentials, labels=labels)
    kind.create(namespace, "eu", status={"initialization": {"controlPlaneInitialized": True}})
    try:
        assert_discovery_fits(installed, "cluster-api", namespace)
    finally:
        kind.delete(namespace, "eu")


def test_argo_cd_discovery(project, cluster):
    installed = Installation(project, "base", "argocd")
    namespace = installed.namespace("argocd")
    tls = {"caData": cluster.endpoint["certificate-authority-data"]}
    config = json.dumps({"bearerToken": cluster.token, "tlsClientConfig": tls})
    labels = {"argocd.argoproj.io/secret-type": "cluster"}
    cluster.create_secret(namespace, "eu", {"server": cluster.url, "config": config}, labels=labels)
    try:
        assert_discovery_fits(installed, "argocd", namespace)
    finally:
        cluster.delete_secret(namespace, "eu")


def test_copying_from_one_named_secret(project, cluster):
    installed = Installation(project, "base", "copy-from")
    vault = installed.namespace("vault")
    cluster.create_secret(vault, "vault-token", {"token": "first"})
    source = f"home/{vault}/vault-token"
    copy = secret_manifest(project.namespace, "db", annotations=steer(copy_from=source))
    project.write_plain("db.json", json.dumps(copy))
    installed.configure({"target": False}, copy_sources=[source])
    project.configure(clusters=[*project.settings["clusters"], project.cluster_entry("eu")])
    assert project.preview().actions("eu") == {"db": "create"}  # `--once` is what needs `get`.
    daemon = Daemon(project, "--apply")
    await_data(project, {"token": "first"})
    cluster.edit_secret(vault, "vault-token", {"token": "second"})
    await_data(project, {"token": "second"})
    installed.assert_exact_fit(daemon)


def test_the_read_only_preview(project, cluster):
    installed = Installation(project, "cluster-wide", "preview")
    define(project)
    daemon = installed.start()
    status = daemon.settle()
    assert (status.report["applied"], status.actions()) == (False, {"db": "create"})
    installed.assert_exact_fit(daemon, denied=["patch secrets"])
    assert all(it.dry_run for it in installed.requests() if it.status == 403)
    assert cluster.secrets(project.namespace) == {}


def test_reading_flux_variables_from_one_named_config_map(project, cluster):
    installed = Installation(project, "cluster-wide", "variables")
    home = installed.namespace("flux-system")
    settings = f"/api/v1/namespaces/{home}/configmaps"
    cluster.create(settings, config_map("cluster-settings", home, HOST="first"))
    write(project, "apps/a/db.yaml", project.secret("db", {"host": "${HOST}"}))
    post_build = {"substituteFrom": [{"kind": "ConfigMap", "name": "cluster-settings"}]}
    follow_flux(project, flux_object("a", namespace=home, postBuild=post_build))
    daemon = installed.start()
    await_data(project, {"host": "first"})
    cluster.replace(
        f"{settings}/cluster-settings", config_map("cluster-settings", home, HOST="new")
    )
    await_data(project, {"host": "new"})
    installed.assert_exact_fit(daemon)


def test_a_rollout_writes_its_own_config_map_and_reads_workloads(project, cluster):
    installed = Installation(project, "cluster-wide", "rollout")
    scope = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{installed.home}"
    role = f"{scope}/roles/secret-reconciler-rollout"
    rules = json.dumps(cluster.get(role)["rules"]).replace(
        "rollout-prod", f"rollout-{project.owner}"
    )
    cluster.patch(role, {"rules": json.loads(rules)})
    define(project)
    state = {"cluster": "home", "namespace": installed.home}
    waves = [{"name": "all", "clusters": "name=home", "soak": "1h"}]
    daemon = installed.start(rollout={"state": state, "waves": waves})
    eventually(lambda: daemon.logs("rollout", state="soaking"))
    installed.assert_exact_fit(daemon)
