"""One write to one Secret, as the planner hands it to a cluster."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from reconciler.model.identity import OwnerReference
from reconciler.model.observed import Part
from reconciler.model.record import Record
from reconciler.model.value import Value


@dataclass(frozen=True, slots=True)
class Write:
    """The fields that we declare, and those to remove. The Secret's other fields are kept."""

    record: Record | None  # None: we stop managing the Secret, and declare nothing.
    doomed: frozenset[Part] = frozenset()
    type: str | None = None
    immutable: bool | None = None
    data: Mapping[str, Value] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    owners: tuple[OwnerReference, ...] = ()
