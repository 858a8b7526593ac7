"""What the operator allows in one pass, and which holds that lifts."""

import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from reconciler.model.change import LIFTABLE, Action, Hold
from reconciler.model.identity import SecretId
from reconciler.model.observed import Live
from reconciler.model.rollout import Rollbacks
from reconciler.model.scope import EVERYWHERE, Scope
from reconciler.model.target import Target
from reconciler.model.wanted import Blocked, Departure, Diversion
from reconciler.plan.approvals import Approval, approving, hold_id
from reconciler.plan.step import Step


class Edit(NamedTuple):
    """A change to the live Secret that a report suggests as a kubectl command."""

    purpose: str  # With {} for the Secret and its cluster.
    arguments: tuple[str, ...]
    verb: str = "annotate"


class Objection(NamedTuple):
    hold: Hold
    reason: str
    remedy: str
    firm: bool = False  # This one cannot be lifted, even if its kind of hold can.
    annotate: str | None = None  # The argument of `kubectl annotate` that clears it.
    edit: Edit | None = None  # Like `annotate`, with a label of its own.
    subject: str = ""  # What else lifting it would harm. An approval is tied to that too.
    scope: Scope = EVERYWHERE  # Of a hold on many deletions: the namespaces that it reaches.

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
    skips_rollout: bool = False  # The source is not the commit that the cluster's wave is at.
    granted: frozenset[str] | None = None  # If set, `allowed` lifts only the holds with these ids.
    # Given a missing layer and a Secret's name: whether its file was deleted, and not moved.
    was_emptied: Callable[[str, str], bool] = lambda *_: False
    # How a Secret left this layer, or with "", all of them. None: history does not show it.
    departure: Callable[[SecretId, str], Departure | None] = lambda *_: None
    held: Mapping[str, int] = field(default_factory=dict)  # See `plan.held_groups`.
    # Whether the cluster's wave is at an older commit, and the newest one defines this Secret.
    is_in_newest: Callable[[SecretId], bool] = lambda _: False
    rollbacks: Rollbacks | None = None  # None: the rollout state was not consulted.
    has_newer_values: Callable[..., bool] = lambda *_: False  # See `definitions.newer_values`.
    # Given a Secret and a layer that no longer supplies it: why not, if it still defines it.
    diversion: Callable[[Live, str], Diversion | None] = lambda *_: None
    # Whether a missing layer was renamed in both git and the config.
    was_renamed: Callable[[str], bool] = lambda _: False

    def judge(self, step: Step, objections: Iterable[Objection]) -> Step:
        """Returns the step as it is, or as `held`. A hold that cannot be lifted is shown first."""
        if not (objections := list(dict.fromkeys(objections))):
            return step
        approval = Approval.of(step.live)
        in_force: dict[Objection, str] = {}
        for objection in objections:
            hold, each = (
                objection.hold,
                hold_id(self.target.name, step, objection.hold, objection.subject),
            )
            if objection.liftable and approval and approval.lifts(each, self.revision):
                step = replace(step, approved=step.approved | {each})
            elif not (objection.liftable and self._allows(hold, each)):
                in_force[objection] = each
            elif not in_force:  # A run without --allow would have shown it.
                step = replace(step, allowed=step.allowed | {(hold, each)})
        return self._held(step, in_force, approval) if in_force else step

    def annotate(self, secret: SecretId, *arguments: str) -> str:
        return self._kubectl(secret, Edit("", arguments))

    def _allows(self, hold: Hold, each: str) -> bool:
        return hold in self.allowed and (self.granted is None or each in self.granted)

    def _held(
        self, step: Step, in_force: Mapping[Objection, str], approval: Approval | None
    ) -> Step:
        first = min(in_force, key=lambda it: it.liftable)
        reason, ids, void = first.reason, frozenset[tuple[Hold, str]](), None
        edit = first.edit or (Edit("To release {}", (first.annotate,)) if first.annotate else None)
        if first.liftable:
            # One command lifts all objections of this kind, so all are shown.
            shown = [it for it in in_force if it.hold is first.hold]
            reason = "; ".join(dict.fromkeys(it.reason for it in shown))
            ids = step.allowed | {(first.hold, in_force[it]) for it in shown}
            if self.revision:
                lifted = approving(
                    [*step.approved, *map(in_force.__getitem__, shown)], self.revision
                )
                edit = Edit(f"To lift {first.hold} for {{}} only", ("--overwrite", *lifted))
            if approval and not step.approved:
                void = approval.why_void(self.revision)
                reason += f"; its approval is void, because {void}"
        secret, edits = step.change.id, [edit] if edit and step.live else []
        change = replace(
            step.change,
            action=Action.HELD,
            hold=first.hold,
            reason=reason,
            remedy=first.remedy,
            commands=tuple(self._kubectl(secret, it) for it in edits),
            command_labels=tuple(
                it.purpose.format(f"{secret} on {self.target.name}") for it in edits
            ),
            hold_ids=ids,
        )
        return replace(
            step, change=change, void_approval=void, holds=frozenset(it.hold for it in in_force)
        )

    def _kubectl(self, secret: SecretId, edit: Edit) -> str:
        where = ("-n", secret.namespace, edit.verb, "secret", secret.name)
        return shlex.join([*self.kubectl, *where, *edit.arguments])
