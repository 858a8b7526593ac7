"""The rules: all that people and other tools do between passes, applied to model and backend."""

from dataclasses import replace

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from tests.machine import choices, promises
from tests.machine.backend import APPROVE, PROTECT, RECORD, SUSPEND
from tests.machine.model import WRITES, predict, remember
from tests.machine.state import (
    BASE,
    CLUSTERS,
    FLUX_MARKS,
    OWNER_LABEL,
    SOURCE,
    Options,
    Record,
    Secret,
    State,
)

RULES = []
_STOPPED = {"held", "waiting", "failed"}


def step(act):
    """A rule that may be followed by a pass.

    Hypothesis orders the rules and seeds the history. The details come from that seed, because
    its own draws favour plain and repeated values, with which rare states are not reached.
    """

    def play(self):
        if self.dice.random() < 0.25:
            self.repair()
        self.history.append(f"{act.__name__}: {act(self, self.dice)}")
        if self.dice.random() < 0.6:
            self.reconcile(choices.options(self.dice))

    play.__name__ = act.__name__
    RULES.append(act.__name__)
    return rule()(play)


class Machine(RuleBasedStateMachine):
    """`seen` counts the actions and holds that were reported. Rules may return details."""

    def __init__(self, backend, seen):
        super().__init__()
        self.backend, self.seen, self.state = backend, seen, State()
        self.history, self._committed = [], None
        self._shown = {}  # See `promises.what_was_held_changes_only_when_someone_asks`.

    @initialize(dice=st.randoms(use_true_random=True))
    def start(self, dice):
        self.dice = dice
        for cluster in CLUSTERS:
            for namespace in ("a", "b", "src", "team-1"):
                self._set_namespace(cluster, namespace, selected=dice.random() < 0.3)
            self._set_owner(cluster, "a", exists=True)
        self._create(SOURCE, Secret(choices.data(dice)))
        for name in choices.NAMES:
            for layer in (BASE, dice.choice(choices.LAYERS)):
                self.state.git[layer, name] = choices.definition(dice, layer, name)
        self.reconcile(Options())

    @step
    def define(self, dice):
        file = dice.choice(choices.LAYERS), dice.choice(choices.NAMES)
        self.state.git[file] = choices.definition(dice, *file)
        return file, self.state.git[file]

    @step
    def revise(self, dice):
        for file in choices.some(dice, self.state.git, 2):
            self.state.git[file] = choices.revised(dice, self.state.git[file], file[0])

    @step
    def drop(self, dice):
        for file in choices.some(dice, self.state.git, dice.randint(1, 2)):
            del self.state.git[file]

    @step
    def hand_over(self, dice):
        """Leaves a Secret's data to someone else, and then, as often as not, the rest of it too."""
        for file in choices.some(dice, self.state.git):
            fields = {"data": {}, "copy_from": None, "metadata_only": True}
            self.state.git[file] = replace(self.state.git[file], **fields)
            self.reconcile(choices.options(dice))
            if dice.random() < 0.5:
                del self.state.git[file]

    @step
    def move(self, dice):
        for layer, name in choices.some(dice, self.state.git):
            self.state.git.pop((layer, name))
            goal = dice.choice(choices.LAYERS)
            moved = choices.definition(dice, goal, name)
            self.state.git[goal, name] = replace(moved, namespace=dice.choice(choices.NAMESPACES))

    @step
    def damage(self, dice):
        state = self.state
        damage = dice.choice(["key", "key", "syntax", "syntax", "mac", "mac", None])
        state.has_base &= bool(damage)
        for file in choices.some(dice, state.git):
            state.git[file] = replace(state.git[file], damage=damage)
        return damage or "the base is gone"

    @step
    def drop_a_layer(self, dice):
        """Deletes its files, or renames its folder."""
        layer, renames = dice.choice(choices.LAYERS), dice.random() < 0.5
        self.state.strays |= {name for it, name in self.state.git if it == layer and renames}
        self.state.git = {file: it for file, it in self.state.git.items() if file[0] != layer}
        return layer, renames

    @step
    def empty_or_misname(self, dice):
        """Once all is settled, such an accident changes no data, whatever is allowed."""
        self.repair()
        options = choices.options(dice)
        # The model does not follow the accident's pass, so that must leave no held group.
        options = options._replace(secrets="delete", allow=options.allow | {"deletion-limit"})
        while any(it.action in WRITES for it in self.reconcile(options).values()):
            pass
        files, before = dict(self._committed), self.backend.contents()
        ending = dice.choice([None, None, ".enc", ".bak"])
        for layer, name in choices.some(dice, self.state.git, 2):
            content = files.pop(path := f"{layer}/{name}.yaml")
            files[path + (ending or "")] = content if ending else dice.choice([b"", b"\n"])
            self.history.append(f"{path} gets the ending {ending}, or is emptied")
        self.backend.commit(files)
        self.backend.run(options, apply=True)
        promises.no_data_changes(before, self.backend.contents(), self.history)
        self.seen["accident"] += 1
        self.backend.commit(self._committed)
        self.backend.run(options, apply=True)

    @step
    def rescue_some(self, dice):
        """Loses many files at once, and then acts on some of the Secrets that are held."""
        self.repair()
        options = Options(secrets="delete", max_deletions=dice.choice([1, 2]))
        self.reconcile(options)
        names, before = choices.some(dice, choices.NAMES, 3), self.state.git
        layers = dice.choice([choices.LAYERS, choices.LAYERS[1:]])
        if BASE not in layers:
            names = choices.NAMES
        self.state.git = {
            k: it for k, it in before.items() if k[0] not in layers or k[1] not in names
        }
        way = dice.choice(["protect", "delete", "restore", "approve", "approve"])
        for _ in range(2):
            outcomes = self.reconcile(options)
            held = [key for key, it in outcomes.items() if it.hold and key in self._secrets()]
            for address in choices.some(dice, held, 2):
                self.history.append(f"{way} {address}")
                self._rescue(way, address, outcomes[address].hold, before)
        self.reconcile(options)
        for name, cluster in self.state.clusters.items():
            for secret in cluster.approved:
                marks = dict.fromkeys([APPROVE, f"{APPROVE}-holds"])
                self._by_hand("edit_secret", (name, *secret), annotations=marks)
            cluster.approved = {}
        if dice.random() < 0.7:
            self.state.git = before

    def _rescue(self, way, address, hold, files):
        if way == "protect":
            self._by_hand("edit_secret", address, annotations={PROTECT: "true"})
            self._keep(address, replace(self._secrets()[address], protected=True))
        elif way == "delete":
            self._delete(address)
        elif way == "restore":
            self.state.git |= {key: it for key, it in files.items() if key[1] == address[2]}
        elif marks := self.backend.approvals[address]:
            self._by_hand("edit_secret", address, annotations=marks)
            self.state.clusters[address[0]].approved.setdefault(address[1:], set()).add(hold)
            self.seen["approved"] += 1

    @step
    def edit_by_hand(self, dice):
        for address in choices.some(dice, self._secrets(), 4):
            data = {dice.choice(choices.KEYS + choices.FOREIGN_KEYS): dice.choice(["hand", None])}
            label = {dice.choice([*choices.LABELS, "theirs"]): dice.choice(["hand", None])}
            self._edit(address, data, {OWNER_LABEL: None} if dice.random() < 0.1 else label)

    @step
    def protect_or_suspend(self, dice):
        field, mark = dice.choice([("protected", PROTECT), ("suspended", SUSPEND)])
        chosen = choices.some(dice, self._secrets(), 2)
        for address, old in self._secrets().items():
            if getattr(old, field) != (address in chosen):
                self._by_hand(
                    "edit_secret",
                    address,
                    annotations={mark: (address in chosen and "true") or None},
                )
                self._keep(address, replace(old, **{field: address in chosen}))
        return field, chosen

    @step
    def delete_by_hand(self, dice):
        for address in choices.some(dice, self._secrets()):
            self._delete(address)

    @step
    def mirror(self, dice):
        """Copies a Secret with all its labels and annotations, as reflectors do."""
        for address in choices.some(dice, self._secrets(), 2):
            cluster, _, name = address
            goal = (cluster, self._namespace(dice, cluster), name)
            if goal not in self._secrets():
                marks = self._by_hand("secret", address)["metadata"].get("annotations")
                self._create(goal, replace(self._secrets()[address], owner_uid=None), marks)

    @step
    def plant(self, dice):
        """Someone else's Secret, in place of any that was there."""
        cluster, name = dice.choice(CLUSTERS), dice.choice(choices.NAMES)
        address = (cluster, dice.choice(["a", "a", self._namespace(dice, cluster)]), name)
        data = choices.data(dice) | dict.fromkeys(choices.some(dice, choices.FOREIGN_KEYS), "hand")
        maker, marks = dice.choice(["hand", "flux", "rival"]), None
        secret = Secret(data, FLUX_MARKS if maker == "flux" else {})
        if maker == "rival":
            record = Record("rival", address[1:], keys=frozenset(data))
            secret = Secret(data, {OWNER_LABEL: "rival"}, record=record)
            marks = {RECORD: self.backend.rivals_record(*address, data)}
        self._create(address, secret, marks)
        return address, maker

    @step
    def restore(self, dice):
        cluster, managed_fields = dice.choice(CLUSTERS), dice.random() < 0.5
        for address, old in self._secrets().items():
            if address[0] == cluster:
                self._by_hand("restore", address, managed_fields)
                self._keep(address, replace(old, owner_uid=None))
        for namespace in list(self.state.clusters[cluster].owners):
            self._set_owner(cluster, namespace, exists=True)
        return cluster, managed_fields

    @step
    def change_the_surroundings(self, dice):
        """A namespace appears or is relabelled, an owner comes or goes, and the source changes."""
        cluster = dice.choice(CLUSTERS)
        self._set_namespace(cluster, dice.choice(choices.NAMESPACES), dice.random() < 0.5)
        self._set_owner(cluster, dice.choice("ab"), exists=dice.random() < 0.7)
        if dice.random() < 0.8:
            self._create(SOURCE, Secret(choices.data(dice)))
        else:
            self._delete(SOURCE)

    @step
    def deny_or_allow(self, dice):
        for name, cluster in self.state.clusters.items():
            cluster.denied = {
                it for it in ("namespaces", "source", "owners") if dice.random() < 0.25
            }
            self.backend.deny(name, cluster.denied)
        return {name: it.denied for name, it in self.state.clusters.items()}

    def repair(self):
        self.history.append("all damage is repaired")
        self.state.has_base, self.state.strays = True, set()
        self.state.git = {file: replace(it, damage=None) for file, it in self.state.git.items()}

    def reconcile(self, options):
        self.history.append(f"a pass with {options}")
        if (files := self.backend.files(self.state)) != self._committed:
            self.backend.commit(files)
            self._committed = files
        untouched = self.backend.contents()
        preview = self.backend.run(options, apply=False)
        assert self.backend.contents() == untouched, "the preview wrote"
        first, contents = self._apply(options, untouched)
        assert first == preview, "the apply differs from its preview"
        self.seen.update(it.hold or it.action for it in first.values())
        if any(it.action in WRITES for it in first.values()):
            second, _ = self._apply(options, contents)
            promises.a_second_pass_writes_nothing(self.state, first, second)
            return second
        return first

    def _apply(self, options, old):
        outcomes = self.backend.run(options, apply=True)
        reported = {key: it.hold for key, it in outcomes.items() if self.backend.is_whole_command}
        verdicts, before = predict(self.state, options, reported), self._secrets()
        new = self.backend.contents()
        after = {address: self.backend.as_modelled(it) for address, it in new.items()}
        kept = {it for it in old if it in new and _uid(old[it]) == _uid(new[it])}
        try:
            promises.nothing_unowned_or_protected_is_deleted(before, after, kept)
            promises.foreign_keys_survive_under_owned(self.state, before, after, options)
            promises.no_base_value_replaces_an_unreadable_overlay(self.state, before, after)
            promises.what_was_held_changes_only_when_someone_asks(
                self.state, self._shown, outcomes, options
            )
            promises.the_report_shows_what_happened(outcomes, before, after)
            promises.agrees_with_the_model(outcomes, verdicts)
            expected = before | {
                key: it.result for key, it in verdicts.items() if it.action in WRITES
            }
            for address, secret in expected.items():
                assert after.get(address) == secret, f"{address}: {after.get(address)} != {secret}"
                if address in kept and secret == before[address]:
                    assert new[address] == old[address], f"{address} was written needlessly"
        except AssertionError as error:
            error.add_note(_described(self.history, self.state))
            raise
        self.seen.update("let go" for it in kept if before[it].record and not after[it].record)
        remember(self.state, verdicts)
        stopped = {key for key in before if key in outcomes and outcomes[key].action in _STOPPED}
        self._shown = {key: it for key, it in self._shown.items() if key in stopped} | {
            key: (outcomes[key].hold, options.max_deletions)
            for key in stopped
            if outcomes[key].hold in {"deletion-limit", "lost-layer"}
        }
        for address, secret in expected.items():
            self._keep(address, secret)
        return outcomes, new

    def _secrets(self):
        return {
            (name, *secret): it
            for name, cluster in self.state.clusters.items()
            for secret, it in cluster.secrets.items()
        }

    def _namespace(self, dice, cluster):
        return dice.choice(sorted(self.state.clusters[cluster].namespaces))

    def _by_hand(self, method, address, *args, **fields):
        cluster, namespace, name = address
        act = getattr(self.backend.clusters[cluster], method)
        return act(self.backend.prefix + namespace, name, *args, **fields)

    def _keep(self, address, secret):
        secrets = self.state.clusters[address[0]].secrets
        secrets[address[1:]] = secret
        if secret is None:
            del secrets[address[1:]]

    def _create(self, address, secret, annotations=None):
        self._delete(address)
        labels = dict(secret.labels)
        if OWNER_LABEL in labels:
            labels[OWNER_LABEL] = self.backend.prefix + labels[OWNER_LABEL]
        fields = {"labels": labels, "annotations": annotations, "type": secret.type}
        self._by_hand("create_secret", address, secret.data, **fields)
        self._keep(address, secret)

    def _edit(self, address, data, labels):
        self._by_hand("edit_secret", address, data, labels=labels)
        old = self._secrets()[address]
        data, labels = (
            {key: value for key, value in it.items() if value is not None}
            for it in (old.data | data, old.labels | labels)
        )
        self._keep(address, replace(old, data=data, labels=labels))

    def _delete(self, address):
        if address in self._secrets():
            self._by_hand("delete_secret", address)
            self._keep(address, None)

    def _set_namespace(self, cluster, name, selected):
        self.state.clusters[cluster].namespaces[name] = selected
        labels = {f"{self.backend.prefix}tls": "yes" if selected else "no"}
        self.backend.set_namespace(cluster, name, labels)

    def _set_owner(self, cluster, namespace, exists):
        owners = self.state.clusters[cluster].owners
        owners[namespace] = self.backend.set_owner(cluster, namespace, exists)
        if not exists:
            del owners[namespace]


def _uid(secret):
    return secret["metadata"]["uid"]


def _described(history, state):
    lines = [*history, f"Before the pass, with has_base={state.has_base}:"]
    lines += (f"{file}: {it}" for file, it in sorted(state.git.items()))
    for name, cluster in state.clusters.items():
        lines.append(f"{name}: {replace(cluster, secrets={})}")
        lines += (f"{(name, *secret)}: {it}" for secret, it in sorted(cluster.secrets.items()))
    return "\n".join(lines)
