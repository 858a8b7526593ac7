"""Reads what git and a cluster say about one Secret, when the page opens it. Names only."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

from reconciler.cluster import secrets
from reconciler.cluster.consumers import Consumers
from reconciler.daemon.state import DaemonState
from reconciler.definitions.catalog import Catalog
from reconciler.definitions.certificates import expiry_of
from reconciler.definitions.merge import in_force
from reconciler.definitions.placement import ClusterLayers, LayeredDefinition
from reconciler.model.identity import SecretId
from reconciler.model.target import Namespace
from reconciler.report.page.state import GitDefinition, Key, LiveSecret, Workload
from reconciler.tasks.explain.provenance import key_origins, setting_in_force
from reconciler.tasks.explain.users import users_of

T = TypeVar("T")

_MOST_DATED = 6  # Each costs a run of git.


def git_definitions(
    state: DaemonState, secret: SecretId, clusters: Iterable[str]
) -> list[GitDefinition]:
    """Returns the different definitions that `clusters` have, in their order."""
    found: dict[object, tuple[Catalog, Sequence[LayeredDefinition], list[str]]] = {}
    for name in clusters:
        if catalog := state.catalog_for(name):
            target, namespaces = state.fleet.targets[name], {secret.namespace: Namespace(None)}
            layers = ClusterLayers.of(catalog, target, namespaces, assume_labels=True)
            if chain := layers.place(secret.name).chains.get(secret.namespace):
                key = _signature(catalog, chain)
                found.setdefault(key, (catalog, chain, []))[2].append(name)
    return [
        _definition(catalog, chain, names, dated=index < _MOST_DATED)
        for index, (catalog, chain, names) in enumerate(found.values())
    ]


def live_secret(state: DaemonState, secret: SecretId, cluster: str) -> LiveSecret:
    api = state.fleet.clusters[cluster].connect(state.settings.request_timeout, lambda: False)
    with closing(api):
        found = secrets.fetch(api, secret)
        usage = Consumers(api, cluster_wide=False).read([secret.namespace])
    workloads = tuple(
        Workload(f"{it.kind}/{it.name}", tuple(it.via), it.rolled, it.reason)
        for it in users_of(secret, found, usage)
    )
    live = LiveSecret(workloads=workloads, unread=usage.error_in(secret.namespace))
    if found is None:
        return live
    return replace(live, type=found["type"], keys=tuple(sorted(found.get("data") or ())))


def _signature(catalog: Catalog, chain: Sequence[LayeredDefinition]) -> object:
    """Equal for clusters that get the Secret from the same versions of the same files."""
    entries, definitions = catalog.snapshot.entries, [part.definition for part in chain]
    paths = (path for it in definitions for path in (it.file, *it.other_files))
    blobs = tuple((path, entry.blob) for path in paths if (entry := entries.get(path)))
    return blobs, tuple((*it.data.items(), it.objects, it.variables) for it in definitions)


def _definition(
    catalog: Catalog, chain: Sequence[LayeredDefinition], clusters: list[str], *, dated: bool
) -> GitDefinition:
    parts = [part.definition for part in in_force(chain)]
    values = {key: value for it in parts for key, value in it.data.items()}
    keys = tuple(
        Key(it.key, it.amendment or it.given_by.file, expiry_of(values[it.key]))
        for it in key_origins(chain, {}, catalog)
        if it.given_by
    )
    own = [*(it.file for it in parts), *(key.file for key in keys)]
    own += (it for path in list(own) for it in catalog.files.amendments.of(path))
    definition = GitDefinition(
        tuple(clusters),
        keys,
        _distinct([own, *(it.other_files for it in parts)]),
        copy_from=str(copy[0]) if (copy := setting_in_force(chain, "copy_from")) else None,
        substitute_from=_distinct(it.steering.substitute_from or () for it in parts),
        objects=_distinct(it.objects for it in parts),
        variables=_distinct(it.variables for it in parts),
        depends_on_labels=len(chain) > 1
        and any(it.fanned and it.definition.placement.namespace_selector for it in chain),
    )
    if not dated:
        return definition
    paths = {*own, *map(catalog.snapshot.real_file, own)}
    return replace(definition, last_commit=next(iter(catalog.snapshot.commits(paths)), None))


def _distinct(groups: Iterable[Iterable[T]]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(item for group in groups for item in group))
