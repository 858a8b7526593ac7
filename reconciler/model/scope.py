"""The namespaces that a layer is confined to. Nothing in the layer has an effect outside them."""

from fnmatch import fnmatchcase
from typing import NamedTuple


class Scope(NamedTuple):
    globs: tuple[str, ...]
    takes_moves: bool = False  # Whether some of an outside Secret's values make it a move.

    def covers(self, namespace: str) -> bool:
        return any(glob == "*" or fnmatchcase(namespace, glob) for glob in self.globs)

    def __str__(self) -> str:
        return ", ".join(self.globs)


EVERYWHERE = Scope(("*",))
