"""Slow, dead and misbehaving servers, by way of a proxy in front of a real one."""

import pytest

from sandbox.process import eventually
from sandbox.proxy import Answer, Drop, FaultProxy, Forward, LoseReply


@pytest.fixture
def proxied(project, proxy):
    project.use(one=proxy)
    project.write("a.yaml", project.secret("db", {"a": "1"}))
    return project


def patches(proxy):
    return [request for request in proxy.requests if request.method == "PATCH"]


def test_a_dead_and_a_silent_cluster_do_not_hold_up_a_third(project, cluster, cluster2):
    with FaultProxy(cluster2) as dead, FaultProxy(cluster2) as silent:
        project.use(dead=dead, silent=silent, live=cluster)
        project.configure(request_timeout="10m")
        project.write("a.yaml", project.secret("db", {"a": "1"}))
        project.commit()
        dead.partition()
        silent.partition(silent=True)
        process = project.spawn("--once", "--apply", "--output", "json")
        eventually(lambda: cluster.data(project.namespace, "db"), what="the live cluster's write")
        assert process.process.poll() is None
        silent.partition()
        result = process.wait()
    states = {entry["name"]: entry["state"] for entry in result.report["clusters"]}
    assert states == {"dead": "unreachable", "silent": "unreachable", "live": "ok"}
    assert result.exit_code == 1


def test_silence_ends_at_the_timeout(proxied, proxy):
    proxied.configure(request_timeout="200ms")
    proxy.partition(silent=True)
    assert "timed out" in proxied.apply().cluster()["reason"]


def test_a_429_is_retried_no_sooner_than_it_asks(proxied, proxy, cluster):
    proxy.on(Answer(429, {"Retry-After": "2"}), method="PATCH")
    assert proxied.apply().exit_code == 0
    first, second = patches(proxy)
    assert second.time - first.time >= 2
    assert cluster.data(proxied.namespace, "db") == {"a": "1"}


@pytest.mark.parametrize(
    "fault", [Answer(500), Answer(502, body="<html>"), Drop(), LoseReply()], ids=repr
)
def test_a_passing_fault_is_retried(proxied, proxy, cluster, fault):
    proxy.on(Answer(503), method="GET")
    proxy.on(fault, method="PATCH")
    assert proxied.apply().actions() == {"db": "create"}
    assert cluster.data(proxied.namespace, "db") == {"a": "1"}


def test_retries_are_bounded(proxied, proxy):
    proxy.on(Answer(503), method="PATCH", times=None)
    result = proxied.apply()
    assert (result.exit_code, result.actions(), len(patches(proxy))) == (1, {"db": "failed"}, 4)


def test_a_secret_that_appears_or_changes_meanwhile_is_planned_again(proxied, proxy, cluster):
    ns = proxied.namespace
    proxy.on(Forward(before=lambda: cluster.create_secret(ns, "db", {"x": "1"})), is_write=True)
    change = proxied.apply().change("db")
    assert (change["action"], change["adopted"], change["keys"]["foreign"]) == (
        "update",
        True,
        ["x"],
    )

    proxied.configure(prune={"keys": "unknown"})
    proxy.on(Forward(before=lambda: cluster.edit_secret(ns, "db", {"y": "1"})), is_write=True)
    assert proxied.apply().change("db")["keys"]["removed"] == ["x", "y"]
    assert [request.status for request in patches(proxy)].count(409) == 2
    assert cluster.data(ns, "db") == {"a": "1"}


@pytest.mark.parametrize(("method", "status"), [("GET", 302), ("PATCH", 307)])
def test_a_redirect_is_never_followed(proxied, proxy, cluster, method, status):
    with FaultProxy(cluster) as elsewhere:
        proxy.on(Answer(status, {"Location": f"{elsewhere.url}/api"}), method=method, times=None)
        result = proxied.apply()
    assert (result.exit_code, elsewhere.requests) == (1, [])
    assert "redirect" in result.stdout


@pytest.mark.parametrize(
    "body", ["<html>", "{}", '{"metadata": {}, "items": 1}', '{"metadata": {}, "items": [1]}']
)
def test_an_answer_that_is_no_list_is_not_taken_for_an_empty_cluster(proxied, proxy, body):
    proxy.on(Answer(200, body=body), method="GET", times=None)
    assert "is not a Kubernetes API server" in proxied.apply().cluster()["reason"]
    assert not patches(proxy)


def test_two_targets_that_are_one_cluster_are_not_written(proxied, proxy, cluster):
    proxied.use(one=proxy, two=cluster)
    result = proxied.apply()
    assert result.exit_code == 1
    assert result.report["problems"]
    assert cluster.secrets(proxied.namespace) == {}


def test_two_targets_may_share_a_cluster_in_different_namespaces(project, cluster):
    places = {"one": project.namespace, "two": cluster.create_namespace()}
    project.configure(
        clusters=[project.cluster_entry(n, namespaces=[ns]) for n, ns in places.items()]
    )
    project.write(
        "a.yaml", *(project.secret("db", {"a": ns}, namespace=ns) for ns in places.values())
    )
    assert project.apply().exit_code == 0
    assert all(cluster.data(ns, "db") == {"a": ns} for ns in places.values())
