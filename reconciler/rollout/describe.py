"""Says where each wave stands, and which commands move it. The stored state is enough for that."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from reconciler.model.errors import Problem
from reconciler.model.rollout import RolloutReport, Stop, WaveCommand, WaveReport, WaveState
from reconciler.report.wording import short, timestamp
from reconciler.rollout.gate import Gate, Obstacle
from reconciler.rollout.state import RolloutState, Verdict, WaveRecord
from reconciler.rollout.waves import Wave


@dataclass(frozen=True)
class Description:
    gate: Gate
    state: RolloutState
    flags: Sequence[str] = ()  # For the commands, such as --config FILE.

    def report(self) -> RolloutReport:
        return RolloutReport(tuple(map(self._wave, self.gate.strategy.shown)))

    def problems(self) -> Iterator[Problem]:
        yield from self.gate.strategy.problems()
        for wave in self.gate.strategy.shown:
            record = self.state.of(wave.name)
            if record.pinned and not self.gate.commits.has(record.revision):
                message = f"the wave {wave.name} is not reconciled: {self._gone(record)}"
                yield Problem(None, f"{message}; pin it to another commit, or unpin it")
            unknown = (it for it in record.candidates if it.verdict is Verdict.UNKNOWN)
            if candidate := next(unknown, None):
                yield Problem(None, f"the wave {wave.name} cannot be judged: {candidate.reason}")
        for name, clusters in self.left_behind_pins().items():
            command = self._command("", "unpin", Wave(name, ())).command
            message = (
                f"the wave {name} is pinned, but no longer has {', '.join(clusters)}, which is "
                f"left as it is; correct rollout.waves, pin its new wave, or run `{command}`"
            )
            yield Problem(None, message)

    def left_behind_pins(self) -> dict[str, list[str]]:
        """Returns, by pinned wave, the clusters that a new config or label took out of the pin."""
        waves = self.gate.strategy.waves
        free = {name for it in waves if not self.state.of(it.name).pinned for name in it.clusters}
        return {
            name: clusters
            for name, it in self.state.waves.items()
            if it.pinned and (clusters := sorted(free.intersection(it.clusters)))
        }

    def warnings(self) -> Iterator[Problem]:
        for wave in self.gate.strategy.shown:
            record = self.state.of(wave.name)
            if record.unpinned and (older := self._older_after_unpin(wave, record)):
                keep = self._command("", "pin", wave, record.revision).command
                message = (
                    f"the wave {wave.name} goes back to the older commit {short(older)}, because "
                    f"its pin was ahead of the earlier waves; to keep its values, run `{keep}`"
                )
                yield Problem(None, message)

    def _older_after_unpin(self, wave: Wave, record: WaveRecord) -> str | None:
        gate, free = self.gate, replace(record, pinned=False, unpinned=True)
        offer = gate.offer(self.state, wave)
        if offer and gate.commits.precedes(offer, record.revision):
            return None if gate.obstacle(wave, free, offer) else offer
        return None

    def _wave(self, wave: Wave) -> WaveReport:
        record = self.state.of(wave.name)
        report = WaveReport(wave.name, record.revision, WaveState.WAITING, clusters=wave.clusters)
        if not wave.clusters:
            return replace(report, reason="it selects no cluster")
        if record.pinned:
            older = self._older_after_unpin(wave, record)
            back = f"go back to commit {short(older)}, and " if older else ""
            command = self._command(f"To {back}follow new commits again", "unpin", wave)
            reason = self._gone(record) or "it stays at this commit until it is unpinned"
            return replace(report, state=WaveState.PINNED, reason=reason, commands=(command,))
        if (failure := record.failure) and failure.reverted:
            offer = self.gate.offer(self.state, wave) or failure.commit
            reason = f"commit {short(failure.commit)} was reverted: {failure.reason}"
            obstacle = self.gate.obstacle(wave, record, offer)
            if obstacle in (Obstacle.APPROVAL, Obstacle.REPLACED):
                approval = self._waiting(wave, record, report)
                reason = f"{reason}; {approval.reason}"
                return replace(approval, state=WaveState.REVERTED, reason=reason)
            if obstacle is Obstacle.REJECTED:
                report = replace(report, stop=Stop(record.revision, offer))
            if offer != failure.commit and obstacle is Obstacle.REJECTED:
                reason += f"; commit {short(offer)} is not tried, as it has the same values"
            command = self._command("To try it again", "promote", wave, offer)
            return replace(report, state=WaveState.REVERTED, reason=reason, commands=(command,))
        overdue = next(filter(self.gate.is_overdue, record.candidates), None)
        if failure and record.revision:  # A wave that is only overdue may recover by itself.
            report = replace(report, stop=Stop(record.good, record.revision))
        if failure or overdue:
            late = f"it did not pass within rollout.timeout: {overdue and overdue.reason}"
            reason, commands = failure.reason if failure else late, self._ways_out(wave, record)
            return replace(report, state=WaveState.FAILED, reason=reason, commands=(*commands,))
        report = self._waiting(wave, record, report)
        return self._in_progress(wave, record, report) if record.candidates else report

    def _in_progress(self, wave: Wave, record: WaveRecord, report: WaveReport) -> WaveReport:
        unready = [it for it in record.candidates if it.unhealthy_since or not it.healthy_since]
        if unready:
            state, reason = WaveState.ROLLING, unready[0].reason or "its Secrets are being written"
        else:
            newest = record.candidates[-1]
            end = datetime.fromtimestamp((newest.healthy_since or 0) + wave.soak, UTC)
            state, reason = WaveState.SOAKING, f"it is healthy, and soaks until {timestamp(end)}"
            reason += f"; {newest.reason}" if newest.reason else ""
        if report.needs_approval:
            reason += f"; {report.reason}"
        return replace(report, state=state, reason=reason)

    def _waiting(self, wave: Wave, record: WaveRecord, report: WaveReport) -> WaveReport:
        head, offer = self.gate.commits.head, self.gate.offer(self.state, wave)
        if record.revision == head:
            return replace(report, state=WaveState.CURRENT)
        before, is_new = self.gate.strategy.before(wave), offer != record.revision
        obstacle = self.gate.obstacle(wave, record, offer) if offer and is_new else None
        if offer and obstacle is Obstacle.APPROVAL:
            reason = f"commit {short(offer)} waits for approval"
            command = self._command("To approve it", "promote", wave, offer)
            report = replace(report, commands=(command,), needs_approval=True)
        elif offer and obstacle is Obstacle.REJECTED:
            reason = f"commit {short(offer)} was reverted here before, and is not tried again"
            command = self._command("To try it again", "promote", wave, offer)
            report = replace(report, commands=(command,))
        elif offer and obstacle is Obstacle.REPLACED:
            reason = (
                f"commit {short(offer)} is skipped, as {short(head)} has replaced a value of it"
            )
            command = self._command("To take it anyway", "promote", wave, offer)
            report = replace(report, commands=(command,))
        elif offer and is_new and not obstacle:
            reason = f"it takes commit {short(offer)} at the next apply"
        else:
            reason = f"commit {short(head)} has not passed the wave {before and before.name}"
        return replace(report, reason="; ".join(filter(None, [self._gone(record), reason])))

    def _ways_out(self, wave: Wave, record: WaveRecord) -> Iterator[WaveCommand]:
        following = self.gate.strategy.after(wave)
        is_open = not following or not self.state.of(following.name).pinned
        if is_open and self.gate.commits.has(record.revision):
            yield self._command("To go on", "promote", following or wave, record.revision)
        if self.gate.commits.has(record.good):
            yield self._command("To go back", "pin", wave, record.good)

    def _gone(self, record: WaveRecord) -> str | None:
        if not record.revision or self.gate.commits.has(record.revision):
            return None
        return (
            f"its commit {short(record.revision)} is not in the history of source.ref, "
            "or is not trusted"
        )

    def _command(self, purpose: str, verb: str, wave: Wave, commit: str | None = "") -> WaveCommand:
        words = ["reconcile", "rollout", verb, "--wave", wave.name, short(commit or ""), "--apply"]
        return WaveCommand(purpose, shlex.join(filter(None, [*words, *self.flags])))
