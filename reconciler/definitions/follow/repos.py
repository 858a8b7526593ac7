"""Whether an object's source is this repo, at the revision that is being read."""

import re
from collections.abc import Collection

from reconciler.config.fleet import LayerSettings
from reconciler.config.source import SourceSettings
from reconciler.model.snapshot import Snapshot

_DEFAULT_BRANCHES = ("", "HEAD", "main", "master", "trunk")
_SHORTEST_COMMIT = 7


def address(url: str) -> str:
    """A URL without its scheme, user, port, letter case and `.git`. It is safe to print."""
    _, has_scheme, rest = url.strip().lower().rpartition("://")
    host, _, path = rest.partition("/")
    host, _, after_colon = host.rpartition("@")[2].partition(":")
    if after_colon and not has_scheme:  # git@host:owner/name
        path = f"{after_colon}/{path}"
    path = re.split("[?#]", path)[0].strip("/").removesuffix(".git")
    return f"{host}/{path}"


class ThisRepo:
    def __init__(self, layer: LayerSettings, source: SourceSettings, snapshot: Snapshot) -> None:
        self._given = layer.repo or source.url
        self._may_use_origin = layer.repo is None
        self._ref, self._snapshot = source.ref, snapshot

    def has_url(self, url: str) -> bool:
        if self._given and address(url) == address(self._given):
            return True
        origin = self._snapshot.origin() if self._may_use_origin else None
        return origin is not None and address(url) == address(origin)

    def has_revision(self, revision: str, others: Collection[str] = ()) -> bool:
        """False of a tag, commit or branch that may hold other values than those read."""
        name = revision.removeprefix("refs/heads/").removeprefix("refs/tags/")
        commit = self._snapshot.revision or ""
        is_commit = len(name) >= _SHORTEST_COMMIT and commit.startswith(name)
        return is_commit or name in (*_DEFAULT_BRANCHES, self._ref) or revision in others
