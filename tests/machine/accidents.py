"""A history of commits on one namespace, and what must hold however its passes are disturbed.

Each value is the number of its commit, so a Secret's values must never fall.
"""

from collections import defaultdict

from tests.fleet.test_restart import ways_of_using
from tests.pruning.scenario import RECREATE
from tests.runtime.scenario import RESTART

FIELDS = {
    "plain": {},
    "rolled": {"annotations": RESTART},
    "frozen": {"immutable": True, "annotations": RECREATE | RESTART},
}
THEIRS = {"key": "theirs"}


class History:
    """Each commit creates a Secret, deletes one, recreates one and updates two."""

    def __init__(self, scenario, watcher, dice):
        self.scenario, self.watcher, self.dice = scenario, watcher, dice
        self.number, self.wanted = 0, {}
        self.dropped_at = {}  # By name: how many events there were before git dropped it.
        scenario.create("bystander", THEIRS)
        self.commit()
        scenario.settle()
        scenario.edit("frozen", labels={"theirs": "y"})
        for name in ("rolled", "frozen"):
            scenario.workloads.add("Deployment", name, ways_of_using(name)["env"])

    def commit(self):
        self.number += 1
        for name in self.wanted.keys() - FIELDS.keys():
            self.dropped_at[name] = len(self.watcher.events)
            self.scenario.drop(name)
        data = {"key": str(self.number)}
        self.wanted = dict.fromkeys([*FIELDS, f"brief-{self.number}"], data)
        self.wanted["plain"] = data | {self.dice.choice("abc"): "x"}
        for name, its_data in self.wanted.items():
            self.scenario.define(name, its_data, **FIELDS.get(name, {}))
        return self.scenario.project.commit()

    def check_nothing_is_missing(self):
        assert self.scenario.names() >= {*FIELDS, "bystander"}

    def has_converged(self):
        rolls = dict.fromkeys(["Deployment/rolled", "Deployment/frozen"], self.number - 1)
        assert self.scenario.contents() == self.wanted | {"bystander": THEIRS}
        assert self.scenario.workloads.rolls() == rolls
        assert self.scenario.metadata("frozen")["labels"]["theirs"] == "y"
        return True

    def check_every_event(self):
        """Nothing fell back, nothing was deleted unasked, and nothing was written needlessly."""
        values, deletions, writes = defaultdict(list), defaultdict(list), defaultdict(int)
        for index, event in enumerate(self.watcher.events):
            writes[event.name] += 1
            if event.data is None:
                deletions[event.name].append(index)
            elif event.data.get("key", "").isdigit():
                values[event.name].append(int(event.data["key"]))
        assert all(it == sorted(it) for it in values.values()), values
        assert len(deletions.pop("frozen")) == self.number - 1
        deletions.pop("frozen.saved-metadata")
        assert deletions.keys() == self.dropped_at.keys()
        assert all(len(at) == 1 and at[0] >= self.dropped_at[it] for it, at in deletions.items())
        assert writes.pop("bystander") == 1
        assert max(writes.values()) <= 4 * self.number, writes
