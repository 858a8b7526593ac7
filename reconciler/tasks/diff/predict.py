"""Predicts what a pass would do to a cluster that is in sync with an earlier commit.

That commit's Secrets are given to the ordinary planner as if they were live. Changes that depend
on ciphertext or on placeholder namespaces are then marked as uncertain.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from reconciler.definitions.departures import Departures
from reconciler.definitions.diversions import Diversions
from reconciler.definitions.emptied_layers import EmptiedLayers
from reconciler.definitions.merge import in_force
from reconciler.model.change import DELETIONS, Action, Change, Hold, NameChanges
from reconciler.model.equality import same_content
from reconciler.model.errors import Code, Problem
from reconciler.model.identity import SecretAddress, SecretId
from reconciler.model.marks import DEFAULT_OWNER
from reconciler.model.observed import Live, Observed, OwnerState, Part
from reconciler.model.target import Target
from reconciler.model.value import Ciphertext, SealedValue
from reconciler.model.wanted import OPAQUE, Blocked, Desired, Wanted
from reconciler.plan import difference, slips
from reconciler.plan.deletions import DeletionGate, FleetView
from reconciler.plan.planner import Planner
from reconciler.plan.policy import Policy
from reconciler.plan.step import Step
from reconciler.tasks import coverage
from reconciler.tasks.assumed_namespaces import OfflineDesired
from reconciler.tasks.diff.ciphertexts import Ciphertexts, KeyGroup, surely_differs

ALL_KEYS = "*"  # Stands for keys whose names are not known.
_LEAVING = (Action.DELETE, Action.ORPHANED)
_FOREIGN_KEYS_GO = "it now loses live keys that git never had, which only a preview can list"


class PredictedChanges:
    def __init__(
        self,
        old: OfflineDesired | None,
        new: OfflineDesired,
        targets: Mapping[str, Target],
        ciphertexts: tuple[Ciphertexts, Ciphertexts],
    ) -> None:
        """`old` is None for a cluster that the earlier config did not have."""
        self._old, self._new, self._ciphertexts = old, new, ciphertexts
        self._before = _with_copies(old, targets) if old else Desired({}, frozenset())
        self.after = _with_copies(new, targets)
        self.cluster = new.layering.target.name
        target = new.layering.target
        emptied = EmptiedLayers(new.catalog, target, targets)
        departures = Departures(new.catalog, target, targets, new.layering.namespaces or None)
        self._policy = Policy(
            new.catalog.settings.name,
            target,
            was_emptied=emptied,
            was_renamed=emptied.was_renamed,
            departure=departures,
            diversion=Diversions(new.catalog, target, targets),
        )
        self._steps: list[Step] = []  # Those of `changes`.
        self._was_hidden, self._is_hidden = (
            _files_with_encrypted_names(old),
            _files_with_encrypted_names(new),
        )
        self._unread = sorted(
            path for path, blob in self._is_hidden.items() if self._was_hidden.get(path) != blob
        )

    def changes(self) -> list[Change]:
        before, after = self._before.secrets, self.after.secrets
        touched = [
            secret
            for secret in {**before, **after}
            if not _same(before.get(secret), after.get(secret))
            and self._policy.target.covers(secret.namespace)  # A pass looks nowhere else.
        ]
        live = {
            secret: self._as_live(secret, before[secret]) for secret in touched if secret in before
        }
        owners = {
            (secret.namespace, owner.id): OwnerState(uid=str(owner.id))
            for secret, wanted in self.after.secrets.items()
            if isinstance(wanted, Wanted)
            for owner in wanted.owners
        }
        # A metadata-only Secret is another's to create, which is taken to have happened.
        for secret in after.keys() - before.keys():
            if isinstance(wanted := after[secret], Wanted) and wanted.steering.metadata_only:
                live[secret] = Live(secret, "", "", OPAQUE, {}, {}, {})
        planner = Planner(self.after, Observed(live, owners=owners), self._policy)
        steps = [step for secret in touched if (step := planner.plan(secret, live.get(secret)))]
        gate = DeletionGate(steps, self.after, self._policy, FleetView())  # No cluster is read.
        self._steps = [it for it in map(gate, steps) if it.action is not Action.UNCHANGED]
        return [*map(self._qualified, self._steps), *self._of_encrypted_names()]

    def caveats(self) -> Iterator[Problem]:
        """Yields warnings about removals and holds that git alone cannot show, and about typos."""
        yield from slips.warnings(self._steps, self.after, self._policy)
        if self._old:
            yield from _wider_rules(self._old, self._new)
            yield from self._fixed_files(self._old)

    def _fixed_files(self, old: OfflineDesired) -> Iterator[Problem]:
        """Warns of files that are now fixed, and whose earlier Secrets are unknown."""
        for layer in old.layering.layers:
            for fault in layer.contents.faults:
                vague = fault.opaque or any(claim.anywhere for claim in fault.claims)
                if vague and not any(it.file == fault.problem.file for it in self.after.problems):
                    yield Problem(
                        fault.problem.file,
                        "its earlier version cannot be read, so Secrets that it no longer "
                        "defines may be pruned without being shown here",
                    )

    def shown(self, secret: SecretId) -> SecretId:
        """Returns the id to report, with the glob in place of a placeholder namespace."""
        is_glob = secret in self._new.patterns and not secret.namespace.startswith("{")
        return secret._replace(namespace=self._new.patterns[secret]) if is_glob else secret

    def _as_live(self, secret: SecretId, before: Wanted | Blocked) -> Live:
        after = self.after.secrets.get(secret)
        if isinstance(before, Blocked):
            like = after if isinstance(after, Wanted) else Wanted(None, {}, {}, {}, ())
            before = replace(like, data=dict.fromkeys(like.data, SealedValue(b"unread")))
        if isinstance(after, Wanted) and not (_has_known_type(before) and _has_known_type(after)):
            before = replace(before, type=after.type)
        owners = tuple(owner._replace(uid=str(owner.id)) for owner in before.owners)
        write = difference.declaration(secret, before, owners, self._policy)
        return Live(
            id=secret,
            uid="",
            resource_version="",
            type=before.type or OPAQUE,
            digests={key: value.digest for key, value in write.data.items()},
            labels=write.labels,
            annotations=write.annotations,
            record=write.record,
            immutable=bool(write.immutable),
            owners=owners,
            applied=frozenset(
                Part(section, name)
                for section in ("labels", "annotations")
                for name in getattr(write, section)
            ),
        )

    def _qualified(self, step: Step) -> Change:
        change, secret = replace(step.change, adopted=False, expires=None), step.change.id
        before, after = self._before.secrets.get(secret), step.wanted
        if step.live and after:
            change = replace(
                change,
                keys=self._keys(change, before, after),
                labels=_metadata(change.labels, step.live.labels, after.labels),
                annotations=_metadata(change.annotations, step.live.annotations, after.annotations),
            )
        remarks = [change.reason, *self._uncertainties(step, change, before)]
        if isinstance(before, Wanted) and after and self._keeps_fewer_keys(before, after):
            # The planner met no foreign key, and so may say that only the record changes.
            is_bare = not (change.keys or change.labels or change.annotations or change.owners)
            remarks[0] = None if is_bare and change.action is Action.UPDATE else change.reason
            remarks.append(_FOREIGN_KEYS_GO)
        return replace(
            change, id=self.shown(secret), reason="; ".join(filter(None, remarks)) or None
        )

    def _keeps_fewer_keys(self, before: Wanted, after: Wanted) -> bool:
        """Whether the definition now removes foreign keys that it used to keep."""
        old, new = (
            {*(it.keep_keys or ())}
            if difference.prunes_unknown(it.prune_unknown_keys, self._policy)
            and not it.metadata_only
            else {"*"}
            for it in (before.steering, after.steering)
        )
        return "*" not in new and not old <= new

    def _keys(self, change: Change, before: Wanted | Blocked | None, after: Wanted) -> NameChanges:
        keys = change.keys
        if not isinstance(before, Wanted):
            return replace(keys, changed=(), possibly_changed=keys.changed)
        unsure = {it for it in keys.changed if not self._differs(change.id, it, before, after)}
        # Whether a key comes or goes is open while the other side's keys are not known.
        if ALL_KEYS in before.data or before.steering.metadata_only:
            unsure.update(keys.added)
        if ALL_KEYS in after.data:
            unsure.update(keys.removed)
        unsure.update({ALL_KEYS} & {*keys.added, *keys.removed})
        added, changed, removed = (
            tuple(key for key in names if key not in unsure)
            for names in (keys.added, keys.changed, keys.removed)
        )
        return NameChanges(added, changed, removed, (), tuple(sorted(unsure)))

    def _differs(self, secret: SecretId, key: str, before: Wanted, after: Wanted) -> bool:
        if not any(isinstance(it.data[key], SealedValue) for it in (before, after)):
            return True
        old = self._old and _key_group(self._old, self._ciphertexts[0], secret, key)
        new = _key_group(self._new, self._ciphertexts[1], secret, key)
        return surely_differs(after.data[key], old, new)

    def _uncertainties(
        self, step: Step, change: Change, before: Wanted | Blocked | None
    ) -> Iterator[str]:
        secret, after, keys = change.id, step.wanted, change.keys
        leaves = not after and (step.counts_as_deletion or step.action in _LEAVING)
        if pattern := self._new.patterns.get(secret):
            yield f"in each namespace that matches {pattern}"
            if step.action in DELETIONS:
                yield "each of them counts towards max_deletions"
        if leaves and any(
            it.name == secret.name and it in self.after.secrets for it in self._new.patterns
        ):
            yield "unless a fan-out of this name still matches the namespace"
        if leaves and self._unread:
            yield f"unless it is now in {self._unread[0]}, whose names are encrypted"
        if isinstance(before, Blocked) and (after or leaves):
            yield "its earlier definition cannot be read"
        if step.action is Action.CREATE and (self._before.doubt_about(secret)):
            yield "an earlier file that cannot be read may have defined it already"
        if after and after.copy_of and keys:
            yield f"its data is that of {after.copy_of}, which was not read"
        recreates = step.action is Action.RECREATE or change.hold is Hold.IMMUTABLE
        if recreates and keys.possibly_changed and not (keys.added or keys.changed or keys.removed):
            yield "whether its data really changes cannot be told"
        hashed = (it.secret for it in self.after.warnings if it.code is Code.HASH_UNKNOWN)
        if after and keys and secret.name in hashed:
            yield "its name ends in a hash: new data makes a new Secret, and the old one is pruned"

    def _of_encrypted_names(self) -> Iterator[Change]:
        unknown = NameChanges(possibly_changed=(ALL_KEYS,))
        for path in self._unread:
            reason = "this file has changed, and the names of its Secrets are encrypted"
            yield Change(SecretId("?", f"({path})"), Action.UPDATE, keys=unknown, reason=reason)
        reached = {path for layer in self._new.layering.layers for path in layer.contents.reached}
        for path in sorted(self._was_hidden.keys() - self._is_hidden.keys()):
            gone = Action.DELETE if self._policy.target.delete_secrets else Action.ORPHANED
            vague = path in reached or bool(self.after.problems)
            reason = (
                "the names of this file's Secrets were encrypted; any that no other file "
                "defines are pruned, unless a hold or `protect` stops that"
            )
            action = Action.UPDATE if vague else gone
            yield Change(SecretId("?", f"({path})"), action, keys=unknown, reason=reason)


def _wider_rules(old: OfflineDesired, new: OfflineDesired) -> Iterator[Problem]:
    before, after = old.layering.target, new.layering.target
    for is_turned_on, effect in (
        (
            after.delete_secrets and not before.delete_secrets,
            "prune.secrets becomes `delete`, so Secrets that are orphaned today will be deleted",
        ),
        (
            after.prune_unknown_keys and not before.prune_unknown_keys,
            "prune.keys becomes `unknown`, so live keys that git never had will be removed",
        ),
    ):
        if is_turned_on:
            yield Problem(None, f"{effect}; `reconcile --once --worktree .` lists them")
    if old.catalog.settings.name not in (new.catalog.settings.name, DEFAULT_OWNER):
        yield Problem(
            None, f"`name` changes, so each Secret that exists will be held as {Hold.OTHER_OWNER}"
        )


def _with_copies(offline: OfflineDesired, targets: Mapping[str, Target]) -> Desired:
    """Fills in copies with dummy values, which are equal if their sources are."""
    desired, cluster = offline.desired, offline.layering.target.name
    secrets = dict(desired.secrets)
    for secret, request in offline.copies.items():
        wanted, source = secrets.pop(secret), request
        if isinstance(source, Blocked) and (secret in offline.patterns or cluster not in targets):
            # A placeholder name proves nothing about `copy_sources`.
            template = wanted.steering.copy_from if isinstance(wanted, Wanted) else None
            if template and "{" in template:
                source = SecretAddress(*template.split("/"))
        if isinstance(source, Blocked):
            secrets[secret] = source
        elif source and isinstance(wanted, Wanted):
            choices = wanted.steering.copy_keys or ((ALL_KEYS, ALL_KEYS),)
            data = {key: SealedValue(f"{source}/{theirs}".encode()) for key, theirs in choices}
            secrets[secret] = replace(wanted, data={**data, **wanted.data}, copy_of=source)
    return replace(desired, secrets=secrets)


def _files_with_encrypted_names(offline: OfflineDesired | None) -> dict[str, str]:
    """Returns the blob of each file that was skipped because its names are encrypted."""
    if offline is None:
        return {}
    paths = coverage.files_with_encrypted_names(layer.contents for layer in offline.layering.layers)
    entries = offline.catalog.snapshot.entries
    return {path: entries[path].blob for path in paths if path in entries}


def _key_group(
    offline: OfflineDesired, texts: Ciphertexts, secret: SecretId, key: str
) -> KeyGroup | None:
    wanted = offline.desired.secrets.get(secret)
    if not isinstance(wanted, Wanted) or key not in wanted.data:
        return None
    chain = in_force(offline.layering.place(secret.name).chains[secret.namespace])
    source = [part.definition for part in chain if key in part.definition.data][-1]
    return texts.key_group(source.file_of(key), wanted.data[key])


def _same(before: Wanted | Blocked | None, after: Wanted | Blocked | None) -> bool:
    return isinstance(before, Wanted) and same_content(before, after)


def _has_known_type(wanted: Wanted) -> bool:
    if wanted.type is None:
        return not wanted.copy_of and not wanted.steering.metadata_only
    return not isinstance(wanted.type, Ciphertext)


def _metadata(names: NameChanges, old: Mapping[str, str], new: Mapping[str, str]) -> NameChanges:
    unsure = tuple(
        name
        for name in names.changed
        if isinstance(old.get(name), Ciphertext) or isinstance(new.get(name), Ciphertext)
    )
    changed = tuple(name for name in names.changed if name not in unsure)
    return replace(names, changed=changed, possibly_changed=unsure)
