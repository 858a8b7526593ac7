"""Makes a rollback outlast the rollout state, by noting it in the records of the Secrets.

Without that, a deleted ConfigMap or an edited config would bring back the value that was undone.
"""

from collections.abc import Iterator
from dataclasses import replace

from reconciler.model.change import Hold
from reconciler.model.observed import Live
from reconciler.model.write import Write
from reconciler.plan.policy import Objection, Policy


def rolled_back_to(live: Live | None) -> str | None:
    """Any owner's record counts, because the config's `name` may have changed."""
    return (
        live.record.rolled_back_to if live and live.record and live.record.id == live.id else None
    )


def noting(write: Write, live: Live | None, policy: Policy, *, sets_data: bool) -> Write:
    commit = rolled_back_to(live)
    if policy.rollbacks and (commit or sets_data):
        commit = policy.rollbacks.current
    assert write.record
    return replace(write, record=replace(write.record, rolled_back_to=commit)) if commit else write


def to_lost_rollback(live: Live, policy: Policy) -> Iterator[Objection]:
    commit, known = rolled_back_to(live), policy.rollbacks
    if commit and known and not known.current and commit not in known.ended:
        reason = (
            f"a pin or revert took it back to commit {commit[:12]}, "
            "and the rollout state that said so is lost or no longer used"
        )
        remedy = (
            "Restore `rollout` and `name` in the config, or pin its wave again. "
            "If git now has the right values, lift the hold."
        )
        yield Objection(Hold.ROLLOUT, reason, remedy, subject=reason)
