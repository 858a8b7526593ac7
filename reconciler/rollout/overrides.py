"""What a person can do to a rollout: promote, pin and unpin. These are pure, like the gate."""

from dataclasses import replace

from reconciler.model.errors import ReconcilerError
from reconciler.report.wording import short
from reconciler.rollout.gate import Gate, Obstacle
from reconciler.rollout.state import RolloutState, WaveRecord
from reconciler.rollout.waves import Wave


def promote(gate: Gate, state: RolloutState, wave: Wave, commit: str | None) -> RolloutState:
    """Moves a commit into a wave. Without `commit`, only one that has passed the wave before."""
    record, offer = state.of(wave.name), gate.offer(state, wave)
    if record.pinned:
        raise ReconcilerError(f"the wave {wave.name} is pinned; unpin it first, or pin it again")
    before = gate.strategy.before(wave)
    commit = commit or _awaiting_approval(gate, state, wave)
    if offer and not wave.approval and gate.commits.precedes(commit, offer):
        raise ReconcilerError(
            f"the wave {wave.name} would move on from {short(commit)} to {short(offer)} at once; "
            "to hold it at an older commit, use `reconcile rollout pin`"
        )
    # As when a command is copied from an old notification.
    if record.revision and gate.commits.precedes(commit, record.revision) and not record.unpinned:
        raise ReconcilerError(
            f"the wave {wave.name} is already at the newer commit {short(record.revision)}; "
            "to take it back, use `reconcile rollout pin`"
        )
    if before and _has_failed_at(gate, earlier := state.of(before.name), commit):
        state = state.with_wave(before.name, _accepting(earlier, commit))
    if _has_failed_at(gate, record, commit) and not gate.strategy.after(wave):
        record = _accepting(record, commit)
    elif record.revision != commit or record.failure or record.unpinned:
        record = gate.take(wave, replace(record, candidates=()), commit)
    rejected = tuple(it for it in record.rejected if it != commit)
    return state.with_wave(wave.name, replace(record, approved=commit, rejected=rejected))


def pin(gate: Gate, state: RolloutState, wave: Wave, commit: str) -> RolloutState:
    """Holds a wave at a commit. Meanwhile it passes nothing on, so later waves stay too."""
    old = state.of(wave.name)
    # After a rollback, the commit that it undid is no place for a revert to return to.
    good = commit if gate.commits.precedes(commit, old.good) else old.good
    pinned = WaveRecord(commit, good, approved=old.approved, pinned=True, rejected=old.rejected)
    return state.with_wave(wave.name, replace(pinned, clusters=wave.clusters))


def unpin(state: RolloutState, wave: Wave) -> RolloutState:
    if not (record := state.of(wave.name)).pinned:
        return state
    return state.with_wave(wave.name, replace(record, pinned=False, unpinned=True))


def _awaiting_approval(gate: Gate, state: RolloutState, wave: Wave) -> str:
    record, offer = state.of(wave.name), gate.offer(state, wave)
    before = gate.strategy.before(wave)
    latest = state.of(before.name).revision if before else offer
    if offer in record.rejected:
        raise ReconcilerError(
            f"commit {short(offer)} was reverted in the wave {wave.name}; to try it again, name it"
        )
    if offer and gate.obstacle(wave, record, offer) is Obstacle.REPLACED:
        raise ReconcilerError(
            f"commit {short(offer)} has passed the wave before {wave.name}, but a newer commit has "
            f"replaced one of its values; wait for {short(gate.commits.head)}, or name a commit"
        )
    is_new = offer != record.revision and not gate.commits.precedes(offer or "", record.revision)
    if offer and (is_new or offer == latest == record.revision):
        return offer
    example = f", such as {short(latest)}" if latest else ""
    raise ReconcilerError(
        f"no new commit has passed the wave before {wave.name}; wait for one, "
        f"or skip that gate by naming a commit{example}"
    )


def _has_failed_at(gate: Gate, record: WaveRecord, commit: str) -> bool:
    halted = record.failure is not None and not record.failure.reverted
    return record.revision == commit and (halted or any(map(gate.is_overdue, record.candidates)))


def _accepting(record: WaveRecord, commit: str) -> WaveRecord:
    return replace(record, good=commit, passed=commit, candidates=(), failure=None)
