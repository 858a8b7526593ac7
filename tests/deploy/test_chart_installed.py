"""helm installs and upgrades the chart on a real API server, and the daemon runs as installed."""

import pytest
import yaml

from reconciler.rollout.store import config_map_name
from sandbox.client import unique
from sandbox.process import eventually
from tests.deploy.chart import CHART, EVERY_OPTION, NAME, helm
from tests.support.daemon import Daemon

RESTRICTED = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
DATA = {"password": "p"}


class Release:
    def __init__(self, project):
        self.project, self.cluster = project, project.cluster
        self.namespace = self.cluster.create_namespace(unique("helm"), RESTRICTED)
        self.user = f"system:serviceaccount:{self.namespace}:{NAME}"

    def helm(self, *arguments, values=None):
        where = ("--kubeconfig", self.cluster.kubeconfig, "--namespace", self.namespace)
        return helm(*arguments, *where, values=values)

    def upgrade(self, **values):
        return self.helm("upgrade", "--install", NAME, CHART, values=values)

    def deployment(self):
        path = f"/apis/apps/v1/namespaces/{self.namespace}/deployments/{NAME}"
        return self.cluster.get(path)["spec"]

    def may(self, verb, namespace, resource="secrets", group=""):
        asked = {"verb": verb, "namespace": namespace, "resource": resource, "group": group}
        review = {"spec": {"user": self.user, "resourceAttributes": asked}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return self.cluster.create(path, review)["status"]["allowed"]

    def start_daemon(self):
        """With the Pod's config, arguments and variables. Only its files and its port differ."""
        here, folder = f"/api/v1/namespaces/{self.namespace}", self.project.folder
        config = yaml.safe_load(
            self.cluster.get(f"{here}/configmaps/{NAME}")["data"]["reconciler.yaml"]
        )
        pod = self.deployment()["template"]["spec"]
        account = f"{here}/serviceaccounts/{pod['serviceAccountName']}"
        token = self.cluster.create(f"{account}/token", {"spec": {}})["status"]["token"]
        (home,) = config["clusters"]
        assert home.pop("in_cluster")
        home["kubeconfig"] = str(self.cluster.kubeconfig_for({"token": token}))
        config["server"]["listen"] = "127.0.0.1:0"
        self.project.config.write_text(yaml.safe_dump(config))
        (container,) = pod["containers"]
        mount = container["volumeMounts"][0]["mountPath"]
        env = {it["name"]: it["value"].replace(mount, str(folder)) for it in container["env"]}
        return Daemon(self.project, *container["args"], env=env)

    def refusals(self, mark):
        requests = (it for it in self.cluster.audit.since(mark) if it.user == self.user)
        return {f"{it.verb} {it.resource}" for it in requests if it.status == 403}


@pytest.fixture
def release(project):
    return Release(project)


def test_a_minimal_install_applies_and_an_upgrade_adds_deletion_replicas_and_waves(
    release, project, cluster
):
    config = {"name": project.owner, "source": {"url": project.repo, "interval": "1s"}}
    assert "secret-reconciler/suspend=true" in release.upgrade(config=config)
    eventually(lambda: release.may("patch", project.namespace))
    assert not release.may("delete", project.namespace)
    for name in ("db", "old"):
        project.write(f"{name}.yaml", project.secret(name, DATA))
    mark = cluster.audit.mark()
    daemon = release.start_daemon()
    eventually(lambda: [cluster.data(project.namespace, it) for it in ("db", "old")] == [DATA] * 2)
    assert daemon.process.stop().exit_code == 0

    config |= {"prune": {"secrets": "delete"}, "high_availability": {}}
    config["rollout"] = {"waves": [{"name": "first", "clusters": "name=home"}]}
    release.upgrade(config=config, replicas=2)
    # The old Pod holds no Leases, so it must stop before the new ones start.
    assert release.deployment()["strategy"] == {"type": "Recreate"}
    eventually(lambda: release.may("delete", project.namespace))
    eventually(lambda: release.may("create", release.namespace, "leases", "coordination.k8s.io"))
    project.remove("old.yaml")
    daemon = release.start_daemon()
    eventually(lambda: cluster.secret(project.namespace, "old") is None)
    state = f"/api/v1/namespaces/{release.namespace}/configmaps/{config_map_name(project.owner)}"
    eventually(lambda: cluster.find(state))
    assert daemon.process.stop().exit_code == 0
    assert release.refusals(mark) == set()

    release.upgrade(config=config, replicas=2, image={"tag": "next"})
    assert release.deployment()["strategy"]["type"] == "RollingUpdate"
    release.upgrade(config=config | {"high_availability": None})
    assert release.deployment()["strategy"] == {"type": "Recreate"}

    release.helm("uninstall", NAME)
    eventually(lambda: not release.may("get", project.namespace))
    assert cluster.data(project.namespace, "db") == DATA


def test_a_namespaced_install_applies_there_and_can_read_nowhere_else(release, project, cluster):
    home = {"name": "home", "namespaces": [project.namespace]}
    release.upgrade(config={"source": {"url": project.repo}, "clusters": [home]})
    eventually(lambda: release.may("patch", project.namespace))
    assert not any(release.may("get", it) for it in (release.namespace, "default", None))
    project.write("db.yaml", project.secret("db", DATA))
    release.start_daemon()
    eventually(lambda: cluster.data(project.namespace, "db") == DATA)


def test_the_server_accepts_every_option_and_the_pod_is_restricted(release, cluster):
    for kind in ("ServiceMonitor", "PrometheusRule"):
        cluster.install_crd("monitoring.coreos.com", kind)
    release.upgrade(**EVERY_OPTION)
    pod = release.deployment()["template"]
    pod["metadata"]["name"] = NAME
    del pod["spec"]["priorityClassName"]  # No such class exists here.
    created = cluster.create(f"/api/v1/namespaces/{release.namespace}/pods", pod, dryRun="All")
    assert created["status"]["phase"] == "Pending"
