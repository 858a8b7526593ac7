"""Finds what is new in a report: writes, and holds, failures or outages that started or ended."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from reconciler.model.change import NEEDS_ATTENTION, WRITES, Action, Change
from reconciler.model.errors import Problem
from reconciler.model.identity import SecretId
from reconciler.model.report import ClusterReport, ClusterState
from reconciler.model.rollout import WaveReport


class Kind(StrEnum):
    WRITTEN = "written"
    STARTED = "started"
    ENDED = "ended"


@dataclass(frozen=True, slots=True)
class Transition:
    """About a Secret if `change` is set, else a cluster if `cluster` is set, else a problem."""

    kind: Kind
    word: str  # An action, `unreachable` or `problem`.
    cluster: str | None = None
    revision: str | None = None
    change: Change | None = None
    reason: str | None = None
    wave: WaveReport | None = None  # If set, it is about this wave.


def writes_in(report: ClusterReport) -> Iterator[Transition]:
    for change in (it.written or it for it in report.secrets):
        if change.action in WRITES or (change.restarts and change.action is Action.UNCHANGED):
            yield _about(Kind.WRITTEN, change, report)


class ClusterHistory:
    """Remembers one cluster's open holds and failures, so that each is announced once."""

    def __init__(self, *, applying: bool) -> None:
        # Without --apply, a pending change stays open, as a hold does.
        self._lasting = NEEDS_ATTENTION if applying else NEEDS_ATTENTION | WRITES
        self._applying = applying
        self._open: dict[SecretId, Change] = {}
        self._unreachable = False

    def update(self, report: ClusterReport) -> list[Transition]:
        transitions = list(writes_in(report)) if self._applying else []
        if self._unreachable != (report.state is ClusterState.UNREACHABLE):
            self._unreachable = not self._unreachable
            kind = Kind.STARTED if self._unreachable else Kind.ENDED
            transitions.append(
                Transition(kind, "unreachable", report.name, report.revision, reason=report.reason)
            )
        if report.state is not ClusterState.OK:
            return transitions
        before = self._open
        self._open = now = {it.id: it for it in report.secrets if it.action in self._lasting}
        transitions += (_about(Kind.ENDED, it, report) for it in _not_in(before, now))
        transitions += (_about(Kind.STARTED, it, report) for it in _not_in(now, before))
        return transitions


def problem_transitions(ended: Iterable[Problem], started: Iterable[Problem]) -> list[Transition]:
    return [
        *(Transition(Kind.ENDED, "problem", reason=str(it)) for it in ended),
        *(Transition(Kind.STARTED, "problem", reason=str(it)) for it in started),
    ]


def _about(kind: Kind, change: Change, report: ClusterReport) -> Transition:
    reason = None if kind is Kind.ENDED else change.reason
    return Transition(kind, change.action.value, report.name, report.revision, change, reason)


def _not_in(these: dict[SecretId, Change], those: dict[SecretId, Change]) -> Iterator[Change]:
    for secret, change in these.items():
        other = those.get(secret)
        if not other or (other.action, other.hold) != (change.action, change.hold):
            yield change
