"""Reads the objects of the manifest files that a kustomization lists."""

from collections.abc import Iterable, Iterator

from reconciler.definitions.contents import sealed_contents
from reconciler.definitions.detect import has_sealed_identity
from reconciler.definitions.kustomize.reader import Manifests, Reader
from reconciler.definitions.kustomize.resources import (
    SECRET,
    Body,
    PendingFault,
    Resource,
    ResourceSet,
    is_well_formed,
    malformation,
    placeholder,
)
from reconciler.model.errors import Code, Problem


def note_sealed(path: str, resources: ResourceSet, reader: Reader) -> None:
    reader.warnings |= dict.fromkeys(sealed_contents(path).warnings)
    resources.has_sealed_names = True


def resources_in(
    path: str, found: Manifests, resources: ResourceSet, reader: Reader
) -> Iterator[Resource]:
    """Yields a file's objects, or placeholders for them. Errors are reported to `resources`."""
    if fault := found.fault:
        if fault.problem.code is Code.EMPTY and reader.options.is_followed:
            return  # The tool skips it. If it once held Secrets, `accidents` holds them.
        opaque = fault.opaque or not all(map(placeholder, found.bodies))
        yield from _placeholders(
            path, found.bodies, PendingFault(fault.problem, opaque, fault.mentions), resources
        )
        return
    for body in found.bodies:
        if has_sealed_identity(body):
            note_sealed(path, resources, reader)
        elif is_well_formed(body, reader.kind):
            yield Resource(path, body)
        elif reader.kind != SECRET:
            message = f"a {reader.kind.name} has no name, or a field of the wrong shape; fix it"
            resources.report(PendingFault(Problem(path, message), opaque=True))
        else:
            yield from _placeholders(path, [body], malformation(path, body), resources)


def _placeholders(
    path: str, bodies: Iterable[Body], fault: PendingFault, resources: ResourceSet
) -> Iterator[Resource]:
    resources.report(fault)
    for body in filter(None, map(placeholder, bodies)):
        yield Resource(path, body, faults=[fault])
