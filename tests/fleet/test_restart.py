"""Workloads roll once per change of data. Each roll shows as one more `metadata.generation`."""

from concurrent.futures import Future

import pytest

from reconciler.model.marks import RESTART_TOKEN
from sandbox.proxy import Answer, Forward
from tests.fleet.helpers import define, messages, metadata, start_daemon
from tests.support.cluster import rule
from tests.support.project import eventually

KINDS = ("Deployment", "StatefulSet", "DaemonSet")


def container(name="app", **fields):
    return {"name": name, "image": "app", **fields}


def ways_of_using(secret):
    variable = {"name": "A", "valueFrom": {"secretKeyRef": {"name": secret, "key": "password"}}}
    whole = [{"secretRef": {"name": secret}}]
    sources = [{"configMap": {"name": "settings"}}, {"secret": {"name": secret}}]
    return {
        "env": {"containers": [container(env=[{"name": "B", "value": "b"}, variable])]},
        "env-from": {"containers": [container(), container("second", envFrom=whole)]},
        "init": {"initContainers": [container("init", envFrom=whole)]},
        "volume": {"volumes": [{"name": "v", "secret": {"secretName": secret}}]},
        "projected": {"volumes": [{"name": "v", "projected": {"sources": sources}}]},
    }


class Workloads:
    def __init__(self, cluster, namespace):
        self.cluster, self.namespace = cluster, namespace

    def path(self, kind):
        return f"/apis/apps/v1/namespaces/{self.namespace}/{kind.lower()}s"

    def add(self, kind, name, pod=None):
        pod = {"containers": [container()], **(pod or ways_of_using("db")["volume"])}
        template = {"metadata": {"labels": {"app": name}}, "spec": pod}
        spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
        self.cluster.create(self.path(kind), {"metadata": {"name": name}, "spec": spec})
        return f"{kind}/{name}"

    def all(self):
        return {
            f"{kind}/{it['metadata']['name']}": it
            for kind in KINDS
            for it in self.cluster.list(self.path(kind))
        }

    def rolls(self):
        """How often each has rolled, less those that never have."""
        counts = {title: it["metadata"]["generation"] - 1 for title, it in self.all().items()}
        return {title: count for title, count in counts.items() if count}

    def token(self, title):
        (token,) = self.all()[title]["spec"]["template"]["metadata"]["annotations"].values()
        return token


@pytest.fixture
def workloads(project, cluster):
    """The Secret `db` is applied, and asks for restarts."""
    project.configure(restart_workloads=True)
    set_password(project, "first")
    project.apply()
    return Workloads(cluster, project.namespace)


def set_password(project, password, name="db", fields=None, **steering):
    define(project, name, {"password": password}, fields=fields, restart="true", **steering)


def test_every_user_rolls_once_as_previewed_and_no_other_does(project, cluster, workloads):
    users = [workloads.add(kind, *way) for kind in KINDS for way in ways_of_using("db").items()]
    for name, pod in ways_of_using("other").items():
        workloads.add("Deployment", f"other-{name}", pod)
    workloads.add("Deployment", "map", {"volumes": [{"name": "db", "configMap": {"name": "db"}}]})
    workloads.add("Deployment", "pull", {"imagePullSecrets": [{"name": "db"}]})
    elsewhere = Workloads(cluster, cluster.create_namespace())
    elsewhere.add("Deployment", "app")

    set_password(project, "second")
    assert project.preview().change("db")["restarts"] == sorted(users)
    assert "StatefulSet/projected" in project.run("--once").stdout
    assert workloads.rolls() == {}
    assert project.apply().change("db")["restarts"] == sorted(users)
    assert project.apply().actions() == {"db": "unchanged"}
    set_password(project, "second", fields={"labels": {"only": "metadata"}})
    assert project.apply().actions() == {"db": "update"}
    assert workloads.rolls() == dict.fromkeys(users, 1)
    assert elsewhere.rolls() == {}


def test_the_token_is_random_and_leaves_the_secret(project, cluster, workloads):
    app, tokens = workloads.add("Deployment", "app"), set()
    for password in ("second", "first", "second"):
        set_password(project, password)
        project.apply()
        tokens.add(workloads.token(app))
    assert len(tokens) == 3
    assert RESTART_TOKEN not in metadata(cluster, project.namespace, "db")["annotations"]


def test_two_secrets_that_change_together_roll_a_workload_once(project, workloads):
    long = "a-very-long-name." * 5 + "end"
    set_password(project, "first", long)
    project.apply()
    app = workloads.add(
        "Deployment", "app", ways_of_using("db")["env"] | ways_of_using(long)["volume"]
    )
    for name in ("db", long):
        set_password(project, "second", name)
    assert project.apply().exit_code == 0
    assert workloads.rolls() == {app: 1}


def test_a_recreated_secret_rolls_its_users(project, workloads):
    app = workloads.add("Deployment", "app")
    set_password(project, "second", fields={"type": "example.com/other"}, recreate="true")
    assert project.preview().change("db")["restarts"] == [app]
    assert project.apply().actions() == {"db": "recreate"}
    assert workloads.rolls() == {app: 1}


def test_nothing_rolls_without_restart_workloads(project, cluster, workloads):
    workloads.add("Deployment", "app")
    project.configure(restart_workloads=False)
    set_password(project, "second")
    assert "restart_workloads" in messages(project.apply(), "warnings")
    assert cluster.data(project.namespace, "db") == {"password": "second"}
    project.configure(restart_workloads=True)
    project.apply()
    assert workloads.rolls() == {}


@pytest.mark.parametrize(
    ("resource", "done"), [("secrets", 0), ("deployments", 1), ("statefulsets", 2)]
)
def test_a_kill_after_any_write_still_rolls_each_once(project, proxy, workloads, resource, done):
    users = [workloads.add(kind, "app") for kind in KINDS[:2]]
    project.use(one=proxy)
    set_password(project, "second")
    project.commit()
    started = Future()

    def kill():
        started.result().kill()

    proxy.on(Forward(after=kill), resource=resource, is_write=True)
    started.set_result(project.spawn("--once", "--apply"))
    assert started.result().wait().exit_code == -9
    assert len(workloads.rolls()) == done
    assert project.preview().change("db").get("restarts", []) == users[done:]
    assert project.apply().exit_code == 0
    assert workloads.rolls() == dict.fromkeys(users, 1)


def test_a_refused_workload_stops_no_other_and_rolls_later(project, proxy, workloads):
    users = [workloads.add("Deployment", name) for name in "ab"]
    project.use(one=proxy)
    proxy.on(Answer(403), resource="deployments", name="a", is_write=True)
    set_password(project, "second")
    change = project.apply().change("db")
    assert (change["action"], change["restarts"]) == ("failed", users[1:])
    assert project.apply().change("db")["restarts"] == users[:1]
    assert workloads.rolls() == dict.fromkeys(users, 1)


def test_the_daemon_rolls_once_when_a_copys_source_rotates(project, cluster, workloads):
    namespace, app = project.namespace, workloads.add("Deployment", "app")
    cluster.create_secret(namespace, "source", {"password": "first"})
    define(project, "db", copy_from=f"one/{namespace}/source", restart="true")
    roles = [
        rule("get list watch create patch"),
        rule("list patch", "deployments statefulsets daemonsets", "apps"),
    ]
    kubeconfig = cluster.kubeconfig_with(roles, [namespace])
    entry = {"name": "one", "kubeconfig": kubeconfig, "namespaces": [namespace]}
    daemon = start_daemon(project, clusters=[entry], copy_sources=["one/*/source"])
    daemon.settle()
    assert workloads.rolls() == {}
    cluster.edit_secret(namespace, "source", {"password": "second"})
    eventually(workloads.rolls)
    define(project, "marker")
    daemon.push()
    daemon.settle()
    assert workloads.rolls() == {app: 1}
    assert RESTART_TOKEN not in metadata(cluster, namespace, "db")["annotations"]
