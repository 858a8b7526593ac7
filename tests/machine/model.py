"""The model, part two: what one pass does, by the documented rules of ownership and pruning."""

from dataclasses import dataclass, field, replace

from tests.machine.desired import INVALID, UNKNOWN, DesiredModel
from tests.machine.state import FLUX_MARKS, OPAQUE, OWNER_LABEL, US, Record, Secret

WRITES = {"create", "update", "recreate", "delete"}
DELETIONS = {"recreate", "delete"}


@dataclass
class Verdict:
    """`intent` and `result` are what happens unless the Secret waits or a hold stands."""

    intent: str
    result: Secret | None = None
    holds: set = field(default_factory=set)
    waits: bool = False
    counts: bool = False  # Towards the deletion limit.

    @property
    def action(self):
        return "held" if self.holds else "waiting" if self.waits else self.intent


def predict(state, options):
    """A Verdict for each cluster, namespace and name that the pass should report."""
    passes = {name: _Pass(state, name, options) for name in state.clusters}
    for one in passes.values():
        one.hold_deletions(passes.values())
    return {(name, *key): it for name, one in passes.items() for key, it in one.verdicts.items()}


class _Pass:
    def __init__(self, state, name, options):
        self.state, self.cluster, self.options = state, state.clusters[name], options
        self.desired = DesiredModel(state, name)
        listed = {
            secret
            for secret, live in self.cluster.secrets.items()
            if live.is_ours(secret) and live.labels.get(OWNER_LABEL) == US
        }
        self.verdicts = {secret: self._judge(secret) for secret in {*self.desired.wanted, *listed}}
        self.arrived = {
            secret[1]
            for secret, it in self.verdicts.items()
            if secret in self.desired.wanted
            and it.action in {"create", "update", "unchanged"}
            and not _is_metadata_only(it)
        }

    def hold_deletions(self, fleet):
        doomed = {key: it for key, it in self.verdicts.items() if it.intent in DELETIONS}
        count = sum(it.counts for it in doomed.values())
        for (_, name), verdict in doomed.items():
            if self.desired.broken:
                verdict.holds.add("unreadable")
            if count > self.options.max_deletions or not self.desired.wanted:
                verdict.holds |= {"deletion-limit"} - self.options.allow
            awaited = any(it.awaits(name) for it in fleet)
            if (
                verdict.intent == "delete"
                and awaited
                and all(name not in it.arrived for it in fleet)
            ):
                verdict.holds |= {"still-needed"} - self.options.allow

    def awaits(self, name):
        desired = self.desired
        hidden = name in desired.unknown_names | desired.hidden_names or not self.state.has_base
        return hidden or any(
            secret[1] == name and ("unreadable" in it.holds or not _is_metadata_only(it))
            for secret, it in self.verdicts.items()
            if secret in desired.wanted
        )

    def _judge(self, secret):
        live, wanted = self.cluster.secrets.get(secret), self.desired.wanted.get(secret)
        if wanted == INVALID:
            return Verdict("failed")
        if self.desired.is_absent(secret):
            verdict = self._dropped(live)
        elif wanted in (None, UNKNOWN):
            verdict = Verdict("unchanged", holds={"unreadable"})
        else:
            verdict = self._defined(secret, wanted, live)
        firm = {"immutable"} if verdict.result and verdict.result.protected else set()
        verdict.holds -= self.options.allow - firm
        refused = verdict.waits or verdict.holds & {"immutable", "unreadable"}
        verdict.counts = verdict.intent in DELETIONS and not refused
        if live and live.suspended and verdict.intent in WRITES:
            verdict.holds.add("suspended")
        return verdict

    def _dropped(self, live):
        record = live.record
        if record.metadata_only:
            labels = _without(live.labels, {*record.labels, OWNER_LABEL})
            owner_uid = None if record.has_owner else live.owner_uid
            return Verdict("update", replace(live, labels=labels, owner_uid=owner_uid, record=None))
        if self.options.secrets == "orphan" or live.protected:
            return Verdict("orphaned")
        holds = {
            "lost-layer": self._has_lost_layer(record),
            "foreign-keys": self._kept(live, record, record),
        }
        return Verdict("delete", holds=_in_force(holds))

    def _defined(self, secret, wanted, live):
        namespace = secret[0]
        ours = live.record if live and live.is_ours(secret) else Record(US, secret)
        result = self._written(secret, wanted, live or Secret(), ours)
        waits = (
            namespace not in self.cluster.namespaces
            or (wanted.metadata_only and not live)
            or (wanted.has_owner and namespace not in self.cluster.owners)
        )
        holds = {"unreadable": wanted.has_owner and "owners" in self.cluster.denied}
        if not live:
            return Verdict("create", result, _in_force(holds), waits)
        holds["other-owner"] = (live.record_for(secret) and not live.is_ours(secret)) or (
            FLUX_MARKS.keys() & live.labels.keys() and not wanted.metadata_only
        )
        holds["lost-layer"] = self._has_lost_layer(ours) and result.data != live.data
        if result.type == live.type:
            intent = "unchanged" if result == live else "update"
            return Verdict(intent, result, _in_force(holds), waits)
        holds["immutable"] = result.protected or not wanted.recreate
        holds["foreign-keys"] = result.data.keys() - wanted.data.keys()
        return Verdict("recreate", replace(result, data=wanted.data), _in_force(holds), waits)

    def _written(self, secret, wanted, live, ours):
        record = Record(
            US,
            secret,
            self.desired.layers_of[secret],
            frozenset(wanted.data),
            frozenset(wanted.labels),
            wanted.metadata_only,
            wanted.prune_keys,
            wanted.has_owner,
            wanted.keep_key,
        )
        owner_uid = None if ours.has_owner else live.owner_uid
        result = replace(
            live,
            labels=_without(live.labels, ours.labels) | wanted.labels | {OWNER_LABEL: US},
            protected=live.protected or wanted.protect,
            owner_uid=self.cluster.owners.get(secret[0]) if wanted.has_owner else owner_uid,
            record=record,
        )
        if wanted.metadata_only:
            return result
        kept = self._kept(live, ours, wanted)
        labels = _without(result.labels, FLUX_MARKS)
        return replace(result, data=kept | wanted.data, labels=labels, type=wanted.type or OPAQUE)

    def _kept(self, live, ours, rules):
        """The keys that git never declared, and that these prune rules spare."""
        spares_all = (rules.prune_keys or self.options.keys) == "owned"
        foreign = _without(live.data, ours.keys)
        return {key: it for key, it in foreign.items() if spares_all or key == rules.keep_key}

    def _has_lost_layer(self, record):
        return not self.desired.layers.issuperset(record.layers)


def _is_metadata_only(verdict):
    return bool(verdict.result) and verdict.result.record.metadata_only


def _without(mapping, names):
    return {key: value for key, value in mapping.items() if key not in names}


def _in_force(holds):
    return {hold for hold, stands in holds.items() if stands}
