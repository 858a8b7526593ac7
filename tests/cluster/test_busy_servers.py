"""Servers that throttle, drop lists, warn, or share an address."""

import threading
import time
from contextlib import ExitStack

import pytest
import yaml

from reconciler.cluster import api
from sandbox.client import unique
from sandbox.process import eventually
from sandbox.proxy import Answer, Forward
from tests.cluster.gateways import http_connect, tunnel
from tests.fleet.helpers import messages
from tests.support.cluster import rule


@pytest.fixture
def proxied(project, proxy):
    project.use(one=proxy)
    return project


def define(project, count, **data):
    project.write("a.yaml", *(project.secret(f"s{n}", data or {"a": "1"}) for n in range(count)))


def test_a_503_is_retried_no_sooner_than_it_asks(proxied, proxy):
    define(proxied, 1)
    proxy.on(Answer(503, {"Retry-After": "1"}), method="PATCH")
    assert proxied.apply().exit_code == 0
    first, second = (it.time for it in proxy.requests if it.method == "PATCH")
    assert second - first >= 1


def test_a_server_that_admits_one_request_at_a_time_gets_every_secret(proxied, proxy, cluster):
    define(proxied, 60)
    seat = threading.Lock()

    def admit(request):
        if request.method != "PATCH":
            return None
        if seat.acquire(blocking=False):
            return Forward(before=lambda: time.sleep(0.005), after=seat.release)
        return Answer(429, {"Retry-After": "1"})

    proxy.rule = admit
    assert proxied.apply().exit_code == 0
    assert len(cluster.secrets(proxied.namespace)) == 60
    assert 0 < [it.status for it in proxy.requests].count(429) <= 8


def test_a_list_that_expires_half_way_starts_again(proxied, proxy, cluster, monkeypatch):
    define(proxied, 5)
    proxied.configure(
        clusters=[proxied.cluster_entry("one", proxy, namespaces=[proxied.namespace])]
    )
    proxied.apply()
    monkeypatch.setattr(api, "_PAGE", 2)

    def expire(request):
        if "continue" in request.query:
            proxy.rule = None
            cluster.delete(f"/api/v1/namespaces/{proxied.namespace}/secrets/s0")
            return Answer(410)
        return None

    proxy.rule = expire
    assert proxied.apply().actions() == {"s0": "create"} | {
        f"s{n}": "unchanged" for n in (1, 2, 3, 4)
    }


def test_a_policys_warnings_are_reported_without_any_value(project, cluster):
    name, namespace = unique("warn"), project.namespace
    base = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"
    secrets = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "resources": ["secrets"],
        "operations": ["*"],
    }
    quoted = " + ' ' + ".join(
        f"({it} == null ? '' : string({it}.data.a))" for it in ("object", "oldObject")
    )
    policy = {
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "resourceRules": [secrets],
        },
        "validations": [
            {"expression": "false", "messageExpression": f"'needs \"team\" ' + {quoted}"}
        ],
    }
    cluster.create(f"{base}ies", {"metadata": {"name": name}, "spec": policy})
    binding = {"policyName": name, "validationActions": ["Warn"]}
    cluster.create(f"{base}ybindings", {"metadata": {"name": name}, "spec": binding})
    project.configure(prune={"secrets": "delete"})
    project.write(
        "b.yaml", project.secret("other", {"a": "kept"}, namespace=cluster.create_namespace())
    )
    define(project, 2, a="first")
    eventually(lambda: "needs" in messages(project.preview(), "warnings"), what="the policy")
    results = [project.apply()]
    define(project, 2, a="second")
    results += [project.preview(), project.apply()]
    project.remove("a.yaml")
    results += [project.preview(), project.apply()]
    cluster.delete(f"{base}ybindings/{name}")
    cluster.delete(f"{base}ies/{name}")
    for result in results:
        assert result.exit_code == 0
        assert f"one: the server warns about {namespace}/s0 and 1 more: " in messages(
            result, "warnings"
        )
        assert 'needs "team" [redacted]' in messages(result, "warnings")
        assert not any(it in result.output for it in ("first", "second", "Zmlyc3Q", "c2Vjb25k"))


@pytest.mark.parametrize("readable", ["namespaces", "secrets", "nothing"])
@pytest.mark.parametrize("same", [False, True])
def test_clusters_at_one_address_are_told_apart_by_what_roles_can_read(
    project, cluster, cluster2, readable, same
):
    namespace, servers = project.namespace, [cluster, cluster if same else cluster2]
    cluster2.create_namespace(namespace)
    rules = [
        rule("get list patch create"),
        *[rule("get", "namespaces")] * (readable == "namespaces"),
    ]
    if readable == "secrets":
        cluster.create_secret(namespace, "foreign", {"a": "1"})
    define(project, 1)
    entries = []
    with ExitStack() as stack:
        for name, server in zip("ab", servers, strict=True):
            # Here the proxy-url decides where the address leads; at a gateway, the token does.
            gateway = stack.enter_context(tunnel(server.port.number, http_connect([])))
            (user,) = yaml.safe_load(server.kubeconfig_with(rules, [namespace]).read_text())[
                "users"
            ]
            endpoint = {"server": "https://localhost:1", "proxy-url": f"http://{gateway}"}
            file = server.kubeconfig_for(user["user"], **endpoint)
            entries.append({"name": name, "kubeconfig": file, "namespaces": [namespace]})
        project.configure(clusters=entries)
        result = project.apply()
    is_written = not same and readable != "nothing"
    assert [result.cluster(it)["state"] for it in "ab"] == ["ok" if is_written else "paused"] * 2
    assert [bool(it.secret(namespace, "s0")) for it in servers] == [is_written] * 2
