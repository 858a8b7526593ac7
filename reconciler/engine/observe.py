"""Gathers the planner's inputs for one cluster: desired state, observed state and policy."""

from collections.abc import Container, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial

from reconciler.cluster import secrets, variables
from reconciler.cluster.errors import Refused
from reconciler.definitions.catalog import Catalog
from reconciler.definitions.desired import DesiredState, ReadSources
from reconciler.definitions.diversions import Diversions
from reconciler.definitions.emptied_layers import EmptiedLayers
from reconciler.definitions.newer_values import has_newer_values
from reconciler.definitions.placement import ClusterLayers
from reconciler.engine.cluster_state import ClusterCache, WatchTarget
from reconciler.engine.context import ReconcileContext
from reconciler.engine.copy_sources import LiveSource
from reconciler.engine.desired_state import departures, desired_state
from reconciler.engine.fleet import Cluster
from reconciler.engine.lookups import Lookup, Lookups
from reconciler.model.change import DELETIONS, WRITES, Action
from reconciler.model.errors import Problem
from reconciler.model.identity import OwnerId, SecretAddress, SecretId
from reconciler.model.observed import Live, Observed, OwnerState
from reconciler.model.wanted import SERVICE_ACCOUNT_TOKEN, Blocked, Desired, Wanted
from reconciler.plan.planner import Planner, token_account
from reconciler.plan.policy import Policy


def observe(cache: ClusterCache, context: ReconcileContext, read_sources: ReadSources) -> Planner:
    """Does not list again. Raises `ClusterError` if part of the cluster cannot be read."""
    while True:
        planner = _observe(cache, context, read_sources)
        if not (cache.lookups.has_reused and _forget_what_writes_need(cache, context, planner)):
            return planner


def _forget_what_writes_need(
    cache: ClusterCache, context: ReconcileContext, planner: Planner
) -> bool:
    """Returns whether a write would depend on an earlier answer that is unsafe if it is stale.

    An old UID would get a Secret garbage-collected, and old labels would give a value to a
    namespace that has lost it. An old variable can do that too, or bring back an old value. A
    stale Secret only makes the write's own conditions fail.
    """
    plan, target = planner.plan_all(cache.plan), cache.cluster.target
    steps = [it for key in plan.unsettled if (it := plan.steps.get(key)) and it.action in WRITES]
    layers = context.catalog_for(target.name).layers_for(target)
    fanned_out = {it.name for layer in layers for it in layer.contents.fan_outs}
    needed: list[tuple[Lookup, Hashable]] = []
    for step in steps:
        secret, earlier = step.change.id, cache.steps.get(step.change.id)
        # One that was held will most likely be held again. If not, the pass does not send it.
        if step.action in DELETIONS and not (earlier and earlier.action is Action.HELD):
            return cache.lookups.forget_all()
        if step.action not in DELETIONS and step.wanted:
            owners = filter(None, (*step.wanted.owners, token_account(step.wanted)))
            needed += ((Lookup.OWNER, (secret.namespace, it.id)) for it in owners)
            needed += [(Lookup.NAMESPACES, None)] * (secret.name in fanned_out)
    if any(step.action not in DELETIONS for step in steps):
        read = partial(cache.map, partial(variables.read, cache.api))
        if cache.lookups.read_again(Lookup.VARIABLES, read):
            return True
    return cache.lookups.forget(needed)


def _observe(cache: ClusterCache, context: ReconcileContext, read_sources: ReadSources) -> Planner:
    cache.watch_targets = set()
    # Secrets first: the planner ignores one whose namespace is missing from the list.
    live, denied = cache.inventory.secrets()
    state, namespaces = desired_state(cache, context, read_sources)
    moved_away = frozenset(cache.inventory.moved_away)
    observed = Observed(live, namespaces, unreadable_namespaces=denied, moved_away=moved_away)
    desired, name = state.desired, cache.cluster.name
    if not context.options.releasing:
        observed = _with_unlabelled(cache, desired, observed)
        desired, observed = _sparing_sources(name, state, observed)
        owners = look_up_owners(cache, cache.lookups, desired.secrets.items(), observed.secrets)
        observed = replace(observed, owners=owners)
    if denied:
        desired = _reporting_denied(denied, desired, name, releasing=context.options.releasing)
    policy = _policy(cache.cluster, state.catalog, context)
    departure = departures(cache, context, state, observed)
    return Planner(desired, observed, replace(policy, departure=departure))


def look_up_owners(
    cache: ClusterCache,
    lookups: Lookups,
    wanted_secrets: Iterable[tuple[SecretId, Wanted | Blocked]],
    existing: Container[SecretId] = (),
) -> dict[tuple[str, OwnerId], OwnerState]:
    """Also looks up the ServiceAccount of each token Secret that is not among `existing`."""
    named = {
        (secret.namespace, owner.id): (secret.namespace, owner)
        for secret, wanted in wanted_secrets
        if isinstance(wanted, Wanted) and (wanted.owners or wanted.type == SERVICE_ACCOUNT_TOKEN)
        for owner in (*wanted.owners, None if secret in existing else token_account(wanted))
        if owner
    }

    def look_up(keys: list[tuple[str, OwnerId]]) -> list[OwnerState]:
        return cache.map(lambda key: cache.owners.look_up(*named[key]), keys)

    states = lookups.get(Lookup.OWNER, list(named), look_up)
    for namespace, owner in named.values():
        if path := cache.owners.collection_path(namespace, owner):
            cache.watch_targets.add(WatchTarget(path, owner.name))
    return states


def _reporting_denied(
    denied: Mapping[str, Blocked], desired: Desired, cluster: str, *, releasing: bool
) -> Desired:
    """Reports each namespace that cannot be listed, unless a held Secret already names it."""
    unreported = sorted(denied.keys() - {secret.namespace for secret in desired.secrets})
    notes = [
        Problem(None, f"{cluster}: {denied[it].reason}. {denied[it].remedy}") for it in unreported
    ]
    if releasing:  # An error, or the release would look complete with our Secrets still there.
        return replace(desired, problems=(*desired.problems, *notes))
    return replace(desired, warnings=(*desired.warnings, *notes))


def _sparing_sources(
    cluster: str, state: DesiredState, observed: Observed
) -> tuple[Desired, Observed]:
    """Hides each Secret that would be a copy of itself, so it is neither adopted nor pruned."""
    desired, requests, sources = state.desired, state.copies, state.sources
    spared = {secret for secret, request in requests.items() if request is None}
    warnings = []
    for secret, request in requests.items():
        source = sources[request] if isinstance(request, SecretAddress) else None
        live = observed.secrets.get(secret)
        if isinstance(source, LiveSource) and live and live.uid == source.uid:
            spared.add(secret)
            message = f"{cluster}/{secret} is left alone, because it is its own source {request}"
            warnings.append(Problem(None, message))
    if not spared:
        return desired, observed
    wanted = {secret: it for secret, it in desired.secrets.items() if secret not in spared}
    seen = {
        secret: live
        for secret, live in observed.secrets.items()
        # Metadata that git has dropped must still leave.
        if secret not in spared or (live.record and live.record.metadata_only)
    }
    return (
        replace(desired, secrets=wanted, warnings=(*desired.warnings, *warnings)),
        replace(observed, secrets=seen),
    )


def _with_unlabelled(cache: ClusterCache, desired: Desired, observed: Observed) -> Observed:
    missing = {
        secret
        for secret in cache.plan.in_doubt(desired.secrets, observed.secrets)
        if secret not in observed.secrets
        and isinstance(desired.secrets.get(secret), Wanted)
        and secret.namespace not in observed.unreadable_namespaces
        and (observed.namespaces is None or secret.namespace in observed.namespaces)
    }

    def look_up(secret: SecretId) -> Live | Blocked | None:
        try:
            return secrets.look_up(cache.api, secret)
        except Refused as error:
            remedy = "Grant the reconciler `get` on Secrets in that namespace."
            return Blocked(f"it cannot be read: {error.explain()}", remedy)

    def look_up_all(unknown: list[SecretId]) -> list[Live | Blocked | None]:
        likely = cache.inventory.maybe_existing(unknown)
        read = dict(zip(likely, cache.map(look_up, likely), strict=True))
        return [read.get(secret) for secret in unknown]

    # Only those that wait or are held are watched and tried again.
    cache.lookups.forget(
        (Lookup.SECRET, secret)
        for secret in missing
        if not ((step := cache.steps.get(secret)) and step.action in (Action.WAITING, Action.HELD))
    )
    answers = cache.lookups.get(Lookup.SECRET, list(missing), look_up_all).items()
    found = {secret: it for secret, it in answers if isinstance(it, Live)}
    unreadable = {secret: it for secret, it in answers if isinstance(it, Blocked)}
    all_secrets = {**observed.secrets, **found} if found else observed.secrets
    return replace(observed, secrets=all_secrets, unreadable_secrets=unreadable)


def _policy(cluster: Cluster, catalog: Catalog, context: ReconcileContext) -> Policy:
    settings, options, flags = catalog.settings, context.options, cluster.kubectl_flags
    if options.is_remote and flags[:1] == ("--kubeconfig",):
        flags = flags[2:] or ("--context", cluster.name)
    emptied = EmptiedLayers(catalog, cluster.target, context.fleet.targets)
    return Policy(
        owner=settings.name,
        target=cluster.target,
        revision=catalog.snapshot.revision,
        allowed=options.allowed,
        create_namespaces=settings.create_namespaces,
        releasing=options.releasing,
        stale_source=options.stale_source,
        skips_rollout=options.skips_rollout,
        rollbacks=context.rollbacks_for(cluster.name),
        rerun=options.rerun,
        kubectl=("kubectl", *flags),
        granted=options.granted,
        was_emptied=emptied,
        was_renamed=emptied.was_renamed,
        diversion=Diversions(catalog, cluster.target, context.fleet.targets),
        is_in_newest=partial(_is_in_newest, cluster, catalog, context.catalog),
        has_newer_values=partial(has_newer_values, catalog, context.catalog, cluster.target),
    )


def _is_in_newest(cluster: Cluster, own: Catalog, newest: Catalog, secret: SecretId) -> bool:
    if own.snapshot.revision == newest.snapshot.revision:
        return False
    site = ClusterLayers.of(newest, cluster.target)
    placed = site.place(secret.name)
    faults = (fault for layer in site.layers for fault in layer.contents.faults)
    is_claimed = any(claim.name == secret.name for fault in faults for claim in fault.claims)
    return secret.namespace in placed.chains or bool(placed.unplaced) or is_claimed
