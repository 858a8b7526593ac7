"""The three-way difference of one Secret: git, the live object, and the record between them."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase

from reconciler.model.change import NO_CHANGES, Action, Change, NameChanges
from reconciler.model.identity import OwnerReference, SecretId
from reconciler.model.marks import (
    APPROVE,
    APPROVE_HOLDS,
    LAST_APPLIED,
    OWNER_LABEL,
    PROTECT,
    RESTART_TOKEN,
)
from reconciler.model.observed import Live, Part
from reconciler.model.record import Record
from reconciler.model.wanted import OPAQUE, SERVICE_ACCOUNT_TOKEN, Wanted
from reconciler.model.write import Write
from reconciler.plan.ownership import own_record
from reconciler.plan.policy import Policy
from reconciler.plan.step import Step

TOKEN_CONTROLLER_KEYS = frozenset({"ca.crt", "namespace", "token"})


def prunes_unknown(chosen: bool | None, policy: Policy) -> bool:
    return policy.target.prune_unknown_keys if chosen is None else chosen


def controller_keys(live: Live) -> frozenset[str]:
    """The keys that Kubernetes itself writes, and writes again. They are never foreign."""
    return TOKEN_CONTROLLER_KEYS if live.type == SERVICE_ACCOUNT_TOKEN else frozenset()


def is_kept(key: str, globs: Iterable[str] | None) -> bool:
    return any(fnmatchcase(key, glob) for glob in globs or ())


def declaration(
    secret: SecretId, wanted: Wanted, owners: tuple[OwnerReference, ...], policy: Policy
) -> Write:
    steering, full = wanted.steering, not wanted.steering.metadata_only
    record = Record(
        owner=policy.owner,
        cluster=policy.target.name,
        id=secret,
        metadata_only=not full,
        layers=wanted.layers,
        keys=tuple(sorted(wanted.data)),
        labels=tuple(sorted(wanted.labels)),
        annotations=tuple(sorted(wanted.annotations)),
        owners=tuple(sorted(owner.id for owner in owners)),
        immutable=full and bool(wanted.immutable),
        prune_unknown_keys=steering.prune_unknown_keys,
        keep_keys=steering.keep_keys or (),
        objects=wanted.objects,
    )
    return Write(
        record=record,
        type=(wanted.type or OPAQUE) if full else None,
        immutable=wanted.immutable if full else None,
        data=wanted.data,
        labels={**wanted.labels, OWNER_LABEL: policy.owner},
        annotations={**wanted.annotations, PROTECT: "true"}
        if steering.protect
        else wanted.annotations,
        owners=owners,
    )


def without_data(write: Write, live: Live, policy: Policy) -> Write:
    """The write to a create-only Secret that exists. The record keeps the keys that git gave it."""
    assert write.record
    record = own_record(live, policy.owner)
    keys = live.digests.keys() & {*write.record.keys, *(record.keys if record else ())}
    return replace(
        write,
        record=replace(write.record, keys=tuple(sorted(keys))),
        type=write.type and live.type,
        immutable=live.immutable or None,
        data={},
    )


def creation(secret: SecretId, wanted: Wanted, write: Write) -> Step:
    change = Change(
        secret,
        Action.CREATE,
        keys=_added(wanted.data),
        labels=_added(wanted.labels),
        annotations=_added(write.annotations),
        owners=_added([str(owner.id) for owner in wanted.owners]),
        expires=wanted.expires,
    )
    # Workloads may still run on the values of a Secret that was deleted.
    restarts = bool(wanted.steering.restart and wanted.data)
    return Step(change, wanted, None, write, starts_restart=restarts)


def difference(
    wanted: Wanted, live: Live, write: Write, marks: frozenset[Part], policy: Policy
) -> Step:
    """Returns an `update` or `unchanged` step. It removes `marks`, which other tools set."""
    record = own_record(live, policy.owner)
    full = not wanted.steering.metadata_only
    dropped_labels = {*(record.labels if record else ()), *_named(marks, "labels")}
    dropped_annotations = {*(record.annotations if record else ()), *_named(marks, "annotations")}
    dropped_annotations.update(_spent_approval(live))
    if full:
        dropped_annotations.add(LAST_APPLIED)
    if not wanted.steering.restart:
        dropped_annotations.add(RESTART_TOKEN)
    elif token := live.annotations.get(RESTART_TOKEN):
        write = replace(write, annotations={**write.annotations, RESTART_TOKEN: token})
    has_data = full and not wanted.steering.create_only
    keys = _key_changes(wanted, live, record, policy) if has_data else NO_CHANGES
    # An adoption always adds the owner label, so the report leaves it out.
    labels = _compare(write.labels if record else wanted.labels, live.labels, dropped_labels)
    annotations = _compare(write.annotations, live.annotations, dropped_annotations)
    owners, doomed_owners = _owner_changes(write.owners, live, record, marks)
    freezes = bool(write.immutable and not live.immutable)
    differs = bool(keys or labels or annotations or owners or freezes)
    reason = "it becomes immutable" if freezes else None
    if record and not differs and record != write.record:
        reason = "only its record changes"
    change = Change(
        live.id,
        Action.UPDATE if differs or record != write.record else Action.UNCHANGED,
        adopted=record is None,
        reason=reason,
        keys=keys,
        labels=labels,
        annotations=annotations,
        owners=owners,
        writers=_writers(live, keys, record),
        expires=wanted.expires,
    )
    if change.action is Action.UNCHANGED:
        return Step(change, wanted, live)
    doomed = doomed_parts(change) | doomed_owners
    restarts = bool(wanted.steering.restart and keys)
    return Step(change, wanted, live, replace(write, doomed=doomed), starts_restart=restarts)


def letting_go(live: Live, record: Record, *, with_metadata: bool) -> Step:
    """Returns an update that removes our marks, and optionally the metadata that git declared."""
    labels, annotations = {OWNER_LABEL}, {RESTART_TOKEN, *_spent_approval(live)}
    if with_metadata:
        labels.update(record.labels)
        annotations.update(record.annotations)
    owners, doomed_owners = _owner_changes((), live, record if with_metadata else None, frozenset())
    change = Change(
        live.id,
        Action.UPDATE,
        reason="it is no longer managed; its data stays",
        labels=_compare({}, live.labels, labels),
        annotations=_compare({}, live.annotations, annotations),
        owners=owners,
    )
    return Step(change, None, live, Write(None, doomed_parts(change) | doomed_owners))


def _spent_approval(live: Live) -> tuple[str, ...]:
    """A printed approval outlasts commits. Left in place, it could lift a later, similar hold."""
    return (APPROVE, APPROVE_HOLDS) if APPROVE_HOLDS in live.annotations else ()


def doomed_parts(change: Change) -> frozenset[Part]:
    sections = {"data": change.keys, "labels": change.labels, "annotations": change.annotations}
    return frozenset(Part(section, name) for section, it in sections.items() for name in it.removed)


def _key_changes(wanted: Wanted, live: Live, record: Record | None, policy: Policy) -> NameChanges:
    steering = wanted.steering
    digests = {key: value.digest for key, value in wanted.data.items()}
    if digests == live.digests:
        return NO_CHANGES
    dropped = set(record.keys if record else ())
    spared = controller_keys(live)
    if prunes_unknown(steering.prune_unknown_keys, policy):
        dropped.update(
            key for key in live.digests.keys() - spared if not is_kept(key, steering.keep_keys)
        )
    foreign = live.digests.keys() - digests.keys() - dropped - spared
    return replace(_compare(digests, live.digests, dropped), foreign=tuple(sorted(foreign)))


def _compare(
    wanted: Mapping[str, object], live: Mapping[str, object], dropped: Collection[str]
) -> NameChanges:
    added = [name for name in wanted if name not in live]
    changed = [name for name in wanted if name in live and live[name] != wanted[name]]
    removed = [name for name in dropped if name in live and name not in wanted]
    if not (added or changed or removed):
        return NO_CHANGES
    return NameChanges(tuple(sorted(added)), tuple(sorted(changed)), tuple(sorted(removed)))


def _owner_changes(
    wanted: tuple[OwnerReference, ...], live: Live, record: Record | None, marks: frozenset[Part]
) -> tuple[NameChanges, frozenset[Part]]:
    if not wanted and not live.owners:
        return NO_CHANGES, frozenset()
    wanted_ids = {owner.id for owner in wanted}
    ours = wanted_ids.union(record.owners if record else ())
    doomed = [
        owner
        for owner in live.owners
        if owner.uid not in {it.uid for it in wanted}
        and (owner.id in ours or owner.uid in _named(marks, "ownerReferences"))
    ]
    present = {owner.id for owner in live.owners}

    def names(
        owners: Iterable[OwnerReference], test: Callable[[OwnerReference], bool]
    ) -> tuple[str, ...]:
        return tuple(sorted({str(owner.id) for owner in owners if test(owner)}))

    stale = [*doomed, *(owner for owner in wanted if owner not in live.owners)]
    changes = NameChanges(
        added=names(wanted, lambda it: it.id not in present),
        changed=names(stale, lambda it: it.id in present and it.id in wanted_ids),
        removed=names(doomed, lambda it: it.id not in wanted_ids),
    )
    return changes, frozenset(Part("ownerReferences", owner.uid) for owner in doomed)


def _writers(live: Live, keys: NameChanges, record: Record | None) -> tuple[tuple[str, str], ...]:
    undeclared = [
        key for key in keys.foreign + keys.removed if not record or key not in record.keys
    ]
    found = ((key, live.writer_of(Part("data", key))) for key in sorted(undeclared))
    return tuple((key, writer) for key, writer in found if writer)


def _added(names: Collection[str]) -> NameChanges:
    return NameChanges(added=tuple(sorted(names))) if names else NO_CHANGES


def _named(parts: Iterable[Part], section: str) -> set[str]:
    return {part.name for part in parts if part.section == section}
