"""Marks the unencrypted dates that sops has respelled. Encrypted ones have a type of their own."""

import re
from collections.abc import Iterator

from reconciler import sops
from reconciler.formats.scalars import Timestamp, rfc3339
from reconciler.model.value import Respelled

_UNQUOTED = re.compile(rb": \d{4}-\d\d-\d\dT")


def with_dates_marked(documents: list[object], file: sops.SopsFile) -> list[object]:
    if not (file.encrypted and _UNQUOTED.search(file.raw)):
        return documents
    dates = set(_dates(list(file.trees)))

    def marked(node: object) -> object:
        if isinstance(node, dict):
            return {key: marked(value) for key, value in node.items()}
        if isinstance(node, list):
            return list(map(marked, node))
        return Respelled(node) if type(node) is str and node in dates else node

    return list(map(marked, documents))


def _dates(node: object) -> Iterator[str | None]:
    if isinstance(node, Timestamp):
        yield rfc3339(node)
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _dates(child)
