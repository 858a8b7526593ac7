"""Tells whether the workloads that use some changed Secrets are healthy on the new values."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from reconciler.cluster.errors import ClusterError, explain
from reconciler.cluster.references import ROLLING_KINDS, restart_annotation
from reconciler.engine.cluster_state import ClusterCache
from reconciler.model.identity import SecretId
from reconciler.model.marks import RESTART_TOKEN
from reconciler.model.observed import Live
from reconciler.model.usage import Consumer, Health, HealthState, Usage

_SEVERITY = list(HealthState)


def workload_health(
    cache: ClusterCache,
    secrets: Collection[SecretId],
    restarted: Collection[SecretId] | None = None,
) -> Health:
    """Returns the worst health among the workloads of `secrets`. Errors give `unknown`.

    Call it once the Secrets are written. In the daemon, call it after each pass and before the
    watches are updated, for as long as the answer matters: that keeps the workloads watched.
    `restarted` are the Secrets that restart their workloads; by default, as the last pass saw it.
    """
    if not secrets:
        return Health()
    try:
        live, denied = cache.inventory.secrets()
    except ClusterError as error:
        return Health(HealthState.UNKNOWN, min(secrets), reason=explain(error))
    if restarted is None:
        steps = filter(None, map(cache.steps.get, secrets))
        restarted = {it.change.id for it in steps if it.wanted and it.wanted.steering.restart}
    usage = _read_after_writes(cache, secrets, live)
    usage = replace(usage, errors={**usage.errors, **{k: it.reason for k, it in denied.items()}})
    return worst(
        health
        for secret in sorted(secrets)
        for health in _of_secret(secret, live.get(secret), usage, secret in restarted)
    )


def worst(healths: Iterable[Health]) -> Health:
    """Returns the first of the worst, with the `untested` notes of all."""
    found = [Health(), *healths]
    untested = tuple(note for health in found for note in health.untested)
    return replace(max(found, key=lambda it: _SEVERITY.index(it.state)), untested=untested)


def _read_after_writes(
    cache: ClusterCache, secrets: Collection[SecretId], live: Mapping[SecretId, Live]
) -> Usage:
    """Lists the workloads once for each version of a Secret, and relies on watches after that.

    A Secret loses its restart token only after all its workloads are patched. So a list that is
    made after we saw it without a token has those patches, whichever process sent them.
    """
    for secret in secrets:
        version = live[secret].resource_version if secret in live else ""
        if cache.health_versions.get(secret) != version:
            cache.consumers.invalidate(secret.namespace)
            cache.health_versions[secret] = version
    return cache.consumers.read({secret.namespace for secret in secrets}, ROLLING_KINDS)


def _of_secret(
    secret: SecretId, live: Live | None, usage: Usage, restarted: bool
) -> Iterator[Health]:
    if error := usage.errors.get(secret.namespace):
        yield Health(HealthState.UNKNOWN, secret, reason=error)
    if live and RESTART_TOKEN in live.annotations:
        yield Health(HealthState.PROGRESSING, secret, reason="its workloads are not restarted yet")
        return
    for workload in usage.consumers[secret.namespace]:
        if workload.uses_of(secret.name) and not workload.terminating:
            rolled = restarted and restart_annotation(secret.name) in workload.restart_marks
            yield _of_workload(secret, workload, rolled)


def _of_workload(secret: SecretId, workload: Consumer, rolled: bool) -> Health:
    from reconciler.cluster.rollout_status import rollout_status

    state, reason = rollout_status(workload)
    if state is HealthState.HEALTHY:
        reason = reason or ("" if rolled else "was not restarted for this change")
        note = str(Health(state, secret, workload.title, reason))
        return Health(untested=(note,) if reason else ())
    if not rolled:  # Its failure may be older than the change, which may even be the fix.
        state = HealthState.PROGRESSING
    return Health(state, secret, workload.title, reason)
