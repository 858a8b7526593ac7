"""Divides a fleet into its waves."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from reconciler.config.rollout import REST, RolloutSettings
from reconciler.model.errors import Problem
from reconciler.model.rollout import RolloutReport, WaveReport, WaveState
from reconciler.model.target import Target


@dataclass(frozen=True, slots=True)
class Wave:
    name: str
    clusters: tuple[str, ...]
    soak: float = 0
    approval: bool = False
    max_unreachable: int = 0
    judged: bool = True  # False: nothing depends on its health, so every commit passes at once.
    served: bool = True  # False: this process writes none of its clusters, and leaves it alone.


@dataclass(frozen=True, slots=True)
class Strategy:
    waves: tuple[Wave, ...]  # The last is `rest`, even when that is empty.
    timeout: float = 600
    reverts: bool = False
    is_whole: bool = True  # False: a discovery failed, so a wave may have more clusters.

    @property
    def shown(self) -> tuple[Wave, ...]:
        return tuple(it for it in self.waves if it.clusters or it.name != REST)

    def problems(self) -> Iterator[Problem]:
        for wave in self.shown:
            if self.is_whole and not wave.clusters:
                message = (
                    f"rollout.waves: the wave {wave.name} selects no cluster, so no commit passes "
                    "it; correct its `clusters`, or remove it"
                )
                yield Problem(None, message)

    def waiting(self, reason: str) -> RolloutReport:
        """Returns the report for when the stored state is not known."""
        waves = (
            WaveReport(it.name, None, WaveState.WAITING, reason, it.clusters) for it in self.shown
        )
        return RolloutReport(tuple(waves))

    def before(self, wave: Wave) -> Wave | None:
        index = self.waves.index(wave)
        return self.waves[index - 1] if index else None

    def after(self, wave: Wave) -> Wave | None:
        """Returns the next wave that has a cluster."""
        return next((it for it in self.waves[self.waves.index(wave) + 1 :] if it.clusters), None)

    def later_clusters(self, wave: Wave) -> tuple[str, ...]:
        later = self.waves[self.waves.index(wave) + 1 :]
        return tuple(name for it in later for name in it.clusters)


def strategy_for(
    settings: RolloutSettings,
    targets: Mapping[str, Target],
    chosen: Collection[str],
    *,
    is_whole: bool = True,
) -> Strategy:
    """`chosen` are the clusters that this process writes, with its replicas."""
    left, waves, reverts = sorted(targets), [], settings.on_failure == "revert"

    def is_served(clusters: Collection[str]) -> bool:
        return not clusters or not set(chosen).isdisjoint(clusters)

    for it in settings.waves:
        own = {name for name in left if it.clusters.matches(targets[name].labels)}
        left = [name for name in left if name not in own]
        gate = it.soak, it.approval, it.max_unreachable
        waves.append(Wave(it.name, tuple(sorted(own)), *gate, served=is_served(own)))
    judged = bool(left and (settings.waves or reverts))
    waves.append(Wave(REST, tuple(left), judged=judged, served=is_served(left)))
    return Strategy(tuple(waves), settings.timeout, reverts, is_whole)
