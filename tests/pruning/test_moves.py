"""A Secret that moves is deleted at its old place only once it is at its new one."""

import pytest

from sandbox.client import unique
from sandbox.proxy import Answer, FaultProxy
from tests.pruning.scenario import NEW, OLD, PREFIX, Scenario


@pytest.fixture
def destination(cluster2):
    with FaultProxy(cluster2) as proxy:
        yield proxy


@pytest.fixture
def moving(project, cluster, destination):
    """`db` is on the cluster one, and git has just moved it to the folder of two."""
    scenario = Scenario(project)
    project.use(one=cluster, two=destination)
    scenario.configure(layers=[{"path": "{cluster}"}])
    for folder in ("one", "two"):
        scenario.define("anchor", folder=folder)
    scenario.define("db", folder="one")
    scenario.settle()
    scenario.drop("db", folder="one")
    scenario.define("db", folder="two")
    return scenario


def test_a_move_between_namespaces_waits_for_the_namespace(scenario, cluster):
    scenario.abandon("db")
    scenario.define("db", namespace=(later := unique("later")))
    scenario.held("db", "still-needed", later)
    cluster.create_namespace(later)
    scenario.settle()
    assert (scenario.data("db"), cluster.data(later, "db")) == (None, OLD)


def test_a_move_between_layers_with_a_namespace_waits_unless_the_values_differ(project, cluster):
    old, later = project.namespace, unique("later")
    layers = [{"path": "a", "namespace": old}, {"path": "b", "namespace": later}]
    project.configure(layers=layers, prune={"secrets": "delete"})
    for path in ("a/db", "a/api", "a/stays", "b/other"):
        project.write(f"{path}.yaml", project.secret(path[2:], OLD, namespace=None))
    project.apply()
    project.git("mv", "a/db.yaml", "b/db.yaml")
    project.remove("a/api.yaml")
    project.write("b/api.yaml", project.secret("api", NEW, namespace=None))

    project.apply()
    assert sorted(cluster.secrets(old)) == ["db", "stays"]
    cluster.create_namespace(later)
    project.apply()
    assert (list(cluster.secrets(old)), cluster.data(later, "db")) == (["stays"], OLD)


def test_a_move_to_a_namespace_that_the_config_leaves_out_has_not_arrived(scenario, cluster):
    scenario.abandon("db")
    scenario.define("db", namespace=cluster.create_namespace())
    (one,) = scenario.project.settings["clusters"]
    scenario.configure(clusters=[one | {"namespaces": [scenario.namespace]}])
    scenario.held("db", "still-needed", "outside its `namespaces`")


def test_a_move_between_clusters_creates_before_it_deletes(moving, cluster, cluster2):
    assert moving.preview().change("db", "one")["action"] == "delete"
    marks = {server: server.audit.mark() for server in (cluster, cluster2)}
    moving.settle()
    (deleted,), (created,) = (
        [it for it in server.audit.since(mark) if it.is_write] for server, mark in marks.items()
    )
    assert created.received < deleted.received
    assert (moving.contents(), moving.contents(cluster2)) == ({}, {"db": OLD})


def test_with_cluster_the_destination_is_looked_at_but_never_written(moving, cluster2):
    moving.held("db", "still-needed", f"two/{moving.namespace}", "--cluster", "one")
    assert moving.names(cluster2) == set()
    moving.settle("--cluster", "two")
    cluster2.edit_secret(moving.namespace, "db", NEW)
    moving.held("db", "still-needed", "no Secret of this name has been applied", "--cluster", "one")
    moving.settle("--cluster", "two")
    moving.settle("--cluster", "one")
    assert (moving.contents(), moving.contents(cluster2)) == ({}, {"db": OLD})


def dead(scenario, destination):
    destination.partition()


def refusing(scenario, destination):
    destination.on(Answer(403), method="PATCH", times=None)


def paused(scenario, destination):
    one, two = scenario.project.settings["clusters"]
    scenario.configure(clusters=[one, two | {"paused": True}])


def unparsable(scenario, destination):
    scenario.project.write_plain("two/db.yaml", scenario.project.read("two/db.yaml") + "oops: [\n")


def invalid(scenario, destination):
    scenario.define("db", {"no/such/key": "x"}, folder="two")


def without_its_folder(scenario, destination):
    scenario.project.remove("two")


def hiding_its_namespaces(scenario, destination):
    scenario.define(
        "db", folder="two", namespace=None, annotations={f"{PREFIX}namespaces": "team-*"}
    )
    destination.on(Answer(403), path="/api/v1/namespaces", times=None)


def undiscovered(scenario, destination):
    one, two = scenario.project.settings["clusters"]
    host = two | {"name": "host", "target": False}
    scenario.configure(clusters=[one, host], discovery=[{"kind": "argocd", "from": "host"}])
    destination.on(Answer(403), times=None)


@pytest.mark.parametrize(
    "mishap",
    [
        dead,
        refusing,
        paused,
        unparsable,
        invalid,
        without_its_folder,
        hiding_its_namespaces,
        undiscovered,
    ],
)
def test_the_old_copy_stays_while_the_destination_is(moving, destination, mishap):
    mishap(moving, destination)
    for choice in ([], ["--cluster", "one"]):
        moving.held("db", "still-needed", "no Secret of this name has been applied", *choice)


def test_a_dead_cluster_holds_no_deletion_of_a_name_that_it_does_not_want(moving, destination):
    moving.drop("db", folder="two")
    destination.on(Answer(403), times=None)
    assert moving.apply().cluster("two")["state"] == "unreachable"
    assert moving.names() == set()


def test_a_metadata_only_namesake_is_no_arrival(moving, cluster2):
    cluster2.create_secret(moving.namespace, "db", NEW)
    moving.define("db", None, folder="two", annotations={f"{PREFIX}metadata-only": "true"})
    moving.define("db", folder="two/later", namespace=unique("missing"))
    moving.held("db", "still-needed", "no Secret of this name has been applied")


@pytest.mark.parametrize("mishap", [dead, refusing])
def test_a_namesake_with_other_values_is_no_arrival(moving, destination, cluster, mishap):
    moving.define("db", NEW, folder="one/staging", namespace=cluster.create_namespace())
    mishap(moving, destination)
    moving.held("db", "still-needed", "may be moving to two")
    if mishap is refusing:
        destination.reset()
        moving.settle()
        assert moving.names() == set()


@pytest.mark.parametrize("when", ["with the move", "after it"])
def test_a_move_that_is_rotated_waits_for_its_new_file(moving, destination, cluster, when):
    project = moving.project
    project.git("stash", "--include-untracked")
    moving.define("db", {"key": "staging"}, "one/staging", namespace=cluster.create_namespace())
    moving.settle()
    project.git("stash", "pop")
    if when == "after it":
        project.commit()
    moving.define("db", NEW, folder="two")
    refusing(moving, destination)
    moving.held("db", "still-needed", "may be moving to two")
    destination.reset()
    moving.settle()
    assert moving.names() == set()


def test_a_deletion_does_not_wait_for_another_clusters_own_values(moving, destination, cluster):
    moving.define("db", folder="one")
    moving.define("db", NEW, folder="two")
    moving.define("db", {"key": "staging"}, "one/staging", namespace=cluster.create_namespace())
    moving.settle()
    moving.drop("db", folder="one")
    moving.define("db", {"key": "rotated"}, folder="two")
    refusing(moving, destination)
    moving.apply()
    assert moving.names() == set()
