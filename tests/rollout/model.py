"""A fleet in memory for the pure gate: commits, clusters with live values, and a clock.

A value that starts with "bad" crashes its workload. Any other makes it healthy after a while.
"""

from dataclasses import replace

from reconciler.model.identity import SecretId
from reconciler.rollout import overrides
from reconciler.rollout.describe import Description
from reconciler.rollout.facts import Changes, Evidence, worst
from reconciler.rollout.gate import Gate
from reconciler.rollout.state import RolloutState, Verdict
from reconciler.rollout.waves import Strategy, Wave

STARTUP = 2
TIMEOUT = 60


class Repo:
    """A commit maps a Secret's name, or (cluster, name) for one cluster's own, to a value."""

    def __init__(self):
        self.trees, self.history, self._changes = {}, [], {}

    @property
    def head(self):
        return self.history[-1]

    def push(self, values):
        commit = f"{len(self.trees) + 1:04x}" * 10
        self.trees[commit] = (self.trees[self.head] if self.history else {}) | values
        self.history.append(commit)
        return commit

    def values(self, commit, cluster):
        tree = self.trees[commit] if commit else {}
        own = {key[1]: it for key, it in tree.items() if key[:1] == (cluster,)}
        return {key: it for key, it in tree.items() if isinstance(key, str)} | own

    def has(self, commit):
        return commit in self.history

    def precedes(self, older, newer):
        order = self.history
        return older in order and newer in order and order.index(older) < order.index(newer)

    def changes(self, old, new, cluster):
        assert all(map(self.has, filter(None, [old, new]))), "a commit that is gone was read"
        if (key := (old, new, cluster)) not in self._changes:
            self._changes[key] = self._compare(*key)
        return self._changes[key]

    def _compare(self, old, new, cluster):
        was, now = self.values(old, cluster), self.values(new, cluster)
        names = frozenset(SecretId("ns", it) for it in was | now if was.get(it) != now.get(it))
        return Changes(names, names)


class World:
    def __init__(self, *waves, reverts=False):
        waves = waves or (Wave("one", ("a",), 10), Wave("two", ("b",), 10), Wave("three", ("c",)))
        self.strategy = Strategy((*waves, Wave("rest", (), judged=False)), TIMEOUT, reverts)
        self.repo, self.state, self.now = Repo(), RolloutState(), 1000
        self.live = {}  # By (cluster, name): the value, and since when it is there.
        self.down, self.held, self.answers = set(), set(), {}

    @property
    def gate(self):
        return Gate(self.strategy, self.repo, self.now)

    @property
    def clusters(self):
        return [name for wave in self.strategy.waves for name in wave.clusters]

    def wave(self, name):
        return next(it for it in self.strategy.waves if it.name == name)

    def change_wave(self, name, **fields):
        waves = (replace(it, **fields) if it.name == name else it for it in self.strategy.waves)
        self.strategy = replace(self.strategy, waves=tuple(waves))

    def push(self, **values):
        return self.repo.push(values)

    def at(self, wave):
        return self.state.of(wave).revision

    def report(self, wave):
        return next(
            it for it in Description(self.gate, self.state).report().waves if it.name == wave
        )

    def advance(self):
        self.state = self.gate.advance(self.state, self.answers)
        asked = self.gate.questions(self.state)
        self.answers = {key: it for key, it in self.answers.items() if key in asked}

    def write(self, cluster):
        revision = self.at(next(it.name for it in self.strategy.waves if cluster in it.clusters))
        if self.repo.has(revision) and cluster not in self.down | self.held:
            for name, value in self.repo.values(revision, cluster).items():
                if self.live.get((cluster, name), (None,))[0] != value:
                    self.live[cluster, name] = value, self.now

    def probe(self, clusters):
        for question in self.gate.questions(self.state):
            if question.cluster in clusters:
                self.answers[question] = self._evidence(question)

    def run(self, seconds):
        for _ in range(seconds):
            self.now += 1
            self.advance()
            for cluster in self.clusters:
                self.write(cluster)
            self.probe(self.clusters)
            self.advance()

    def settled(self, **values):
        """Pushes a commit, and takes it through every wave."""
        commit = self.push(**values)
        for wave in self.strategy.waves:
            if wave.approval:
                self.promote(wave.name, commit)
        self.run(40)
        assert {self.at(it.name) for it in self.strategy.waves} == {commit}
        return commit

    def promote(self, wave, commit=None):
        self.state = overrides.promote(self.gate, self.state, self.wave(wave), commit)

    def pin(self, wave, commit):
        self.state = overrides.pin(self.gate, self.state, self.wave(wave), commit)

    def unpin(self, wave):
        self.state = overrides.unpin(self.state, self.wave(wave))

    def _evidence(self, question):
        cluster = question.cluster
        if cluster in self.down:
            return Evidence(Verdict.UNREACHABLE, f"{cluster} is down")
        wanted, found = self.repo.values(question.commit, cluster), []
        for _, name in self.repo.changes(question.base, question.commit, cluster).data:
            value, since = self.live.get((cluster, name), (None, 0))
            if name not in wanted:
                verdict = Verdict.HEALTHY
            elif value != wanted[name]:
                verdict = Verdict.REFUSED if cluster in self.held else Verdict.UNWRITTEN
            elif value.startswith("bad") or self.now < since + STARTUP:
                verdict = Verdict.PROGRESSING
            else:
                verdict = Verdict.HEALTHY
            found.append(Evidence(verdict, f"{name} on {cluster}"))
        return worst(found)
