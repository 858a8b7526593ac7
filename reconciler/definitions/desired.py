"""Builds the desired state of one cluster: its layers, copies and derived values."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from reconciler.definitions.accidents import WITHOUT_CLUSTER, with_holds
from reconciler.definitions.catalog import Catalog
from reconciler.definitions.compose import Composer
from reconciler.definitions.copies import copy_requests, with_copies
from reconciler.definitions.derived import with_derived
from reconciler.definitions.placement import Namespaces
from reconciler.model.identity import SecretAddress, SecretId
from reconciler.model.target import Target
from reconciler.model.wanted import AtRisk, Blocked, CopySource, Desired, ReadVariables

Sources = Mapping[SecretAddress, CopySource | Blocked]
ReadSources = Callable[[Collection[SecretAddress]], Sources]


class DesiredState(NamedTuple):
    catalog: Catalog  # The commit that it was built from.
    desired: Desired
    copies: Mapping[SecretId, SecretAddress | Blocked | None]  # As `copy_requests` returns them.
    sources: Sources


def desired_for(
    catalog: Catalog,
    target: Target,
    namespaces: Namespaces | None,
    targets: Mapping[str, Target],
    read_sources: ReadSources | None,
    *,
    composer: Composer | None = None,
    only: Callable[[SecretId], bool] | None = None,
    read_variables: ReadVariables | None = None,
    at_risk: Callable[[Desired], AtRisk] = lambda _: WITHOUT_CLUSTER,
) -> DesiredState:
    """Returns what `catalog` defines for `target`, which is one cluster of the fleet `targets`.

    Without `read_sources`, a copy has only the keys that git defines. Pass the same `composer`
    on every call for a cluster, and only the names that changed are composed again.
    """
    composer = composer or Composer()

    def compose_restored(earlier: Catalog) -> Desired:
        earlier.layers_for(target, read_variables)
        return composer.for_restored.compose(earlier, target, namespaces)

    desired = composer.compose(catalog, target, namespaces)
    desired = with_holds(desired, catalog, target, at_risk(desired), compose_restored)
    if only:
        desired = replace(desired, secrets={k: v for k, v in desired.secrets.items() if only(k)})
    copies = copy_requests(desired, target.name, catalog, targets)
    if read_sources is None:
        fanned = {it.name for layer in catalog.layers_for(target) for it in layer.contents.fan_outs}
        return DesiredState(catalog, with_derived(desired, fanned), copies, {})
    sources = read_sources({it for it in copies.values() if isinstance(it, SecretAddress)})
    return DesiredState(
        catalog, with_derived(with_copies(desired, copies, sources)), copies, sources
    )
