"""Scans a tree before it is built, reading each kustomization once.

So limits are checked before the work, and the files of all folders are decrypted together.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from reconciler.definitions.kustomize import budget
from reconciler.definitions.kustomize.fields import Broken, Field
from reconciler.definitions.kustomize.ksops import is_ksops
from reconciler.definitions.kustomize.kustomization import Kustomization
from reconciler.definitions.kustomize.reader import Reader
from reconciler.definitions.kustomize.stores import unlock_values
from reconciler.model import limits


class _Size(NamedTuple):
    steps: int
    depth: int


def prefetch(top: Kustomization, reader: Reader) -> None:
    """Checks the limits and decrypts the files. The build reports any other error."""
    sizes: dict[str, _Size] = {}
    manifests, values = reader.trace.manifests, reader.trace.values

    def measure(kustomization: Kustomization, above: tuple[str, ...]) -> _Size:
        file = kustomization.file
        if file in above:
            raise budget.LimitExceeded(f"{above[-1]} includes {file} in a cycle; remove that entry")
        if file not in sizes and len(above) < limits.KUSTOMIZATION_DEPTH:
            steps, depth = 1, 0
            generators = list(_ksops_generators(kustomization, reader))
            manifests.extend(_listed(generators, ["files"], kustomization, reader))
            secrets = [
                *kustomization.entries("secretGenerator"),
                *_items(generators, ["secretFrom"]),
            ]
            values.extend(_listed(secrets, ["files", "binaryFiles", "envs"], kustomization, reader))
            for entry in kustomization.entries("resources", "bases", "components"):
                inner = _Size(1, 0)
                with suppress(Broken):
                    if reader.is_file(path := entry.path(kustomization.folder)):
                        manifests.append(path)
                    else:
                        inner = measure(reader.kustomization_in(path, entry), (*above, file))
                steps, depth = steps + inner.steps, max(depth, inner.depth)
            budget.steps().spend(steps)
            sizes[file] = _Size(steps, depth + 1)
        if file not in sizes or len(above) + sizes[file].depth > limits.KUSTOMIZATION_DEPTH:
            raise budget.LimitExceeded(
                f"its kustomizations are nested more than {limits.KUSTOMIZATION_DEPTH} deep; "
                "flatten them"
            )
        return sizes[file]

    if not reader.trace.is_partial:
        measure(top, ())
    reader.prefetch(manifests)
    unlock_values(reader.files, values)


def _ksops_generators(kustomization: Kustomization, reader: Reader) -> Iterator[Field]:
    for entry in kustomization.entries("generators"):
        with suppress(Broken):
            yield from filter(is_ksops, reader.configuration(entry, kustomization.folder))


def _items(owners: list[Field], lists: list[str]) -> Iterator[Field]:
    for owner in owners:
        for name in lists:
            with suppress(Broken):
                yield from owner[name]


def _listed(
    owners: list[Field], lists: list[str], kustomization: Kustomization, reader: Reader
) -> Iterator[str]:
    """Yields the files in these lists, where an item is `PATH` or `KEY=PATH`."""
    for item in _items(owners, lists):
        reader.visits.spend()
        with suppress(Broken):
            path = replace(item, value=item.text().rpartition("=")[2]).path(kustomization.folder)
            if reader.is_file(path):
                yield path
