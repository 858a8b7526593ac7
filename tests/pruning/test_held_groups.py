"""Acting on some Secrets of a held group frees no others, and a command reaches what was shown."""

import shlex
import signal

import pytest

from sandbox.client import secret_path, unique
from sandbox.process import eventually
from tests.daemon.scenario import Gate
from tests.pruning.scenario import (
    APPROVE,
    NEW,
    OLD,
    OWNER,
    PREFIX,
    PROTECT,
    RECORD,
    SUSPEND,
    reference_to,
)
from tests.support.cluster import rule
from tests.support.daemon import Daemon, configure_daemon

GROUP = {"a", "b", "c"}
WAYS = {
    "protect": lambda it, name: it.edit(name, annotations={PROTECT: "true"}),
    "keep mark": lambda it, name: it.edit(name, annotations={"helm.sh/resource-policy": "keep"}),
    "suspend": lambda it, name: it.edit(name, annotations={SUSPEND: "true"}),
    "approve": lambda it, name: it.edit(name, annotations={APPROVE: it.project.commit()}),
    "printed approval": lambda it, name: it.run(it.preview().change(name)["commands"][1]),
    "delete": lambda it, name: it.cluster.delete_secret(it.namespace, name),
    "unlabel": lambda it, name: it.edit(name, labels={OWNER: None}),
    "restore": lambda it, name: it.define(name),
}


def holds(result):
    return {it["name"]: it["hold"] for it in result.cluster()["secrets"] if it["hold"]}


def lists_of_held(scenario):
    ours = scenario.cluster.list(
        "/api/v1/secrets", labelSelector=f"{OWNER}={scenario.project.owner}"
    )
    return [it for it in ours if it["metadata"]["name"].startswith("secret-reconciler-held-")]


def over_the_limit(scenario, names=GROUP):
    scenario.configure(prune={"max_deletions": len(names) - 1})
    scenario.abandon(*names)
    result = scenario.apply()
    assert holds(result) == dict.fromkeys(names, "deletion-limit")
    return result


def test_no_way_of_acting_on_some_held_deletions_frees_the_others(scenario):
    acted_on = {f"s{number}": act for number, act in enumerate(WAYS.values())}
    over_the_limit(scenario, GROUP | acted_on.keys())
    for name, act in acted_on.items():
        act(scenario, name)
        result = scenario.apply()
        assert holds(result).items() >= dict.fromkeys(GROUP, "deletion-limit").items()
    assert scenario.names() == GROUP | {"s0", "s1", "s2", "s6", "s7"}

    scenario.define("later")
    scenario.apply()
    scenario.drop("later")
    assert scenario.apply().change("later")["action"] == "delete"  # It was never in the group.
    scenario.run(scenario.preview().change("a")["commands"][0])
    assert scenario.names() == {"s0", "s1", "s2", "s6", "s7"}


def test_the_daemon_keeps_the_group_across_a_restart_and_prints_no_path(scenario, project):
    configure_daemon(project, prune={"max_deletions": 3})
    scenario.abandon(*GROUP, "d")
    daemon = Daemon(project, "--apply", "--config", project.config)
    assert len(holds(daemon.settle())) == 4
    WAYS["protect"](scenario, "d")
    eventually(lambda: daemon.status().change("d")["action"] == "orphaned")
    (stored,) = lists_of_held(scenario)
    scenario.cluster.delete_secret("default", stored["metadata"]["name"])
    eventually(lambda: lists_of_held(scenario))
    daemon.process.kill()

    daemon = Daemon(project, "--apply", "--config", project.config)
    status = daemon.settle()
    assert holds(status) == dict.fromkeys(GROUP, "deletion-limit")
    allow, approve = status.change("a")["commands"]
    assert "--config" not in allow
    assert "--kubeconfig" not in approve
    scenario.define("unrelated")
    daemon.push()
    daemon.settle()
    scenario.run(approve)
    eventually(lambda: holds(daemon.status()).keys() == {"b", "c"})
    assert scenario.names() == {"b", "c", "d", "unrelated"}
    scenario.run(daemon.status().change("b")["commands"][0])
    assert scenario.names() == {"d", "unrelated"}
    eventually(lambda: not lists_of_held(scenario))


def test_the_list_of_held_secrets_goes_with_the_hold_and_a_preview_stores_none(scenario):
    scenario.configure(prune={"max_deletions": 2})
    scenario.abandon(*GROUP)
    scenario.preview()
    assert not lists_of_held(scenario)
    scenario.apply()
    (stored,) = lists_of_held(scenario)
    assert not stored.get("data")
    for name in GROUP:
        scenario.define(name)
    scenario.settle()
    assert not lists_of_held(scenario)
    scenario.drop("a")
    scenario.settle()
    assert scenario.names() == {"b", "c"}


@pytest.mark.parametrize("before", ["preview", "unreadable", "orphan", "worktree"])
def test_protecting_some_frees_no_others_when_no_group_is_stored(scenario, project, before):
    scenario.configure(prune={"max_deletions": 2})
    scenario.abandon(*GROUP)
    if before == "preview":
        scenario.preview()
    elif before == "unreadable":
        project.write_plain("broken.yaml", "kind: Secret\nmetadata: [\n")
        assert set(holds(scenario.apply()).values()) == {"unreadable"}
        project.remove("broken.yaml")
    elif before == "orphan":
        scenario.apply()
        scenario.configure(prune={"secrets": "orphan"})
        scenario.apply()
        scenario.configure(prune={"secrets": "delete"})
    else:
        scenario.apply()
        for name in GROUP:
            scenario.define(name)
        project.run("--once", "--apply", "--worktree", project.repo)
        scenario.drop(*GROUP)
    assert not lists_of_held(scenario)
    WAYS["protect"](scenario, "c")
    assert holds(scenario.apply()) == dict.fromkeys("ab", "deletion-limit")
    scenario.run(scenario.preview().change("a")["commands"][0])

    # Neither an earlier orphan nor one that git protects counts.
    scenario.define("kept", annotations={PROTECT: "true"})
    scenario.abandon("x", "y")
    scenario.drop("kept")
    scenario.settle()
    assert scenario.names() == {"c", "kept"}


def test_restoring_one_secret_of_an_emptied_repo_frees_no_others(scenario):
    scenario.abandon("a", "b")
    scenario.drop("anchor")
    scenario.apply()
    scenario.define("anchor")
    assert holds(scenario.apply()) == dict.fromkeys("ab", "deletion-limit")


def test_approving_an_owner_does_not_take_the_held_secrets_that_it_owns(scenario):
    over_the_limit(scenario)
    owned = {"metadata": {"ownerReferences": [reference_to(scenario.live("a"))]}}
    scenario.cluster.patch(secret_path(scenario.namespace, "b"), owned)
    WAYS["printed approval"](scenario, "a")
    scenario.held("a", "still-needed", "/b with it")
    scenario.settle("--allow", "deletion-limit")
    assert scenario.names() == set()


def test_a_role_in_one_namespace_is_enough_to_keep_a_group(scenario, cluster):
    scope = [scenario.namespace]
    kubeconfig = cluster.kubeconfig_with([rule("get list create patch delete")], scope)
    scenario.configure(clusters=[{"name": "one", "kubeconfig": kubeconfig, "namespaces": scope}])
    over_the_limit(scenario)
    WAYS["delete"](scenario, "c")
    assert holds(scenario.apply()) == dict.fromkeys("ab", "deletion-limit")
    scenario.settle("--allow", "deletion-limit")
    assert scenario.names() == set()


@pytest.mark.parametrize("way", ["approve", "printed approval"])
def test_approving_one_secret_of_a_wrong_cluster_frees_no_others(scenario, cluster, way):
    scenario.project.use(former=cluster)
    scenario.abandon("a", "b", "dropped")
    scenario.create("unmanaged")
    scenario.project.use(one=cluster)
    for name in ("a", "b", "new", "unmanaged"):
        scenario.define(name, NEW)
    WAYS[way](scenario, "a")
    for _ in range(2):
        assert holds(scenario.apply()).keys() == {"anchor", "b", "dropped", "new", "unmanaged"}
    assert scenario.contents() == {"a": NEW, "b": OLD, "dropped": OLD, "unmanaged": OLD}
    scenario.run(scenario.preview().change("b")["commands"][0])
    scenario.settle()
    assert scenario.contents() == dict.fromkeys(("a", "b", "new", "unmanaged"), NEW)
    assert "formerCluster" not in scenario.record("a")


def test_one_record_of_this_cluster_does_not_hand_it_another_clusters_secrets(scenario):
    scenario.abandon("db")
    record = scenario.metadata("db")["annotations"][RECORD]
    scenario.edit("db", annotations={RECORD: record.replace('"one"', '"two"')})
    scenario.define("db", NEW)
    scenario.held("db", "wrong-cluster", "name the cluster two")


@pytest.mark.parametrize("way", ["restore", "add"])
def test_one_file_in_a_lost_layer_does_not_roll_the_others_back(scenario, way):
    scenario.configure(layers=[{"path": "base"}, {"path": "prod", "optional": True}])
    for name in "ab":
        scenario.define(name, folder="base")
    for name in GROUP:
        scenario.define(name, NEW, folder="prod")
    scenario.drop("anchor")
    scenario.settle()
    scenario.project.git("mv", "prod", "production")
    assert holds(scenario.apply()) == dict.fromkeys(GROUP, "lost-layer")
    scenario.define("a" if way == "restore" else "other", NEW, folder="prod")
    assert holds(scenario.apply()).keys() == ({"b", "c"} if way == "restore" else GROUP)
    assert scenario.contents().items() >= dict.fromkeys(GROUP, NEW).items()

    for name in GROUP:
        scenario.define(name, NEW, folder="prod")
    scenario.settle()
    scenario.drop("b", folder="prod")  # Now that the hold has ended, this is deliberate.
    scenario.settle()
    assert (scenario.data("b"), lists_of_held(scenario)) == (OLD, [])


def test_a_copied_command_deletes_nothing_once_more_is_held(scenario):
    for name in ("x", "y"):
        scenario.define(name)
    change = over_the_limit(scenario).change("a")
    assert "all 3 Secrets" in change["command_labels"][0]
    scenario.drop("x", "y")
    scenario.define("anchor", NEW)
    scenario.project.commit()
    result = scenario.run(change["commands"][0])
    assert (result.exit_code, "is void" in result.stdout) == (1, True)
    assert (scenario.names(), scenario.data("anchor")) == (GROUP | {"x", "y"}, OLD)
    (fresh,) = {it.strip() for it in result.stdout.splitlines() if "--allow" in it}
    assert scenario.run(fresh).exit_code == 0
    assert scenario.names() == set()


def test_ctrl_c_while_a_copied_command_checks_its_plan_stops_it(scenario, proxy):
    scenario.project.use(one=proxy)
    command = over_the_limit(scenario).change("a")["commands"][0]
    gate = Gate(proxy, "GET")
    process = scenario.project.spawn(*shlex.split(command)[1:])
    with gate:
        process.process.send_signal(signal.SIGINT)
    assert (process.wait().exit_code, scenario.names()) == (130, GROUP)


def test_an_approval_is_void_when_more_is_at_stake_and_the_report_says_so(scenario):
    scenario.abandon("db", "typed")
    for name in ("db", "typed"):
        scenario.edit(name, {"theirs": "y"})
    allow, approve = scenario.held("db", "foreign-keys", "theirs")
    scenario.edit("db", {"more": "z"})
    scenario.edit("typed", annotations={APPROVE: "0" * 40})
    scenario.run(approve)
    assert scenario.run(allow).exit_code == 1
    result = scenario.apply()
    assert ["is void" in it["message"] for it in result.report["warnings"]] == [True, True]
    assert "another change" in result.change("db")["reason"]
    assert "newest commit" in result.change("typed")["reason"]
    scenario.run(result.change("db")["commands"][1])
    scenario.apply()
    assert scenario.names() == {"typed"}


def test_a_printed_approval_lifts_only_the_hold_that_was_shown(scenario):
    scenario.configure(prune={"max_deletions": 0})
    scenario.abandon("db")
    scenario.edit("db", {"theirs": "y"})
    scenario.run(scenario.held("db", "foreign-keys", "theirs")[1])
    scenario.run(scenario.held("db", "deletion-limit", "max_deletions is 0")[1])
    scenario.settle()
    assert scenario.names() == set()


def test_an_approval_that_was_not_needed_does_not_wait_for_the_next_accident(scenario):
    approve = over_the_limit(scenario).change("a")["commands"][1]
    for name in GROUP:
        scenario.define(name)
    scenario.run(approve)
    scenario.settle()
    assert scenario.metadata("a")["annotations"].keys() == {RECORD}
    scenario.drop(*GROUP)
    assert holds(scenario.apply()).keys() == GROUP


def test_no_command_depends_on_a_value(scenario):
    scenario.abandon("db", immutable=True)
    printed = set()
    for value in ("first", "second"):
        scenario.define("db", {"key": value}, immutable=True)
        allow, approve = scenario.held("db", "immutable", "its data changes")
        printed.add((allow, approve.split()[-2].partition(".")[2]))
    assert len(printed) == 1


def test_an_ordinary_week_meets_no_hold(scenario, cluster, cluster2):
    project, other = scenario.project, unique("other")
    project.use(one=cluster, two=cluster2)
    scenario.configure(layers=[{"path": "base"}, {"path": "on/{cluster}", "optional": True}])
    for server in (cluster, cluster2):
        server.create_namespace(other)
    scenario.drop("anchor")
    for name in ("anchor", "db", "api", "old", *(f"s{number}" for number in range(12))):
        scenario.define(name, folder="base")
    scenario.define("token", folder="on/one")
    scenario.settle()

    def day(*moves):
        for source, goal in moves:
            (project.repo / goal).parent.mkdir(parents=True, exist_ok=True)
            (project.repo / source).rename(project.repo / goal)
        scenario.settle()
        assert not lists_of_held(scenario)

    scenario.define("db", NEW, folder="on/one")
    day(("base/api.yaml", "base/web/renamed.yml"))
    scenario.drop("old", *(f"s{number}" for number in range(6)), folder="base")
    scenario.define("new", folder="base")
    day()
    scenario.drop(*(f"s{number}" for number in range(6, 12)), folder="base")
    scenario.define("new", folder="base", namespace=other)
    day(("on/one/db.yaml", "base/db.yaml"))
    day(("on/one/token.yaml", "on/two/token.yaml"))
    assert scenario.contents(cluster2) == {"db": NEW, "api": OLD, "token": OLD}
    scenario.drop("token", folder="on/two")
    scenario.define(
        "new",
        folder="base",
        namespace=other,
        annotations={f"{PREFIX}recreate": "true"},
        type="a.io/b",
    )
    day()
    assert scenario.contents() == scenario.contents(cluster2) == {"db": NEW, "api": OLD}
