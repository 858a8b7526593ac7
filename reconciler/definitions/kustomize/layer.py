"""Reads a layer whose folder has a kustomization."""

from reconciler.config.settings import Settings
from reconciler.definitions.contents import KUSTOMIZATION_NAMES, Contents
from reconciler.definitions.detect import claim_of
from reconciler.definitions.files import Files, join
from reconciler.definitions.kustomize.built import Built, Request, build
from reconciler.definitions.kustomize.fields import Field
from reconciler.definitions.kustomize.options import BuildOptions
from reconciler.definitions.kustomize.output import MERGE_NOTE, REMOTE_NOTE, document_of
from reconciler.definitions.kustomize.resources import SECRET, Resource
from reconciler.definitions.manifest import define
from reconciler.model.equality import same_content
from reconciler.model.errors import Code, Problem


def read_kustomization(folder: str, files: Files, settings: Settings) -> Contents:
    """Builds the folder's kustomization. Errors are returned as faults, and never raised."""
    return contents_of(build_layer(folder, files, settings), settings, Contents())


def build_layer(
    folder: str, files: Files, settings: Settings, earlier: Built | None = None
) -> Built:
    entry = Field(join(folder, KUSTOMIZATION_NAMES[0]), "the layer", None)
    options = BuildOptions(skips_remote=settings.kustomize.remote == "skip")
    with files.reading_ahead():
        request = Request(folder, entry, options)
        return build(SECRET, request, files, settings.kustomize.name_hash, earlier)


def contents_of(built: Built, settings: Settings, earlier: Contents) -> Contents:
    """Unchanged definitions are the same objects as in `earlier`: see `model.equality`."""
    output = built.output
    _define([it for it in output.resources if not it.defined], settings, earlier)
    parts = [it.defined[None][1] for it in output.resources]
    noted = [it for it in parts if it.faults or it.warnings]
    notes = (Problem(file, REMOTE_NOTE, Code.NOTE) for file in built.skipped)
    merges = [(it.file, claim) for it in output.left_alone if (claim := claim_of(it.body))]
    return Contents(
        tuple(definition for it in parts for definition in it.definitions),
        faults=(*output.faults, *(fault for it in noted for fault in it.faults)),
        warnings=(
            *built.warnings,
            *(warning for it in noted for warning in it.warnings),
            *notes,
            *(Problem.about(claim.name, file, MERGE_NOTE, Code.NOTE) for file, claim in merges),
        ),
        reached=built.reached,
        left_alone={claim: MERGE_NOTE for _, claim in merges},
    )


def _define(resources: list[Resource], settings: Settings, earlier: Contents) -> None:
    files = {it.file for it in resources}
    known = {(it.file, it.namespace, it.name): it for it in earlier.definitions if it.file in files}
    for resource in resources:
        contents = define([document_of(resource)], allow_plaintext=settings.allow_plaintext)
        for new in contents.definitions:
            old = known.pop((new.file, new.namespace, new.name), None)
            if old and same_content(old, new):
                contents = Contents((old,), warnings=contents.warnings)
        resource.defined[None] = None, contents
