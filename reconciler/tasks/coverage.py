"""Every layer that some cluster could have, and the files that none of them reaches."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from reconciler.config.fields import is_cluster_name
from reconciler.config.fleet import LayerSettings
from reconciler.definitions.catalog import Catalog, Layer
from reconciler.definitions.contents import KUSTOMIZATION_NAMES, Contents, sealed_contents
from reconciler.definitions.files import join
from reconciler.definitions.folder import read_manifests

PLACEHOLDER = "{cluster}"

_GENERATES = re.compile(rb"^(?:secretGenerator|secretFrom) *:(?! *\[\])", re.MULTILINE)


class Folder(NamedTuple):
    entry: LayerSettings
    cluster: str | None  # What {cluster} stands for in its path.
    layer: Layer


def every_layer(catalog: Catalog) -> list[Folder]:
    found = []
    for entry in catalog.settings.layers:
        for name in _folder_names(catalog, entry.path) if PLACEHOLDER in entry.path else [None]:
            if layer := catalog.layer(entry, entry.path.replace(PLACEHOLDER, name or "")):
                found.append(Folder(entry, name, layer))
    return found


def unreached(catalog: Catalog, layers: Iterable[Layer]) -> Contents:
    """The manifests below the root that are part of none of these layers."""
    paths = [
        path
        for path in _outside(catalog, layers)
        if path.rpartition("/")[2] not in KUSTOMIZATION_NAMES
    ]
    return read_manifests(paths, catalog.files, catalog.settings)


def unreached_generators(catalog: Catalog, layers: Iterable[Layer]) -> Iterator[str]:
    """Kustomizations and KSOPS generators that make Secrets from files which show no sign of it."""
    found = catalog.files.each(_outside(catalog, layers))
    return (path for path, raw in found if _GENERATES.search(raw))


def _outside(catalog: Catalog, layers: Iterable[Layer]) -> list[str]:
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


def nameless_files(contents: Iterable[Contents]) -> set[str]:
    """Those whose Secrets are left out because their names are encrypted and no key fits."""
    return {
        warning.file
        for each in contents
        for warning in each.warnings
        if warning.file and warning in sealed_contents(warning.file).warnings
    }


def is_kustomized(catalog: Catalog, path: str) -> bool:
    folder = join(catalog.snapshot.root, path)
    return any(join(folder, name) in catalog.snapshot.entries for name in KUSTOMIZATION_NAMES)


def _folder_names(catalog: Catalog, template: str) -> Iterator[str]:
    root = catalog.snapshot.root
    first, *rest = map(re.escape, join(root, template).split(PLACEHOLDER))
    pattern = re.compile(first + "(?P<name>[^/]+)" + "(?P=name)".join(rest) + "/")
    matches = filter(None, map(pattern.match, catalog.files.below(root)))
    others = [join(root, it.path) + "/" for it in catalog.settings.layers if it.path != template]
    for name, folder in {match["name"]: match[0] for match in matches}.items():
        # Beside the layer `base`, the layer `{cluster}` does not suggest a cluster called base.
        if is_cluster_name(name) and not any(other.startswith(folder) for other in others):
            yield name
