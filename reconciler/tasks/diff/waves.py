"""Says which waves of a rollout a diff will reach."""

from collections.abc import Mapping, Sequence

from reconciler.config.rollout import RolloutSettings
from reconciler.model.report import ClusterReport
from reconciler.model.rollout import RolloutReport, WaveReport, WaveState
from reconciler.model.target import Target
from reconciler.rollout.waves import strategy_for


def waves_reached(
    settings: RolloutSettings, targets: Mapping[str, Target], clusters: Sequence[ClusterReport]
) -> RolloutReport:
    """A diff reads no stored state, so every wave is still waiting for the change."""
    changes, waves = {it.name: it.secrets for it in clusters}, []
    for wave in strategy_for(settings, targets, targets).shown:
        secrets = sorted({change.id for name in wave.clusters for change in changes.get(name, ())})
        waves.append(
            WaveReport(
                wave.name,
                None,
                WaveState.WAITING,
                "the change needs approval to enter it" if wave.approval and secrets else None,
                wave.clusters,
                upcoming=tuple(map(str, secrets)),
            )
        )
    return RolloutReport(tuple(waves))
