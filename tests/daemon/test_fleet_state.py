"""What a deletion may learn from another cluster's last pass."""

from reconciler.daemon.controller import fleet_state
from reconciler.definitions.compose import Composer
from reconciler.engine.context import ReconcileContext, ReconcileOptions
from reconciler.engine.fleet import Cluster, Fleet
from reconciler.engine.fleet_state import ClusterProgress
from reconciler.model.target import Target
from sandbox.process import eventually
from sandbox.proxy import FaultProxy, Hang
from tests.definitions.repos import new_loader, secret, snapshot
from tests.fleet.helpers import Management


def test_a_move_by_the_config_alone_is_not_taken_to_have_arrived(monkeypatch):
    monkeypatch.setattr(fleet_state, "_WAIT_SECONDS", 0)
    commit = snapshot({"prod/db.yaml": [secret("db", {"password": "p"})]})
    fleet = Fleet({it: Cluster(Target(it, {"name": it}), None) for it in ("old", "new")})

    def progress(cluster, catalog):
        return ClusterProgress(catalog, Composer().compose(catalog, fleet.targets[cluster], {}), {})

    before, after = (
        new_loader(layers=[{"path": "prod", "clusters": f"name={it}"}]).catalog(commit)
        for it in ("old", "new")
    )
    others = fleet_state.LiveFleetState(lambda _: None)
    others.publish("new", progress("new", before))
    view = others.view(
        "old",
        progress("old", after),
        ["db"],
        ReconcileContext(after, fleet, ReconcileOptions(), None),
    )
    assert [it.confirmed for it in view.presences["db"]] == [False]


def test_nor_is_a_move_by_the_labels_of_discovered_clusters(scenario, project, cluster2):
    management = Management(project, scenario.cluster)
    management.discover()
    project.configure(prune={"secrets": "delete"})
    scenario.define("moving", "api", annotations={"secret-reconciler/clusters": "env=prod"})
    cluster2.create_namespace(scenario.namespace)
    with FaultProxy(cluster2) as slow:
        management.add("old", scenario.cluster.kubeconfig, labels={"env": "prod"})
        management.add("new", slow.kubeconfig)
        scenario.launch("--apply").settle("old", "new")
        slow.on(Hang(), times=None, name="api")
        management.change("new", metadata={"labels": {"env": "prod"}})
        eventually(lambda: any(it.name == "api" for it in slow.requests))
        management.change("old", metadata={"labels": {"env": None}})
        eventually(lambda: scenario.daemon.logs("held") or not scenario.password("api"))
        assert scenario.password("api") == "moving"
