"""Lists every layer that a cluster could have, and the files that no layer reads."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from reconciler.config.fields import is_cluster_name
from reconciler.config.fleet import LayerSettings
from reconciler.definitions.catalog import Catalog, Layer
from reconciler.definitions.contents import KUSTOMIZATION_NAMES, Contents
from reconciler.definitions.files import Files, join
from reconciler.definitions.folder import read_manifests
from reconciler.definitions.team_folders import scope_at
from reconciler.model.errors import Code
from reconciler.model.target import Target

PLACEHOLDER = "{cluster}"

_GENERATES = re.compile(rb"^(?:secretGenerator|secretFrom) *:(?! *\[\])", re.MULTILINE)


class Folder(NamedTuple):
    entry: LayerSettings
    cluster: str | None  # What {cluster} stands for in its path.
    layer: Layer


def every_layer(catalog: Catalog) -> list[Folder]:
    found = []
    for entry in catalog.settings.layers:
        for name in folder_names(catalog, entry.path) if PLACEHOLDER in entry.path else [None]:
            path = entry.path.replace(PLACEHOLDER, name or "")
            for target in _targets_to_read(catalog, entry, name):
                if layer := catalog.layer(entry, path, target):
                    found.append(Folder(entry, name, layer))
    return found


def _targets_to_read(catalog: Catalog, entry: LayerSettings, name: str | None) -> list[Target]:
    """Returns the clusters to read a layer for. Only Argo CD layers differ between clusters."""
    listed = (Target(it.name, it.labels) for it in catalog.settings.clusters)
    chosen = [
        it
        for it in listed
        if entry.follow == "argocd"
        and name in (None, it.name)
        and (not entry.clusters or entry.clusters.matches(it.labels))
    ]
    return chosen or [Target(name or PLACEHOLDER)]


def files_for(catalog: Catalog, path: str) -> Files:
    """Returns the files as the keys of the layer that reads `path` open them."""
    entry = reader_of(catalog, path) if catalog.with_own_keys else None
    return catalog.files_of(entry) if entry else catalog.files


def reader_of(catalog: Catalog, path: str) -> LayerSettings | None:
    """Of several layers that reach a file, returns the one whose folder it is in."""
    snapshot = catalog.snapshot
    scope = scope_at(snapshot.real_file(path), snapshot.root, catalog.settings.layers)
    for folder in sorted(every_layer(catalog), key=lambda it: it.entry.scope != scope):
        reached = folder.layer.contents.reached
        if path in reached or path in map(snapshot.real_file, reached):
            return folder.entry
    return None


def unreached(catalog: Catalog, layers: Iterable[Layer]) -> Contents:
    """Reads the manifests below the root that are part of none of these layers."""
    paths = [
        path
        for path in outside(catalog, layers)
        if path.rpartition("/")[2] not in KUSTOMIZATION_NAMES
    ]
    return read_manifests(paths, catalog.files, catalog.settings)


def remedy_for_unreached(catalog: Catalog) -> str:
    if any(entry.follow for entry in catalog.settings.layers):
        return (
            "that is right if they are unused or for another cluster, and `source.ignore` ends "
            "this warning; otherwise check the layer's `path` and `repo`, and the skipped objects"
        )
    return (
        "if Flux or Argo CD delivers them, use a layer with `follow`, as `reconcile init` writes "
        "it; otherwise add them to a layer or its kustomization, or to `source.ignore`"
    )


def unreached_generators(catalog: Catalog, layers: Iterable[Layer]) -> Iterator[str]:
    """Yields the kustomizations and KSOPS generators outside these layers that make Secrets."""
    found = catalog.files.each(outside(catalog, layers))
    return (path for path, raw in found if _GENERATES.search(raw))


def outside(catalog: Catalog, layers: Iterable[Layer]) -> list[str]:
    reached = {path for layer in layers for path in layer.contents.reached}
    return [
        path
        for path in catalog.files.below(catalog.snapshot.root)
        if path not in reached
        and (
            path.lower().endswith((".yaml", ".yml", ".json"))
            or path.rpartition("/")[2] in KUSTOMIZATION_NAMES
        )
    ]


def files_with_encrypted_names(contents: Iterable[Contents]) -> set[str]:
    """Returns the files that were skipped because their names are encrypted and no key fits."""
    return {
        warning.file
        for each in contents
        for warning in each.warnings
        if warning.file and warning.code is Code.NAMES_UNKNOWN
    }


def is_kustomized(catalog: Catalog, path: str) -> bool:
    folder = join(catalog.snapshot.root, path)
    return any(join(folder, name) in catalog.snapshot.entries for name in KUSTOMIZATION_NAMES)


def folder_names(catalog: Catalog, template: str) -> Iterator[str]:
    root = catalog.snapshot.root
    first, *rest = map(re.escape, join(root, template).split(PLACEHOLDER))
    pattern = re.compile(first + "(?P<name>[^/]+)" + "(?P=name)".join(rest) + "/")
    matches = filter(None, map(pattern.match, catalog.files.below(root)))
    others = [join(root, it.path) + "/" for it in catalog.settings.layers if it.path != template]
    for name, folder in {match["name"]: match[0] for match in matches}.items():
        # Beside the layer `base`, the layer `{cluster}` does not suggest a cluster called base.
        if is_cluster_name(name) and not any(other.startswith(folder) for other in others):
            yield name
