"""The last plan for a cluster, kept so that the next pass replans only what changed."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from reconciler.model.identity import SecretId
from reconciler.model.observed import Live
from reconciler.model.wanted import Blocked, Wanted
from reconciler.plan.step import Step


@dataclass(frozen=True, slots=True, repr=False)
class Plan:
    """A Secret is settled if it is `unchanged` by its definition and its live object alone."""

    steps: Mapping[SecretId, Step] = field(default_factory=dict)  # In order.
    unsettled: tuple[SecretId, ...] = ()  # In order. Those that we ignore have no step.
    wanted: Mapping[SecretId, Wanted | Blocked] = field(default_factory=dict)
    live: Mapping[SecretId, Live] = field(default_factory=dict)

    def in_doubt(
        self, wanted: Mapping[SecretId, Wanted | Blocked], live: Mapping[SecretId, Live]
    ) -> set[SecretId]:
        """Returns the Secrets that must be replanned for these inputs."""
        # This compares pointers: see `model.equality`.
        differences = (self.wanted.items() ^ wanted.items(), self.live.items() ^ live.items())
        return {secret for each in differences for secret, _ in each}.union(self.unsettled)
