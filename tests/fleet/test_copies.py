"""copy-from: a Secret whose data and type follow a live one."""

import shlex

import pytest

from sandbox.client import unique
from sandbox.proxy import FaultProxy
from tests.fleet.helpers import (
    OWNER_LABEL,
    await_action,
    await_data,
    define,
    fan_out,
    messages,
    start_daemon,
)
from tests.support.cluster import rule

DATA = {"username": "u", "password": "first-password"}
ROTATED = {"username": "u", "password": "second-password"}
NO_WATCHES = """
from reconciler.daemon.controller import copy_sources
copy_sources._MOST_WATCHES, copy_sources._POLL_SECONDS = 0, 0.2
"""


@pytest.fixture
def source(project, cluster):
    """The address of a Secret beside the project's own, which the config lets it copy."""
    cluster.create_secret(project.namespace, "source", DATA)
    project.configure(copy_sources=["*/*/*"], prune={"secrets": "delete"})
    return f"one/{project.namespace}/source"


def copy_from_far(project, far, kubeconfig):
    """Defines `copy` on the cluster "one", from `source` on a cluster that is no target."""
    far.create_secret(far.create_namespace(project.namespace), "source", DATA)
    entry = {"name": "far", "kubeconfig": kubeconfig, "target": False}
    project.configure(
        clusters=[project.cluster_entry("one"), entry],
        copy_sources=["far/*/*"],
        prune={"secrets": "delete"},
    )
    define(project, "copy", copy_from="far/{namespace}/source")


def test_a_copy_takes_data_and_type_but_no_metadata(project, cluster):
    namespace, theirs = project.namespace, {"theirs": "yes"}
    data, kind = {**DATA, "blob": b"\x00\xff"}, "kubernetes.io/basic-auth"
    original = cluster.create_secret(
        namespace, "source", data, labels=theirs, annotations=theirs, type=kind, immutable=True
    )
    project.configure(copy_sources=[f"one/{namespace}/sou*"])
    fields = {"labels": {"ours": "yes"}}
    define(project, "copy", fields=fields, copy_from="{cluster}/{namespace}/source")
    assert DATA["password"] not in project.apply().output
    copy = cluster.secret(namespace, "copy")
    assert (copy["data"], copy["type"], copy.get("immutable")) == (original["data"], kind, None)
    assert copy["metadata"]["labels"].keys() == {"ours", OWNER_LABEL}
    assert "theirs" not in copy["metadata"]["annotations"]
    assert cluster.secret(namespace, "source") == original
    assert project.apply().actions() == {"copy": "unchanged"}


@pytest.mark.parametrize("allowed", [[], ["one/*/other", "two/*/*", "one/elsewhere/*"]])
def test_a_source_outside_copy_sources_is_never_read(project, cluster, proxy, source, allowed):
    project.use(one=proxy)
    project.configure(copy_sources=allowed)
    define(project, "copy", copy_from=source)
    change = project.apply().change("copy")
    assert change["action"] == "failed"
    assert "copy_sources" in change["remedy"]
    assert not [it for it in proxy.requests if "source" in it.path + str(it.query.values())]
    assert cluster.secret(project.namespace, "copy") is None


def test_keys_are_chosen_renamed_and_dropped_with_the_sources(project, cluster, source):
    namespace = project.namespace
    define(project, "whole", copy_from=source)
    define(project, "part", copy_from=source, copy_keys="username, pass=password")
    project.apply()
    part = {"username": "u", "pass": DATA["password"]}
    assert cluster.data(namespace, "part") == part
    cluster.edit_secret(namespace, "source", {"password": None})
    assert "has no key password" in project.apply().change("part")["reason"]
    assert cluster.data(namespace, "part") == part
    assert cluster.data(namespace, "whole") == {"username": "u"}


def test_a_source_that_is_emptied_does_not_empty_its_copies(project, cluster, source):
    namespace = project.namespace
    define(project, "copy", copy_from=source)
    project.apply()
    for edit, reason in [
        ({"password": ""}, "value for password"),
        (dict.fromkeys(DATA), "no values"),
    ]:
        cluster.edit_secret(namespace, "source", edit)
        change = project.apply().change("copy")
        assert (change["hold"], cluster.data(namespace, "copy")) == ("incomplete", DATA)
        assert reason in change["reason"]
    cluster.delete_secret(namespace, "copy")
    assert (project.apply().exit_code, cluster.data(namespace, "copy")) == (0, {})


def test_a_value_that_is_meant_to_be_empty_reaches_a_copy_once_the_hold_is_lifted(
    project, cluster, source
):
    namespace = project.namespace
    define(project, "copy", copy_from=source)
    project.apply()
    cluster.edit_secret(namespace, "source", {"password": ""})
    command = shlex.split(project.apply().change("copy")["commands"][0])[1:]
    cluster.edit_secret(namespace, "source", {"username": ""})
    assert (project.run(*command).exit_code != 0, cluster.data(namespace, "copy")) == (True, DATA)
    cluster.edit_secret(namespace, "source", {"username": DATA["username"]})
    assert project.run(*command).exit_code == 0
    cluster.edit_secret(namespace, "source", {"username": "new"})
    assert project.apply().exit_code == 0
    assert cluster.data(namespace, "copy") == DATA | {"username": "new", "password": ""}


def test_a_missing_or_unreachable_source_holds_its_copy_alone(project, cluster, cluster2):
    with FaultProxy(cluster2) as far:
        copy_from_far(project, cluster2, far.kubeconfig)
        project.apply()
        cluster2.delete_secret(project.namespace, "source")
        assert "does not exist" in project.apply().change("copy")["reason"]
        far.partition()
        define(project, "other")
        result = project.apply()
    assert (result.exit_code, result.change("copy")["hold"]) == (1, "unreadable")
    assert result.change("other")["action"] == "create"
    assert cluster.data(project.namespace, "copy") == DATA


def test_circles_are_errors_within_and_between_clusters(project, cluster, cluster2, source):
    project.use(one=cluster, two=cluster2)
    define(project, "self", copy_from="{cluster}/{namespace}/self")
    define(project, "a", copy_from="two/{namespace}/b", clusters="name=one")
    define(project, "b", copy_from="one/{namespace}/a", clusters="name=two")
    cluster.create_secret(project.namespace, "a", DATA)
    result = project.apply()
    for name, on in [("self", "one"), ("a", "one"), ("b", "two")]:
        assert result.change(name, on)["action"] == "failed"
        assert "circle" in result.change(name, on)["reason"]
    assert cluster2.secrets(project.namespace) == {}


def test_a_selector_that_does_not_match_closes_no_circle(project, cluster, source):
    label = unique("label")
    other = cluster.create_namespace(labels={label: "yes"})
    define(project, "relay", copy_from=source)
    relay = f"one/{project.namespace}/relay"
    fan_out(project, "source", copy_from=relay, namespace_selector=label)
    project.apply()
    assert project.apply().exit_code == 0
    assert cluster.data(other, "source") == DATA


@pytest.mark.parametrize("names_it", [False, True])
def test_a_fan_out_leaves_its_own_source_alone_and_never_prunes_it(
    project, cluster, source, names_it
):
    home = project.namespace
    other = cluster.create_namespace(f"{home}-b")
    define(project, "source", DATA)
    project.apply()
    original = cluster.secret(home, "source")
    fields = {"namespace": home if names_it else None}
    define(project, "source", fields=fields, copy_from=source, namespaces=f"{home}*")
    for _ in range(2):
        assert project.apply().exit_code == 0
    assert cluster.secret(home, "source") == original
    assert cluster.data(other, "source") == DATA


def test_the_sources_own_definition_in_a_later_layer_is_applied(project, cluster, source):
    home = project.namespace
    project.configure(layers=[{"path": "base"}, {"path": "own"}])
    fan_out(project, "source", path="base/a.yaml", copy_from=source, namespaces=f"{home}*")
    define(project, "source", ROTATED, path="own/a.yaml")
    assert project.apply().exit_code == 0
    assert cluster.data(home, "source") == ROTATED


def test_a_source_is_not_adopted_through_a_second_name_of_its_cluster(project, cluster, source):
    original = cluster.secret(project.namespace, "source")
    hub = project.cluster_entry("hub", target=False)
    project.configure(clusters=[project.cluster_entry("one"), hub])
    define(project, "anchor")
    define(project, "source", copy_from="hub/{namespace}/source")
    assert "its own source" in messages(project.apply(), "warnings")
    project.remove("source.yaml")
    project.apply()
    assert cluster.secret(project.namespace, "source") == original


def test_an_immutable_copy_is_replaced_only_where_recreate_allows(project, cluster, source):
    define(project, "fixed", fields={"immutable": True}, copy_from=source)
    define(project, "renewed", fields={"immutable": True}, copy_from=source, recreate="true")
    project.apply()
    cluster.edit_secret(project.namespace, "source", ROTATED)
    result = project.apply()
    assert result.change("fixed")["hold"] == "immutable"
    assert result.change("renewed")["action"] == "recreate"
    assert cluster.data(project.namespace, "fixed") == DATA
    assert cluster.data(project.namespace, "renewed") == ROTATED


@pytest.mark.parametrize(
    ("verbs", "watches_are_used_up"),
    [("get list watch", False), ("get", False), ("get list watch", True)],
)
def test_the_daemon_follows_a_source_and_is_not_stalled_by_its_silence(
    project, cluster, cluster2, verbs, watches_are_used_up, monkeypatch
):
    if watches_are_used_up:
        (project.folder / "sitecustomize.py").write_text(NO_WATCHES)
        monkeypatch.setenv("PYTHONPATH", str(project.folder))
    namespace = cluster2.create_namespace(project.namespace)
    reader = cluster2.kubeconfig_with([rule(verbs) | {"resourceNames": ["source"]}], [namespace])
    with FaultProxy(cluster2) as far:
        copy_from_far(project, cluster2, far.kubeconfig_like(reader))
        define(project, "own", DATA)
        # Longer than any wait here, so a pass that waited for the source would fail the test.
        daemon = start_daemon(project, request_timeout="10m")
        await_data(cluster, namespace, "copy", DATA)
        cluster2.edit_secret(namespace, "source", ROTATED)
        await_data(cluster, namespace, "copy", ROTATED)

        if "watch" in verbs:
            cluster2.delete_secret(namespace, "source")
            assert await_action(daemon, "copy", "held")["hold"] == "unreadable"
            assert cluster.data(namespace, "copy") == ROTATED
            cluster2.create_secret(namespace, "source", DATA)
            await_data(cluster, namespace, "copy", DATA)

        if watches_are_used_up:
            assert not any(it.is_watch for it in far.requests)
        far.partition(silent=True)
        for _ in range(2):
            cluster.delete_secret(namespace, "own")
            await_data(cluster, namespace, "own", DATA)
