"""Finds other people's Secrets that garbage collection would delete together with ours."""

from collections.abc import Collection, Mapping
from functools import partial

from reconciler.cluster.api import METADATA_LIST
from reconciler.cluster.errors import ClusterError, explain
from reconciler.cluster.live import parse_live
from reconciler.cluster.secrets import collection_path
from reconciler.engine.cluster_state import ClusterCache
from reconciler.engine.lookups import Lookup
from reconciler.model.change import Action, Change
from reconciler.model.identity import SecretId
from reconciler.plan.step import Step


def unmanaged_dependents(
    cache: ClusterCache, deletions: Collection[Step], planned: Mapping[SecretId, Step]
) -> tuple[list[Step], list[Step]]:
    """Returns a step for each unplanned Secret with an owner, and the deletions that must fail.

    An owner is always in its dependent's namespace, so only those of `deletions` are listed.
    """

    def owned_in(namespace: str) -> list[Step] | ClusterError:
        try:
            items = cache.api.items(collection_path(namespace), {}, METADATA_LIST)
            owned = [parse_live(it) for it in items if it["metadata"].get("ownerReferences")]
        except ClusterError as error:
            return error
        return [Step(Change(it.id, Action.UNCHANGED), None, it) for it in owned]

    namespaces = sorted({step.change.id.namespace for step in deletions})
    found = cache.lookups.get(Lookup.DEPENDENTS, namespaces, partial(cache.map, owned_in))
    if any(isinstance(it, ClusterError) for it in found.values()):
        cache.lookups.note_change()
    failed = [
        step.ending(
            Action.FAILED, f"the Secrets that it owns cannot be listed: {explain(it)}", "Run again."
        )
        for step in deletions
        if isinstance(it := found[step.change.id.namespace], ClusterError)
    ]
    owned = (step for it in found.values() if isinstance(it, list) for step in it)
    return [step for step in owned if step.change.id not in planned], failed
