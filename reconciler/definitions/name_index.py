"""Finds the few clusters of a fleet that may define a Secret of some name.

Each cluster that deletes a Secret asks this of all the others, so they share the answer.
"""

import threading
from collections.abc import Mapping

from reconciler.definitions import rebuilds
from reconciler.definitions.catalog import Catalog
from reconciler.definitions.hidden_moves import has_damaged_file, hidden_by_accident
from reconciler.definitions.placement import may_want
from reconciler.model.target import Target


def clusters_that_may_define(
    catalog: Catalog, targets: Mapping[str, Target], name: str
) -> frozenset[str]:
    """For each of the other `targets`, `may_want` and `hidden_by_accident` find nothing."""
    return catalog.cached((_Answer, name), _Answer).current(catalog, targets, name)


class _Answer:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._targets: Mapping[str, Target] | None = None
        self._rebuilt = frozenset[tuple[str, object]]()
        self._clusters = frozenset[str]()

    def current(self, catalog: Catalog, targets: Mapping[str, Target], name: str) -> frozenset[str]:
        with self._lock:
            rebuilt = rebuilds.so_far()  # First, so that one in between is seen the next time.
            outdated = targets.keys() & {cluster for cluster, _ in rebuilt - self._rebuilt}
            kept = self._clusters - outdated
            if targets is not self._targets:
                outdated, kept = set(targets), frozenset()
            self._clusters = kept.union(
                cluster for cluster in outdated if _may_define(catalog, targets[cluster], name)
            )
            self._targets, self._rebuilt = targets, rebuilt
            return self._clusters


def _may_define(catalog: Catalog, target: Target, name: str) -> bool:
    return bool(
        may_want(catalog, target, name)
        # What such a file hides can change without a commit, as when git answers again.
        or has_damaged_file(catalog, target)
        or hidden_by_accident(catalog, target, name)
    )
