"""What the operator allows in one pass, and which holds that lifts."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from reconciler.model.change import LIFTABLE, Action, Hold
from reconciler.model.identity import SecretId
from reconciler.model.marks import APPROVE
from reconciler.model.observed import Live
from reconciler.model.target import Target
from reconciler.model.wanted import Blocked
from reconciler.plan.step import Step

_SHORTEST_COMMIT = 7


class Objection(NamedTuple):
    hold: Hold
    reason: str
    remedy: str
    firm: bool = False  # This one cannot be lifted, even if its kind of hold can.
    annotate: str | None = None  # The argument of `kubectl annotate` that clears it.

    @classmethod
    def unreadable(cls, blocked: Blocked) -> "Objection":
        return cls(Hold.UNREADABLE, blocked.reason, blocked.remedy)

    @property
    def liftable(self) -> bool:
        return self.hold in LIFTABLE and not self.firm


@dataclass(frozen=True, slots=True)
class Policy:
    owner: str
    target: Target
    revision: str | None = None
    allowed: frozenset[Hold] = frozenset()
    create_namespaces: bool = False
    releasing: bool = False  # `reconcile release`: the empty desired state is intended.
    stale_source: str | None = None
    contested: Mapping[SecretId, str] = field(default_factory=dict)  # With the other writer.
    # The first words of the commands that we suggest for lifting holds.
    rerun: tuple[str, ...] = ("reconcile", "--once", "--apply")
    kubectl: tuple[str, ...] = ("kubectl",)

    def judge(self, step: Step, objections: Iterable[Objection]) -> Step:
        """Returns the step as it is, or as `held`. A hold that cannot be lifted is shown first."""
        in_force = [it for it in objections if not self._lifts(it, step.live)]
        if not in_force:
            return step
        objection = min(in_force, key=lambda it: it.liftable)
        change = replace(
            step.change,
            action=Action.HELD,
            hold=objection.hold,
            reason=objection.reason,
            remedy=objection.remedy,
            commands=self._commands(objection, step),
        )
        return replace(step, change=change)

    def annotate(self, secret: SecretId, *arguments: str) -> str:
        return shlex.join(
            [*self.kubectl, "-n", secret.namespace, "annotate", "secret", secret.name, *arguments]
        )

    def _lifts(self, objection: Objection, live: Live | None) -> bool:
        approval = live.annotations.get(APPROVE, "").strip().lower() if live else ""
        approved = len(approval) >= _SHORTEST_COMMIT and (self.revision or "").startswith(approval)
        return objection.liftable and (objection.hold in self.allowed or approved)

    def _commands(self, objection: Objection, step: Step) -> tuple[str, ...]:
        secret = step.change.id
        if objection.annotate and step.live:
            return (self.annotate(secret, objection.annotate),)
        if not objection.liftable:
            return ()
        holds = [
            word for hold in sorted({*self.allowed, objection.hold}) for word in ("--allow", hold)
        ]
        rerun = shlex.join([*self.rerun, "--cluster", self.target.name, *holds])
        if step.live and self.revision:
            return rerun, self.annotate(secret, "--overwrite", f"{APPROVE}={self.revision}")
        return (rerun,)
