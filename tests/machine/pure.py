"""The real composition and planner, with their steps applied to plain data."""

import itertools
from dataclasses import replace

from fuzz.memory import snapshot_of
from reconciler.cluster.live import copy_source, parse_live
from reconciler.config.settings import Settings
from reconciler.definitions.catalog import CatalogLoader
from reconciler.definitions.compose import Composer
from reconciler.definitions.desired import desired_for
from reconciler.definitions.emptied_layers import EmptiedLayers
from reconciler.engine.context import ReconcileContext, ReconcileOptions
from reconciler.engine.fleet import Cluster, Fleet
from reconciler.engine.fleet_state import ClusterProgress, FleetStateReader
from reconciler.model.change import DELETIONS, WRITES, Action, Hold
from reconciler.model.identity import OwnerId, SecretId
from reconciler.model.observed import Observed, OwnerState
from reconciler.model.target import Namespace, Target
from reconciler.model.wanted import Blocked, Departure, Wanted
from reconciler.plan import held_groups
from reconciler.plan.deletions import DeletionGate
from reconciler.plan.memory import Plan
from reconciler.plan.planner import Planner
from reconciler.plan.policy import Policy
from reconciler.plan.risks import at_risk
from sandbox.client import encode, secret_manifest
from tests.machine.backend import OWNER, RECORD, Backend
from tests.machine.state import CLUSTERS, OPAQUE, OWNER_LABEL, SOURCE, US, Options, Outcome

_UNREADABLE = Blocked("it cannot be read", "Allow that.")


class _FakeCluster:
    """The objects of one cluster."""

    def __init__(self):
        self.objects, self.namespaces, self.owners, self.denied = {}, {}, {}, set()
        self.serial = map(str, itertools.count())

    def secret(self, namespace, name):
        return self.objects.get((namespace, name))

    def create_secret(self, namespace, name, data=None, **fields):
        made = secret_manifest(namespace, name, data or {}, **{"type": OPAQUE} | fields)
        made["metadata"] |= {"uid": next(self.serial), "resourceVersion": next(self.serial)}
        self.objects[namespace, name] = made

    def edit_secret(self, namespace, name, data=None, **metadata):
        old = self.objects[namespace, name]
        data = {key: it and encode({key: it})[key] for key, it in (data or {}).items()}
        changes = {key: _merged(old["metadata"].get(key), it) for key, it in metadata.items()}
        self.objects[namespace, name] = old | {
            "data": _merged(old["data"], data),
            "metadata": old["metadata"] | changes | {"resourceVersion": next(self.serial)},
        }

    def delete_secret(self, namespace, name):
        del self.objects[namespace, name]

    def restore(self, namespace, name, managed_fields):
        """There are no managedFields here to keep or lose."""
        self.edit_secret(namespace, name, uid=next(self.serial), ownerReferences=[])

    def carry_out(self, step):
        secret, write = step.change.id, step.write
        if step.action in DELETIONS:
            self.delete_secret(*secret)
        if step.action is Action.DELETE:
            return
        if secret not in self.objects:
            self.create_secret(*secret, type=write.type or OPAQUE)

        def gone(section):
            return dict.fromkeys(it.name for it in write.doomed if it.section == section)

        present = self.objects[secret]["metadata"].get("ownerReferences", ())
        uids = {it["uid"] for it in present} - gone("ownerReferences").keys()
        record = {RECORD: write.record and write.record.dump()}
        self.edit_secret(
            *secret,
            gone("data") | {key: it.reveal() for key, it in write.data.items()},
            labels=gone("labels") | dict(write.labels),
            annotations=gone("annotations") | dict(write.annotations) | record,
            ownerReferences=[OWNER | {"uid": it} for it in uids | {it.uid for it in write.owners}],
        )


def _merged(old, new):
    if not isinstance(new, dict):
        return new
    return {key: it for key, it in ((old or {}) | new).items() if it is not None}


class _FleetState(FleetStateReader):
    def __init__(self, fakes):
        super().__init__()
        self._fakes, self.published = fakes, {}

    def copy_sources(self, cluster, addresses, context):
        def read(address):
            fake = self._fakes[address.cluster]
            found = fake.secret(*address.id)
            denied = address == SOURCE and "source" in fake.denied
            return copy_source(found) if found and not denied else _UNREADABLE

        return {address: read(address) for address in addresses}

    def publish(self, cluster, progress):
        self.published[cluster] = progress

    def progress_of(self, cluster, asker, context):
        return self.published[cluster.name]


class PureBackend(Backend):
    """As in the daemon, the loader and each cluster's Composer are kept from pass to pass."""

    def __init__(self, spoilt, key_file):
        super().__init__(spoilt)
        self.clusters = {name: _FakeCluster() for name in CLUSTERS}
        fields = {"keys": {"age_files": [key_file]}, "allow_plaintext": True}
        self._loader = CatalogLoader(Settings(**self.settings(Options()), **fields))
        self._composers = {name: Composer() for name in CLUSTERS}
        self._catalog, self._commits, self._tree, self._blobs = None, [], {}, {}
        self._held = {name: {} for name in CLUSTERS}

    def encrypted(self, text):
        return text

    def commit(self, files):
        snapshot = snapshot_of(files)
        old, new = self._tree, {path: it.blob for path, it in snapshot.entries.items()}
        pairs = {path: (old.get(path), new.get(path)) for path in {*old, *new}}
        self._commits = commits = [{k: v for k, v in pairs.items() if v[0] != v[1]}, *self._commits]
        self._tree = new
        self._blobs |= {new[path]: raw for path, raw in files.items()}
        snapshot = replace(
            snapshot,
            changes=lambda _: iter(commits),
            read_blobs=lambda blobs: {it: self._blobs[it] for it in blobs},
        )
        self._catalog = self._loader.catalog(snapshot)

    def set_namespace(self, cluster, name, labels):
        self.clusters[cluster].namespaces[name] = Namespace(labels)

    def set_owner(self, cluster, namespace, exists):
        fake = self.clusters[cluster]
        fake.owners[namespace] = next(fake.serial) if exists else None
        return fake.owners[namespace]

    def deny(self, cluster, denied):
        self.clusters[cluster].denied = denied

    def contents(self):
        return {
            (name, *secret): found
            for name, fake in self.clusters.items()
            for secret, found in fake.objects.items()
        }

    def run(self, options, *, apply):
        prune = (options.keys == "unknown", options.secrets == "delete", options.max_deletions)
        fleet = Fleet({name: Cluster(Target(name, {}, (), (), *prune), None) for name in CLUSTERS})
        context, fleet_state = (
            ReconcileContext(self._catalog, fleet, ReconcileOptions(), None),
            _FleetState(self.clusters),
        )
        allowed = frozenset(map(Hold, options.allow))
        policies = {
            name: Policy(
                US,
                it,
                revision="c0ffee0",
                allowed=allowed,
                was_emptied=EmptiedLayers(self._catalog, it, fleet.targets),
                held=self._held[name],
                departure=lambda *_: Departure(),  # As if each Secret had left git alone.
            )
            for name, it in fleet.targets.items()
        }
        for name, policy in policies.items():
            fleet_state.publish(name, self._plan(policy, context, fleet_state))
        steps = {
            (name, *step.change.id): step
            for name, policy in policies.items()
            for step in _with_deletions_judged(policy, context, fleet_state)
        }
        for address, step in steps.items():
            self.note_commands(address, step.change.commands)
            if apply and step.action in WRITES:
                self.clusters[address[0]].carry_out(step)
        for name, policy in policies.items() if apply else ():
            outcomes = [step for address, step in steps.items() if address[0] == name]
            held = held_groups.grown(outcomes, fleet_state.published[name].desired, policy)
            self._held[name] = held_groups.remaining(held, outcomes, saw_all=True)
        return {address: _outcome(step.change) for address, step in steps.items()}

    def _plan(self, policy, context, fleet_state):
        name = policy.target.name
        fake = self.clusters[name]
        namespaces = None if "namespaces" in fake.denied else dict(fake.namespaces)
        ours = {
            SecretId(*secret): parse_live(found)
            for secret, found in fake.objects.items()
            if found["metadata"].get("labels", {}).get(OWNER_LABEL) == US
        }
        desired = desired_for(
            context.catalog,
            policy.target,
            namespaces,
            context.fleet.targets,
            lambda addresses: fleet_state.copy_sources(name, addresses, context),
            composer=self._composers[name],
            at_risk=lambda it: at_risk(it, ours, {*it.secrets, *ours}, US, policy.target),
        ).desired
        live = ours | {
            SecretId(*secret): parse_live(found)
            for secret, found in fake.objects.items()
            if secret not in ours and isinstance(desired.secrets.get(secret), Wanted)
        }
        owners = {
            (it.namespace, OwnerId("", OWNER["kind"], OWNER["name"])): _owner(fake, it.namespace)
            for it in desired.secrets
        }
        planner = Planner(desired, Observed(live, namespaces, owners), policy)
        steps = dict(planner.plan_all(Plan()).steps)
        for secret, step in steps.items():
            # Without a list of namespaces, only the server can say that one is missing.
            blind = namespaces is None and secret.namespace not in fake.namespaces
            if blind and step.action is Action.CREATE:
                steps[secret] = replace(step, change=replace(step.change, action=Action.WAITING))
        return ClusterProgress(context.catalog, desired, steps)


def _owner(fake, namespace):
    if "owners" in fake.denied:
        return OwnerState(unreadable="it cannot be read")
    uid = fake.owners.get(namespace)
    return OwnerState(uid) if uid else OwnerState(absent="it does not exist")


def _with_deletions_judged(policy, context, fleet_state):
    progress = fleet_state.published[policy.target.name]
    steps = progress.steps.values()
    names = {it.change.id.name for it in steps if it.action is Action.DELETE}
    view = fleet_state.view(policy.target.name, progress, names, context)
    return list(map(DeletionGate(steps, progress.desired, policy, view), steps))


def _outcome(change):
    keys, hold = change.keys, change.hold and str(change.hold)
    return Outcome(str(change.action), hold, keys.added, keys.changed, keys.removed)
