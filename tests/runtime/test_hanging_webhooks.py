"""A webhook that hangs in one namespace is named, and delays no other."""

import time

import pytest

from sandbox.process import eventually
from tests.pruning.scenario import NEW, OLD, OWNER
from tests.support.daemon import Daemon

NAMES = [f"s{number:02}" for number in range(40)]


@pytest.fixture
def elsewhere(scenario, cluster):
    """A namespace with the Secret `far`, which comes after the scenario's in every order."""
    namespace = cluster.create_namespace(f"{scenario.namespace}-z")
    scenario.define("far", namespace=namespace)
    return namespace


@pytest.mark.parametrize(("ours", "theirs"), [("1s", 30), ("20s", 1)])
def test_a_single_run_names_the_cause_and_writes_the_rest(
    scenario, cluster, elsewhere, ours, theirs
):
    """Whether our timeout or the webhook's ends first."""
    scenario.configure(request_timeout=ours)
    for name in NAMES:
        scenario.define(name)
    with cluster.webhook(scenario.namespace, timeout=theirs) as webhook:
        webhook.hang()
        result = scenario.apply()
        assert len(webhook.reviews) < len(NAMES) / 2
    assert (result.cluster()["state"], cluster.data(elsewhere, "far")) == ("ok", OLD)
    for name in NAMES:
        change = result.change(name)
        assert (change["action"], "webhook" in change["reason"]) == ("failed", True), change


def test_the_daemon_reports_it_goes_on_elsewhere_and_recovers(scenario, cluster, elsewhere):
    scenario.configure(request_timeout="2s")
    for name in NAMES:
        scenario.define(name)
    with cluster.webhook(scenario.namespace, timeout=30) as webhook:
        webhook.hang()
        daemon = scenario.start()
        assert "admission webhook" in scenario.await_change(NAMES[-1], action="failed")["reason"]
        scenario.define("far", NEW, namespace=elsewhere)
        daemon.push()
        assert daemon.settle().cluster()["state"] == "ok"
        assert cluster.data(elsewhere, "far") == NEW
        webhook.release()
        eventually(lambda: scenario.contents() == dict.fromkeys(NAMES, OLD))
    eventually(lambda: len(daemon.logs("written", action="create")) == len(NAMES) + 2)
    assert not daemon.logs("unreachable")


def test_a_daemon_that_only_reports_finishes_its_pass_behind_a_slow_webhook(scenario, cluster):
    for name in NAMES[:8]:
        scenario.define(name)
    with cluster.webhook(scenario.namespace) as webhook:
        webhook.judge(lambda request: time.sleep(1.2))
        daemon = Daemon(scenario.project)
        eventually(lambda: webhook.reviews)
        scenario.create("anchor", NEW, labels={OWNER: scenario.project.owner})  # Wakes it.
        assert daemon.settle().actions().items() >= dict.fromkeys(NAMES[:8], "create").items()
