"""copy-from: finds the live Secrets that a cluster's copies need, and fills in the copies."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache

from reconciler.definitions.catalog import Catalog
from reconciler.definitions.merge import in_force
from reconciler.definitions.placement import ClusterLayers, meets_its_source
from reconciler.definitions.placement import source_address as source_address
from reconciler.definitions.validate import checked
from reconciler.model.errors import Unreadable
from reconciler.model.identity import SecretAddress, SecretId
from reconciler.model.target import Namespace, Target
from reconciler.model.wanted import Blocked, CopySource, Desired, Wanted

_LONGEST_CHAIN = 20

_NextSource = Callable[[SecretAddress], SecretAddress | None]


def copy_requests(
    desired: Desired, cluster: str, catalog: Catalog, targets: Mapping[str, Target]
) -> dict[SecretId, SecretAddress | Blocked | None]:
    """Returns each copy's source, or why it is refused. None: the copy would be its source."""

    @cache
    def next_source(address: SecretAddress) -> SecretAddress | None:
        if address.cluster == cluster and address.id not in desired.secrets:
            return None  # Here the selectors' outcome is known.
        return _next_source(address, catalog, targets)

    return {
        secret: _request(SecretAddress(cluster, *secret), wanted, catalog, next_source)
        for secret, wanted in desired.secrets.items()
        if isinstance(wanted, Wanted) and wanted.steering.copy_from
    }


def with_copies(
    desired: Desired,
    requests: Mapping[SecretId, SecretAddress | Blocked | None],
    sources: Mapping[SecretAddress, CopySource | Blocked],
) -> Desired:
    if not requests:
        return desired
    secrets = dict(desired.secrets)
    made: dict[tuple[Wanted, SecretAddress], Wanted | Blocked] = {}
    for secret, request in requests.items():
        wanted = secrets.pop(secret)
        if isinstance(request, Blocked):
            secrets[secret] = request
        elif request and isinstance(wanted, Wanted):
            if (wanted, request) not in made:
                made[wanted, request] = _copy(wanted, request, sources[request])
            secrets[secret] = made[wanted, request]
        if isinstance(failed := secrets.get(secret), Blocked):
            secrets[secret] = replace(failed, scope=wanted.scope)
    return replace(desired, secrets=secrets)


def _request(
    copy: SecretAddress, wanted: Wanted, catalog: Catalog, next_source: _NextSource
) -> SecretAddress | Blocked | None:
    source = source_address(wanted.steering.copy_from or "", copy)
    if (scope := wanted.steering.copy_scope) and not scope.covers(source.namespace):
        reason = f"its source {source} is outside its layer's `namespaces` ({scope})"
        return Blocked(reason, "Copy from one of those.", invalid=True)
    if source == copy and next_source(copy) is None:
        return None
    if not any(
        all(map(fnmatchcase, source, glob.split("/"))) for glob in catalog.settings.copy_sources
    ):
        return Blocked(
            f"the config does not allow copying from {source}",
            f'Add "{source}" to `copy_sources`.',
            invalid=True,
        )
    trail = [copy]
    step: SecretAddress | None = source
    while step:
        if step in trail:
            circle = " <- ".join(map(str, [*trail, step]))
            remedy = "Make one of them hold its own values."
            return Blocked(f"copy-from runs in a circle: {circle}", remedy, invalid=True)
        if len(trail) > _LONGEST_CHAIN:
            reason = f"copy-from runs through more than {_LONGEST_CHAIN} Secrets, or in a circle"
            return Blocked(reason, "Copy from the Secret that holds the values.", invalid=True)
        trail.append(step)
        step = next_source(step)
    return source


def _next_source(
    address: SecretAddress, catalog: Catalog, targets: Mapping[str, Target]
) -> SecretAddress | None:
    """Returns the source that git gives this Secret. Namespace selectors count as matching."""
    target = targets.get(address.cluster)
    if target is None:
        return None
    namespaces = {address.namespace: Namespace(labels=None)}
    layering = ClusterLayers.of(catalog, target, namespaces, assume_labels=True)
    chain = layering.place(address.name).chains.get(address.namespace, [])
    for part in reversed(in_force(chain)):
        if template := part.definition.steering.copy_from:
            return None if meets_its_source(part, address) else source_address(template, address)
    return None


def _copy(wanted: Wanted, address: SecretAddress, source: CopySource | Blocked) -> Wanted | Blocked:
    if isinstance(source, Blocked):
        return source
    choices = wanted.steering.copy_keys or tuple((key, key) for key in source.data)
    if missing := [key for _, key in choices if key not in source.data]:
        return Blocked(
            f"its source {address} has no key {', '.join(missing)}",
            "Add the key there, or change copy-keys.",
        )
    copied = {key: source.data[source_key] for key, source_key in choices}
    kind, data = wanted.type or source.type, copied | dict(wanted.data)
    try:
        return checked(replace(wanted, type=kind, data=data, copy_of=address, copied=copied))
    except Unreadable as error:
        reason = f"the copy of {address} is not valid: {error}"
        return Blocked(reason, "Change its definition.", invalid=True)
