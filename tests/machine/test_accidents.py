"""Seeded histories with signals and kills at every request, and with misbehaving webhooks."""

import itertools
import time
from concurrent.futures import Future
from random import Random
from signal import SIGHUP, SIGINT, SIGKILL, SIGTERM

import pytest

from sandbox.process import eventually
from sandbox.proxy import Drop, Forward
from tests.machine.accidents import History
from tests.pruning.scenario import OLD
from tests.runtime.scenario import RunningScenario
from tests.runtime.test_mutating_webhooks import stamp

ACCIDENTS = [[SIGKILL], [SIGTERM], [SIGKILL], [SIGINT, SIGTERM], [SIGKILL], [SIGHUP, SIGINT]]


@pytest.fixture
def history(project, cluster, request):
    with cluster.watch(project.namespace) as watcher:
        yield History(RunningScenario(project), watcher, Random(request.node.name))


def is_part_of_the_work(request):
    """Writes and dry runs. An accident at a read is the same as one after the request before."""
    return request.resource != "events" and request.method != "GET"


def disturb(proxy, index, signals, process, dice):
    """Sends the signals at one request. A kill comes before or after the server has seen it."""
    count, sent = itertools.count(), Future()

    def send():
        for number in signals:
            process.result().process.send_signal(number)
            time.sleep(0.05)  # Only a head start: the promises hold for any order.
        sent.set_result(None)

    def rule(request):
        if not is_part_of_the_work(request) or next(count) != index:
            return None
        if dice.random() < 0.5:
            return Forward(after=send)
        send()
        return Drop() if SIGKILL in signals else None

    proxy.rule = rule
    return sent


@pytest.mark.parametrize("mode", ["once", "daemon"])
def test_a_signal_or_a_kill_at_any_request_does_no_harm(history, cluster, proxy, mode):
    scenario, project, dice = history.scenario, history.scenario.project, history.dice
    project.use(one=proxy)
    with cluster.webhook(project.namespace, mutating=True) as webhook:
        history.commit()
        scenario.settle()
        requests = sum(map(is_part_of_the_work, proxy.requests))
        for index in range(requests):
            history.commit()
            webhook.mutate(dice.choice([None, stamp]))
            signals, process = ACCIDENTS[history.number % len(ACCIDENTS)], Future()
            sent = disturb(proxy, index, signals, process, dice)
            process.set_result(project.spawn("--apply", *["--once"] * (mode == "once")))
            eventually(lambda: sent.done() or history.has_converged())  # noqa: B023
            if not sent.done():  # This commit needed fewer requests.
                process.result().process.terminate()
            process.result().wait()
            proxy.reset()
            if SIGKILL not in signals:
                history.check_nothing_is_missing()
            scenario.settle()
            assert history.has_converged()
    history.check_every_event()


@pytest.fixture
def elsewhere(history, project, cluster, cluster2):
    """A second namespace, on both clusters."""
    elsewhere = cluster.create_namespace()
    cluster2.create_namespace(elsewhere)
    two = {"name": "two", "kubeconfig": cluster2.kubeconfig, "namespaces": [elsewhere]}
    project.configure(clusters=[project.cluster_entry("one"), two], request_timeout="60s")
    return elsewhere


def test_with_once_a_hanging_webhook_delays_no_other_write(history, elsewhere, cluster, cluster2):
    scenario, project = history.scenario, history.scenario.project
    with cluster.webhook(project.namespace, mutating=True, timeout=30) as webhook:
        for operation in ("CREATE", "UPDATE", "DELETE"):
            webhook.hang(lambda it, operation=operation: it["operation"] == operation)
            scenario.define("far", data := {"key": operation}, namespace=elsewhere)
            history.commit()
            process = project.spawn("--once", "--apply")
            eventually(lambda: webhook.hanging)
            for server in (cluster, cluster2):
                eventually(lambda it=server, data=data: it.data(elsewhere, "far") == data)
            webhook.release()
            process.wait()
            assert history.has_converged()
    history.check_every_event()


def test_slow_and_hanging_webhooks_delay_no_other_namespace_or_cluster(
    history, elsewhere, cluster, cluster2
):
    scenario, project, dice = history.scenario, history.scenario.project, history.dice
    scenario.define("far", namespace=elsewhere)
    daemon = scenario.start()
    daemon.settle()

    def is_everywhere(data):
        return all(it.data(elsewhere, "far") == data for it in (cluster, cluster2))

    kinds = [("CREATE", False), ("UPDATE", False), ("DELETE", False), ("DELETE", True)]
    kinds += [("CREATE", True)]
    with cluster.webhook(project.namespace, mutating=True, timeout=30) as webhook:
        for number, kind in enumerate(dice.sample(kinds, len(kinds))):
            webhook.mutate(dice.choice([None, stamp]))
            webhook.hang(lambda it, kind=kind: (it["operation"], it["dryRun"]) == kind)
            mark, data = cluster.audit.mark(), OLD | {"number": str(number)}
            history.commit()
            daemon.push()
            eventually(lambda: webhook.hanging)
            scenario.define("far", data, namespace=elsewhere)
            daemon.push()
            eventually(lambda data=data: is_everywhere(data))
            for server in (cluster, cluster2):
                server.edit_secret(elsewhere, "far", {"key": "by hand"})
            eventually(lambda data=data: is_everywhere(data))
            webhook.release()
            eventually(history.has_converged)
            # All that came before the server gave up on the webhook, which would be a 500.
            answers = [it for it in cluster.audit.since(mark) if it.namespace == project.namespace]
            assert all(it.status < 500 for it in answers)
    assert not daemon.logs("failed") + daemon.logs("unreachable")
    history.check_every_event()
