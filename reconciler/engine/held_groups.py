"""Keeps the list of Secrets that are held as a group on the cluster, for later passes.

It is an annotation of an empty Secret, which exists only while something is held. A Secret needs
no further permission, and with our label it arrives in the list that every pass reads anyway.
"""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

from reconciler.cluster import secrets
from reconciler.cluster.api import APPLY, write_query
from reconciler.cluster.errors import ClusterError, Refused, explain
from reconciler.cluster.live import parse_live
from reconciler.engine.cluster_state import ClusterCache
from reconciler.model.errors import Problem
from reconciler.model.marks import HELD, OWNER_LABEL
from reconciler.plan import held_groups
from reconciler.plan.planner import Planner
from reconciler.plan.step import Step

_NAMESPACE = "default"  # It cannot be deleted.
_PLACES_TRIED = 3


class HeldGroups:
    def __init__(self, cache: ClusterCache, planner: Planner, *, apply: bool) -> None:
        self.warnings: list[Problem] = []
        self._cache = cache
        # A run from an old checkout knows neither what git has dropped nor what it has restored.
        policy = planner.policy
        self._is_trusted = not (
            policy.stale_source or policy.skips_rollout or planner.is_wrong_cluster
        )
        self._apply = apply
        owner = hashlib.sha256(planner.policy.owner.encode()).hexdigest()[:8]
        self._name = f"secret-reconciler-held-{owner}"
        self._objects = [
            live
            for secret, live in planner.observed.secrets.items()
            if secret.name == self._name and not live.record
        ]
        self._stored: dict[str, int] = {}
        for live in self._objects:
            self._stored |= held_groups.parse(live.annotations.get(HELD, ""))
        self.held = {**cache.held_groups, **self._stored}
        self._policy = replace(planner.policy, held=self.held)
        self.planner = planner.under(self._policy)  # Plan with this one.

    def add(self, steps: Collection[Step]) -> None:
        """Call it before any deletion, since each one makes the group smaller."""
        desired = self.planner.desired
        if self._apply:
            self._keep(held_groups.grown(steps, desired, self._policy), steps)
        elif (count := held_groups.unrecorded(steps, desired, self._policy)) > 1:
            message = (
                f"{self._policy.target.name}: a preview does not store that {count} deletions are "
                "held together, and git's history does not show them in one commit; run with "
                "--apply before you restore or delete some of them, or the rest will be deleted"
            )
            self.warnings.append(Problem(None, message))

    def settle(self, outcomes: Collection[Step]) -> None:
        if self.held and self._apply:
            saw_all = not self.planner.observed.unreadable_namespaces
            self._keep(held_groups.remaining(self.held, outcomes, saw_all=saw_all), outcomes)

    def _keep(self, held: dict[str, int], steps: Collection[Step]) -> None:
        if not self._is_trusted:
            return
        self.held = self._cache.held_groups = held
        if held == self._stored or self.warnings:
            return
        try:
            self._store(steps)
            self._stored = held
        except ClusterError as error:
            message = (
                f"{self._policy.target.name}: the Secret {self._name}, which lists the held "
                f"Secrets for later runs, cannot be written: {explain(error)}; allow it, or the "
                "rest may be freed when some of them are rescued"
            )
            self.warnings.append(Problem(None, message))

    def _store(self, steps: Collection[Step]) -> None:
        api, inventory = self._cache.api, self._cache.inventory
        for live in list(self._objects if not self.held else self._objects[1:]):
            try:
                secrets.delete(api, live, dry_run=False)
            except Refused as error:
                if not (error.is_conflict or error.is_missing):
                    continue  # Without the right to delete, it is emptied below.
            inventory.note(live, None)
            self._objects.remove(live)
        if not self.held and not self._objects:
            return
        *others, last = list(dict.fromkeys(self._namespaces(steps)))[:_PLACES_TRIED]
        for namespace in others:
            with suppress(Refused):
                self._write(namespace)
                return
        self._write(last)

    def _namespaces(self, steps: Collection[Step]) -> Iterator[str]:
        yield from (live.id.namespace for live in self._objects)
        if self._policy.target.covers(_NAMESPACE):
            yield _NAMESPACE
        yield from (step.change.id.namespace for step in steps if step.live)

    def _write(self, namespace: str) -> None:
        metadata = {
            "name": self._name,
            "labels": {OWNER_LABEL: self._policy.owner},
            "annotations": {HELD: held_groups.dump(self.held)},
        }
        body = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
        path = f"{secrets.collection_path(namespace)}/{self._name}"
        query = write_query(dry_run=False) | {"force": "true"}
        live = parse_live(self._cache.api.request("PATCH", path, query, body, content_type=APPLY))
        self._cache.inventory.note(None, live)
        self._objects = [live, *(it for it in self._objects if it.id != live.id)]
