"""A Secret or key that something still requires is kept, or removed with a warning."""

import shlex
import subprocess

import pytest

from sandbox.kubelet import create_workload, workload_path
from sandbox.process import eventually
from tests.deploy.installation import Installation
from tests.support.cluster import rule

DATA = {"user": "u", "password": "p"}
RESTART = {"secret-reconciler/restart": "true"}


def env(key, **more):
    ref = {"name": "db", "key": key, **more}
    return {"env": [{"name": "X", "valueFrom": {"secretKeyRef": ref}}]}


def pod(container=None, **fields):
    return {"containers": [{"name": "c", "image": "c", **(container or {})}], **fields}


def volume(**source):
    return pod(volumes=[{"name": "v", **source}])


def deploy(project, spec, kind="Deployment", namespace=None):
    template = {"metadata": {"labels": {"app": "web"}}, "spec": spec}
    where = namespace or project.namespace
    create_workload(project.cluster, where, "web", "db", kind, template=template)


def create(project, plural, name, group="api/v1", metadata=None, **fields):
    path = f"/{group}/namespaces/{project.namespace}/{plural}"
    project.cluster.create(path, {"metadata": {"name": name, **(metadata or {})}, **fields})
    return f"{path}/{name}"


def define(project, data=DATA, **fields):
    project.write("db.yaml", project.secret("db", data, **fields))


def warnings(result):
    return [it["message"] for it in result.report["warnings"]]


@pytest.fixture(autouse=True)
def _delivered(project):
    project.configure(prune={"secrets": "delete", "in_use": "hold"})
    project.write("other.yaml", project.secret("other", DATA))
    define(project)
    create(project, "serviceaccounts", "default")
    assert project.apply().exit_code == 0


def test_every_kind_of_user_holds_a_deletion(project, cluster):
    job = {"template": {"spec": pod(env("user"), restartPolicy="Never")}}
    csi = {"driver": "d.example.com", "nodePublishSecretRef": {"name": "db"}}
    init = [{"name": "i", "image": "i", "envFrom": [{"secretRef": {"name": "db"}}]}]
    deploy(project, pod(initContainers=init))
    deploy(project, volume(secret={"secretName": "db"}), kind="StatefulSet")
    deploy(project, volume(projected={"sources": [{"secret": {"name": "db"}}]}), kind="DaemonSet")
    cron = {"schedule": "@daily", "jobTemplate": {"spec": job}}
    ingress = {"tls": [{"secretName": "db"}], "rules": [{"host": "example.com"}]}
    users = {
        "CronJob/a": create(project, "cronjobs", "a", "apis/batch/v1", spec=cron),
        "DaemonSet/web": workload_path(project.namespace, "web", "DaemonSet"),
        "Deployment/web": workload_path(project.namespace, "web"),
        "Ingress/a": create(project, "ingresses", "a", "apis/networking.k8s.io/v1", spec=ingress),
        "Job/a": create(project, "jobs", "a", "apis/batch/v1", spec=job),
        "Pod/a": create(project, "pods", "a", spec=volume(csi=csi)),
        "Pod/b": create(project, "pods", "b", spec=pod(imagePullSecrets=[{"name": "db"}])),
        "ServiceAccount/a": create(project, "serviceaccounts", "a", secrets=[{"name": "db"}]),
        "StatefulSet/web": workload_path(project.namespace, "web", "StatefulSet"),
    }
    project.remove("db.yaml")
    for names, rest in ((list(users)[:5], " and 4 more"), (list(users)[5:], "")):
        result = project.apply()
        change = result.change("db")
        assert (result.exit_code, change["hold"]) == (1, "in-use")
        assert change["reason"] == f"it is still used by {', '.join(names)}{rest}"
        assert cluster.data(project.namespace, "db") == DATA
        for name in names:
            cluster.delete(users[name], {"propagationPolicy": "Background"})
    assert project.apply().exit_code == 0
    assert cluster.secret(project.namespace, "db") is None


def test_optional_and_finished_users_hold_nothing(project, cluster):
    deploy(project, pod(env("user", optional=True)))
    path = create(project, "pods", "done", spec=pod(env("user")))
    cluster.patch(f"{path}/status", {"status": {"phase": "Succeeded"}})
    spec = {"template": {"spec": pod(env("user"), restartPolicy="Never")}}
    path = create(project, "jobs", "done", "apis/batch/v1", spec=spec)
    conditions = [{"type": it, "status": "True"} for it in ("FailureTarget", "Failed")]
    status = {"startTime": "2020-01-01T00:00:00Z", "conditions": conditions}
    cluster.patch(f"{path}/status", {"status": status})
    project.remove("db.yaml")
    assert warnings(project.apply()) == []
    assert cluster.secret(project.namespace, "db") is None


def test_an_old_pod_holds_in_the_name_of_its_deployment(project):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d9", "uid": "1"}
    metadata = {
        "ownerReferences": [owner | {"controller": True}],
        "labels": {"pod-template-hash": "5d9"},
    }
    create(project, "pods", "web-5d9-x", metadata=metadata, spec=pod(env("user")))
    project.remove("db.yaml")
    assert project.preview().change("db")["reason"] == "it is still used by Deployment/web"


def test_a_renamed_key_arrives_while_the_old_one_stays_until_it_is_unused(project, cluster):
    project.configure(restart_workloads=True)
    deploy(project, pod(env("password")))
    define(project, {"pass": "p"}, annotations=RESTART)
    previewed = project.preview().change("db")
    assert cluster.data(project.namespace, "db") == DATA
    change = project.apply().change("db")
    assert (change["hold"], change["restarts"]) == ("in-use", ["Deployment/web"])
    assert change["reason"] == previewed["reason"]
    assert "key password is still used by Deployment/web" in change["reason"]
    assert cluster.data(project.namespace, "db") == {"password": "p", "pass": "p"}

    written = cluster.secret(project.namespace, "db")
    assert project.apply().change("db")["hold"] == "in-use"
    assert cluster.secret(project.namespace, "db") == written

    deploy(project, pod(env("pass")))
    assert project.apply().exit_code == 0
    assert cluster.data(project.namespace, "db") == {"pass": "p"}


def test_a_user_of_the_whole_secret_requires_no_particular_key(project, cluster):
    create_workload(cluster, project.namespace, "web", "db")
    define(project, {"user": "u"})
    assert project.apply().exit_code == 0
    assert cluster.data(project.namespace, "db") == {"user": "u"}


def test_a_recreate_is_held_only_if_it_drops_a_required_key(project, cluster):
    deploy(project, pod(env("password")))
    recreate = {"secret-reconciler/recreate": "true"}
    define(project, {"user": "u"}, type="example.com/a", annotations=recreate)
    assert project.apply().change("db")["hold"] == "in-use"
    assert cluster.data(project.namespace, "db") == DATA
    define(project, {"password": "p"}, type="example.com/a", annotations=recreate)
    assert project.apply().change("db")["action"] == "recreate"


@pytest.mark.parametrize(("mode", "flags"), [(None, ()), ("hold", ("--allow", "in-use"))])
def test_by_default_or_when_lifted_it_goes_with_a_warning(project, cluster, mode, flags):
    project.configure(prune={"in_use": mode})
    deploy(project, pod(env("password")))
    define(project, {"user": "u"})
    result = project.apply(*flags)
    assert (result.exit_code, cluster.data(project.namespace, "db")) == (0, {"user": "u"})
    assert "key password is still used by Deployment/web" in warnings(result)[0]
    project.remove("db.yaml")
    assert "still used by Deployment/web" in warnings(project.apply(*flags))[0]
    assert cluster.secret(project.namespace, "db") is None


def test_without_permission_hold_holds_and_warn_goes_ahead(project, cluster):
    rules = [rule("get list create patch delete", "secrets namespaces")]
    project.configure(clusters=[{"name": "one", "kubeconfig": cluster.kubeconfig_with(rules)}])
    project.remove("other.yaml")
    define(project, {"user": "u"})
    result = project.apply()
    assert [result.change(it)["hold"] for it in ("db", "other")] == ["in-use"] * 2
    assert "may not list deployments" in result.change("db")["reason"]
    assert [cluster.data(project.namespace, it) for it in ("db", "other")] == [DATA] * 2
    project.configure(prune={"in_use": None})
    result = project.apply()
    assert (result.exit_code, len(warnings(result))) == (0, 1)
    assert [cluster.data(project.namespace, it) for it in ("db", "other")] == [{"user": "u"}, None]


def test_nothing_is_listed_without_a_removal_and_many_namespaces_share_one_list(project, cluster):
    places = [cluster.create_namespace() for _ in range(9)]
    project.write("many.yaml", *(project.secret("db", DATA, namespace=it) for it in places))
    mark = cluster.audit.mark()
    project.apply()
    deploy(project, pod(env("user")), namespace=places[0])
    project.remove("many.yaml")
    project.apply()
    assert [it.namespace for it in cluster.audit.since(mark) if it.resource == "pods"] == [None]
    assert [it for it in places if cluster.secret(it, "db")] == places[:1]


@pytest.mark.parametrize("variant", ["cluster-wide", "namespaced"])
def test_the_daemon_with_the_shipped_role_waits_for_the_last_user(project, cluster, variant):
    installed = Installation(project, variant, removes_keys=True)
    deploy(project, pod(env("password")))
    define(project, {"user": "new"})
    daemon = installed.start({"name": "one"})
    assert daemon.settle().change("db")["hold"] == "in-use"
    assert cluster.data(project.namespace, "db") == {"user": "new", "password": "p"}

    def asked(verb):
        return [it for it in installed.requests() if (it.verb, it.resource) == (verb, "pods")]

    eventually(lambda: asked("watch"))
    project.write("other.yaml", project.secret("other", {**DATA, "more": "m"}))
    daemon.push()
    daemon.settle()
    assert len(asked("list")) == 1
    cluster.delete(workload_path(project.namespace, "web"))
    eventually(lambda: cluster.data(project.namespace, "db") == {"user": "new"})
    eventually(lambda: len(daemon.logs("written", secret=f"{project.namespace}/db")) == 2)
    installed.assert_exact_fit(daemon, denied=["get namespaces"] * (variant == "namespaced"))


@pytest.mark.parametrize("which", [0, -1])
def test_each_printed_command_removes_the_held_key(project, cluster, which):
    deploy(project, pod(env("password")))
    define(project, {"user": "new"})
    program, *arguments = shlex.split(project.apply().change("db")["commands"][which])
    if program == "kubectl":
        subprocess.run([program, *arguments], check=True, timeout=60)
        arguments = ["--once", "--apply"]
    assert project.run(*arguments).exit_code == 0
    assert cluster.data(project.namespace, "db") == {"user": "new"}
