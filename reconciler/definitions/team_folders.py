"""Tells whose folder a path is in, where layers are confined to namespaces."""

import posixpath
from collections.abc import Sequence
from fnmatch import fnmatchcase

from reconciler.config.fleet import LayerSettings
from reconciler.model.scope import EVERYWHERE, Scope


def scope_at(path: str, root: str, layers: Sequence[LayerSettings]) -> Scope:
    """Goes up to the nearest folder that is a layer or holds some, and returns their namespaces.

    So a kustomize base beside a team's layer is that team's. A folder of several teams is no one's.
    """
    folders = [(_names(f"{root}/{it.path}".replace("{cluster}", "*")), it.scope) for it in layers]
    names = _names(posixpath.dirname(path))
    for depth in range(len(names), -1, -1):
        below = [
            (len(folder), scope)
            for folder, scope in folders
            if len(folder) >= depth and all(map(fnmatchcase, names[:depth], folder))
        ]
        if scopes := {it for length, it in below if length == depth} or {it for _, it in below}:
            return scopes.pop() if len(scopes) == 1 else EVERYWHERE
    return EVERYWHERE


def _names(folder: str) -> list[str]:
    return [name for name in folder.split("/") if name]
