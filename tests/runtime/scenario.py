"""The pruning scenario, set up for a daemon, and ways to hold one request at a webhook."""

import threading
from contextlib import contextmanager

from sandbox.process import eventually
from tests.fleet.test_restart import Workloads
from tests.pruning.scenario import PREFIX, Scenario
from tests.support.daemon import Daemon, configure_daemon

RESTART = {f"{PREFIX}restart": "true"}


class RunningScenario(Scenario):
    def __init__(self, project):
        super().__init__(project)
        configure_daemon(project, restart_workloads=True)
        self.workloads = Workloads(self.cluster, self.namespace)
        self.daemon = None

    def start(self, env=None):
        self.daemon = Daemon(self.project, "--apply", env=env)
        return self.daemon

    def await_data(self, name, data):
        eventually(lambda: self.data(name) == data, what=f"{name} to hold {data}")

    def await_change(self, name, **facts):
        def found():
            change = self.daemon.status().change(name, "one", self.namespace)
            assert facts.items() <= change.items(), change
            return change

        return eventually(found, what=f"{name} to have {facts}")

    def await_passes(self, count):
        """Has the daemon run more passes, each of which repairs `anchor`."""
        wanted = self.data("anchor")
        for _ in range(count):
            self.edit("anchor", {"key": "by hand"})
            self.await_data("anchor", wanted)

    @contextmanager
    def slow_create(self, name):
        """Gives an event that is set once the real create waits at a webhook, and the webhook."""
        arrived = threading.Event()

        def is_the_create(request):
            if request["name"] == name and not request["dryRun"] and not self.live(name):
                arrived.set()
                return True
            return False

        with self.cluster.webhook(self.namespace, ["CREATE"], timeout=30) as webhook:
            webhook.hang(is_the_create)
            yield arrived, webhook


def real_writes(webhook, name=None):
    return [it for it in webhook.reviews if not it["dryRun"] and name in (None, it["name"])]
