"""Explains why a Secret is on each cluster, or is not. It runs an ordinary preview."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NamedTuple

from reconciler.cluster import secrets
from reconciler.cluster.errors import ClusterError
from reconciler.cluster.live import parse_live
from reconciler.config.fleet import ClusterSettings, DiscoverySettings
from reconciler.definitions.catalog import Catalog
from reconciler.definitions.compose import Composer
from reconciler.definitions.contents import Contents
from reconciler.definitions.derived import sources_used
from reconciler.definitions.placement import ClusterLayers, Namespaces, source_address
from reconciler.engine.cluster_state import ClusterCache
from reconciler.engine.context import ReconcileContext
from reconciler.engine.fleet import Cluster
from reconciler.engine.once import reconcile_once
from reconciler.model.change import Change
from reconciler.model.errors import Problem
from reconciler.model.identity import SecretAddress, SecretId
from reconciler.model.observed import Live
from reconciler.model.report import ClusterReport, ClusterState
from reconciler.model.target import Namespace
from reconciler.model.wanted import Blocked, Wanted
from reconciler.plan.ownership import own_record, protections, rivals
from reconciler.tasks import coverage
from reconciler.tasks.explain import provenance
from reconciler.tasks.explain.provenance import Candidate, KeyOrigin, LayerVerdict, Rule
from reconciler.tasks.explain.users import User, users_of


@dataclass(frozen=True, slots=True)
class LiveStatus:
    exists: bool
    ours: bool = False
    managers: tuple[str, ...] = ()  # Others that manage it.


@dataclass(frozen=True, slots=True)
class ClusterExplanation:
    """One cluster's part of the answer."""

    name: str
    state: ClusterState
    reason: str | None
    labels: dict[str, str]
    wanted: bool | None  # None: that cannot be told.
    verdict: str
    layers: list[LayerVerdict]
    definitions: list[Candidate]
    keys: list[KeyOrigin]
    other_namespaces: list[str]
    copy_from: str | None
    prune: list[Rule]
    live: LiveStatus | None  # None: the cluster was not read.
    used_by: list[User] | None  # None: the cluster was not read.
    change: Change | None
    problems: list[Problem]
    warnings: list[Problem]


@dataclass(frozen=True, slots=True)
class Explanation:
    secret: SecretId
    revision: str | None
    clusters: list[ClusterExplanation]
    unreached_files: list[str]  # They define the name, but are in no layer of any cluster.
    similar: list[str]
    problems: list[Problem]
    warnings: list[Problem]


class _Seen(NamedTuple):
    namespaces: Namespaces | None = None
    live: Live | None = None
    users: list[User] | None = None  # None: the Secret could not be looked up.
    warnings: Sequence[Problem] = ()


def explain(
    context: ReconcileContext, clusters: Sequence[Cluster], secret: SecretId
) -> Explanation:
    """Returns the explanation. `context` must be that of a preview."""
    catalog, report = context.catalog, reconcile_once(context, clusters)
    explanations = context.pool.map(
        lambda pair: _explain_cluster(context, pair[0], pair[1], secret),
        list(zip(clusters, report.clusters, strict=True)),
    )
    strays: list[str] = []
    similar: list[str] = []
    problems = list(context.fleet.problems)
    if explanations and not any(explained.wanted for explained in explanations):
        layers = [it for each in context.fleet.targets.values() for it in catalog.layers_for(each)]
        rest = coverage.unreached(catalog, layers)
        strays = sorted({it.file for it in rest.by_name.get(secret.name, ())})
        strays += sorted({str(it.file) for it in _faults_naming([rest], secret.name, surely=True)})
        similar = _similar(secret, catalog, [rest, *(layer.contents for layer in layers)])
    warnings = list(context.fleet.warnings)
    return Explanation(secret, report.revision, explanations, strays, similar, problems, warnings)


def _explain_cluster(
    context: ReconcileContext, cluster: Cluster, report: ClusterReport, secret: SecretId
) -> ClusterExplanation:
    catalog, target, settings = (
        context.catalog_for(cluster.name),
        cluster.target,
        context.catalog.settings,
    )
    is_ok = report.state is ClusterState.OK
    namespaces, live, users, unread = _read_cluster(context, cluster, secret) if is_ok else _Seen()
    seen = users is not None
    # Without the cluster, the most that can be said is what would hold if the namespace existed.
    supposed = {secret.namespace: Namespace(None)} if namespaces is None else namespaces
    layering = ClusterLayers.of(catalog, target, supposed, assume_labels=True)
    placed = layering.place(secret.name)
    chain = placed.chains.get(secret.namespace, [])
    desired = Composer().compose(catalog, target, supposed)
    result = desired.secrets.get(secret)
    doubt = desired.doubt_about(secret)
    others = sorted(placed.chains.keys() - {secret.namespace})
    candidates = list(provenance.candidates(catalog, layering, secret, chain))
    wanted, verdict = _verdict(secret, layering, result or doubt, others, candidates)
    if namespaces is None and chain and all(part.fanned for part in chain):
        wanted, verdict = None, "a fan-out may bring it here, but the namespaces were not read"
    template = provenance.setting_in_force(chain, "copy_from")
    record = own_record(live, settings.name) if live else None
    files = {it.file for it in candidates}

    def concerning(notices: Iterable[Problem]) -> list[Problem]:
        return [
            it for it in notices if (it.secret == secret.name if it.secret else it.file in files)
        ]

    hiding = _faults_naming(
        [layer.contents for layer in layering.layers], secret.name, surely=False
    )
    problems = [*concerning(report.problems), *hiding]
    if not seen and isinstance(result, Blocked) and result.invalid and not placed.unplaced:
        problems += concerning(desired.problems)
    return ClusterExplanation(
        name=cluster.name,
        state=report.state,
        reason=report.reason,
        labels=dict(target.labels),
        wanted=wanted,
        verdict=verdict,
        layers=list(provenance.layer_verdicts(catalog, target)),
        definitions=candidates,
        keys=provenance.key_origins(chain, sources_used(desired, secret), catalog),
        other_namespaces=others,
        copy_from=template
        and str(source_address(str(template[0]), SecretAddress(cluster.name, *secret))),
        prune=provenance.prune_rules(
            settings,
            _entries(context, cluster),
            target,
            chain,
            record,
            protected_live=bool(live and protections(live)),
        ),
        live=_live_status(live, settings.name) if seen else None,
        used_by=users,
        change=next((it for it in report.secrets if it.id == secret), None),
        problems=list(dict.fromkeys(problems)),
        warnings=[*concerning(dict.fromkeys((*desired.warnings, *report.warnings))), *unread],
    )


def _read_cluster(context: ReconcileContext, cluster: Cluster, secret: SecretId) -> _Seen:
    namespaces = None
    with suppress(ClusterError):
        cache = ClusterCache(cluster, context.catalog.settings, may_write=lambda: False)
        with closing(cache.api):
            cache.inventory.relist()
            namespaces = cache.inventory.namespaces(with_labels=True)
            if cluster.target.covers(secret.namespace):
                found = secrets.fetch(cache.api, secret)
                usage = cache.consumers.read([secret.namespace])
                unread = [
                    Problem(None, f"it may have more users: {it}") for it in usage.errors.values()
                ]
                live = parse_live(found) if found else None
                return _Seen(namespaces, live, users_of(secret, found, usage), unread)
    return _Seen(namespaces)


def _verdict(
    secret: SecretId,
    layering: ClusterLayers,
    result: Wanted | Blocked | None,
    others: Sequence[str],
    candidates: Sequence[Candidate],
) -> tuple[bool | None, str]:
    if not layering.target.covers(secret.namespace):
        allowed = ", ".join(layering.target.namespaces)
        return False, f"{secret.namespace} is outside this cluster's `namespaces` ({allowed})"
    if isinstance(result, Wanted):
        only = ", but only its metadata" if result.steering.metadata_only else ""
        return True, f"git wants it here{only}"
    if result and result.left_alone:
        return False, f"it is left as it is: {result.reason}"
    if result:
        return None, f"what git wants is unknown: {result.reason}"
    if others:
        return False, f"git wants this name in other namespaces, not in {secret.namespace}"
    if candidates:
        return False, "git defines this name, but not for this cluster and namespace"
    return False, "no layer of this cluster defines it"


def _entries(
    context: ReconcileContext, cluster: Cluster
) -> dict[str, ClusterSettings | DiscoverySettings]:
    """Returns the config entries that the cluster's settings may come from."""
    settings = context.catalog.settings
    if cluster.credentials:
        host = cluster.credentials.cluster
        return {f"the discovery from {host}": it for it in settings.discovery if it.from_ == host}
    return {f"the cluster {it.name}": it for it in settings.clusters if it.name == cluster.name}


def _live_status(live: Live | None, owner: str) -> LiveStatus:
    if live is None:
        return LiveStatus(exists=False)
    return LiveStatus(True, own_record(live, owner) is not None, rivals(live, None, owner).names)


def _faults_naming(contents: Iterable[Contents], name: str, *, surely: bool) -> Iterator[Problem]:
    """Yields the errors of files that name the Secret or, unless `surely`, could define it."""
    for fault in (fault for each in contents for fault in each.faults):
        names = {*(claim.name for claim in fault.claims), *(fault.mentions or ())}
        if name in names or (fault.opaque and not surely):
            yield fault.problem


def _similar(secret: SecretId, catalog: Catalog, contents: Sequence[Contents]) -> list[str]:
    places: dict[str, set[str]] = {}
    for layer in [folder.layer for folder in coverage.every_layer(catalog)]:
        for it in layer.contents.definitions:
            default = "*" if it.placement.fans_out else catalog.settings.default_namespace
            places.setdefault(it.name, set()).add(layer.namespace or it.namespace or default or "*")
    for definition in (it for each in contents for it in each.definitions):
        places.setdefault(definition.name, {definition.namespace or "*"})
    near = get_close_matches(secret.name, places, n=5)
    near += sorted(name for name in places if name.startswith(f"{secret.name}-"))[:5]
    found = (f"{at}/{name}" for name in dict.fromkeys(near) for at in sorted(places[name]))
    return [it for it in found if it not in (str(secret), f"*/{secret.name}")][:8]
