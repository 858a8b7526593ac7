"""Finds the Secrets whose data a desired state would create, change or delete."""

from collections.abc import Iterable, Mapping

from reconciler.model.identity import SecretId
from reconciler.model.observed import Live
from reconciler.model.target import Target
from reconciler.model.wanted import AtRisk, Desired, Risk, Wanted
from reconciler.plan.ownership import own_record, protections


def at_risk(
    desired: Desired,
    live: Mapping[SecretId, Live],
    candidates: Iterable[SecretId],
    owner: str,
    target: Target,
) -> AtRisk:
    """`desired` is as the layers give it, without copied or derived values."""
    risks = {}
    for secret in candidates:
        wanted, found = desired.secrets.get(secret), live.get(secret)
        record = found and own_record(found, owner)
        if not (found and record):
            if isinstance(wanted, Wanted):
                risks[secret] = Risk()
        elif wanted is None:
            leaves = record.metadata_only or (target.delete_secrets and not protections(found))
            if leaves and not desired.doubt_about(secret, record.objects):
                risks[secret] = Risk(record.layers, record.layers, objects=record.objects)
        elif isinstance(wanted, Wanted):
            lost = tuple(it for it in record.layers if it not in wanted.layers)
            is_copy = bool(wanted.steering.copy_from)
            loses_keys = not is_copy and any(it not in wanted.data for it in record.keys)
            changes = any(found.digests.get(key) != it.digest for key, it in wanted.data.items())
            if lost or loses_keys or changes:
                risks[secret] = Risk(record.layers, lost, loses_keys, record.objects, found.digests)
    return AtRisk(risks, live.__contains__)
