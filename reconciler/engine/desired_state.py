"""From a cluster to the commit that it should have, and the Secrets that this commit defines."""

from functools import partial

from reconciler.cluster import namespaces as namespace_requests
from reconciler.cluster import variables
from reconciler.definitions.departures import Departures, still_true
from reconciler.definitions.desired import DesiredState, ReadSources, desired_for
from reconciler.definitions.placement import Namespaces
from reconciler.engine.cluster_state import ClusterCache, WatchTarget
from reconciler.engine.context import ReconcileContext
from reconciler.engine.lookups import Lookup
from reconciler.model.identity import VariableSource
from reconciler.model.observed import Observed
from reconciler.model.wanted import AtRisk, Blocked, Desired, VariableValues
from reconciler.plan.risks import at_risk


def desired_state(
    cache: ClusterCache, context: ReconcileContext, read_sources: ReadSources | None
) -> tuple[DesiredState, Namespaces | None]:
    """Also returns the namespaces that fan-outs were matched with, which the planner must share."""
    target = cache.cluster.target
    catalog = context.catalog_for(target.name)
    read_variables = partial(_read_variables, cache)
    layers = catalog.layers_for(target, read_variables)
    by_labels = bool(target.namespaces) and any(it.contents.selects_namespaces for it in layers)
    read = partial(cache.inventory.namespaces, with_labels=by_labels)
    namespaces = cache.lookups.one(Lookup.NAMESPACES, None, read) if by_labels else read()
    if by_labels:
        cache.watch_targets.update(
            WatchTarget(namespace_requests.PATH, it) for it in target.namespaces
        )
    if context.options.releasing:
        return DesiredState(catalog, Desired({}, frozenset()), {}, {}), namespaces

    def risks_of(desired: Desired) -> AtRisk:
        live, _ = cache.inventory.secrets()
        changed = cache.plan.in_doubt(desired.secrets, live)
        return at_risk(desired, live, changed, catalog.settings.name, target)

    state = desired_for(
        catalog,
        target,
        namespaces,
        context.fleet.targets,
        read_sources,
        composer=cache.composer,
        read_variables=read_variables,
        at_risk=risks_of,
    )
    return state, namespaces


def departures(
    cache: ClusterCache, context: ReconcileContext, state: DesiredState, observed: Observed
) -> Departures:
    cache.departures = still_true(cache.departures, state.desired, observed.secrets)
    return Departures(
        state.catalog,
        cache.cluster.target,
        context.fleet.targets,
        observed.namespaces,
        partial(_read_variables, cache),
        cache.departures,
    )


def _read_variables(cache: ClusterCache, source: VariableSource) -> VariableValues:
    if path := variables.collection_path(source):
        cache.watch_targets.add(WatchTarget(path, source.name))
    values = cache.lookups.one(Lookup.VARIABLES, source, partial(variables.read, cache.api, source))
    if isinstance(values, Blocked):
        cache.lookups.note_change()  # No watch tells when the error ends.
    return values
