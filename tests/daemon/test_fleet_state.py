"""What a deletion may learn from another cluster's last pass."""

from reconciler.daemon.controller import fleet_state
from reconciler.definitions.compose import Composer
from reconciler.engine.context import ReconcileContext, ReconcileOptions
from reconciler.engine.fleet import Cluster, Fleet
from reconciler.engine.fleet_state import ClusterProgress
from reconciler.model.target import Target
from sandbox.process import eventually
from sandbox.proxy import FaultProxy, Hang
from tests.definitions.repos import library, secret, snapshot
from tests.fleet.scenery import Management


def test_a_move_by_the_config_alone_is_not_taken_to_have_arrived(monkeypatch):
    monkeypatch.setattr(fleet_state, "_PATIENCE_SECONDS", 0)
    commit = snapshot({"prod/db.yaml": [secret("db", {"password": "p"})]})
    fleet = Fleet({it: Cluster(Target(it, {"name": it}), None) for it in ("old", "new")})

    def standing(cluster, catalog):
        return ClusterProgress(catalog, Composer().compose(catalog, fleet.targets[cluster], {}), {})

    before, after = (
        library(layers=[{"path": "prod", "clusters": f"name={it}"}]).catalog(commit)
        for it in ("old", "new")
    )
    neighbours = fleet_state.LiveFleetState(lambda _: None)
    neighbours.publish("new", standing("new", before))
    view = neighbours.view(
        "old",
        standing("old", after),
        ["db"],
        ReconcileContext(after, fleet, ReconcileOptions(), None),
    )
    assert [it.confirmed for it in view.presences["db"]] == [False]


def test_nor_is_a_move_by_the_labels_of_discovered_clusters(scene, project, cluster2):
    management = Management(project, scene.cluster)
    management.discover()
    project.configure(prune={"secrets": "delete"})
    scene.define("moving", "api", annotations={"secret-reconciler/clusters": "env=prod"})
    cluster2.create_namespace(scene.namespace)
    with FaultProxy(cluster2) as slow:
        management.add("old", scene.cluster.kubeconfig, labels={"env": "prod"})
        management.add("new", slow.kubeconfig)
        scene.launch("--apply").settle("old", "new")
        slow.on(Hang(), times=None, name="api")
        management.change("new", metadata={"labels": {"env": "prod"}})
        eventually(lambda: any(it.name == "api" for it in slow.requests))
        management.change("old", metadata={"labels": {"env": None}})
        eventually(lambda: scene.daemon.logs("held") or not scene.password("api"))
        assert scene.password("api") == "moving"
