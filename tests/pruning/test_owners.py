"""Owner references: named in git, and looked up on each cluster."""

import pytest

from sandbox.client import unique
from tests.pruning.scenario import NEW, OLD, PROTECT, RECREATE, every_allow, owned_by, reference_to
from tests.support.cluster import rule


@pytest.fixture
def maps(scenario):
    return f"/api/v1/namespaces/{scenario.namespace}/configmaps"


def config_map(name, **metadata):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, **metadata}}


def test_a_secret_waits_for_its_owner_and_blocks_nothing_else(scenario, cluster, maps):
    scenario.abandon("gone")
    scenario.define("db", metadata=owned_by(config_map("app"), controller=True))
    unserved = config_map("app") | {"apiVersion": "example.com/v1", "kind": "Nothing"}
    scenario.define("odd", metadata=owned_by(unserved))
    result = scenario.apply()
    assert result.change("db")["reason"] == "its owner ConfigMap/app does not exist"
    assert "no kind Nothing" in result.change("odd")["reason"]
    assert result.actions()["db"] == result.actions()["odd"] == "waiting"
    assert scenario.names() == set()
    owner = cluster.create(maps, config_map("app"))
    scenario.apply()
    assert scenario.metadata("db")["ownerReferences"] == [reference_to(owner, controller=True)]


def test_a_secret_is_not_written_while_its_owner_is_being_deleted(scenario, cluster, maps):
    owner = cluster.create(maps, config_map("app", finalizers=["example.com/x"]))
    scenario.abandon("db", metadata=owned_by(owner))
    cluster.delete(f"{maps}/app")
    for name in ("db", "new"):
        scenario.define(name, NEW, metadata=owned_by(owner))
    change = scenario.apply().change("db")
    assert (change["action"], change["reason"]) == (
        "waiting",
        "its owner ConfigMap/app is being deleted",
    )
    assert scenario.contents() == {"db": OLD}


def test_a_stale_reference_is_repaired_a_dropped_one_leaves_and_others_stay(
    scenario, cluster, maps
):
    owner = cluster.create(maps, config_map("app"))
    theirs = reference_to(cluster.create(maps, config_map("theirs")))
    # Made by someone else, who therefore co-owns the reference.
    references = [reference_to(owner, controller=True), theirs]
    scenario.create("db", metadata={"ownerReferences": references})
    scenario.define("db", metadata=owned_by(owner, controller=True))
    scenario.settle()
    cluster.delete(f"{maps}/app")
    successor = cluster.create(maps, config_map("app"))
    assert scenario.preview().change("db")["owners"]["changed"] == ["ConfigMap/app"]
    scenario.settle()
    repaired = sorted(scenario.metadata("db")["ownerReferences"], key=lambda it: it["name"])
    assert repaired == [reference_to(successor, controller=True), theirs]
    scenario.define("db")
    scenario.settle()
    assert scenario.metadata("db")["ownerReferences"] == [theirs]


def test_a_cluster_scoped_owner_gets_each_clusters_own_uid(scenario, cluster, cluster2):
    path, name = "/apis/rbac.authorization.k8s.io/v1/clusterroles", unique("role")
    owners = {it: it.create(path, {"metadata": {"name": name}}) for it in (cluster, cluster2)}
    scenario.project.use(one=cluster, two=cluster2)
    scenario.define("db", metadata={"ownerReferences": [reference_to(owners[cluster])]})
    scenario.settle()
    for server, owner in owners.items():
        references = server.secret(scenario.namespace, "db")["metadata"]["ownerReferences"]
        assert references == [reference_to(owner)]


def test_an_owner_that_cannot_be_read_holds_its_secret(scenario, cluster, maps):
    scenario.define("db", metadata=owned_by(cluster.create(maps, config_map("app"))))
    blind = cluster.kubeconfig_with([rule("get list create patch")])
    scenario.configure(clusters=[{"name": "one", "kubeconfig": blind}])
    assert scenario.held("db", "unreadable", "ConfigMap/app cannot be read", *every_allow()) == []


def test_a_secret_stays_while_garbage_collection_would_take_another_with_it(scenario):
    for name in ("boss", "frozen", "retired", "last"):
        scenario.define(name, immutable=True)
    scenario.settle()
    for name, owner in {"db": "boss", "cache": "frozen", "freed": "retired", "too": "last"}.items():
        scenario.define(name, metadata=owned_by(scenario.live(owner)))
    scenario.settle()
    scenario.drop("boss", "retired", "last", "too")
    scenario.define("frozen", NEW, immutable=True, annotations=RECREATE)
    scenario.define("freed")
    planned = scenario.preview().actions()
    allow, _ = scenario.held(
        "boss", "still-needed", f"would delete {scenario.namespace}/db with it"
    )
    assert scenario.contents() == dict.fromkeys(["boss", "db", "frozen", "cache", "freed"], OLD)
    assert [planned[it] for it in ("frozen", "retired", "last")] == ["held", "delete", "delete"]
    scenario.run(allow)
    assert (scenario.data("boss"), scenario.data("frozen")) == (None, NEW)


def test_nothing_lets_a_protected_secret_be_collected_with_its_owners_owner(scenario):
    scenario.abandon("top", "middle", "db")
    scenario.edit("middle", ownerReferences=[reference_to(scenario.live("top"))])
    middle = reference_to(scenario.live("middle"))
    scenario.edit("db", ownerReferences=[middle], annotations={PROTECT: "true"})
    assert (
        scenario.held("top", "still-needed", "db with it, which is protected", *every_allow()) == []
    )
    assert scenario.names() == {"top", "middle", "db"}
