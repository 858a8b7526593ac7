"""Holds the Secrets that are still in git, but depended on a file that is no longer read."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from reconciler.definitions.catalog import Catalog, Layer
from reconciler.definitions.contents import KUSTOMIZATION_NAMES, Contents
from reconciler.definitions.files import join
from reconciler.definitions.versions import Deleted, stem
from reconciler.model.errors import Problem
from reconciler.model.identity import SecretId
from reconciler.model.wanted import Desired, Risk, Wanted

_DELETED = (
    "it was deleted, but the files of the Secrets that it brought in are still there; restore it "
    "and, if they are meant to go, remove their entries from it first"
)
_RENAMED = (
    "its ConfigMap supplies variables, but is not read under this name; rename it, or delete it "
    "if the variables are meant to go"
)


def held_by_deleted_files(
    desired: Desired,
    catalog: Catalog,
    layers: Sequence[Layer],
    risks: Mapping[SecretId, Risk],
    compose: Callable[[Catalog], Desired],
) -> Iterator[tuple[SecretId, Problem]]:
    def wanted_with(file: Deleted) -> dict[SecretId, Wanted]:
        secrets = compose(catalog.restored({file.path: file.blob})).secrets
        return {key: it for key in risks if isinstance(it := secrets.get(key), Wanted)}

    for layer in layers if risks else ():
        contents = layer.contents
        if lost := {secret for secret, risk in risks.items() if layer.path in risk.lost_layers}:
            find = partial(_deleted_kustomizations, catalog, contents)
            for file in catalog.cached((_DELETED, contents), find):
                before = wanted_with(file)
                brought = [it for it in lost & before.keys() if layer.path in before[it].layers]
                # These had a file of their own afterwards, and someone has removed that too.
                removed = catalog.versions.removals({it.name for it in brought}, file.age)
                problem = Problem(file.path, _DELETED)
                yield from ((it, problem) for it in sorted(brought) if it.name not in removed)
        if contents.objects:
            find_renamed = partial(_renamed_config_maps, catalog, contents)
            for path, file in catalog.cached((_RENAMED, contents), find_renamed).items():
                for secret, old in wanted_with(file).items():
                    new = desired.secrets.get(secret)
                    if not isinstance(new, Wanted) or _digests(new) != _digests(old):
                        yield secret, Problem(path, _RENAMED)


def _digests(wanted: Wanted) -> dict[str, bytes]:
    return {key: value.digest for key, value in wanted.data.items()}


def _deleted_kustomizations(catalog: Catalog, contents: Contents) -> list[Deleted]:
    paths = [join(folder, KUSTOMIZATION_NAMES[0]) for folder in contents.folders]
    found = catalog.versions.predecessors(paths).values()
    return [it for it in found if it.path.endswith(KUSTOMIZATION_NAMES)]


def _renamed_config_maps(catalog: Catalog, contents: Contents) -> dict[str, Deleted]:
    unread = [it for it in contents.unread if it not in contents.reached and stem(it)]
    paths = [path for path, raw in catalog.files.each(unread) if b"ConfigMap" in raw]
    return catalog.versions.predecessors(paths)
