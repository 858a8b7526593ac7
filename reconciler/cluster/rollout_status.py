"""Judges a Deployment, StatefulSet or DaemonSet by the rules of `kubectl rollout status`.

Importing this module loads the kubernetes library, which is slow. Import it only where needed.
"""

from typing import NamedTuple, TypeVar

from kubernetes.client import V1DaemonSet, V1Deployment, V1StatefulSet

from reconciler.model.usage import Consumer, HealthState

T = TypeVar("T")


class RolloutStatus(NamedTuple):
    state: HealthState
    reason: str = ""  # Continues a sentence about the workload. If healthy: why no Pod is new.


_DONE = RolloutStatus(HealthState.HEALTHY)
_NO_PODS = RolloutStatus(HealthState.HEALTHY, "has no Pods")
_ON_DELETE = RolloutStatus(HealthState.HEALTHY, "keeps its Pods until they are deleted (OnDelete)")


def rollout_status(workload: Consumer) -> RolloutStatus:
    manifest = dict(workload.manifest or {})
    if manifest["status"].get("observedGeneration", 0) < manifest["metadata"]["generation"]:
        return _waiting("waits for its controller to see the latest change")
    kind = workload.title.partition("/")[0]
    if kind == "Deployment":
        return _deployment(_present(V1Deployment.from_dict(manifest)))
    if kind == "StatefulSet":
        return _stateful_set(_present(V1StatefulSet.from_dict(manifest)))
    return _daemon_set(_present(V1DaemonSet.from_dict(manifest)))


def _deployment(deployment: V1Deployment) -> RolloutStatus:
    spec, status = _present(deployment.spec), _present(deployment.status)
    wanted, updated = spec.replicas or 0, status.updated_replicas or 0
    available, old = status.available_replicas or 0, (status.replicas or 0) - updated
    reasons = [it.reason for it in status.conditions or () if it.type == "Progressing"]
    # Until `Recreate` has made a new Pod, the condition may be left from the rollout before.
    recreating = spec.strategy and spec.strategy.type == "Recreate" and not updated
    if "ProgressDeadlineExceeded" in reasons and not recreating:
        return RolloutStatus(HealthState.FAILED, "exceeded its progress deadline")
    if updated < wanted:
        paused = "is paused, and " if spec.paused else ""
        return _waiting(f"{paused}has updated {updated} of {wanted} Pods")
    if old > 0:
        return _waiting(f"still has {old} of its old Pods")
    if available < updated:
        return _waiting(f"has {available} of {updated} updated Pods available")
    return _DONE if wanted else _NO_PODS


def _stateful_set(stateful_set: V1StatefulSet) -> RolloutStatus:
    spec, status = _present(stateful_set.spec), _present(stateful_set.status)
    wanted, updated = spec.replicas or 0, status.updated_replicas or 0
    if (ready := status.ready_replicas or 0) < wanted:
        return _waiting(f"has {ready} of {wanted} Pods ready")
    if not wanted:
        return _waiting(f"still has {updated} Pods to delete") if updated else _NO_PODS
    assert spec.update_strategy
    if spec.update_strategy.type == "OnDelete":
        return _DONE if updated >= wanted else _ON_DELETE
    if rolling := spec.update_strategy.rolling_update:
        if updated < (due := wanted - (rolling.partition or 0)):
            return _waiting(f"has updated {updated} of {due} Pods")
        return _DONE if updated else _DONE._replace(reason="has no Pod above its partition")
    if status.update_revision != status.current_revision:
        return _waiting(f"has updated {updated} of {wanted} Pods")
    return _DONE


def _daemon_set(daemon_set: V1DaemonSet) -> RolloutStatus:
    strategy, status = _present(daemon_set.spec).update_strategy, _present(daemon_set.status)
    wanted, updated = status.desired_number_scheduled, status.updated_number_scheduled or 0
    if updated < wanted and not (strategy and strategy.type == "OnDelete"):
        return _waiting(f"has updated {updated} of {wanted} Pods")
    if (available := status.number_available or 0) < wanted:
        return _waiting(f"has {available} of {wanted} Pods available")
    if updated < wanted:
        return _ON_DELETE
    return _DONE if wanted else _NO_PODS


def _waiting(reason: str) -> RolloutStatus:
    return RolloutStatus(HealthState.PROGRESSING, reason)


def _present(part: T | None) -> T:
    """The models make optional what the server always sends."""
    assert part is not None
    return part
