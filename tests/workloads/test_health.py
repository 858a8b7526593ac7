"""The health of workloads after a change, with the real controllers and the stand-in kubelet."""

import subprocess
import threading
from contextlib import ExitStack, closing

import pytest

from reconciler.config.load import load_config
from reconciler.daemon.controller.watches import ClusterWatches
from reconciler.engine.cluster_state import ClusterCache
from reconciler.engine.fleet import listed_clusters
from reconciler.engine.health import workload_health
from reconciler.model.identity import SecretId
from sandbox.kubelet import create_workload, workload_path
from sandbox.process import eventually
from sandbox.proxy import FaultProxy
from tests.support.cluster import rule

RESTART = {"secret-reconciler/restart": "true"}
KINDS = ["Deployment", "StatefulSet", "DaemonSet"]


class App:
    """A project with the Secret `db`, and a ClusterCache from which to judge its workloads."""

    def __init__(self, project, stack):
        self.project, self.stack, self.cluster = project, stack, project.cluster
        self.namespace, self.id = project.namespace, SecretId(project.namespace, "db")
        project.configure(restart_workloads=True)
        self.set("good-1")
        self.connect()

    def connect(self):
        settings = load_config(self.project.config).settings
        [cluster] = listed_clusters(settings)
        self.cache = self.stack.enter_context(
            closing(ClusterCache(cluster, settings, lambda: True))
        )

    def set(self, value, annotations=RESTART):
        secret = self.project.secret("db", {"password": value}, annotations=annotations)
        self.project.write("db.yaml", secret)
        assert self.project.apply().exit_code == 0

    def start(self, kind="Deployment", name="web", **spec):
        create_workload(self.cluster, self.namespace, name, "db", kind, **spec)
        self.reaches("healthy")

    def health(self, restarted=True):
        self.cache.inventory.relist()
        return workload_health(self.cache, [self.id], [self.id] if restarted else [])

    def reaches(self, state, reason=""):
        def check():
            health = self.health()
            assert health.state == state, health
            assert reason in health.reason
            return health

        return eventually(check)

    def kubectl_is_done(self, kind):
        command = ["kubectl", "--kubeconfig", self.cluster.kubeconfig, "-n", self.namespace]
        command += ["rollout", "status", "--watch=false", f"{kind}/web"]
        said = subprocess.run(command, capture_output=True, text=True, timeout=60)
        return said.returncode == 0 and "Waiting" not in said.stdout


@pytest.fixture
def app(new_project, workload_cluster, kubelet):
    with ExitStack() as stack:
        yield App(new_project(workload_cluster), stack)


@pytest.mark.parametrize("kind", KINDS)
def test_a_bad_value_is_never_healthy_and_a_good_one_recovers(app, kubelet, kind):
    app.start(kind)
    app.set("bad-2")
    for _ in range(10):
        health = app.health()
        assert (health.state, health.workload) == ("progressing", f"{kind}/web")
    assert not app.kubectl_is_done(kind)
    app.set("good-3")
    assert app.reaches("healthy").untested == ()
    assert app.kubectl_is_done(kind)
    eventually(lambda: [*kubelet.running(app.namespace).values()] == [{"db/password": "good-3"}])


def test_a_deployment_past_its_deadline_fails_and_is_named(app):
    app.start(progressDeadlineSeconds=2)
    app.set("bad-2")
    assert str(app.reaches("failed")) == (
        f"Deployment/web, which uses the Secret {app.namespace}/db, exceeded its progress deadline"
    )
    assert app.health(restarted=False).state == "progressing"


def test_a_pending_restart_is_not_healthy(app):
    app.start()
    app.cluster.edit_secret(
        app.namespace, "db", annotations={"secret-reconciler/restart-token": "1"}
    )
    assert "not restarted yet" in app.reaches("progressing").reason


def test_a_lagging_watch_does_not_pass_off_old_health_and_a_live_one_saves_lists(app):
    app.start()
    proxy = app.stack.enter_context(FaultProxy(app.cluster))
    app.project.use(one=proxy)
    app.connect()
    app.cache.inventory.relist()
    woken = threading.Event()
    watches = ClusterWatches(app.cache, woken.set, 3600)
    app.stack.callback(watches.stop)

    def one_pass():
        health = app.health()
        assert watches.follow([])
        return health.state

    assert one_pass() == "healthy"
    eventually(lambda: proxy.open_watches == 5)
    mark = app.cluster.audit.mark()
    assert one_pass() == "healthy"
    assert not [it for it in app.cluster.audit.since(mark) if it.resource == "deployments"]

    proxy.stall_watches()
    app.set("bad-2")
    assert one_pass() == "progressing"

    woken.clear()
    app.cluster.delete(workload_path(app.namespace, "web"))
    assert woken.wait(30)
    eventually(lambda: one_pass() == "healthy")


def test_workloads_that_do_not_start_on_the_new_value_are_listed_as_untested(app):
    app.start("StatefulSet", "manual", updateStrategy={"type": "OnDelete"})
    app.start("DaemonSet", "agent", updateStrategy={"type": "OnDelete"})
    app.start(name="idle", replicas=0)
    app.set("bad-2")
    notes = app.reaches("healthy").untested
    assert [(it.split(",")[0], it.split()[-1]) for it in notes] == [
        ("Deployment/idle", "Pods"),
        ("StatefulSet/manual", "(OnDelete)"),
        ("DaemonSet/agent", "(OnDelete)"),
    ]


def test_a_workload_that_is_not_restarted_is_untested_and_a_paused_one_waits(app):
    app.start()
    app.set("good-2", annotations=None)
    assert "was not restarted" in app.health(restarted=False).untested[0]
    app.cluster.patch(workload_path(app.namespace, "web"), {"spec": {"paused": True}})
    app.set("good-3")
    app.reaches("progressing", "is paused")


def test_a_missing_permission_is_never_healthy(app):
    rules = [rule("get list", "secrets namespaces"), rule("list", "deployments", "apps")]
    kubeconfig = app.cluster.kubeconfig_with(rules)
    app.project.configure(clusters=[{"name": "one", "kubeconfig": kubeconfig}])
    app.connect()
    health = app.health()
    assert health.state == "unknown"
    assert f"may not list statefulsets, daemonsets in the namespace {app.namespace}" in str(health)
