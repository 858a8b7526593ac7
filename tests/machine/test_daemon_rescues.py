"""A running daemon meets damaged files and held groups, in a seeded order, and is killed in each.

The state machine has these accidents too, but it runs only `--once`.
"""

from collections import Counter
from random import Random

from sandbox.process import eventually
from tests.pruning.scenario import NEW, OLD, PROTECT
from tests.runtime.scenario import RunningScenario

NAMES = [f"db-{it}" for it in range(5)]


class Rescues:
    """Each Secret is OLD in `base`, and NEW in `prod`. `asked` has what a person has approved."""

    def __init__(self, project, dice, cluster2):
        self.scenario, self.project, self.dice = RunningScenario(project), project, dice
        self.asked, self.pushes = [], 0
        self.elsewhere = project.cluster.create_namespace()
        self.servers = project.cluster, cluster2
        cluster2.create_namespace(self.elsewhere)
        two = {"name": "two", "kubeconfig": cluster2.kubeconfig, "namespaces": [self.elsewhere]}
        project.configure(
            clusters=[project.cluster_entry("one"), two],
            layers=[{"path": "base"}, {"path": "prod", "optional": True}],
            prune={"max_deletions": 3},
        )
        self.scenario.drop("anchor")
        self.scenario.start()
        self.restore()

    def push(self):
        """Whatever is held, a new value reaches another namespace on both clusters."""
        self.pushes += 1
        data = {"key": str(self.pushes)}
        self.scenario.define("far", data, "base", namespace=self.elsewhere)
        self.scenario.daemon.push()
        self.scenario.daemon.settle()
        eventually(lambda: all(it.data(self.elsewhere, "far") == data for it in self.servers))

    def define(self, name):
        self.scenario.define(name, OLD, "base")
        self.scenario.define(name, NEW, "prod")

    def restore(self):
        for name in NAMES:
            self.define(name)
        self.push()
        eventually(lambda: self.scenario.contents() == dict.fromkeys(NAMES, NEW))

    def kill(self):
        self.scenario.daemon.process.process.kill()
        self.scenario.daemon.process.wait()
        self.scenario.start()

    def damage_files(self):
        emptied, renamed = self.dice.sample(NAMES, 2)
        self.project.write_plain(f"prod/{emptied}.yaml", "")
        self.project.git("mv", f"prod/{renamed}.yaml", f"prod/{renamed}.yaml.bak")
        self.push()
        self.kill()
        self.push()
        for name in (emptied, renamed):
            self.scenario.await_change(name, hold="unreadable")
        self.project.remove(f"prod/{renamed}.yaml.bak")

    def lose_a_layer(self):
        self.project.remove("prod")
        self.rescue("lost-layer", OLD)

    def lose_all(self):
        for folder in ("base", "prod"):
            self.scenario.drop(*NAMES, folder=folder)
        self.rescue("deletion-limit", None)

    def rescue(self, hold, lifted):
        scenario = self.scenario
        approved, protected, restored, *rest = self.dice.sample(NAMES, len(NAMES))
        self.push()
        scenario.run(scenario.await_change(approved, hold=hold)["commands"][-1])
        self.asked.append((approved, lifted))
        scenario.await_data(approved, lifted)
        scenario.edit(protected, annotations={PROTECT: "true"})
        self.define(restored)
        self.push()
        self.kill()
        self.push()
        for name in rest:
            scenario.await_change(name, hold=hold)
        self.restore()
        scenario.edit(protected, annotations={PROTECT: None})


def test_the_daemon_changes_only_what_a_person_approved(project, cluster, cluster2):
    dice = Random(1)
    with cluster.watch(project.namespace) as watcher:
        rescues = Rescues(project, dice, cluster2)
        accidents = [rescues.damage_files, rescues.lose_a_layer, rescues.lose_all]
        for accident in dice.sample(accidents, len(accidents)):
            accident()
            rescues.restore()
        eventually(lambda: all(watcher.history(it)[-1] == NEW for it in NAMES))
    events = [it for it in watcher.events if it.name in NAMES]
    assert [(it.name, it.data) for it in events if it.data != NEW] == rescues.asked
    # At most: its creation, and in each rescue an approval, the change and its undoing.
    assert max(Counter(it.name for it in events).values()) <= 1 + 2 * 3
