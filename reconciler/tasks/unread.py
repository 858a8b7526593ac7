"""Warns of files that may define Secrets, but that a pass did not read. Decrypts nothing."""

from collections.abc import Iterable, Iterator, Sequence

from reconciler.definitions import detect
from reconciler.definitions.catalog import Catalog, Layer
from reconciler.definitions.files import join
from reconciler.model.errors import Problem
from reconciler.model.target import Target
from reconciler.report.wording import some
from reconciler.tasks import coverage, flux_argo
from reconciler.tasks.check.amendments import orphan_problems
from reconciler.tasks.coverage import PLACEHOLDER


def warnings(catalog: Catalog, targets: Iterable[Target]) -> Iterator[Problem]:
    # An Argo CD layer has other contents for each cluster.
    found = (it for target in targets for it in catalog.layers_for(target))
    if not (layers := list({(it.path, it.contents): it for it in found}.values())):
        return
    yield from flux_argo.warnings(catalog, layers)
    yield from orphan_problems(catalog.files)
    if files := _unreached(catalog, layers):
        remedy = coverage.remedy_for_unreached(catalog)
        yield Problem(None, f"no layer reaches the encrypted Secrets in {some(files, 3)}; {remedy}")


def _unreached(catalog: Catalog, layers: Sequence[Layer]) -> list[str]:
    """Returns the encrypted Secret files outside all layers, including other clusters' layers."""
    read, folders = {layer.path for layer in layers}, []
    for entry in catalog.settings.layers:
        names = coverage.folder_names(catalog, entry.path) if PLACEHOLDER in entry.path else [""]
        for path in (entry.path.replace(PLACEHOLDER, name) for name in names):
            if (path or ".") not in read:
                if entry.follow or not path or coverage.is_kustomized(catalog, path):
                    return []  # It could reach any file.
                folders.append(join(catalog.snapshot.root, path) + "/")
    paths = [it for it in coverage.outside(catalog, layers) if not it.startswith(tuple(folders))]
    texts = ((path, detect.loose_text(raw)) for path, raw in catalog.files.each(paths))
    return [path for path, it in texts if detect.ENVELOPE in it and detect.text_shows_secret(it)]
