"""Settings on Flux's and Argo CD's own objects that shape a layer's Secrets, and are not read."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from reconciler.definitions import detect
from reconciler.definitions.catalog import Catalog, Layer
from reconciler.definitions.contents import Definition
from reconciler.definitions.files import Files, join
from reconciler.definitions.kustomize.fields import Field
from reconciler.definitions.kustomize.targets import aims_at_secrets
from reconciler.formats.yaml import load_documents
from reconciler.model.errors import Problem, Unreadable
from reconciler.model.value import SealedValue

_SIGN = re.compile(rb"kustomize\.toolkit\.fluxcd\.io/v|argoproj\.io/v1alpha1")
_SUBSTITUTE = "kustomize.toolkit.fluxcd.io/substitute"
_ALWAYS = (
    *("namePrefix", "nameSuffix", "components"),
    *("commonMetadata", "commonLabels", "commonAnnotations"),
)


def warnings(catalog: Catalog, layers: Sequence[Layer]) -> Iterator[Problem]:
    for title, path, settings in _builders(catalog.files):
        for layer in layers:
            whole = path == posixpath.normpath(join(catalog.snapshot.root, layer.path))
            built = [
                it for it in layer.contents.definitions if whole or it.file.startswith(f"{path}/")
            ]
            if built and (fields := ", ".join(_shaping(settings, layer, built))):
                yield Problem(
                    settings.file,
                    f"{title} may change the Secrets in {path} with {fields}, which the "
                    "reconciler does not read; put the same change in that folder's own files",
                )


def _builders(files: Files) -> Iterator[tuple[str, str, Field]]:
    """Each object that builds a folder: its title, the folder, and its settings."""
    paths = [path for path in files.below("") if path.endswith((".yaml", ".yml"))]
    for path, raw in files.each(paths):
        if _SIGN.search(raw):
            with suppress(Unreadable):  # Such as a chart's template.
                for document in detect.manifests(load_documents(raw)):
                    yield from _builds_of(Field(path, "", document))


def _builds_of(top: Field) -> Iterator[tuple[str, str, Field]]:
    kind = top["apiVersion"].text().partition("/")[0], top["kind"].text()
    spec = top["spec"]
    if kind == ("kustomize.toolkit.fluxcd.io", "Kustomization"):
        yield "Flux", _folder(spec), spec
    elif kind == ("argoproj.io", "Application"):
        for source in (spec["source"], *spec["sources"]):
            yield "Argo CD", _folder(source), source["kustomize"]


def _folder(source: Field) -> str:
    return posixpath.normpath(source["path"].text().lstrip("/"))


def _shaping(settings: Field, layer: Layer, built: Sequence[Definition]) -> Iterator[str]:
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


def _is_for_secrets(patch: Field) -> bool:
    if patch["target"]:
        return aims_at_secrets(patch["target"])
    return bool(detect.secrets_among(load_documents(patch["patch"].text().encode())))
