"""Tells which clusters' followed layers were built again, as when a live variable has changed.

That is the one way in which a catalog's answer for a cluster changes without a new commit.
"""

_tokens: dict[str, object] = {}


def note(cluster: str) -> None:
    _tokens[cluster] = object()


def so_far() -> frozenset[tuple[str, object]]:
    """Returns each such cluster with a token that differs after every rebuild."""
    return frozenset(_tokens.copy().items())
