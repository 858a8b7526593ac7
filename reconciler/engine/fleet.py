"""The clusters of a run: those that the config lists, and those that discovery finds."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cache, cached_property, partial
from pathlib import Path

from reconciler.cluster.access import Access, in_cluster, with_cloud_identity
from reconciler.cluster.api import Api
from reconciler.cluster.discovery import Discoverer, Found
from reconciler.cluster.errors import ClusterError, Unreachable, explain
from reconciler.cluster.kubeconfig import Kubeconfig, default_paths
from reconciler.config.fields import is_cluster_name
from reconciler.config.fleet import ClusterSettings, DiscoverySettings
from reconciler.config.settings import Settings
from reconciler.model.errors import ConfigError, Problem
from reconciler.model.identity import SecretAddress, is_namespace_name
from reconciler.model.report import ClusterState
from reconciler.model.selector import Selector
from reconciler.model.target import Target

ReadKubeconfig = Callable[[tuple[Path, ...]], Kubeconfig]

# Argo CD reads only its own namespace. If we read others, anyone who may create a Secret could
# register their own server as a cluster, and receive the fleet's Secrets.
_ARGO_NAMESPACE = "argocd"


@dataclass(frozen=True, slots=True)
class Cluster:
    target: Target
    access: Access | None
    is_target: bool = True
    state: ClusterState = ClusterState.OK  # In any other state it is skipped, for `reason`.
    reason: str | None = None
    incarnation: str = ""  # Differs when a cluster is deleted and one of its name is made.
    credentials: SecretAddress | None = None  # The Secret that a discovered access came from.
    kubectl_flags: tuple[str, ...] = ()  # So that a printed command reaches no other cluster.
    reload: Callable[[], Access] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.access and self.target.server != self.access.server:
            object.__setattr__(self, "target", replace(self.target, server=self.access.server))

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def place(self) -> tuple[object, ...]:
        """Identifies the objects that we see: the server, its incarnation and our namespaces."""
        return self.access and self.access.server, self.incarnation, self.target.namespaces

    def connect(self, timeout: float, may_write: Callable[[], bool], agent: str = "") -> Api:
        if self.access is None:
            raise Unreachable(self.reason or "it has no credentials")
        return Api(self.access, timeout, reload=self.reload, may_write=may_write, agent=agent)


@dataclass(frozen=True)
class Fleet:
    clusters: Mapping[str, Cluster]
    problems: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()
    is_whole: bool = True  # False: a discovery failed, so there may be more clusters.

    @cached_property
    def targets(self) -> Mapping[str, Target]:
        return {
            name: cluster.target for name, cluster in self.clusters.items() if cluster.is_target
        }

    def matching(self, names: Sequence[str], selector: Selector | None) -> list[Cluster]:
        return [
            self.clusters[name]
            for name, target in self.targets.items()
            if (not names or name in names) and (not selector or selector.matches(target.labels))
        ]

    def choose(self, names: Sequence[str], selector: Selector | None) -> list[Cluster]:
        """Like `matching`, but a name or selector that finds nothing is an error."""
        for name in names:
            if name in self.clusters and name not in self.targets:
                raise ConfigError(f"--cluster: {name} has `target: false`, so it gets no Secrets")
            if name not in self.targets and self.is_whole:
                near = get_close_matches(name, self.targets, n=5, cutoff=0)
                raise ConfigError(
                    f"--cluster: there is no cluster {name}; try {', '.join(near) or 'none'}"
                )
        chosen = self.matching(names, selector)
        if selector and not chosen and self.is_whole:
            raise ConfigError(f"--selector: no cluster matches {selector}; check its labels")
        return chosen


def target_of(settings: Settings, entry: ClusterSettings | DiscoverySettings, name: str) -> Target:
    prune = settings.prune_for(entry.prune)
    return Target(
        name=name,
        labels=entry.labels,
        namespaces=tuple(dict.fromkeys(entry.namespaces)),
        previous_names=entry.previous_names if isinstance(entry, ClusterSettings) else (),
        prune_unknown_keys=prune.keys == "unknown",
        delete_secrets=prune.secrets == "delete",
        max_deletions=prune.max_deletions,
        hold_in_use=prune.in_use == "hold",
    )


def kubeconfig_paths(entry: ClusterSettings) -> tuple[Path, ...]:
    return (entry.kubeconfig,) if entry.kubeconfig else tuple(default_paths())


def listed_clusters(settings: Settings) -> list[Cluster]:
    """Reads kubeconfigs, but contacts nothing."""
    read: ReadKubeconfig = cache(Kubeconfig.from_files)
    entries = settings.clusters or (_current_context(read),)
    return [_listed(settings, entry, read) for entry in entries]


def discoverer(settings: Settings, entry: DiscoverySettings, host: Cluster) -> Discoverer:
    api = host.connect(settings.request_timeout, may_write=lambda: False)
    if entry.kind == "argocd":
        return Discoverer(api, entry, entry.from_namespaces or (_ARGO_NAMESPACE,))
    return Discoverer(api, entry, entry.from_namespaces or host.target.namespaces)


def assemble(
    settings: Settings,
    listed: Sequence[Cluster],
    found: Sequence[Sequence[Found] | None],
    failures: Mapping[int, ClusterError],
) -> Fleet:
    """`found` is by discovery entry; None where one has never succeeded."""
    clusters, warnings = list(listed), list[Problem]()
    problems = [
        Problem(None, f"discovery from {settings.discovery[index].from_} failed: {explain(error)}")
        for index, error in sorted(failures.items())
    ]
    for entry, results in zip(settings.discovery, found, strict=True):
        if results == []:
            warnings.append(_nothing_found(entry))
        for each in results or ():
            if isinstance(result := _discovered(settings, entry, each), Cluster):
                clusters.append(result)
            else:
                warnings.append(result)
    by_name = {cluster.name: cluster for cluster in clusters}
    for name, count in Counter(cluster.name for cluster in clusters).items():
        if count > 1:
            reason = (
                f"{count} clusters are named {name}, so none of them is written; narrow the "
                "discovery's `selector`, or put {namespace} in its `name`"
            )
            problems.append(Problem(None, reason))
            first = next(cluster for cluster in clusters if cluster.name == name)
            if first.credentials:  # A copy-from could mean any of them, so it must read none.
                first = replace(first, access=None)
            by_name[name] = replace(first, is_target=True, state=ClusterState.PAUSED, reason=reason)
    is_whole = not failures and None not in found
    return Fleet(by_name, tuple(problems), tuple(warnings), is_whole)


def find_fleet(settings: Settings) -> Fleet:
    listed = listed_clusters(settings)
    hosts = {cluster.name: cluster for cluster in listed}
    found: list[Sequence[Found] | None] = []
    failures: dict[int, ClusterError] = {}
    for index, entry in enumerate(settings.discovery):
        try:
            finder = discoverer(settings, entry, hosts[entry.from_])
            with closing(finder.api):
                found.append(finder.discover())
        except ClusterError as error:
            found.append(None)
            failures[index] = error
    return assemble(settings, listed, found, failures)


def _nothing_found(entry: DiscoverySettings) -> Problem:
    where, remedy = "", "if there should be one, check `from_namespaces` and `selector`"
    if entry.from_namespaces:
        where = f" in {', '.join(entry.from_namespaces)}"
    elif entry.kind == "argocd":
        where = f" in the namespace {_ARGO_NAMESPACE}"
        remedy = "if Argo CD runs in another, set `from_namespaces`"
    labels = f" with {entry.selector}" if entry.selector else ""
    return Problem(None, f"discovery from {entry.from_} found no cluster{labels}{where}; {remedy}")


def _current_context(read: ReadKubeconfig) -> ClusterSettings:
    try:
        context = read(tuple(default_paths())).current_context
    except Unreachable as error:
        raise ConfigError(
            f"there is no cluster to use: {error}, or list `clusters` in a config file"
        ) from None
    if not context:
        raise ConfigError(
            "there is no current kube context; choose one, or list `clusters` in a config file"
        )
    # A context may have any name, which is then the cluster's.
    return ClusterSettings(name="current").model_copy(update={"name": context, "context": context})


def _listed(settings: Settings, entry: ClusterSettings, read: ReadKubeconfig) -> Cluster:
    cluster = Cluster(
        target_of(settings, entry, entry.name),
        access=None,
        is_target=entry.target,
        kubectl_flags=_kubectl_flags(entry),
        reload=partial(_access, entry, Kubeconfig.from_files),
    )
    try:
        cluster = replace(cluster, access=_access(entry, read))
    except Unreachable as error:
        cluster = replace(cluster, state=ClusterState.UNREACHABLE, reason=str(error))
    if entry.paused:
        return replace(cluster, state=ClusterState.PAUSED, reason="the config has `paused: true`")
    return cluster


def _kubectl_flags(entry: ClusterSettings) -> tuple[str, ...]:
    if entry.in_cluster:
        return "--context", entry.name
    file = ("--kubeconfig", str(entry.kubeconfig)) if entry.kubeconfig else ()
    return (*file, "--context", entry.context) if entry.context else file


def _access(entry: ClusterSettings, read: ReadKubeconfig) -> Access:
    if entry.in_cluster:
        access = in_cluster()
    else:
        access = read(kubeconfig_paths(entry)).access(entry.context, with_user=not entry.auth)
    return with_cloud_identity(access, entry.auth, entry.name) if entry.auth else access


def _discovered(settings: Settings, entry: DiscoverySettings, found: Found) -> Cluster | Problem:
    address = SecretAddress(entry.from_, *found.credentials)
    name = entry.name.format(name=found.name, namespace=address.namespace)
    target = replace(target_of(settings, entry, name), argocd_name=found.argocd_name)
    namespaces = [it for it in found.namespaces if target.covers(it) and is_namespace_name(it)]
    if found.is_host:
        cause = f"it refers to {entry.from_} itself, which only `clusters` can make a target"
    elif not (found.name and is_cluster_name(name)):
        cause = "its name may have only letters, digits, '-', '_', '.', '@' and ':'; rename it"
    elif found.namespaces and not namespaces:
        cause = "none of its namespaces is among the discovery's `namespaces`"
    else:
        labels = {**found.labels, **entry.labels}
        target = replace(target, labels=labels, namespaces=tuple(namespaces) or target.namespaces)
        return Cluster(
            target,
            found.access,
            state=found.state,
            reason=found.reason,
            incarnation=found.uid,
            credentials=address,
            kubectl_flags=("--context", name),
            reload=found.reload,
        )
    return Problem(None, f"the cluster in {address} is left out: {cause}")
