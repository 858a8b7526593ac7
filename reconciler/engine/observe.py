"""Gathers the planner's inputs for one cluster: desired state, observed state and policy."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from functools import partial

from reconciler.cluster import secrets
from reconciler.cluster.errors import Refused
from reconciler.definitions.catalog import Catalog
from reconciler.definitions.desired import DesiredState, ReadSources
from reconciler.definitions.emptied_layers import EmptiedLayers
from reconciler.definitions.placement import ClusterLayers
from reconciler.engine.cluster_state import ClusterCache, WatchTarget
from reconciler.engine.context import ReconcileContext
from reconciler.engine.copy_sources import LiveSource
from reconciler.engine.desired_state import departures, desired_state
from reconciler.engine.fleet import Cluster
from reconciler.model.errors import Problem
from reconciler.model.identity import OwnerId, OwnerReference, SecretAddress, SecretId
from reconciler.model.observed import Live, Observed, OwnerState
from reconciler.model.wanted import SERVICE_ACCOUNT_TOKEN, Blocked, Desired, Wanted
from reconciler.plan.planner import Planner, token_account
from reconciler.plan.policy import Policy


def observe(cache: ClusterCache, context: ReconcileContext, read_sources: ReadSources) -> Planner:
    """Does not list again. Raises `ClusterError` if part of the cluster cannot be read."""
    cache.watch_targets = set()
    # Secrets first: the planner ignores one whose namespace is missing from the list.
    live, denied = cache.inventory.secrets()
    state, namespaces = desired_state(cache, context, read_sources)
    moved_away = frozenset(cache.inventory.moved_away)
    observed = Observed(live, namespaces, unreadable_namespaces=denied, moved_away=moved_away)
    desired, name = state.desired, cache.cluster.name
    if not context.options.releasing:
        observed = _with_unlabelled(cache, context, desired, observed)
        desired, observed = _sparing_sources(name, state, observed)
        owners = look_up_owners(cache, context, desired.secrets.items(), observed.secrets)
        observed = replace(observed, owners=owners)
    if denied:
        desired = _reporting_denied(denied, desired, name, releasing=context.options.releasing)
    policy = _policy(cache.cluster, state.catalog, context)
    departure = departures(cache, context, state, observed)
    return Planner(desired, observed, replace(policy, departure=departure))


def look_up_owners(
    cache: ClusterCache,
    context: ReconcileContext,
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

    def look_up(entry: tuple[str, OwnerReference]) -> OwnerState:
        state = cache.owners.look_up(*entry)
        if path := cache.owners.collection_path(*entry):
            cache.watch_targets.add(WatchTarget(path, entry[1].name))
        return state

    return dict(zip(named, cache.map(look_up, list(named.values())), strict=True))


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


def _with_unlabelled(
    cache: ClusterCache, context: ReconcileContext, desired: Desired, observed: Observed
) -> Observed:
    missing = {
        secret
        for secret in cache.plan.in_doubt(desired.secrets, observed.secrets)
        if secret not in observed.secrets
        and isinstance(desired.secrets.get(secret), Wanted)
        and secret.namespace not in observed.unreadable_namespaces
        and (observed.namespaces is None or secret.namespace in observed.namespaces)
    }
    found: dict[SecretId, Live] = {}
    unreadable: dict[SecretId, Blocked] = {}

    def look_up(secret: SecretId) -> None:
        try:
            if live := secrets.look_up(cache.api, secret):
                found[secret] = live
        except Refused as error:
            remedy = "Grant the reconciler `get` on Secrets in that namespace."
            unreadable[secret] = Blocked(f"it cannot be read: {error.explain()}", remedy)

    cache.map(look_up, cache.inventory.maybe_existing(missing))
    all_secrets = {**observed.secrets, **found} if found else observed.secrets
    return replace(observed, secrets=all_secrets, unreadable_secrets=unreadable)


def _policy(cluster: Cluster, catalog: Catalog, context: ReconcileContext) -> Policy:
    settings, options, flags = catalog.settings, context.options, cluster.kubectl_flags
    if options.is_remote and flags[:1] == ("--kubeconfig",):
        flags = flags[2:] or ("--context", cluster.name)
    return Policy(
        owner=settings.name,
        target=cluster.target,
        revision=catalog.snapshot.revision,
        allowed=options.allowed,
        create_namespaces=settings.create_namespaces,
        releasing=options.releasing,
        stale_source=options.stale_source,
        skips_rollout=options.skips_rollout,
        rerun=options.rerun,
        kubectl=("kubectl", *flags),
        granted=options.granted,
        was_emptied=EmptiedLayers(catalog, cluster.target, context.fleet.targets),
        is_in_newest=partial(_is_in_newest, cluster, catalog, context.catalog),
    )


def _is_in_newest(cluster: Cluster, own: Catalog, newest: Catalog, secret: SecretId) -> bool:
    if own.snapshot.revision == newest.snapshot.revision:
        return False
    site = ClusterLayers.of(newest, cluster.target)
    placed = site.place(secret.name)
    faults = (fault for layer in site.layers for fault in layer.contents.faults)
    is_claimed = any(claim.name == secret.name for fault in faults for claim in fault.claims)
    return secret.namespace in placed.chains or bool(placed.unplaced) or is_claimed
