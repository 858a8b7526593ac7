"""The holds that concern one Secret, each with its reason and remedy."""

from collections.abc import Collection, Iterator

from reconciler.model.change import Hold, NameChanges
from reconciler.model.identity import SecretId
from reconciler.model.marks import PREFIX, PROTECT, SUSPEND
from reconciler.model.observed import Live
from reconciler.model.record import Record
from reconciler.model.wanted import Desired, Wanted
from reconciler.plan.held_groups import key_of, to_unknown_history
from reconciler.plan.ownership import Rivals, is_on, is_set, protections
from reconciler.plan.policy import Edit, Objection, Policy

NEWER_RECORD = Objection(
    Hold.UNREADABLE,
    "its record was written by a newer release of secret-reconciler",
    "Upgrade secret-reconciler.",
)


def to_wrong_cluster(recorded: str | None, policy: Policy) -> Iterator[Objection]:
    """`recorded` is the other cluster that all our records here name, if there is one."""
    if recorded:
        yield wrong_cluster(recorded, policy)


def to_any_deletion(desired: Desired) -> Iterator[Objection]:
    if desired.broken:
        yield Objection.unreadable(desired.broken)


def to_any_write(
    secret: SecretId, live: Live | None, policy: Policy, recorded: str | None = None
) -> Iterator[Objection]:
    yield from to_wrong_cluster(recorded, policy)
    if live and is_set(live, SUSPEND):
        kind = "annotation" if is_on(live.annotations, SUSPEND) else "label"
        remedy = f"Commit any edit that you want to keep, then remove the {kind}."
        purpose = "To end the suspension of {}, and let git overwrite or delete it"
        edit = _removal(purpose, live, SUSPEND)
        yield Objection(Hold.SUSPENDED, f"it has the {kind} {SUSPEND}", remedy, edit=edit)
    if writer := policy.contested.get(secret):
        reason = f"{writer} has undone our change more than five times in a minute"
        remedy = (
            f"Stop that writer, or let it own the data with {PREFIX}metadata-only. "
            "We retry later; suspend the Secret to stop the retries."
        )
        edit = Edit("To suspend {}, which stops the retries", ("--overwrite", f"{SUSPEND}=true"))
        yield Objection(Hold.CONTESTED, reason, remedy, edit=edit)
    if policy.stale_source:
        remedy = "Pull first, so that old values do not overwrite newer ones."
        yield Objection(Hold.STALE_SOURCE, policy.stale_source, remedy)
    if policy.skips_rollout:
        reason = "a working tree or --ref would skip the waves and pins of `rollout`"
        remedy = "Push the change, or use `reconcile rollout pin`. A daemon undoes an unpushed one."
        yield Objection(Hold.ROLLOUT, reason, remedy)


def _removal(purpose: str, live: Live, guard: str) -> Edit:
    return Edit(purpose, (f"{guard}-",), "annotate" if is_on(live.annotations, guard) else "label")


def wrong_cluster(recorded: str, policy: Policy) -> Objection:
    return Objection(
        Hold.WRONG_CLUSTER,
        f"the records on our Secrets name the cluster {recorded}, not {policy.target.name}",
        f"Check the kube context. After a rename or a restore, add {recorded} to `previous_names`.",
    )


def to_rivals(rivals: Rivals, *, is_followed: bool = False) -> Iterator[Objection]:
    if rivals.names:
        reason = f"it is managed by {' and '.join(rivals.names)}"
        remedy = "Make the other tool stop managing it without deleting it, then lift the hold."
        if is_followed and {"Flux", "Argo CD"}.issuperset(rivals.names):
            remedy = (
                f"Hand it over with the {PREFIX}take-over patch of docs/reference/migrating.md, "
                "in the build that delivers it. If you only lift the hold, that tool takes it back."
            )
        yield Objection(Hold.OTHER_OWNER, reason, remedy, subject=reason)


def to_lost_layers(
    record: Record | None, wanted: Wanted | None, desired: Desired, policy: Policy
) -> Iterator[Objection]:
    if not record:
        return

    def is_intended(layer: str) -> bool:
        if not wanted:
            return policy.was_emptied(layer, record.id.name)
        # Unless a new layer defines it, it would get the values of those that remain.
        return not set(record.layers).issuperset(wanted.layers) and policy.was_renamed(layer)

    lost = [it for it in record.layers if it not in desired.layers and not is_intended(it)]
    if lost:
        reason = f"its layer {', '.join(lost)} has vanished or no longer selects this cluster"
        remedy = "Restore the folder or the selector, or lift the hold if this is intended."
        yield Objection(Hold.LOST_LAYER, reason, remedy, subject=reason)
        return
    left = desired.layers.intersection(record.layers).difference(wanted.layers if wanted else ())
    back, others = [], []
    for layer in sorted(left):
        if key_of(record.id, layer) in policy.held:
            back.append(layer)
        elif found := policy.departure(record.id, layer):
            if found.with_layer and (wanted or found.moved_to):
                back.append(layer)
            elif found.moved_to and (wanted or not found.is_set_aside):
                others.append(_moved_out(layer, found.moved_to))
            elif found.renamed and wanted:
                remedy = "Give it one name and namespace in all layers, or lift the hold."
                others.append(
                    Objection(Hold.LOST_LAYER, found.renamed, remedy, subject=found.renamed)
                )
            elif found.error:
                hold = Hold.LOST_LAYER if wanted else Hold.DELETION_LIMIT
                others.append(to_unknown_history(hold, found.error))
    if back:
        reason = f"its layer {', '.join(back)} had vanished, and is back without it"
        remedy = "Restore its file in that layer, or lift the hold if this is intended."
        yield Objection(Hold.LOST_LAYER, reason, remedy, subject=reason)
    else:
        yield from others


def _moved_out(layer: str, path: str) -> Objection:
    reason = f"its file has moved from {layer} to {path}, which is in no layer"
    remedy = (
        "Move it into a layer, and list it in the kustomization if there is one. "
        "If it is meant to go, delete the file or lift the hold."
    )
    return Objection(Hold.LOST_LAYER, reason, remedy, subject=reason)


def to_changed_follow(record: Record | None, desired: Desired) -> Iterator[Objection]:
    """With and without `follow`, one folder gives different Secrets and values."""
    if record and desired.layers.issuperset(record.layers):
        is_followed = not desired.followed_layers.isdisjoint(record.layers)
        if is_followed != bool(record.objects):
            change = "gained" if is_followed else "lost"
            reason = f"its layer {', '.join(record.layers)} has {change} `follow`"
            remedy = "Undo that in the config, or lift the hold if this is intended."
            yield Objection(Hold.LOST_LAYER, reason, remedy, subject=reason)


def to_emptied_source(wanted: Wanted, keys: NameChanges) -> Iterator[Objection]:
    """A source that is made anew, or by a script that failed, is often empty for a while."""
    if (copied := wanted.copied) is None:
        return
    blank = [key for key in keys.changed if key in copied and not wanted.data[key]]
    if blank or (keys.removed and not any(copied.values())):
        lacks = f"an empty value for {', '.join(blank)}" if blank else "no values"
        reason = f"its source {wanted.copy_of} has {lacks}"
        remedy = "Restore the source, or lift the hold if it is meant to be empty."
        yield Objection(Hold.INCOMPLETE, reason, remedy, subject=reason)


def to_destroying(keys: Collection[str]) -> Iterator[Objection]:
    if keys:
        reason = f"keys that git never declared would be destroyed: {', '.join(sorted(keys))}"
        yield Objection(Hold.FOREIGN_KEYS, reason, "Save them elsewhere, then lift the hold.")


def to_recreating(cause: str, live: Live, *, protected: bool, allowed: bool) -> Iterator[Objection]:
    """`protected` and `allowed` come from the definition's annotations."""
    need = f"{cause}, which requires a delete and a create"
    marks = protections(live)
    if protected or marks:
        places = "git and from the live Secret" if protected else "the live Secret"
        remedy = f"Use a new name, or remove {' and '.join(marks or [PROTECT])} from {places}."
        purpose = "To stop protecting {}, so that it may be recreated or deleted"
        yield Objection(
            Hold.IMMUTABLE,
            f"{need}, but it is protected",
            remedy,
            firm=True,
            edit=_removal(purpose, live, PROTECT) if marks == [PROTECT] and not protected else None,
        )
    elif live.finalizers:
        reason = f"{need}, but it has the finalizer {', '.join(live.finalizers)}"
        remedy = "Use a new name, or have the finalizer's controller remove it."
        yield Objection(Hold.IMMUTABLE, reason, remedy, firm=True)
    elif not allowed:
        remedy = f'Annotate its definition with {PREFIX}recreate: "true", or lift the hold.'
        yield Objection(Hold.IMMUTABLE, need, remedy)
