"""`get`: one value, as a pass would write it."""

from collections.abc import Collection, Iterator, Sequence

from reconciler.definitions.catalog import Catalog
from reconciler.definitions.desired import Sources, desired_for
from reconciler.definitions.placement import ClusterLayers
from reconciler.model.errors import ConfigError
from reconciler.model.identity import SecretAddress, SecretId, is_namespace_name
from reconciler.model.target import Namespace
from reconciler.model.value import Value
from reconciler.model.wanted import Blocked, Wanted
from reconciler.report.wording import some
from reconciler.tasks.assumed_clusters import AssumedCluster, labels_meeting
from reconciler.tasks.edit.places import fleet_of, names_for
from reconciler.tasks.edit.writes import Refused


def get(catalog: Catalog, secret: SecretId, key: str, clusters: Sequence[str]) -> bytes:
    """Raises unless all chosen clusters that have the Secret want the same value."""
    fleet, chosen = fleet_of(catalog, clusters)
    found: dict[Value | None, list[str]] = {}
    keys: set[str] = set()
    for cluster in chosen:
        for wanted in _versions(catalog, cluster, fleet, secret):
            if isinstance(wanted, Blocked):
                raise Refused(f"{secret} cannot be read for {cluster.title}: {wanted.reason}")
            found.setdefault(wanted.data.get(key), []).append(cluster.title)
            keys.update(wanted.data)
    values = [value for value in found if value is not None]
    if not found:
        raise Refused(f"git does not define {secret}; `reconcile explain {secret}` says why")
    if not values:
        raise Refused(f"{secret} has no key {key}; it has {some(sorted(keys), 20) or 'none'}")
    if len(values) > 1:
        titles = list(dict.fromkeys(title for value in values for title in found[value]))
        if len(titles) == 1:
            raise Refused(f"the value depends on the labels of the namespace {secret.namespace}")
        raise ConfigError(
            f"{key} of {secret} differs among {some(titles, 8)}; choose with --cluster"
        )
    return values[0].reveal()


def _versions(
    catalog: Catalog, cluster: AssumedCluster, fleet: Sequence[AssumedCluster], secret: SecretId
) -> Iterator[Wanted | Blocked]:
    """Yields the Secret once for each set of labels that its namespace could be selected by."""
    view, targets = cluster.view_of(catalog), {it.title: it.target for it in fleet if not it.origin}
    layering = ClusterLayers.of(view, cluster.target)
    definitions = [it for layer in layering.layers for it in layer.contents.definitions]
    named = {it.namespace for it in definitions if it.namespace and is_namespace_name(it.namespace)}
    selectors = dict.fromkeys(it.placement.namespace_selector for it in definitions)
    for labels in [{}, *(labels_meeting([it], {}) for it in selectors if it)]:
        namespaces = dict.fromkeys(named, Namespace({})) | {
            secret.namespace: Namespace(labels or {})
        }
        desired = desired_for(view, cluster.target, namespaces, targets, _not_read).desired
        names = names_for(layering, secret.name)
        versions = (desired.secrets.get(secret._replace(name=name)) for name in names)
        wanted = next(filter(None, versions), None) or desired.doubt_about(secret)
        if wanted:
            yield wanted


def _not_read(addresses: Collection[SecretAddress]) -> Sources:
    return {it: Blocked(f"its data is copied from the live Secret {it}", "") for it in addresses}
