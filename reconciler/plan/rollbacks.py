"""Keeps values safe from a rollout state that is lost or out of date.

A rollback is noted in the records of its Secrets, so the value that it undid does not come back.
"""

from collections.abc import Iterator
from dataclasses import replace

from reconciler.model.change import Hold
from reconciler.model.identity import SecretId
from reconciler.model.marks import SUSPEND
from reconciler.model.observed import Live, Observed, Part
from reconciler.model.wanted import Desired, Wanted
from reconciler.model.write import Write
from reconciler.plan.ownership import is_set
from reconciler.plan.policy import Objection, Policy


def rolled_back_to(live: Live | None) -> str | None:
    """Any owner's record counts, because the config's `name` may have changed."""
    return (
        live.record.rolled_back_to if live and live.record and live.record.id == live.id else None
    )


def noting(write: Write, live: Live | None, policy: Policy, *, sets_data: bool) -> Write:
    commit = rolled_back_to(live)
    is_suspended = live and is_set(live, SUSPEND)  # A change of its record alone would be held.
    if policy.rollbacks and (sets_data or (commit and not is_suspended)):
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


def to_unasked_rollback(
    live: Live, desired: Desired, observed: Observed, policy: Policy
) -> Iterator[Objection]:
    """The state is behind the clusters after a restore, or a time without `rollout`."""
    known = policy.rollbacks
    if not known or known.current or rolled_back_to(live):
        return
    for it in filter(None, map(observed.secrets.get, _with_sources(live.id, desired))):
        # An edit by hand takes the key from our field manager, and is undone as usual.
        ours = [pair for pair in it.digests.items() if Part("data", pair[0]) in it.applied]
        if policy.has_newer_values(it.id, ours, known.is_moving):
            reason = f"an earlier run gave {it.id} the values of a newer commit than its wave's"
            remedy = "Wait for its wave, or promote that commit. To go back, pin the wave."
            yield Objection(Hold.ROLLOUT, reason, remedy)
            return


def _with_sources(secret: SecretId, desired: Desired) -> list[SecretId]:
    """Adds the Secrets that its values are derived from."""
    found = [secret]
    for each in found:
        if isinstance(wanted := desired.secrets.get(each), Wanted):
            sources = {it for value in wanted.templates.values() for it in value.sources_for(each)}
            found += sorted(sources.difference(found))
    return found
