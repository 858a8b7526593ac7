"""A mutating webhook that changes what we write is named, and not fought for ever."""

import time

import pytest

from reconciler.model.marks import RESTART_TOKEN
from sandbox.client import encode
from sandbox.process import eventually
from tests.pruning.scenario import NEW, OLD, OWNER, PROTECT, RECORD, RECREATE
from tests.runtime.scenario import RESTART, real_writes


def rewrite_key(secret):
    secret["data"] |= encode({"key": "theirs"})


def stamp(secret):
    secret["metadata"].setdefault("annotations", {})["stamp"] = str(time.time_ns())


def without(section, name):
    return lambda secret: secret["metadata"].get(section, {}).pop(name, None)


# By the name of the Secret: what the webhook does to it, and what the report must name.
CHANGES = {
    "key": (rewrite_key, "key"),
    "label": (lambda it: it["metadata"]["labels"].update(team="theirs"), "the label team"),
    "annotation": (without("annotations", "note"), "the annotation note"),
    "owner-label": (without("labels", OWNER), f"the label {OWNER}"),
    "record": (without("annotations", RECORD), f"the annotation {RECORD}"),
    "protect": (without("annotations", PROTECT), f"the annotation {PROTECT}"),
}


def by_name(secret):
    if (name := secret["metadata"]["name"]) in CHANGES:
        CHANGES[name][0](secret)
    stamp(secret)


@pytest.fixture
def webhook(scenario, cluster):
    with cluster.webhook(scenario.namespace, ["CREATE", "UPDATE"], mutating=True) as running:
        yield running


def test_each_change_is_reported_then_held_and_a_hand_edit_is_still_undone(scenario, webhook):
    for name in CHANGES:
        scenario.define(name, labels={"team": "a"}, annotations={"note": "a", PROTECT: "true"})
    webhook.mutate(by_name)
    result = scenario.apply()
    assert result.actions() == dict.fromkeys(CHANGES, "failed") | {"anchor": "create"}

    webhook.reviews.clear()
    daemon = scenario.start()
    for name, (_, part) in CHANGES.items():
        assert f"under {part}: a mutating admission webhook" in result.change(name)["reason"]
        assert "admission" in scenario.await_change(name, hold="contested")["reason"]
    scenario.await_passes(2)
    assert {len(real_writes(webhook, name)) for name in CHANGES} == {3}

    scenario.edit("owner-label", {"key": "by hand"})
    scenario.await_data("owner-label", OLD)
    assert scenario.project.run("status", "--url", daemon.url()).exit_code == 1

    webhook.mutate(None)
    scenario.define("key", NEW)
    daemon.push()
    scenario.await_data("key", NEW)


def test_a_recreate_that_admission_would_undo_is_not_made(scenario, webhook):
    webhook.mutate(lambda it: it["metadata"]["name"] == "db" and rewrite_key(it))
    scenario.define("db", immutable=True, annotations=RECREATE)
    scenario.apply()
    uid = scenario.metadata("db")["uid"]
    for result in (scenario.preview(), scenario.apply()):
        assert "admission webhook" in result.change("db")["reason"]
    assert scenario.metadata("db")["uid"] == uid


def test_recreates_that_admission_changes_each_time_stop_after_two(scenario, webhook):
    def salt(secret):
        if secret["metadata"]["name"] == "db":
            secret["data"] |= encode({"key": str(time.time_ns())})

    scenario.define("db", immutable=True, annotations=RECREATE)
    scenario.settle()
    webhook.mutate(salt)
    scenario.define("db", NEW, immutable=True, annotations=RECREATE)
    with scenario.cluster.watch(scenario.namespace) as watcher:
        scenario.start()
        assert "admission" in scenario.await_change("db", hold="contested")["reason"]
        scenario.await_passes(2)
        assert watcher.history("db").count(None) == 2


@pytest.mark.parametrize(
    "change",
    [
        without("annotations", RESTART_TOKEN),
        lambda it: it["metadata"]["annotations"].update({RESTART_TOKEN: str(time.time_ns())}),
        without("labels", "team"),
    ],
    ids=["token removed", "token rewritten", "label removed"],
)
def test_workloads_roll_once_for_each_value_whatever_becomes_of_the_metadata(
    scenario, webhook, change
):
    fields = {"annotations": RESTART, "labels": {"team": "a"}}
    scenario.define("db", **fields)
    daemon = scenario.start()
    daemon.settle()
    app = scenario.workloads.add("Deployment", "app")
    webhook.mutate(lambda it: it["metadata"]["name"] == "db" and change(it))
    for rolls, data in enumerate([NEW, OLD], 1):
        scenario.define("db", data, **fields)
        daemon.push()
        eventually(lambda rolls=rolls: scenario.workloads.rolls() == {app: rolls})
    scenario.await_passes(2)
    assert scenario.workloads.rolls() == {app: 2}


def test_a_webhook_that_quotes_other_secrets_leaks_nothing(scenario, webhook):
    scenario.define("other", {"key": "correct horse\n"})
    scenario.settle()
    scenario.edit("other", {"foreign": "tr0ub4dor"})
    scenario.define("db")
    webhook.deny("it is too like 'correct horse' and foreign=tr0ub4dor.", names=["db"])
    reason = scenario.apply().change("db")["reason"]
    assert reason.endswith("it is too like '[redacted]' and foreign=[redacted].")
