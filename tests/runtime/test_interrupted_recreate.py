"""Whatever happens between a recreate's delete and its create, nothing is lost."""

import signal
import subprocess
import time
from concurrent.futures import Future

import pytest
import yaml

from sandbox.client import decode
from sandbox.process import eventually
from sandbox.proxy import Answer, Forward
from tests.deploy.manifests import CONFIG
from tests.pruning.scenario import NEW, OLD, RECREATE, reference_to
from tests.replicas.group import SHORT
from tests.runtime.scenario import RESTART

FROZEN = {"immutable": True, "annotations": RECREATE | RESTART}


@pytest.fixture
def frozen(scenario):
    """Git wants `db` recreated, and a Deployment uses it."""
    scenario.define("db", **FROZEN)
    scenario.settle()
    scenario.workloads.add("Deployment", "app")
    scenario.define("db", NEW, **FROZEN)
    scenario.project.commit()
    return scenario


def test_the_daemon_outlasts_its_signals_and_its_timeout_to_finish_a_recreate(frozen, receiver):
    chat = receiver()
    frozen.configure(request_timeout="2s", notifications=[chat.entry()])
    with frozen.slow_create("db") as (arrived, webhook):
        daemon = frozen.start()
        assert arrived.wait(60)
        daemon.process.process.terminate()
        daemon.process.wait_for("finishing a recreate")
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            daemon.process.process.send_signal(number)
        with pytest.raises(subprocess.TimeoutExpired):  # By now it would have ended otherwise.
            daemon.process.wait(2)
        webhook.release()
        assert daemon.process.wait().exit_code == 0
    assert frozen.data("db") == NEW
    assert [it["what"] for it in chat.events()] == ["recreate"]
    events = frozen.cluster.list(f"/api/v1/namespaces/{frozen.namespace}/events")
    assert [it["reason"] for it in events] == ["Recreated"]
    frozen.settle()
    assert frozen.workloads.rolls() == {"Deployment/app": 1}


def test_no_number_of_signals_stops_a_single_run_inside_a_recreate(frozen):
    with frozen.slow_create("db") as (arrived, webhook):
        process = frozen.project.spawn("--once", "--apply")
        assert arrived.wait(60)
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGINT, signal.SIGTERM, signal.SIGQUIT):
            process.process.send_signal(number)
            time.sleep(0.2)  # Only keeps the signals apart: the test holds for any timing.
        assert process.process.poll() is None
        webhook.release()
        process.wait()
    assert frozen.data("db") == NEW


@pytest.mark.parametrize("event", ["reconnect", "commit", "lost lease"])
def test_a_recreate_is_finished_whatever_else_stops_the_writes(frozen, proxy, event):
    project = frozen.project
    project.use(one=proxy)
    if event == "lost lease":
        leases = {"cluster": "one", "namespace": frozen.namespace, "lease_duration": f"{SHORT}s"}
        frozen.configure(high_availability=leases)

    def interfere():
        daemon = eventually(lambda: frozen.daemon)
        if event == "reconnect":
            frozen.configure(request_timeout="19s")
            eventually(lambda: daemon.logs("config reloaded"))
        elif event == "commit":
            frozen.define("later")
            commit = daemon.push()
            eventually(lambda: daemon.logs("fetched", revision=commit))
        else:
            proxy.on(Answer(403), resource="leases", times=None)
            eventually(lambda: daemon.status().report["problems"])

    proxy.on(Forward(after=interfere), method="DELETE", name="db", is_write=True)
    with frozen.cluster.watch(frozen.namespace) as watcher:
        frozen.start()
        frozen.await_data("db", NEW)
        # The next pass removes the restart token, and may have done so by now.
        assert watcher.history("db") in ([None, NEW], [None, NEW, NEW])


def test_a_kill_in_the_gap_loses_neither_the_restart_nor_others_metadata(frozen, proxy):
    reference = reference_to(frozen.create("boss"))
    theirs = {"labels": {"theirs": "y"}, "annotations": {"theirs": "y"}}
    frozen.edit("db", ownerReferences=[reference], **theirs)
    frozen.project.use(one=proxy)
    started = Future()

    def kill():
        started.result().kill()

    proxy.on(Forward(after=kill), method="DELETE", name="db", is_write=True)
    started.set_result(frozen.project.spawn("--once", "--apply"))
    assert started.result().wait().exit_code == -9
    assert frozen.live("db") is None
    saved = decode(frozen.live("db.saved-metadata"))["metadata.json"]
    assert OLD["key"] not in saved
    assert NEW["key"] not in saved

    assert frozen.preview().change("db")["restarts"] == ["Deployment/app"]
    assert frozen.settle().actions() == {"anchor": "unchanged", "db": "create"}
    metadata = frozen.metadata("db")
    assert metadata["labels"]["theirs"] == metadata["annotations"]["theirs"] == "y"
    assert metadata["ownerReferences"] == [reference]
    assert frozen.contents() == {"db": NEW, "boss": OLD}
    assert frozen.workloads.rolls() == {"Deployment/app": 1}


def test_a_secret_that_was_deleted_by_hand_rolls_its_users_unless_its_value_is_the_same(scenario):
    scenario.define("db", annotations=RESTART)
    scenario.settle()
    app = scenario.workloads.add("Deployment", "app")
    scenario.cluster.delete_secret(scenario.namespace, "db")
    scenario.define("db", NEW, annotations=RESTART)
    assert scenario.settle().change("db")["restarts"] == [app]

    scenario.start().settle()
    scenario.cluster.delete_secret(scenario.namespace, "db")
    scenario.await_data("db", NEW)
    scenario.await_passes(1)
    assert scenario.workloads.rolls() == {app: 1}


def test_the_manifests_allow_for_the_slowest_recreate():
    """Two deletes with a read after each, a create, and putting the old Secret back."""
    deployment = yaml.safe_load((CONFIG / "base/deployment.yaml").read_text())
    assert deployment["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] > 4 * 20 + 2 * 35


def test_a_recreate_is_announced_even_if_its_restart_fails(frozen, proxy):
    frozen.project.use(one=proxy)
    proxy.on(Answer(403), resource="deployments", is_write=True, times=None)
    daemon = frozen.start()
    frozen.await_change("db", action="failed")
    assert len(daemon.logs("written", action="recreate")) == 1
