"""The waves of a rollout, in the words that text, Markdown, JSON and the page share."""

from collections.abc import Callable
from typing import Any

from reconciler.model.rollout import RolloutReport, WaveReport, WaveState
from reconciler.report.wording import count, short, some


def rollout_to_document(rollout: RolloutReport) -> dict[str, Any]:
    return {"waves": [_wave_to_document(wave) for wave in rollout.waves]}


def standing(wave: WaveReport, base: str | None = None, quote: Callable[[str], str] = str) -> str:
    """Returns a wave's clusters, state and commit. A diff, which has a `base`, knows no state."""
    clusters = some([quote(name) for name in wave.clusters], 5) or "no cluster"
    commit = f" at commit {quote(short(wave.revision))}" if wave.revision else ""
    return f"({clusters})" if base else f"({clusters}): {wave.state}{commit}"


def upcoming(wave: WaveReport, base: str | None, quote: Callable[[str], str] = str) -> str:
    if not wave.upcoming:
        return "the change does not reach it" if base else ""
    names = some([quote(name) for name in wave.upcoming], 5)
    secrets = count(len(wave.upcoming), "Secret")
    if wave.state is WaveState.PINNED:
        return f"the pin keeps the change from {secrets} here: {names}"
    return f"the change will reach {secrets} here: {names}"


def _wave_to_document(wave: WaveReport) -> dict[str, Any]:
    return {
        "name": wave.name,
        "revision": wave.revision,
        "state": wave.state.value,
        "reason": wave.reason,
        "clusters": list(wave.clusters),
        "commands": [{"purpose": it.purpose, "command": it.command} for it in wave.commands],
        "needs_approval": wave.needs_approval,
        **({"upcoming": list(wave.upcoming)} if wave.upcoming else {}),
    }
