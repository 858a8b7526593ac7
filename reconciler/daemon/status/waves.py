"""Finds the waves that have failed, recovered or begun to wait for a person."""

from collections.abc import Iterator, Mapping

from reconciler.daemon.status.transitions import Kind, Transition
from reconciler.model.rollout import RolloutReport, WaveReport, WaveState

_Events = Mapping[tuple[str, str, object], WaveReport]


def wave_transitions(before: RolloutReport | None, now: RolloutReport | None) -> list[Transition]:
    old, new = _open_events(before), _open_events(now)
    ongoing = {key[:2] for key in new}
    ended = (
        Transition(Kind.ENDED, word, revision=it.revision, wave=it)
        for (name, word, _), it in old.items()
        if (name, word) not in ongoing
    )
    started = (
        Transition(Kind.STARTED, key[1], revision=it.revision, reason=it.reason, wave=it)
        for key, it in new.items()
        if key not in old
    )
    return [*ended, *started]


def _open_events(report: RolloutReport | None) -> _Events:
    """Keys each event by its commands too, so that it is announced again with a new commit."""
    waves = report.waves if report else ()
    return {(it.name, word, (it.revision, it.commands)): it for it in waves for word in _words(it)}


def _words(wave: WaveReport) -> Iterator[str]:
    if wave.has_failed or wave.state is WaveState.PINNED:
        yield f"wave-{wave.state}"
    if wave.needs_approval:
        yield "wave-needs-approval"
