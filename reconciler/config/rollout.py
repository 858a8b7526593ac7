"""Settings for rolling a commit out in waves."""

from collections import Counter
from typing import Annotated, Literal

from pydantic import Field, WrapValidator, field_validator

from reconciler.config.fields import (
    ClusterName,
    Duration,
    LabelSelector,
    NamespaceName,
    OwnerName,
    Section,
)

REST = "rest"  # The wave of the clusters that no other selects.

_DurationOrZero = Annotated[
    Duration, WrapValidator(lambda it, parse: 0.0 if str(it) in ("0", "0s", "0m") else parse(it))
]


class RolloutStateSettings(Section):
    cluster: ClusterName
    """The cluster, from `clusters`, that holds the ConfigMap."""
    namespace: NamespaceName
    """The namespace of the ConfigMap."""


class WaveSettings(Section):
    name: OwnerName
    """The wave's name."""
    clusters: LabelSelector
    """A label selector. A cluster is in the first wave that selects it."""
    soak: _DurationOrZero = 0
    """How long a commit must stay healthy here before the next wave gets it."""
    approval: bool = False
    """If true, each commit waits for `reconcile rollout promote` to enter this wave."""
    max_unreachable: Annotated[int, Field(ge=0, strict=True)] = 0
    """How many of its clusters may be unreachable or paused without stopping a commit."""


class RolloutSettings(Section):
    state: RolloutStateSettings | None = None
    """Where the rollout's ConfigMap is stored. Default: beside the Leases."""
    waves: tuple[WaveSettings, ...] = ()
    """The waves, in order. All other clusters form a last wave, named `rest`."""
    timeout: Duration = Field(default="10m", validate_default=True)
    """How long a wave may take to become healthy."""
    on_failure: Literal["halt", "revert"] = "halt"
    """`revert` also returns a failed wave to its last good commit."""

    @field_validator("waves")
    @classmethod
    def _unique_names(cls, waves: tuple[WaveSettings, ...]) -> tuple[WaveSettings, ...]:
        for name, count in Counter(wave.name for wave in waves).items():
            if name == REST:
                raise ValueError(f"the name {REST} is that of the unselected clusters; rename it")
            if count > 1:
                raise ValueError(f"the name {name} is used twice; rename one")
        return waves
