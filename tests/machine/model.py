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
    group: int | None = None  # The size of the group that exceeds the limit now.
    lost: frozenset = frozenset()  # The missing layers for which it is held.

    @property
    def action(self):
        return "held" if self.holds else "waiting" if self.waits else self.intent


def predict(state, options, reported):
    """A Verdict for each cluster, namespace and name that the pass should report.

    The model does not read git's history, nor compare a moved Secret's values. A `reported` hold
    that needs either is accepted where the past passes make it possible.
    """
    passes = {name: _Pass(state, name, options) for name in state.clusters}
    for one in passes.values():
        one.note_history()
    for (name, *secret), hold in reported.items():
        passes[name].accept(tuple(secret), hold, passes.values())
    for one in passes.values():
        one.hold_deletions(passes.values())
    return {(name, *key): it for name, one in passes.items() for key, it in one.verdicts.items()}


def remember(state, verdicts):
    """Notes the groups that an apply has held, and forgets the Secrets that are held no more."""
    for name, cluster in state.clusters.items():
        stopped = {
            address[1:]: it
            for address, it in verdicts.items()
            if address[0] == name
            and address[1:] in cluster.secrets
            and it.action in {"held", "waiting", "failed"}
        }
        for secret, verdict in stopped.items():
            cluster.lost |= {(secret, layer) for layer in verdict.lost}
            if verdict.group is not None:
                sizes = verdict.group, cluster.over_limit.get(secret, verdict.group)
                cluster.over_limit[secret] = min(sizes) and max(sizes)
        cluster.lost = {it for it in cluster.lost if it[0] in stopped}
        cluster.over_limit = {key: it for key, it in cluster.over_limit.items() if key in stopped}
        cluster.approved = {key: it for key, it in cluster.approved.items() if key in stopped}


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

    def note_history(self):
        cluster, wanted = self.cluster, set(self.desired.wanted)
        cluster.departed |= cluster.wanted - wanted
        cluster.wanted = wanted
        cluster.was_bare |= not wanted and self.state.has_base
        cluster.lost_overlay |= len(self.desired.layers) == 1 or not self.state.has_base

    def accept(self, secret, hold, fleet):
        cluster, verdict = self.cluster, self.verdicts.get(secret)
        if not verdict or hold in self._lifted(secret):
            return
        together = cluster.departed | {key for key, it in self.verdicts.items() if it.counts}
        is_possible = {
            "deletion-limit": verdict.intent in DELETIONS
            and (cluster.was_bare or len(together) > self.options.max_deletions),
            "lost-layer": verdict.intent in WRITES
            and (cluster.lost_overlay or self._may_have_moved_alone(secret)),
            "still-needed": verdict.intent == "delete"
            and any(it.awaits(secret[1]) for it in fleet),
        }
        if is_possible.get(hold):
            verdict.holds.add(hold)

    def _may_have_moved_alone(self, secret):
        """One of its layers now has its file in another namespace, and another layer has not."""
        live = self.cluster.secrets.get(secret)
        layers = (
            live.record.layers if live and live.record and secret in self.desired.wanted else ()
        )
        files = filter(None, (self.state.git.get((layer, secret[1])) for layer in layers))
        return any(it.namespace != secret[0] for it in files)

    def hold_deletions(self, fleet):
        doomed = {key: it for key, it in self.verdicts.items() if it.intent in DELETIONS}
        count = sum(it.counts for it in doomed.values())
        limit = self.options.max_deletions
        group = count if count > limit else None if self.desired.wanted else 0
        for secret, verdict in doomed.items():
            name, lifted = secret[1], self._lifted(secret)
            if self.desired.broken:
                verdict.holds.add("unreadable")
            earlier = self.cluster.over_limit.get(secret)
            if group is not None or (earlier is not None and not 0 < earlier <= limit):
                verdict.holds |= {"deletion-limit"} - lifted
            if verdict.counts and "deletion-limit" not in self.options.allow:
                verdict.group = group
            awaited = any(it.awaits(name) for it in fleet)
            if (
                verdict.intent == "delete"
                and awaited
                and all(name not in it.arrived for it in fleet)
            ):
                verdict.holds |= {"still-needed"} - lifted

    def _lifted(self, secret):
        return self.options.allow | self.cluster.approved.get(secret, set())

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
        verdict.holds -= self._lifted(secret) - firm
        if "lost-layer" in verdict.holds and not (verdict.waits or "unreadable" in verdict.holds):
            verdict.lost = frozenset(live.record.layers) - self.desired.layers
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
            "lost-layer": self._has_lost_layer(record, (), moved=record.id[1] in self.state.strays),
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
        holds["lost-layer"] = self._has_lost_layer(ours, result.record.layers, moved=True) and (
            result.data != live.data or result.type != live.type
        )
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

    def _has_lost_layer(self, record, layers, *, moved):
        """A layer is missing, or was when the Secret was held and is back without its file."""
        return any(
            (record.id, it) in self.cluster.lost if it in self.desired.layers else moved
            for it in record.layers
            if it not in layers
        )


def _is_metadata_only(verdict):
    return bool(verdict.result) and verdict.result.record.metadata_only


def _without(mapping, names):
    return {key: value for key, value in mapping.items() if key not in names}


def _in_force(holds):
    return {hold for hold, stands in holds.items() if stands}
