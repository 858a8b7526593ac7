"""Listed manifest files, as resources."""

from collections.abc import Iterable, Iterator

from reconciler.definitions.contents import sealed_contents
from reconciler.definitions.detect import has_sealed_identity
from reconciler.definitions.kustomize.reader import Manifests, Reader
from reconciler.definitions.kustomize.resources import (
    Body,
    PendingFault,
    Resource,
    ResourceSet,
    is_well_formed,
    malformation,
    placeholder,
)


def note_sealed(path: str, pile: ResourceSet, reader: Reader) -> None:
    reader.warnings |= dict.fromkeys(sealed_contents(path).warnings)
    pile.has_sealed_names = True


def resources_in(
    path: str, found: Manifests, pile: ResourceSet, reader: Reader
) -> Iterator[Resource]:
    """A file's Secrets, or placeholders for them. What is wrong is reported to the pile."""
    if fault := found.fault:
        opaque = fault.opaque or not all(map(placeholder, found.bodies))
        yield from _placeholders(
            path, found.bodies, PendingFault(fault.problem, opaque, fault.mentions), pile
        )
        return
    for body in found.bodies:
        if has_sealed_identity(body):
            note_sealed(path, pile, reader)
        elif is_well_formed(body):
            yield Resource(path, body)
        else:
            yield from _placeholders(path, [body], malformation(path, body), pile)


def _placeholders(
    path: str, bodies: Iterable[Body], trouble: PendingFault, pile: ResourceSet
) -> Iterator[Resource]:
    pile.report(trouble)
    for body in filter(None, map(placeholder, bodies)):
        yield Resource(path, body, troubles=[trouble])
