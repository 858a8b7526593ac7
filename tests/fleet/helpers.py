"""Definitions, Cluster API objects and Argo CD Secrets, as their owners would make them."""

import json

import yaml

from sandbox.client import unique
from tests.support.daemon import Daemon, configure_daemon
from tests.support.project import eventually

OWNER_LABEL = "secret-reconciler/owner"
UP = {"initialization": {"controlPlaneInitialized": True}}


def steered(project, name, data=None, *, fields=None, **steering):
    """`copy_from="…"` becomes the annotation secret-reconciler/copy-from."""
    fields = dict(fields or {})
    ours = {f"secret-reconciler/{key.replace('_', '-')}": it for key, it in steering.items()}
    fields["annotations"] = fields.get("annotations", {}) | ours
    return project.secret(name, data, **fields)


def define(project, name, data=None, *, path=None, fields=None, **steering):
    """Writes one definition to NAME.yaml, encrypted if it holds values."""
    manifest = steered(project, name, data, fields=fields, **steering)
    if data:
        project.write(path or f"{name}.yaml", manifest)
    else:
        project.write_plain(path or f"{name}.yaml", yaml.safe_dump(manifest))


def fan_out(project, name, data=None, *, path=None, fields=None, **steering):
    define(project, name, data, path=path, fields={"namespace": None, **(fields or {})}, **steering)


def start_daemon(project, **settings):
    """It neither polls git nor lists again within a test, so what it does, it does by watch."""
    configure_daemon(project, resync_interval="1h", **settings)
    return Daemon(project, "--apply")


def await_data(cluster, namespace, name, data):
    eventually(lambda: cluster.data(namespace, name) == data, what=f"{namespace}/{name}: {data}")


def await_state(daemon, name, state):
    eventually(lambda: daemon.status().cluster(name)["state"] == state, what=f"{name}: {state}")


def await_action(daemon, name, action, cluster=None):
    eventually(lambda: daemon.status().change(name, cluster)["action"] == action, what=action)
    return daemon.status().change(name, cluster)


def messages(result, kind):
    return " | ".join(it["message"] for it in result.report[kind])


def label_namespace(cluster, name, labels):
    cluster.patch(f"/api/v1/namespaces/{name}", {"metadata": {"labels": labels}})


def metadata(cluster, namespace, name):
    found = cluster.secret(namespace, name)["metadata"]
    return {"labels": {}, "annotations": {}} | found


class Management:
    """A management cluster with one namespace of its own. No Cluster API controller runs."""

    def __init__(self, project, server):
        self.project, self.server = project, server
        self.namespace = server.create_namespace(unique("fleet"))
        server.install_crd("cluster.x-k8s.io", "Cluster", "v1beta1")
        self.kind = server.install_crd("cluster.x-k8s.io", "Cluster", "v1beta2")

    def discover(self, kind="cluster-api", *, via=None, target=False, **fields):
        entry = {"kind": kind, "from": "mgmt", "from_namespaces": [self.namespace], **fields}
        host = self.project.cluster_entry("mgmt", via or self.server, target=target)
        self.project.configure(clusters=[host], discovery=[entry])

    def add(self, name, kubeconfig=None, *, namespace=None, status=UP, spec=None, **meta):
        if kubeconfig:
            self.set_kubeconfig(name, kubeconfig, namespace=namespace)
        self.kind.create(namespace or self.namespace, name, meta, spec=spec or {}, status=status)

    def change(self, name, **fields):
        self.server.patch(self.kind.path(self.namespace, name), fields)

    def set_kubeconfig(self, name, kubeconfig, *, namespace=None, labelled=True):
        namespace, secret = namespace or self.namespace, f"{name}-kubeconfig"
        data = {"value": kubeconfig.read_text()}
        if self.server.secret(namespace, secret):
            self.server.edit_secret(namespace, secret, data)
            return
        labels = {"cluster.x-k8s.io/cluster-name": name} if labelled else None
        kind = "cluster.x-k8s.io/secret"
        self.server.create_secret(namespace, secret, data, labels=labels, type=kind)

    def register(self, name, server, config=None, *, labels=None, data=None, **fields):
        """An Argo CD cluster Secret, named cluster-NAME."""
        data = {"name": name, "server": server.url, "config": argo_config(server, config)} | (
            data or {}
        )
        labels = {"argocd.argoproj.io/secret-type": "cluster", **(labels or {})}
        self.server.create_secret(self.namespace, f"cluster-{name}", data, labels=labels, **fields)


def argo_config(server, config=None):
    tls = {"caData": server.endpoint["certificate-authority-data"]}
    return json.dumps({"tlsClientConfig": tls, **(config or {"bearerToken": server.token})})
