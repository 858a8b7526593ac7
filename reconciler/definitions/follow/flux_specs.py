"""What a Flux Kustomization asks to have built, and which source it builds from."""

import posixpath
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from reconciler.config.load import DEFAULT_NAME
from reconciler.definitions.contents import KUSTOMIZATION_NAMES
from reconciler.definitions.files import Files, join
from reconciler.definitions.kustomize.built import Request
from reconciler.definitions.kustomize.fields import Field
from reconciler.definitions.kustomize.options import BuildOptions, Edit
from reconciler.definitions.kustomize.resources import Body

# These are no manifests, and may lie in a folder that Flux was bootstrapped with.
_NEVER_LISTED = (".sops.yaml", DEFAULT_NAME)


class SourceRef(NamedTuple):
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, spec: Field, namespace: str) -> "SourceRef":
        return cls.named(spec["sourceRef"], namespace)

    @classmethod
    def named(cls, given: Field, namespace: str) -> "SourceRef":
        if not given["name"].text():
            raise given.error("needs a name")
        return cls(
            given["kind"].text(), given["namespace"].text() or namespace, given["name"].text()
        )


def folder_of(spec: Field, root: str) -> str:
    """`spec.path` from the top of the repo, for a source that starts at `root`."""
    path = spec["path"]
    return replace(path, value="./" + path.text().lstrip("/")).path(root)


def revision_of(source: Field) -> str:
    """The branch, tag or commit of a GitRepository, in Flux's order of precedence."""
    named = (source["ref"][key].text() for key in ("commit", "name", "semver", "tag", "branch"))
    return next(filter(None, named), "")


def may_make_secrets(resource_set: Body) -> bool:
    """Whether the templates of a Flux Operator ResourceSet name a Secret or a Kustomization."""
    spec = str(resource_set.get("spec"))
    return "Secret" in spec or "Kustomization" in spec


def request_for(spec: Field, folder: str, files: Files, hides: Callable[[str], bool]) -> Request:
    def has_kustomization(at: str) -> bool:
        paths = (join(at, name) for name in KUSTOMIZATION_NAMES)
        return any(path in files.snapshot.entries and not hides(path) for path in paths)

    components = tuple(spec["components"])
    if spec["ignoreMissingComponents"].flag():
        components = tuple(it for it in components if files.below(it.path(folder)))
    edit = Edit(
        namespace=spec["targetNamespace"].text(),
        prefix=spec["namePrefix"].text(),
        suffix=spec["nameSuffix"].text(),
        patches=tuple(spec["patches"]),
        components=components,
    )
    for name in ("patchesStrategicMerge", "patchesJson6902"):
        if spec[name]:
            raise spec[name].error("was removed in Flux 2.0; move its entries to `patches`")
    listing = None
    if not has_kustomization(folder):
        listing = tuple(dict.fromkeys(_generated(folder, files, hides, has_kustomization)))
    options = BuildOptions(skips_remote=True, is_followed=True, hides=hides)
    return Request(folder, spec["path"], options, edit, listing)


def _generated(
    folder: str,
    files: Files,
    hides: Callable[[str], bool],
    has_kustomization: Callable[[str], bool],
) -> Iterator[str]:
    """The resources of the kustomization that Flux writes where there is none."""
    tops: dict[str, str | None] = {folder: None}  # The outermost kustomization above each folder.

    def top_of(at: str) -> str | None:
        if at not in tops:
            tops[at] = top_of(posixpath.dirname(at)) or (at if has_kustomization(at) else None)
        return tops[at]

    for path in files.below(folder):
        parent, name = posixpath.split(path)
        is_manifest = name.endswith((".yaml", ".yml")) or files.snapshot.entries[path].may_be_folder
        if top := top_of(parent):
            yield top
        elif is_manifest and name not in _NEVER_LISTED and not hides(path):
            yield path
