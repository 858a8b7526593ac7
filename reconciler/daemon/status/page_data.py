"""Adds to the stored reports what the page reads on request: commits, and one Secret's details."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import dropwhile

from reconciler.daemon.state import DaemonState
from reconciler.daemon.status.lookups import Lookups
from reconciler.daemon.status.store import StatusStore
from reconciler.model.commit import Commit
from reconciler.model.identity import SecretId
from reconciler.model.report import ClusterState
from reconciler.report.page.query import Query
from reconciler.report.page.state import FleetState, SecretDetails

_WAIT_SECONDS = 1.0  # What takes longer is shown by a later refresh.
_LIVE_CLUSTERS = 3


class PageData:
    def __init__(self, store: StatusStore, state: Callable[[], DaemonState]) -> None:
        self._store, self._state = store, state
        # Apart, so that a slow cluster or git host delays nothing else.
        self._logs, self._definitions = Lookups(2), Lookups(2)
        self._live = Lookups(2 * _LIVE_CLUSTERS)

    def __call__(self, query_string: str) -> FleetState:
        query, until = Query.parse(query_string), time.monotonic() + _WAIT_SECONDS
        fleet, fetched, state = self._store.page_state(), self._store.revisions(), self._state()
        if state.catalog:
            log = self._logs.get(state.revision, partial(state.catalog.snapshot.commits, ()), until)
            commits = log.value or ()
            unrelated, removed = _unrelated(commits, state), _removed(commits, fetched)
            fleet = replace(fleet, commits=commits, unrelated=unrelated, removed=removed)
        if secret := query.secret_id:
            fleet = replace(fleet, details=self._details(fleet, secret, query.cluster, until))
        return fleet

    def _details(
        self, fleet: FleetState, secret: SecretId, chosen: str, until: float
    ) -> SecretDetails | None:
        # It imports what `reconcile explain` does, which a daemon otherwise never needs.
        from reconciler.daemon.status.secret_facts import git_definitions, live_secret

        state, local = self._state(), self._store.local()
        # Only Secrets that a report names are read, so the page tells nothing about any other.
        having = [it for it in fleet.report.clusters if any(c.id == secret for c in it.secrets)]
        if not having:
            return None
        having.sort(key=lambda it: it.name != chosen)
        reachable = [it for it in having if it.state is ClusterState.OK]
        reads = {
            it.name: partial(
                self._live.get,
                (secret, it.name, it.revision),
                partial(live_secret, state, secret, it.name),
            )
            for it in reachable[:_LIVE_CLUSTERS]
        }
        for start in reads.values():
            start()
        # Another replica's clusters have layers that this one has not decrypted.
        names = tuple(it.name for it in having if it.name in local or it is having[0])
        catalogs = tuple(it and it.generation for it in map(state.catalog_for, names))
        definitions = self._definitions.get(
            (secret, names, catalogs), partial(git_definitions, state, secret, names), until
        )
        return SecretDetails(definitions, {name: read(until) for name, read in reads.items()})


def _removed(commits: Sequence[Commit], fetched: Sequence[str]) -> frozenset[str]:
    """Returns the commits that the log lacks, though it has one before them and one after them.

    `fetched` is oldest first. Its first commits may only be too old for the log, and its last
    ones too new.
    """
    logged = {it.id for it in commits}
    since = list(dropwhile(lambda it: it not in logged, fetched))
    return frozenset(dropwhile(lambda it: it not in logged, reversed(since))) - logged


def _unrelated(commits: Sequence[Commit], state: DaemonState) -> frozenset[str]:
    """Returns the commits whose files all still exist, and are read by no layer."""
    used: set[str] = set()
    for catalog in filter(None, {state.catalog, *state.catalogs.values()}):
        reached = {path for contents in catalog.contents() for path in contents.reached}
        used.update(reached, map(catalog.snapshot.real_file, reached))
        used.update(*map(catalog.files.amendments.of, catalog.files.amendments.amended))
    existing = state.catalog.snapshot.entries if state.catalog else {}
    return frozenset(
        it.id for it in commits if all(path in existing and path not in used for path in it.paths)
    )
