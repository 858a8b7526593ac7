"""A seeded history under webhooks that rewrite a key or strip our label."""

from collections import Counter
from random import Random

import pytest

from sandbox.process import eventually
from tests.machine.accidents import THEIRS, History
from tests.pruning.scenario import OLD, OWNER
from tests.runtime.scenario import RunningScenario
from tests.runtime.test_mutating_webhooks import rewrite_key, without

TRIES = 2


def by_commands(scenario, repair):
    for _ in range(TRIES):
        result = scenario.apply()
        assert (result.exit_code, "mutating admission" in result.stdout) == (1, True)
        yield
    repair()
    scenario.settle()


def by_the_daemon(scenario, repair):
    """It stops writing, and goes on repairing another namespace."""
    cluster = scenario.cluster
    scenario.define("far", namespace=(elsewhere := cluster.create_namespace()))
    daemon = scenario.start()
    assert "admission" in scenario.await_change("plain", hold="contested")["reason"]
    for _ in range(TRIES):
        eventually(lambda: cluster.data(elsewhere, "far") == OLD)
        cluster.edit_secret(elsewhere, "far", {"key": "by hand"})
        eventually(lambda: cluster.data(elsewhere, "far") == OLD)
        yield
    daemon.process.process.terminate()  # Its next try is a minute away.
    daemon.process.wait()
    repair()
    scenario.settle()


@pytest.mark.parametrize("passes", [by_commands, by_the_daemon])
def test_nothing_is_lost_while_admission_alters_our_writes(project, cluster, passes):
    scenario, dice = RunningScenario(project), Random(1)
    changes = [lambda it: it.get("data") and rewrite_key(it), without("labels", OWNER)]
    with (
        cluster.watch(project.namespace) as watcher,
        cluster.webhook(project.namespace, mutating=True) as webhook,
    ):
        history = History(scenario, watcher, dice)
        for change in dice.sample(changes, len(changes)):
            before = scenario.names()
            history.commit()
            webhook.mutate(change)
            for _ in passes(scenario, lambda: webhook.mutate(None)):
                assert scenario.names() >= before  # A failed write holds every deletion.
            assert scenario.contents() == history.wanted | {"bystander": THEIRS}
            assert scenario.metadata("frozen")["labels"]["theirs"] == "y"
            assert all(OWNER in scenario.metadata(it)["labels"] for it in history.wanted)
    for name in history.wanted:
        seen = [it.data["key"] for it in watcher.events if it.name == name and it.data]
        numbers = [int(it) for it in seen if it.isdigit()]
        assert numbers == sorted(numbers), name
    writes = Counter(it.name for it in watcher.events)
    assert writes["bystander"] == 1
    assert max(writes.values()) <= 3 * (TRIES + 1) * history.number, writes
