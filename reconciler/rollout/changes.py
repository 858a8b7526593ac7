"""Compares what two commits define for one cluster."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from reconciler.definitions.catalog import Catalog, Layer
from reconciler.definitions.contents import Definition, Fault
from reconciler.definitions.merge import combine
from reconciler.definitions.placement import ClusterLayers
from reconciler.model.equality import same_content
from reconciler.model.errors import Code, Problem, Unreadable
from reconciler.model.identity import SecretId
from reconciler.model.rollout import WaveReport
from reconciler.model.target import Target
from reconciler.model.wanted import OPAQUE, Wanted
from reconciler.rollout.facts import ANYWHERE, Changes

_Parts = Sequence[Wanted | Definition]


def changes_between(old: Catalog | None, new: Catalog, target: Target) -> Changes:
    """Contacts no cluster. With no `old`, every Secret counts as changed."""
    if old and old.snapshot.entries == new.snapshot.entries:
        return Changes()
    after = ClusterLayers.of(new, target)
    before = ClusterLayers.of(old, target) if old else replace(after, layers=())
    faults = _faults(before.layers) + _faults(after.layers)
    # As when a live variable has been read for only one of the commits.
    unread = {
        claim.name
        for fault in faults
        if old and _is_same_file(old, new, fault.problem.file)
        for claim in fault.claims
    }
    data, secrets = set(), set()
    for name in {it.name for _, it in _definitions(before) ^ _definitions(after)}:
        was, now = _parts(before, name), _parts(after, name)
        for secret in was.keys() | now.keys():
            one, other = was.get(secret, ()), now.get(secret, ())
            if name in unread and not (one and other):
                continue
            if list(map(data_of, one)) != list(map(data_of, other)):
                data.add(secret)
            if len(one) != len(other) or not all(map(same_content, one, other)):
                secrets.add(secret)
    # A command may lack the key, or the live variable, that gives the names in a file.
    is_sealed = any(
        it.code is Code.NAMES_UNKNOWN and not (old and _is_same_file(old, new, it.file))
        for layer in (*before.layers, *after.layers)
        for it in layer.contents.warnings
    )
    uncertain = is_sealed or bool(faults)
    hidden = is_sealed or hidden_change(old, new, target) is not None
    return Changes(frozenset(data), frozenset(secrets), uncertain, hidden)


def upcoming(
    wave: WaveReport, catalogs: Mapping[str, Catalog], new: Catalog, targets: Mapping[str, Target]
) -> tuple[str, ...]:
    """Returns the Secrets that will change in a wave once it has gone from `catalogs` to `new`."""
    secrets = {
        secret
        for name in wave.clusters
        if name in targets
        for secret in changes_between(catalogs.get(name), new, targets[name]).secrets
    }
    return tuple(f"{namespace or '*'}/{name}" for namespace, name in sorted(secrets))


def data_of(secret: Wanted | Definition) -> object:
    """Returns all that decides a Secret's data, for comparing within this process."""
    unrelated = replace(secret.steering, protect=None, restart=None, recreate=None, take_over=None)
    places = (secret.namespace, secret.placement) if isinstance(secret, Definition) else None
    return secret.type or OPAQUE, secret.data, unrelated, places


def hidden_change(old: Catalog | None, new: Catalog, target: Target) -> Problem | None:
    """Returns the problem of a file that may hide a change. An old, untouched fault hides none."""
    layers = new.layers_for(target)
    if not (faults := _faults(layers)):
        return None
    if old is None:
        return faults[0].problem
    earlier = old.layers_for(target)
    known = {fault.problem for fault in _faults(earlier)}
    was, now = old.snapshot.entries, new.snapshot.entries
    unexplained = {path for path in was.keys() | now.keys() if was.get(path) != now.get(path)}
    unexplained.difference_update(_files_read([*earlier, *layers]))
    for layer in layers:
        for fault in layer.contents.faults:
            # A build that failed may not have reached all its files.
            is_touched = unexplained if fault.opaque else unexplained & layer.contents.reached
            is_old = fault.problem in known and _is_same_file(old, new, fault.problem.file)
            if is_touched or not is_old:
                return fault.problem
    return None


def _parts(site: ClusterLayers, name: str) -> Mapping[SecretId, _Parts]:
    """Returns each Secret of this name with its layers merged, or else all its definitions."""
    placed = site.place(name)
    if not placed.unplaced:
        with suppress(Unreadable):
            return {SecretId(place, name): [combine(it)] for place, it in placed.chains.items()}
    found = [it for layer in site.layers for it in layer.contents.by_name.get(name, ())]
    return {SecretId(ANYWHERE, name): [it for it in found if it.placement.selects(site.target)]}


def _definitions(site: ClusterLayers) -> set[tuple[str, Definition]]:
    return {(layer.path, it) for layer in site.layers for it in layer.contents.definitions}


def _faults(layers: Sequence[Layer]) -> list[Fault]:
    return [fault for layer in layers for fault in layer.contents.faults]


def _files_read(layers: Sequence[Layer]) -> Iterator[str]:
    return (it.file for layer in layers for it in layer.contents.definitions)


def _is_same_file(old: Catalog, new: Catalog, path: str | None) -> bool:
    return old.snapshot.entries.get(path or "") == new.snapshot.entries.get(path or "")
