"""Why a Secret is on each cluster, or is not. The plan is that of an ordinary preview."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from difflib import get_close_matches

from reconciler.cluster import secrets
from reconciler.cluster.errors import ClusterError
from reconciler.config.fleet import ClusterSettings, DiscoverySettings
from reconciler.definitions.catalog import Catalog
from reconciler.definitions.compose import Composer
from reconciler.definitions.contents import Contents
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


def explain(run: ReconcileContext, members: Sequence[Cluster], secret: SecretId) -> Explanation:
    """`run` must be a preview."""
    catalog, report = run.catalog, reconcile_once(run, members)
    accounts = run.pool.map(
        lambda pair: _account(run, pair[0], pair[1], secret),
        list(zip(members, report.clusters, strict=True)),
    )
    strays: list[str] = []
    similar: list[str] = []
    problems = list(run.fleet.problems)
    if accounts and not any(account.wanted for account in accounts):
        layers = [it for each in run.fleet.targets.values() for it in catalog.layers_for(each)]
        rest = coverage.unreached(catalog, layers)
        strays = sorted({it.file for it in rest.by_name.get(secret.name, ())})
        strays += sorted({str(it.file) for it in _hiding([rest], secret.name, surely=True)})
        similar = _similar(secret, catalog, [rest, *(layer.contents for layer in layers)])
    warnings = list(run.fleet.warnings)
    return Explanation(secret, report.revision, accounts, strays, similar, problems, warnings)


def _account(
    run: ReconcileContext, member: Cluster, report: ClusterReport, secret: SecretId
) -> ClusterExplanation:
    catalog, target, settings = run.catalog_for(member.name), member.target, run.catalog.settings
    namespaces, live, seen = None, None, False
    if report.state is ClusterState.OK:
        namespaces, live, seen = _look(run, member, secret)
    # Without the cluster, the most that can be said is what would hold if the namespace existed.
    supposed = {secret.namespace: Namespace(None)} if namespaces is None else namespaces
    site = ClusterLayers.of(catalog, target, supposed, assume_labels=True)
    placing = site.place(secret.name)
    chain = placing.chains.get(secret.namespace, [])
    desired = Composer().compose(catalog, target, supposed)
    result = desired.secrets.get(secret)
    doubt = desired.unknown_names.get(secret.name) or desired.unknown_rest
    others = sorted(placing.chains.keys() - {secret.namespace})
    candidates = list(provenance.candidates(catalog, site, secret, chain))
    wanted, verdict = _verdict(secret, site, result or doubt, others, candidates)
    if namespaces is None and chain and all(link.fanned for link in chain):
        wanted, verdict = None, "a fan-out may bring it here, but the namespaces were not read"
    template = provenance.steered(chain, "copy_from")
    record = own_record(live, settings.name) if live else None
    files = {it.file for it in candidates}

    def concerning(notices: Iterable[Problem]) -> list[Problem]:
        return [
            it for it in notices if (it.secret == secret.name if it.secret else it.file in files)
        ]

    hiding = _hiding([layer.contents for layer in site.layers], secret.name, surely=False)
    problems = [*concerning(report.problems), *hiding]
    if not seen and isinstance(result, Blocked) and result.invalid and not placing.lost:
        problems += concerning(desired.problems)
    return ClusterExplanation(
        name=member.name,
        state=report.state,
        reason=report.reason,
        labels=dict(target.labels),
        wanted=wanted,
        verdict=verdict,
        layers=list(provenance.layer_verdicts(catalog, target)),
        definitions=candidates,
        keys=provenance.key_origins(chain),
        other_namespaces=others,
        copy_from=template
        and str(source_address(str(template[0]), SecretAddress(member.name, *secret))),
        prune=provenance.prune_rules(
            settings,
            _entries(run, member),
            target,
            chain,
            record,
            protected_live=bool(live and protections(live)),
        ),
        live=_presence(live, settings.name) if seen else None,
        change=next((it for it in report.secrets if it.id == secret), None),
        problems=list(dict.fromkeys(problems)),
        warnings=concerning(dict.fromkeys((*desired.warnings, *report.warnings))),
    )


def _look(
    run: ReconcileContext, member: Cluster, secret: SecretId
) -> tuple[Namespaces | None, Live | None, bool]:
    namespaces = None
    with suppress(ClusterError):
        session = ClusterCache(member, run.catalog.settings, may_write=lambda: False)
        with closing(session.api):
            session.inventory.relist()
            namespaces = session.inventory.namespaces(with_labels=True)
            if member.target.covers(secret.namespace):
                return namespaces, secrets.look_up(session.api, secret), True
    return namespaces, None, False


def _verdict(
    secret: SecretId,
    site: ClusterLayers,
    result: Wanted | Blocked | None,
    others: Sequence[str],
    candidates: Sequence[Candidate],
) -> tuple[bool | None, str]:
    if not site.target.covers(secret.namespace):
        allowed = ", ".join(site.target.namespaces)
        return False, f"{secret.namespace} is outside this cluster's `namespaces` ({allowed})"
    if isinstance(result, Wanted):
        only = ", but only its metadata" if result.steering.metadata_only else ""
        return True, f"git wants it here{only}"
    if result and result.left_alone:
        return False, f"it is left as it is: {result.reason}"
    if result:
        return None, f"what git wants cannot be told: {result.reason}"
    if others:
        return False, f"git wants this name in other namespaces, not in {secret.namespace}"
    if candidates:
        return False, "git defines this name, but not for this cluster and namespace"
    return False, "no layer of this cluster defines it"


def _entries(
    run: ReconcileContext, member: Cluster
) -> dict[str, ClusterSettings | DiscoverySettings]:
    """The parts of the config that the cluster may have its settings from."""
    settings = run.catalog.settings
    if member.credentials:
        host = member.credentials.cluster
        return {f"the discovery from {host}": it for it in settings.discovery if it.from_ == host}
    return {f"the cluster {it.name}": it for it in settings.clusters if it.name == member.name}


def _presence(live: Live | None, owner: str) -> LiveStatus:
    if live is None:
        return LiveStatus(exists=False)
    return LiveStatus(True, own_record(live, owner) is not None, rivals(live, None, owner).names)


def _hiding(contents: Iterable[Contents], name: str, *, surely: bool) -> Iterator[Problem]:
    """The problems of broken files that name the Secret or, unless `surely`, that could."""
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
