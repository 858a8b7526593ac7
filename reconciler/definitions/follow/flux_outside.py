"""Flux's objects in the files that a layer does not reach, such as those applied by hand."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

from reconciler.definitions import detect
from reconciler.definitions.contents import Contents, Definition, Fault
from reconciler.definitions.files import Files
from reconciler.definitions.follow.flux_specs import SourceRef, folder_of
from reconciler.definitions.kustomize.fields import Field
from reconciler.definitions.kustomize.resources import Body, Kind
from reconciler.formats.yaml import load_documents
from reconciler.model.errors import Problem, Unreadable
from reconciler.model.value import SealedValue

KUSTOMIZATION = Kind("Kustomization", "kustomize.toolkit.fluxcd.io")
GIT = Kind("GitRepository", "source.toolkit.fluxcd.io")

_SHAPING = (
    *("postBuild", "patches", "targetNamespace", "namePrefix", "nameSuffix"),
    *("components", "commonMetadata"),
)


def source_outside(ref: SourceRef, files: Files, reached: Collection[str]) -> Field | None:
    """The spec of a GitRepository. None if there is none, or if several clusters' files differ."""
    specs = []
    for top in _objects(GIT, files, reached):
        with suppress(Unreadable):
            metadata = top["metadata"]
            home = metadata["namespace"].text() or ref.namespace
            if (home, metadata["name"].text()) == (ref.namespace, ref.name):
                specs.append(top["spec"])
    return specs[0] if specs and all(it.value == specs[0].value for it in specs) else None


def with_parent_checked(contents: Contents, path: str, files: Files) -> Contents:
    """Refuses what would be wrong if the layer starts below an object that shapes its Secrets."""
    has_objects = len(contents.objects) > 1
    if not (parent := next(_parents(path, files, contents.reached, has_objects), None)):
        return contents
    problem = Problem(
        parent.file,
        f"its Kustomization may change the Secrets of the layer {path}, but is outside it; set the "
        "layer's `path` to the one that Flux was bootstrapped with, as `reconcile init` does, or "
        "add this file to `source.ignore` if it is not for this cluster",
    )
    # A parent reaches the Secrets of its children mostly through their variables.
    unsure = {it: it.claim for it in contents.definitions if not has_objects or _has_variable(it)}
    if not unsure:
        return replace(contents, warnings=(*contents.warnings, problem))
    return replace(
        contents,
        definitions=tuple(it for it in contents.definitions if it not in unsure),
        faults=(*contents.faults, Fault(problem, tuple(unsure.values()), opaque=True)),
    )


def _parents(
    path: str, files: Files, reached: Collection[str], has_objects: bool
) -> Iterator[Field]:
    for top in _objects(KUSTOMIZATION, files, reached):
        with suppress(Unreadable):
            spec = top["spec"]
            folder = folder_of(spec, "")
            is_above = f"{path}/".startswith(f"{folder}/")
            is_inside = not has_objects and folder.startswith(f"{path}/") and files.below(folder)
            if folder and (is_above or is_inside) and any(spec[it] for it in _SHAPING):
                yield spec


def _has_variable(definition: Definition) -> bool:
    texts = (*definition.labels.values(), *definition.annotations.values())
    values = (it.reveal() for it in definition.data.values() if not isinstance(it, SealedValue))
    return any("${" in it for it in texts) or any(b"${" in it for it in values)


def _objects(kind: Kind, files: Files, reached: Collection[str]) -> Iterator[Field]:
    paths = [it for it in files.below("") if it.endswith((".yaml", ".yml")) and it not in reached]
    purpose, sign = ("outside", kind), re.compile(rf"kind: *{kind.name}\b".encode())
    for path, raw in files.each([it for it in paths if files.recall(it, purpose) is None]):
        bodies: list[Body] = []
        if f"{kind.group}/v".encode() in raw and sign.search(raw):
            with suppress(Unreadable):  # Such as a chart's template.
                bodies += filter(kind.matches, detect.manifests(load_documents(raw)))
        files.remember(path, purpose, bodies)
    for path in paths:
        if isinstance(found := files.recall(path, purpose), list):
            yield from (Field(path, "", body) for body in found)
