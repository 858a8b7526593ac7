"""What one cluster's arrival, silence or move does to the others, and to notifications."""

import threading

from reconciler.config.load import load_config
from reconciler.daemon.notify.notifier import _slack_message
from reconciler.daemon.status.transitions import Kind, Transition
from reconciler.engine import duplicate_clusters
from reconciler.engine.fleet import find_fleet
from sandbox.process import eventually
from tests.pruning.scenario import OLD
from tests.replicas.group import ReplicaGroup


def test_a_cluster_that_has_been_checked_does_not_wait_for_a_silent_one_that_joins(
    project, cluster, proxy, monkeypatch
):
    monkeypatch.setattr(duplicate_clusters, "_IDENTIFY_SECONDS", 600)
    project.use(one=cluster, silent=proxy)
    fleet = find_fleet(load_config(project.config).settings)
    one, detector = fleet.clusters["one"], duplicate_clusters.DuplicateDetector()
    detector.ask(one, 20)
    assert detector.duplicate_of(one, fleet, 20) is None
    proxy.partition(silent=True)
    detector.expect("silent")
    check = threading.Thread(target=detector.duplicate_of, args=(one, fleet, 20), daemon=True)
    check.start()
    check.join(60)
    assert not check.is_alive()


def test_a_duplicate_that_joins_later_pauses_both_and_writes_nothing(scenario, cluster, proxy):
    daemon = scenario.start()
    daemon.settle()
    scenario.project.use(one=cluster, second=proxy)
    eventually(lambda: [it["state"] for it in daemon.status().report["clusters"]] == ["paused"] * 2)
    assert not [it for it in proxy.requests if it.is_write]


def test_a_left_out_duplicate_at_another_address_is_found_before_the_first_overwrite(
    scenario, cluster, proxy
):
    scenario.create("db", OLD)
    scenario.define("db", {"key": "of staging"})
    scenario.project.use(prod=cluster, staging=proxy)
    result = scenario.apply("--cluster", "staging")
    assert "prod and staging are one cluster" in result.report["problems"][0]["message"]
    assert scenario.contents() == {"db": OLD}


def test_a_problem_is_not_called_resolved_when_its_cluster_moves(project):
    with ReplicaGroup(project, 2) as group:
        for name in group.namespaces:
            project.write_plain(f"only/{name}/broken.yaml", "kind: Secret\nmetadata: [\n")
        (first,) = group.launch()
        eventually(lambda: len(first.logs("problem")) == 2)
        (second,) = group.launch()
        eventually(lambda: second.logs("problem"))
        eventually(lambda: len(first.logs("this replica's clusters have changed")) > 1)
        first.process.stop()
        assert not first.logs("resolved")


def test_a_chat_message_keeps_the_order_of_one_subjects_events():
    kinds = [Kind.STARTED, Kind.ENDED, Kind.STARTED]
    events = [Transition(kind, "unreachable", name) for kind in kinds for name in "ab"]
    assert _slack_message("prod", events)["text"].split("\n")[1:] == [
        "Unreachable: `a, b`",
        "No longer unreachable: `a, b`",
        "Unreachable: `a, b`",
    ]
