"""Validates every amendment, also those of files that no layer reads. It needs no key."""

from collections.abc import Iterator

from reconciler.definitions.amendments.format import amended_path
from reconciler.definitions.files import Files
from reconciler.definitions.kustomize.stores import parse_encrypted
from reconciler.model.errors import Problem, Unreadable


def problems(files: Files) -> Iterator[Problem]:
    for path, raw in files.each(files.amendments.amended):
        try:
            files.amendments.sealed(parse_encrypted(path, raw))
        except Unreadable as error:
            yield Problem(path, str(error))
    yield from orphan_problems(files)


def orphan_problems(files: Files) -> Iterator[Problem]:
    for path in files.amendments.orphans:
        missing = amended_path(path) or "no file, by its name"
        message = f"it amends {missing}, which is missing; delete it, or rename it with that file"
        yield Problem(path, message)
