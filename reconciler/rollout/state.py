"""The stored state of a rollout. It holds commit ids, names and times, and no value or digest.

Every later release must read every version that a release has written.
"""

import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any, TypeVar

VERSION = 1
MAX_ENDED = 50

T = TypeVar("T")

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_YEAR_9999 = 253_370_764_800


class NewerState(Exception):
    """The state was written in a format that this release does not know."""


class Verdict(StrEnum):
    """What a cluster shows of a commit, from the least to the most decisive."""

    UNCHANGED = "unchanged"  # The commit changes no data there.
    HEALTHY = "healthy"
    RESTARTING = "restarting"  # A workload rolls for another Secret, which a later commit changed.
    UNWRITTEN = "unwritten"
    UNREACHABLE = "unreachable"
    UNKNOWN = "unknown"  # A file, a Secret or the workloads cannot be read.
    REFUSED = "refused"  # A write is held, or has failed.
    PROGRESSING = "progressing"
    FAILED = "failed"
    REPLACED = "replaced"  # A later commit has changed one of its values.


@dataclass(frozen=True, slots=True)
class Candidate:
    """A commit whose values are on a wave, and which has not passed it yet."""

    commit: str
    verdict: Verdict = Verdict.UNWRITTEN
    reason: str = ""
    # Both in Unix seconds. The first starts `timeout`, and the second `soak`.
    unhealthy_since: float | None = None
    healthy_since: float | None = None


@dataclass(frozen=True, slots=True)
class Failure:
    commit: str
    verdict: Verdict
    reason: str
    reverted: bool = False


@dataclass(frozen=True, slots=True)
class WaveRecord:
    revision: str | None = None  # What its clusters are reconciled to.
    good: str | None = None  # What candidates are compared with, and what a revert returns to.
    passed: str | None = None  # What the next wave may take.
    approved: str | None = None  # What a person last promoted into it.
    pinned: bool = False
    unpinned: bool = False  # It is still at the commit of a pin that has been removed.
    candidates: tuple[Candidate, ...] = ()  # Oldest first.
    failure: Failure | None = None
    rejected: tuple[str, ...] = ()  # Commits that were reverted, and are not tried again.
    clusters: tuple[str, ...] = ()  # Those that it had when it was last advanced, or pinned.

    @property
    def rolled_back_to(self) -> str | None:
        return self.revision if self.pinned or (self.failure and self.failure.reverted) else None


@dataclass(frozen=True, slots=True)
class RolloutState:
    waves: Mapping[str, WaveRecord] = field(default_factory=dict)
    ended: tuple[str, ...] = ()  # As in `Rollbacks`.
    ahead: Mapping[str, str] = field(default_factory=dict)  # See `clusters_ahead`.

    def of(self, wave: str) -> WaveRecord:
        return self.waves.get(wave, WaveRecord())

    def with_wave(self, wave: str, record: WaveRecord) -> "RolloutState":
        ended, before = self.ended, self.of(wave)
        # The `unpin` of an earlier release does not add to `ended`.
        old = before.revision if before.unpinned else before.rolled_back_to
        if old and old != record.rolled_back_to and not (before.unpinned and old in ended):
            ended = (*(it for it in ended if it != old), old)[-MAX_ENDED:]
        return replace(self, waves={**self.waves, wave: record}, ended=ended)

    def commits(self) -> frozenset[str]:
        """Returns the commits whose files may have to be read."""
        found: set[str | None] = set(self.ahead.values())
        for it in self.waves.values():
            found |= {it.revision, it.good, it.passed, it.failure.commit if it.failure else None}
            found.update(candidate.commit for candidate in it.candidates)
        return frozenset(filter(None, found))

    def dump(self) -> str:
        fields = {key: it for key, it in asdict(self).items() if it or key == "waves"}
        return json.dumps({"version": VERSION, **fields}, indent=1)

    @classmethod
    def parse(cls, text: str) -> "RolloutState | None":
        """Returns None if any part is damaged."""
        try:
            fields = json.loads(text)
            if _typed(int, fields["version"]) > VERSION:
                raise NewerState
            return cls(
                {name: _record(it) for name, it in fields["waves"].items()},
                tuple(map(_commit, _typed(list, fields.get("ended", [])))),
                {name: _commit(it) for name, it in fields.get("ahead", {}).items()},
            )
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
            return None


def _record(fields: Any) -> WaveRecord:
    return WaveRecord(
        revision=_optional(_commit, fields["revision"]),
        good=_optional(_commit, fields["good"]),
        passed=_optional(_commit, fields["passed"]),
        approved=_optional(_commit, fields["approved"]),
        pinned=_typed(bool, fields["pinned"]),
        unpinned=_typed(bool, fields["unpinned"]),
        candidates=tuple(map(_candidate, _typed(list, fields["candidates"]))),
        failure=_optional(_failure, fields["failure"]),
        rejected=tuple(map(_commit, _typed(list, fields["rejected"]))),
        clusters=tuple(_typed(str, it) for it in _typed(list, fields["clusters"])),
    )


def _candidate(fields: Any) -> Candidate:
    return Candidate(
        _commit(fields["commit"]),
        Verdict(fields["verdict"]),
        _typed(str, fields["reason"]),
        _optional(_time, fields["unhealthy_since"]),
        _optional(_time, fields["healthy_since"]),
    )


def _failure(fields: Any) -> Failure:
    reason, reverted = _typed(str, fields["reason"]), _typed(bool, fields["reverted"])
    return Failure(_commit(fields["commit"]), Verdict(fields["verdict"]), reason, reverted)


def _optional(parse: Callable[[Any], T], given: object) -> T | None:
    return None if given is None else parse(given)


def _typed(kind: type[T], given: object) -> T:
    if not isinstance(given, kind):
        raise TypeError
    return given


def _commit(given: object) -> str:
    if not _COMMIT.fullmatch(text := _typed(str, given)):
        raise ValueError
    return text


def _time(given: float) -> float:
    if not (math.isfinite(given) and 0 <= given < _YEAR_9999 / 2):
        raise ValueError
    return given
