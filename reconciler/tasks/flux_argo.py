"""Warnings about Flux's and Argo CD's own objects, for layers that do not follow them."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from reconciler.definitions import detect
from reconciler.definitions.catalog import Catalog, Layer
from reconciler.definitions.contents import Definition
from reconciler.definitions.files import Files, join
from reconciler.formats.yaml import load_documents
from reconciler.model.errors import Problem, Unreadable
from reconciler.model.value import SealedValue

if TYPE_CHECKING:  # Most repos have no such object, and need none of the kustomize package.
    from reconciler.definitions.kustomize.fields import Field

_API_GROUPS = re.compile(rb"kustomize\.toolkit\.fluxcd\.io/v|argoproj\.io/v1alpha1")
_FOLLOW = {"Flux": "`follow: flux`", "Argo CD": "`follow: argocd`"}
_SUBSTITUTE = "kustomize.toolkit.fluxcd.io/substitute"
_ALWAYS = (
    *("namePrefix", "nameSuffix", "components"),
    *("commonMetadata", "commonLabels", "commonAnnotations"),
)


def warnings(catalog: Catalog, layers: Sequence[Layer]) -> Iterator[Problem]:
    followed = {path for it in layers if it.contents.objects for path in it.contents.reached}
    ordinary = [layer for layer in layers if not layer.contents.objects]
    known = followed.union(*(layer.contents.secret_files for layer in ordinary))
    met: dict[str, str] = {}
    for title, path, settings in _builders(catalog.files, known) if ordinary else ():
        for layer in ordinary:
            if settings.file in layer.contents.reached:
                met.setdefault(title, settings.file)
            whole = path == posixpath.normpath(join(catalog.snapshot.root, layer.path))
            built = [
                it for it in layer.contents.definitions if whole or it.file.startswith(f"{path}/")
            ]
            if built and (fields := ", ".join(_shaping(settings, layer, built))):
                yield Problem(
                    settings.file,
                    f"{title} may change the Secrets in {path} with {fields}, which the "
                    f"layer {layer.path} does not read; replace it by one with {_FOLLOW[title]} "
                    "that starts at the root objects, as `reconcile init` writes it",
                )
    for title, file in met.items():
        yield Problem(
            file,
            f"it holds an object of {title}, whose Secrets are read only if the layer has "
            f"{_FOLLOW[title]}; `reconcile init` writes such a config",
        )


def _builders(files: Files, skipped: Collection[str]) -> Iterator[tuple[str, str, "Field"]]:
    """Yields each object that builds a folder: its tool, the folder, and its settings."""
    paths = [
        path for path in files.below("") if path.endswith((".yaml", ".yml")) and path not in skipped
    ]
    for path, raw in files.each(paths):
        if _API_GROUPS.search(raw):
            from reconciler.definitions.kustomize.fields import Field

            with suppress(Unreadable):  # Such as a chart's template.
                for document in detect.manifests(load_documents(raw)):
                    yield from _builds_of(Field(path, "", document))


def _builds_of(top: "Field") -> Iterator[tuple[str, str, "Field"]]:
    kind = top["apiVersion"].text().partition("/")[0], top["kind"].text()
    spec = top["spec"]
    if kind == ("kustomize.toolkit.fluxcd.io", "Kustomization"):
        yield "Flux", _folder(spec), spec
    elif kind == ("argoproj.io", "Application"):
        for source in (spec["source"], *spec["sources"]):
            yield "Argo CD", _folder(source), source["kustomize"]
    elif kind == ("argoproj.io", "ApplicationSet"):
        yield "Argo CD", "", replace(top, value=None)


def _folder(source: "Field") -> str:
    return posixpath.normpath(source["path"].text().lstrip("/"))


def _shaping(settings: "Field", layer: Layer, built: Sequence[Definition]) -> Iterator[str]:
    with suppress(Unreadable):  # The other tool refuses such an object.
        yield from (settings[name].name for name in _ALWAYS if settings[name])
        for moved in filter(None, (settings["targetNamespace"], settings["namespace"])):
            if any((layer.namespace or it.namespace) != moved.text() for it in built):
                yield moved.name
        if settings["postBuild"] and any(map(_may_hold_variables, built)):
            yield settings["postBuild"].name
        yield from (patch.name for patch in settings["patches"] if _is_for_secrets(patch))


def _may_hold_variables(definition: Definition) -> bool:
    marks = {**definition.labels, **definition.annotations}
    return marks.get(_SUBSTITUTE, "").lower() != "disabled" and (
        any("${" in text for text in marks.values())
        or any(
            isinstance(value, SealedValue) or b"${" in value.reveal()
            for value in definition.data.values()
        )
    )


def _is_for_secrets(patch: "Field") -> bool:
    from reconciler.definitions.kustomize.resources import SECRET
    from reconciler.definitions.kustomize.targets import aims_at

    if patch["target"]:
        return aims_at(patch["target"], SECRET)
    return bool(detect.secrets_among(load_documents(patch["patch"].text().encode())))
