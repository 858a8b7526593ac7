"""Deletions while the clusters of one fleet are at different commits."""

from reconciler.daemon.controller.fleet_state import LiveFleetState
from reconciler.definitions.desired import desired_for
from reconciler.engine.context import ReconcileContext, ReconcileOptions
from reconciler.engine.fleet import Cluster, Fleet
from reconciler.engine.fleet_state import ClusterProgress
from reconciler.model.change import Action, Change
from reconciler.model.target import Target
from reconciler.plan.step import Step
from tests.definitions.repos import new_loader, secret, snapshot

FLEET = Fleet({it: Cluster(Target(it), None) for it in ("a", "b")})


def applied(cluster, catalog):
    desired = desired_for(catalog, FLEET.targets[cluster], {}, FLEET.targets, None).desired
    steps = {key: Step(Change(key, Action.UNCHANGED), it) for key, it in desired.secrets.items()}
    return ClusterProgress(catalog, desired, steps)


def test_a_move_is_confirmed_only_once_the_other_cluster_is_at_a_commit_that_has_it():
    loader = new_loader(layers=[{"path": "{cluster}", "optional": True}])
    before, moved, later = (
        loader.catalog(snapshot({f"{it}/db.yaml": [secret("db")]})) for it in "abb"
    )
    for catalog, confirmed in (before, False), (moved, True), (later, True):
        others = LiveFleetState(lambda _: None)
        others.publish("b", applied("b", catalog))
        context = ReconcileContext(moved, FLEET, ReconcileOptions(), None, catalogs={"b": catalog})
        places = others.view("a", applied("a", moved), ["db"], context).presences["db"]
        assert places
        assert any(it.confirmed for it in places) is confirmed
