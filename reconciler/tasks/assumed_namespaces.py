"""Builds the desired state of a cluster whose namespaces cannot be listed.

Each glob and each namespace selector gets one placeholder namespace, which stands for its matches.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from string import ascii_lowercase, digits
from typing import NamedTuple

from reconciler.definitions.catalog import Catalog, Layer
from reconciler.definitions.contents import Definition
from reconciler.definitions.desired import desired_for
from reconciler.definitions.placement import ClusterLayers
from reconciler.model.identity import SecretAddress, SecretId, is_namespace_name
from reconciler.model.target import Namespace, Target
from reconciler.model.wanted import Blocked, Desired
from reconciler.tasks.assumed_clusters import labels_meeting


class OfflineDesired(NamedTuple):
    catalog: Catalog
    layering: ClusterLayers
    desired: Desired  # Its copies are not filled in.
    copies: Mapping[SecretId, SecretAddress | Blocked | None]
    patterns: dict[SecretId, str]  # The glob or selector of each placeholder namespace.


def offline_desired(
    views: Sequence[tuple[Catalog, Target]], targets: Mapping[str, Target]
) -> list[OfflineDesired]:
    """Returns one cluster's desired state under each catalog, with the same placeholders."""
    layer_sets = [ClusterLayers.of(catalog, target) for catalog, target in views]
    fanning = {
        it.name
        for layering in layer_sets
        for layer in layering.layers
        for it in layer.contents.fan_outs
    }
    destinations = [
        (SecretId(name, definition.name), namespace, pattern)
        for layering in layer_sets
        for layer in layering.layers
        for secret_name in sorted(fanning)
        for definition in layer.contents.by_name.get(secret_name, ())
        if definition.placement.selects(layering.target)
        for name, namespace, pattern in _namespaces_for(layering, layer, definition)
    ]
    namespaces = {secret.namespace: namespace for secret, namespace, _ in destinations}
    relevant = {secret for secret, _, _ in destinations}
    patterns = {secret: pattern for secret, _, pattern in destinations if pattern}
    placeholders = tuple(secret.namespace for secret in patterns)
    results = []
    for (catalog, target), layering in zip(views, layer_sets, strict=True):
        wider = replace(target, namespaces=target.namespaces and target.namespaces + placeholders)
        state = desired_for(
            catalog,
            wider,
            namespaces,
            {**targets, wider.name: wider},
            read_sources=None,
            only=lambda secret: secret.name not in fanning or secret in relevant,
        )
        placed = replace(layering, target=wider, namespaces=namespaces)
        results.append(OfflineDesired(catalog, placed, state.desired, state.copies, patterns))
    return results


def _namespaces_for(
    layering: ClusterLayers, layer: Layer, definition: Definition
) -> Iterator[tuple[str, Namespace, str | None]]:
    placement, plain = definition.placement, Namespace({})
    if home := layering.home(layer, definition.namespace, fans_out=placement.fans_out):
        yield home, plain, None
    for glob in placement.namespace_globs:
        if is_namespace_name(glob):
            yield glob, plain, None
        elif layering.target.namespaces:
            yield from (
                (it, plain, None) for it in layering.target.namespaces if fnmatchcase(it, glob)
            )
        else:
            yield re.sub(r"\[!?[^\]]+\]", _one_of_class, glob), plain, glob
    if selector := placement.namespace_selector:
        yield f"{{{selector}}}", Namespace(labels_meeting([selector], {}) or {}), str(selector)


def _one_of_class(match: re.Match[str]) -> str:
    return next((it for it in f"?{ascii_lowercase}{digits}-" if fnmatchcase(it, match[0])), "?")
