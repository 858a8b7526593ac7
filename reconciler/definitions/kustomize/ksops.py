"""KSOPS generators. Their paths start at the kustomization's folder, where kustomize runs them."""

from collections.abc import Iterator
from contextlib import suppress

from reconciler.definitions.annotations import BEHAVIOR
from reconciler.definitions.kustomize.dotenv import ksops_dialect
from reconciler.definitions.kustomize.fields import Broken, Field
from reconciler.definitions.kustomize.generators import (
    absorb,
    behavior_of,
    encoded,
    env_pairs,
    file_pair,
)
from reconciler.definitions.kustomize.manifests import resources_in
from reconciler.definitions.kustomize.name_hash import take_request
from reconciler.definitions.kustomize.reader import Reader
from reconciler.definitions.kustomize.resources import SECRET, PendingFault, Resource, ResourceSet
from reconciler.model.errors import Problem, Unreadable
from reconciler.sops.file import store_for


def is_ksops(generator: Field) -> bool:
    group = generator["apiVersion"].text().partition("/")[0]
    return group == "viaduct.ai" and generator["kind"].text() in ("ksops", "ksops-exec")


def run_ksops(generator: Field, folder: str, resources: ResourceSet, reader: Reader) -> None:
    generator.only("apiVersion", "kind", "metadata", "files", "secretFrom")
    if generator["files"].value is None and generator["secretFrom"].value is None:
        raise generator.error("needs `files` or `secretFrom`")
    output = resources.new_set()  # The Secrets of one generator never merge into each other.
    for resource in _resources(generator, folder, output, reader):
        reader.trace.created(resource)
        _take_options(resource, output)
        output.add(resource)
    for gap in output.gaps:
        gap.mentions = None  # It may ask for a hash, or merge into a Secret that was renamed.
        resources.block_all(gap)
    for resource in output:
        absorb(resource, resources, reader)
    resources.take_gaps(output)


def _resources(
    generator: Field, folder: str, output: ResourceSet, reader: Reader
) -> Iterator[Resource]:
    for entry in reader.trace.steps("files", generator["files"]):
        try:
            found = reader.manifests(path := reader.locate(entry, folder))
            if found.empty and reader.kind == SECRET:
                raise Broken(path, "is empty; restore it, or take it off the generator's list")
        except Broken as error:
            reader.steps.spend()
            output.report(PendingFault(error.problem, opaque=True))
        else:
            yield from resources_in(path, found, output, reader)
    described = generator["secretFrom"] if reader.kind == SECRET else ()
    for entry in reader.trace.steps("secretFrom", described):
        reader.steps.spend()
        try:
            resource = _described(entry)
        except Broken as error:
            output.report(PendingFault(error.problem, opaque=True))
            continue
        try:
            _fill(resource, entry, folder, reader)
        except Broken as error:
            output.report(PendingFault(error.problem), [resource])
        yield resource


def _described(entry: Field) -> Resource:
    given = entry["metadata"].only("name", "namespace", "labels", "annotations")
    if not given["name"].text():
        raise given.error("needs a name")
    metadata = {
        **{key: given[key].text() for key in ("name", "namespace")},
        **{key: given[key].texts() for key in ("labels", "annotations")},
    }
    return Resource(entry.file, {"apiVersion": "v1", "kind": "Secret", "metadata": metadata})


def _fill(resource: Resource, entry: Field, folder: str, reader: Reader) -> None:
    entry.only("metadata", "type", "files", "binaryFiles", "envs")
    text: dict[str, str] = {}
    for source in entry["files"]:
        key, text[key] = file_pair(source, folder, resource, reader, by_key=False)
        if not _is_utf8(text[key]):
            raise source.error("is not UTF-8, so KSOPS would garble it; move it to `binaryFiles`")
    data = {}
    for source in entry["binaryFiles"]:
        key, value = file_pair(source, folder, resource, reader, by_key=False)
        data[key] = encoded(value, wrap=False)
    for source in entry["envs"]:
        path = reader.locate(source, folder)
        text.update(env_pairs(path, store_for(path), ksops_dialect, resource, reader))
    fields = {"type": entry["type"].text(), "data": data, "stringData": text}
    resource.body = {**resource.body, **{key: value for key, value in fields.items() if value}}


def _is_utf8(text: str) -> bool:
    with suppress(UnicodeError):
        text.encode()
        return True
    return False


def _take_options(resource: Resource, output: ResourceSet) -> None:
    """Kustomize reads two annotations of a plugin's output, and removes them."""
    try:
        resource.body, resource.hashed = take_request(resource.body)
    except Unreadable as error:
        resource.hashed = True
        output.report(PendingFault(Problem(resource.file, str(error)), invalid=True), [resource])
    if BEHAVIOR in resource.marks("annotations"):
        annotations = dict(resource.marks("annotations"))
        resource.behavior = behavior_of(annotations.pop(BEHAVIOR))
        resource.set_metadata(annotations=annotations)
