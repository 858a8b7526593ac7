"""Seeded histories: no wave holds a value that the wave before it has not passed.

The check knows nothing of the gate. It watches which values were live and healthy, and how long.
"""

import random
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import pytest

from reconciler.model.errors import ReconcilerError
from reconciler.rollout.state import RolloutState
from reconciler.rollout.waves import Wave
from tests.rollout.model import STARTUP, World

SHARED = ("db", "api", "mail")
SOAK = 6


class History:
    def __init__(self, seed, *, people):
        self.random = chance = random.Random(seed)
        self.world = World(
            Wave("one", ("a1", "a2"), SOAK, max_unreachable=chance.choice([0, 1, 2])),
            Wave("two", ("b1", "b2"), SOAK, max_unreachable=chance.choice([0, 1])),
            Wave("three", ("c1",), approval=people and chance.random() < 0.3),
            reverts=chance.random() < 0.5,
        )
        self.soaked, self.blessed, self.promotions = set(), set(), 0
        self.world.push(**dict.fromkeys(SHARED, "first"))
        weights = {
            self.work: 80, self.push: 4, self.force_push: 0.6, self.kill: 2, self.lose_state: 0.3,
            self.move_cluster: 0.5, self.outage: 1, self.hold: 0.7, self.discovery: 0.4,
            self.downtime: 1, self.repair: 4, self.override: 3 * people,
        }  # fmt: skip
        self.events = chance.choices(list(weights), list(weights.values()), k=250)

    def play(self):
        for event in self.events:
            event()
            self.check()

    def check(self):
        world = self.world
        for wave in world.strategy.waves:
            for (cluster, name), (value, since) in world.live.items():
                is_proved = not value.startswith("bad") and world.now >= since + STARTUP + SOAK
                if is_proved and cluster in wave.clusters:
                    self.soaked.add((wave.name, name, value))
        for before, wave in pairwise(world.strategy.waves[:3]):
            if revision := world.at(wave.name):
                for name in SHARED:
                    value = world.repo.trees[revision][name]
                    assert (before.name, name, value) in self.soaked or (
                        name,
                        value,
                    ) in self.blessed

    def downtime(self):
        self.world.now += 70

    def repair(self):
        self.world.down, self.world.held = set(), set()
        self.world.strategy = replace(self.world.strategy, is_whole=True)

    def work(self):
        """Some of the threads get to run, so the gate often has old answers, or none."""
        world, before = self.world, self.world.at("three")
        world.now += self.random.choice([1, 2, 3])
        for cluster in self.random.sample(world.clusters, 4):
            world.write(cluster)
        world.probe(self.random.sample(world.clusters, 4))
        world.advance()
        self.promotions += world.at("three") != before

    def push(self):
        repo, pick = self.world.repo, self.random.choice
        value = f"{pick(['bad', 'good', 'good', 'good', 'good'])}-{len(repo.trees)}"
        name = pick(SHARED)
        undo = {name: repo.trees[pick(repo.history)][name]}
        own = {(pick(self.world.clusters), "own"): f"good-{len(repo.trees)}"}
        repo.push(pick([{name: value}, {name: value}, {name: value}, undo, own, {}]))

    def force_push(self):
        history = self.world.repo.history
        del history[max(1, len(history) - self.random.randint(1, 4)) :]
        if self.random.random() < 0.5:
            self.push()

    def kill(self):
        assert all(self.world.report(it).state for it in ("one", "two", "three"))
        self.world.state, self.world.answers = RolloutState.parse(self.world.state.dump()), {}

    def lose_state(self):
        self.world.state, self.world.answers = RolloutState(), {}

    def move_cluster(self):
        world = self.world
        source, target = self.random.sample(world.strategy.waves[:3], 2)
        if moved := source.clusters[:1]:
            world.change_wave(source.name, clusters=source.clusters[1:])
            world.change_wave(target.name, clusters=target.clusters + moved)

    def outage(self):
        self.world.down = set(self.random.sample(self.world.clusters, 2))

    def hold(self):
        self.world.held = {self.random.choice(self.world.clusters)}

    def discovery(self):
        self.world.strategy = replace(self.world.strategy, is_whole=False)

    def override(self):
        world, pick = self.world, self.random.choice
        wave, commit = pick(["one", "two", "three"]), pick(world.repo.history[-4:])
        with suppress(ReconcilerError):
            match pick(["pin", "unpin", "unpin", "unpin", "promote", "approve", "approve"]):
                case "unpin":
                    for name in ("one", "two", "three"):
                        world.unpin(name)
                case "approve":  # This must bless nothing.
                    world.promote("three")
                case verb:
                    getattr(world, verb)(wave, commit)
                    self.blessed |= set(world.repo.trees[commit].items())

    def recover(self):
        """Once all faults are gone, a good commit reaches every wave."""
        world = self.world
        self.repair()
        for name, clusters in {"one": ("a1", "a2"), "two": ("b1", "b2"), "three": ("c1",)}.items():
            world.change_wave(name, clusters=clusters, approval=False)
            world.unpin(name)
        commit = world.push(**dict.fromkeys(SHARED, "last"))
        for _ in range(24):
            world.run(1)
            self.check()
        assert [world.report(it).state for it in ("one", "two", "three")] == ["current"] * 3
        assert world.at("three") == commit


@pytest.mark.parametrize("people", [False, True], ids=["alone", "with pins and promotions"])
def test_no_wave_holds_a_value_that_the_wave_before_it_has_not_passed(people):
    promotions = 0
    for seed in range(40):
        history = History(seed, people=people)
        try:
            history.play()
            history.recover()
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
        promotions += history.promotions
    assert promotions > 40, "the histories hardly reach the last wave"
