"""Merges one Secret's definitions, from several layers, into the wanted Secret."""

from collections.abc import Sequence
from dataclasses import fields, replace
from itertools import pairwise

from reconciler.definitions.placement import LayeredDefinition
from reconciler.definitions.validate import checked
from reconciler.model.errors import Code, Unreadable
from reconciler.model.scope import EVERYWHERE
from reconciler.model.wanted import NO_STEERING, Steering, Template, Wanted


class _Duplicate(Unreadable):
    code = Code.DUPLICATE


def in_force(chain: Sequence[LayeredDefinition]) -> Sequence[LayeredDefinition]:
    """Returns the definitions that count: those from the last `replace` on."""
    replacing = (i for i, part in enumerate(chain) if part.definition.placement.replaces)
    return chain[max(replacing, default=0) :]


def combine(chain: Sequence[LayeredDefinition]) -> Wanted:
    """Returns the merged Secret. Raises `Unreadable` if the result is not a valid Secret."""
    for earlier, later in pairwise(chain):
        if earlier.depth == later.depth:
            raise _Duplicate(
                f"it is also defined in {earlier.definition.file}, in the same layer; "
                "remove one, or move it to a later layer"
            )
    first, *rest = map(_as_wanted, in_force(chain))
    wanted = first
    for later_wanted in rest:
        wanted = _merged(wanted, later_wanted)
    steering = wanted.steering
    if steering.copy_keys and not steering.copy_from:
        raise Unreadable("copy-keys needs copy-from; add it, or remove copy-keys")
    if steering.metadata_only and steering.copy_from:
        raise Unreadable("metadata-only and copy-from exclude each other; keep one of them")
    if steering.metadata_only and wanted.data:
        warning = "its values are not applied, because it is metadata-only; remove them"
        wanted = replace(wanted, data={}, templates={}, warning=warning)
    return checked(wanted)


def _as_wanted(part: LayeredDefinition) -> Wanted:
    definition = part.definition
    if definition.steering.copy_from and definition.data:
        raise Unreadable(
            "it has both copy-from and values; remove one, or put the values in a later layer"
        )
    steering, sources = definition.steering, definition.steering.substitute_from
    if part.confines_copies and (steering.copy_from or steering.copy_keys):
        steering = replace(steering, copy_scope=part.scope)
    return Wanted(
        type=definition.type,
        data=definition.data,
        labels=definition.labels,
        annotations=definition.annotations,
        layers=(part.layer,),
        immutable=definition.immutable,
        owners=definition.owners,
        steering=steering,
        scope=part.scope,
        objects=definition.objects,
        templates=dict.fromkeys(definition.data, Template(sources, definition.file, part.scope))
        if sources
        else {},
    )


def _merged(earlier: Wanted, later: Wanted) -> Wanted:
    copies = later.steering.copy_from is not None
    kept = {key: it for key, it in earlier.templates.items() if key not in later.data}
    return Wanted(
        type=later.type or (None if copies else earlier.type),
        data={} if copies else {**earlier.data, **later.data},
        labels={**earlier.labels, **later.labels},
        annotations={**earlier.annotations, **later.annotations},
        layers=earlier.layers + later.layers,
        immutable=earlier.immutable if later.immutable is None else later.immutable,
        owners=tuple({owner.id: owner for owner in earlier.owners + later.owners}.values()),
        steering=_merged_steering(earlier.steering, later.steering),
        objects=later.objects or earlier.objects,
        scope=earlier.scope if later.scope == EVERYWHERE else later.scope,
        templates={} if copies else {**kept, **later.templates},
    )


def _merged_steering(earlier: Steering, later: Steering) -> Steering:
    if later is NO_STEERING:
        return earlier
    chosen = {field.name: getattr(later, field.name) for field in fields(Steering)}
    return replace(earlier, **{name: it for name, it in chosen.items() if it is not None})
