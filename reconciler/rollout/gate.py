"""Decides which commit each wave is at. It is pure, like the planner.

No wave gets a value that the wave before it has not passed, unless a person pinned or promoted
it. That rests on two rules: a wave takes only the `passed` commit of the wave before it, and a
candidate passes only on evidence about all that differs between it and the wave's `good` commit.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from enum import Enum, auto

from reconciler.rollout.facts import Commits, Evidence, Question, overlap, worst
from reconciler.rollout.regrouping import clusters_ahead
from reconciler.rollout.state import Candidate, Failure, RolloutState, Verdict, WaveRecord
from reconciler.rollout.waves import Strategy, Wave

MAX_CANDIDATES = 8  # Each keeps a commit's files in memory.
MAX_REJECTED = 20

_UNHEALTHY = (Verdict.PROGRESSING, Verdict.RESTARTING)
_GOOD = (Verdict.UNCHANGED, Verdict.HEALTHY)


class Obstacle(Enum):
    """Why a wave does not take the commit that is on offer."""

    REJECTED = auto()
    OLDER = auto()
    REPLACED = auto()
    APPROVAL = auto()


class Gate:
    def __init__(self, strategy: Strategy, commits: Commits, now: float) -> None:
        self.strategy, self.commits, self.now = strategy, commits, now

    def advance(self, state: RolloutState, evidence: Mapping[Question, Evidence]) -> RolloutState:
        """Returns the next state. A question without evidence changes nothing."""
        names = {wave.name for wave in self.strategy.waves}
        # A pin outlasts the renaming of its wave.
        waves = {k: it for k, it in state.waves.items() if k in names or it.pinned}
        state = replace(
            state, waves=waves, ahead=clusters_ahead(self.strategy, self.commits, state)
        )
        # Pushes can come faster than a cluster answers. What it found good stays good for as long
        # as the candidate is kept, but a later commit may have fixed what it found bad.
        good = {_at_any_revision(k): it for k, it in evidence.items() if it.verdict in _GOOD}
        evidence = {**good, **evidence}
        for wave in self.strategy.waves:
            if wave.served and not (record := state.of(wave.name)).pinned:
                kept = tuple(it for it in record.candidates if self.commits.has(it.commit))
                record = self._follow(
                    wave, replace(record, candidates=kept), self.offer(state, wave)
                )
                record = self._judge(wave, record, evidence)
                if not (record.candidates and wave.clusters):  # Or judging it has done this.
                    record = replace(record, clusters=wave.clusters)
                state = state.with_wave(wave.name, record)
        return state

    def questions(self, state: RolloutState) -> list[Question]:
        """Returns what the clusters must be asked before `advance` can go further."""
        return [
            question
            for wave in self.strategy.waves
            if wave.served and self._is_judged(wave, record := state.of(wave.name))
            for candidate in record.candidates
            if self.commits.has(candidate.commit)
            for question in self._questions(wave, record, candidate)
        ]

    def deadlines(self, state: RolloutState) -> Iterator[float]:
        """Yields the times at which a soak or a timeout will end."""
        for wave in self.strategy.waves:
            for it in state.of(wave.name).candidates:
                spans = (it.healthy_since, wave.soak), (it.unhealthy_since, self.strategy.timeout)
                ends = (start + span for start, span in spans if start is not None)
                yield from (end for end in ends if end > self.now)

    def offer(self, state: RolloutState, wave: Wave) -> str | None:
        """Returns the commit that has passed every gate before this wave."""
        if (before := self.strategy.before(wave)) is None:
            return self.commits.head
        passed = state.of(before.name).passed
        return passed if self.commits.has(passed) else None

    def obstacle(self, wave: Wave, record: WaveRecord, offer: str) -> Obstacle | None:
        if offer in record.rejected or self._repeats_failure(wave, record, offer):
            return Obstacle.REJECTED
        # As after a promotion. Only a pin or a revert takes a wave back.
        if self.commits.precedes(offer, record.revision) and not record.unpinned:
            return Obstacle.OLDER
        if self._brings_replaced_value(wave, record, offer):
            return Obstacle.REPLACED
        if wave.approval and offer != record.approved and self._matters(wave, record, offer):
            return Obstacle.APPROVAL
        return None

    def take(self, wave: Wave, record: WaveRecord, commit: str) -> WaveRecord:
        """Moves a wave to a commit. The candidates whose values stay in place go on soaking."""
        base, earlier, new = self._base(record), list(record.candidates), Candidate(commit)
        if earlier and not self._may_change_data(wave, earlier[-1].commit, commit):
            new = replace(earlier.pop(), commit=commit)
        clusters = (*wave.clusters, *self.strategy.later_clusters(wave))
        kept = [
            it
            for it in earlier
            if self.commits.precedes(it.commit, commit)
            and not any(self._is_replaced(base, it.commit, commit, name) for name in clusters)
        ]
        # The oldest are kept, so that a stream of pushes cannot push each out before it passes.
        candidates = (*kept[: MAX_CANDIDATES - 1], new)
        return replace(record, revision=commit, candidates=candidates, failure=None, unpinned=False)

    def is_overdue(self, candidate: Candidate) -> bool:
        since = candidate.unhealthy_since
        return since is not None and self.now >= since + self.strategy.timeout

    def _follow(self, wave: Wave, record: WaveRecord, offer: str | None) -> WaveRecord:
        if offer is None:
            return record
        if offer != record.revision:
            return record if self.obstacle(wave, record, offer) else self.take(wave, record, offer)
        if record.failure and not record.failure.reverted:
            return record
        if record.passed != offer and all(it.commit != offer for it in record.candidates):
            return self.take(wave, record, offer)
        return replace(record, failure=None, unpinned=False)

    def _judge(
        self, wave: Wave, record: WaveRecord, evidence: Mapping[Question, Evidence]
    ) -> WaveRecord:
        if not wave.judged and record.candidates:
            return _passing(record, record.candidates[-1])
        if not self._is_judged(wave, record):
            return record
        if not set(wave.clusters) <= set(record.clusters):  # Nothing has soaked on a newcomer.
            fresh = tuple(Candidate(it.commit) for it in record.candidates)
            record = replace(record, candidates=fresh)
        record = replace(record, clusters=wave.clusters)
        candidates, ready = [], None
        for old in record.candidates:
            found = self._weigh(wave, record, old, evidence)
            if found and found.verdict is Verdict.REPLACED:
                continue
            candidate = self._updated(old, found) if found else old
            candidates.append(candidate)
            if found and self._has_failed(candidate):
                return self._failing(record, candidate)
            has_soaked = not wave.soak or self._soak_end(wave, old) is not None
            if found and found.verdict in (_GOOD if has_soaked else [Verdict.UNCHANGED]):
                ready = candidate
        record = replace(record, candidates=tuple(candidates))
        return _passing(record, ready) if ready else record

    def _weigh(
        self,
        wave: Wave,
        record: WaveRecord,
        candidate: Candidate,
        evidence: Mapping[Question, Evidence],
    ) -> Evidence | None:
        """Returns the wave's verdict on a candidate, or None while a cluster is yet to answer."""
        asked = self._questions(wave, record, candidate)
        answers = {
            it.cluster: answer
            for it in asked
            if (answer := evidence.get(it) or evidence.get(_at_any_revision(it)))
        }
        lost = [name for name, it in answers.items() if it.verdict is Verdict.UNREACHABLE]
        if len(lost) <= wave.max_unreachable and self._can_spare(wave, record, candidate, lost):
            found = worst(it for name, it in answers.items() if name not in lost)
        else:
            found = worst(answers.values())
        if found.verdict not in _GOOD:
            return found
        if not self.strategy.is_whole:
            reason = "a discovery has not succeeded, so the wave may have more clusters"
            return Evidence(Verdict.UNKNOWN, reason)
        return found if len(answers) == len(asked) else None

    def _can_spare(
        self, wave: Wave, record: WaveRecord, candidate: Candidate, lost: list[str]
    ) -> bool:
        """Whether the other clusters try each Secret of `lost` that later waves will get too."""
        if not lost:
            return True
        base = self._base(record)

        def names(clusters: Iterable[str]) -> set[str]:
            changes = (self.commits.changes(base, candidate.commit, it) for it in clusters)
            return {secret.name for it in changes for secret in it.data}

        reached = [name for name in wave.clusters if name not in lost]
        untried = names(lost) - names(reached)
        if any(self.commits.changes(base, candidate.commit, it).uncertain for it in lost):
            untried = names(self.strategy.later_clusters(wave)) - names(reached)
        return bool(reached) and untried.isdisjoint(names(self.strategy.later_clusters(wave)))

    def _updated(self, old: Candidate, found: Evidence) -> Candidate:
        new = replace(old, verdict=found.verdict, reason=found.reason)
        if found.verdict in _GOOD:
            since = self.now if old.healthy_since is None else old.healthy_since
            return replace(new, unhealthy_since=None, healthy_since=since)
        # Workloads get the whole timeout, however long an outage or a hold delayed the write.
        if old.unhealthy_since is None or _stage(old.verdict) != _stage(found.verdict):
            new = replace(new, unhealthy_since=self.now)
        return new if found.verdict is Verdict.RESTARTING else replace(new, healthy_since=None)

    def _has_failed(self, candidate: Candidate) -> bool:
        """What is merely overdue is reported as failed too, but may recover by itself."""
        final = (*_UNHEALTHY, Verdict.REFUSED) if self.strategy.reverts else _UNHEALTHY
        is_late = candidate.verdict in final and self.is_overdue(candidate)
        return is_late or candidate.verdict is Verdict.FAILED

    def _failing(self, record: WaveRecord, candidate: Candidate) -> WaveRecord:
        reason = candidate.reason
        if candidate.verdict is not Verdict.FAILED:
            reason = f"it did not become healthy within rollout.timeout: {reason}"
        # The workload also uses a Secret that a later commit changed, so either may be the cause.
        blamed = record.revision if candidate.verdict is Verdict.RESTARTING else None
        base = self._base(record)
        failure = Failure(blamed or candidate.commit, candidate.verdict, reason)
        if not (self.strategy.reverts and base):
            return replace(record, candidates=(), failure=failure)
        bad = [it.commit for it in record.candidates]
        rejected = dict.fromkeys([*record.rejected, *bad[bad.index(candidate.commit) :]])
        return replace(
            record,
            revision=base,
            candidates=(),
            failure=replace(failure, reverted=True),
            rejected=tuple(rejected)[-MAX_REJECTED:],
        )

    def _questions(self, wave: Wave, record: WaveRecord, candidate: Candidate) -> list[Question]:
        assert record.revision
        base, soak_end = self._base(record), self._soak_end(wave, candidate)
        return [
            Question(name, base, candidate.commit, record.revision, soak_end)
            for name in wave.clusters
            if self.commits.changes(base, candidate.commit, name).may_change_data
        ]

    def _soak_end(self, wave: Wave, candidate: Candidate) -> float | None:
        since = candidate.healthy_since
        is_over = wave.soak and since is not None and self.now >= since + wave.soak
        return (since or 0) + wave.soak if is_over else None

    def _is_judged(self, wave: Wave, record: WaveRecord) -> bool:
        has_work = bool(wave.clusters and record.candidates)
        return wave.judged and has_work and self.commits.has(record.revision)

    def _base(self, record: WaveRecord) -> str | None:
        return record.good if self.commits.has(record.good) else None

    def _may_change_data(self, wave: Wave, old: str, new: str) -> bool:
        return any(self.commits.changes(old, new, it).may_change_data for it in wave.clusters)

    def _is_replaced(self, base: str | None, commit: str, newer: str, cluster: str) -> bool:
        later = self.commits.changes(commit, newer, cluster).data
        return bool(later) and overlap(self.commits.changes(base, commit, cluster).data, later)

    def _brings_replaced_value(self, wave: Wave, record: WaveRecord, offer: str) -> bool:
        """A correction may still be several waves behind the value that it corrects."""
        head, now = self.commits.head, record.revision
        if offer == head or self.commits.precedes(offer, now):
            return False
        base = now if self.commits.has(now) else None
        changes = self.commits.changes
        return any(
            self._is_replaced(base, offer, head, it)
            # As for a process that lacks the key.
            or (changes(base, offer, it).hidden and changes(offer, head, it).hidden)
            for it in wave.clusters
        )

    def _repeats_failure(self, wave: Wave, record: WaveRecord, offer: str) -> bool:
        """Whether `offer` keeps all the Secrets of a commit that made a workload unhealthy."""
        failure, base = record.failure, self._base(record)
        if not (failure and failure.reverted and base and self.commits.has(failure.commit)):
            return False
        suspects = [self.commits.changes(base, failure.commit, it).data for it in wave.clusters]
        edits = [self.commits.changes(failure.commit, offer, it) for it in wave.clusters]
        # A file that git alone cannot read may hold the fix.
        may_fix = any(
            edit.hidden or overlap(secrets, edit.secrets)
            for secrets, edit in zip(suspects, edits, strict=True)
        )
        return failure.verdict is not Verdict.REFUSED and any(suspects) and not may_fix

    def _matters(self, wave: Wave, record: WaveRecord, offer: str) -> bool:
        """Whether there is anything to approve, for this wave or for those that follow it."""
        if not self.commits.has(record.revision) or record.unpinned:
            return True
        clusters = (*wave.clusters, *self.strategy.later_clusters(wave))
        changes = (self.commits.changes(record.revision, offer, it) for it in clusters)
        return not self.strategy.is_whole or any(it.secrets or it.uncertain for it in changes)


def _at_any_revision(question: Question) -> Question:
    return question._replace(revision="")


def _passing(record: WaveRecord, candidate: Candidate) -> WaveRecord:
    later = record.candidates[record.candidates.index(candidate) + 1 :]
    return replace(record, good=candidate.commit, passed=candidate.commit, candidates=later)


def _stage(verdict: Verdict) -> int:
    return 2 if verdict in _UNHEALTHY else int(verdict is Verdict.REFUSED)
