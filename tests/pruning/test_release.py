"""`reconcile release`: decommissioning one cluster."""

from tests.pruning.scenario import OLD, PREFIX, PROTECT, owned_by, reference_to
from tests.support.cluster import rule


def release(scenario, *args):
    return scenario.project.run("release", "--cluster", "one", "--output", "json", *args)


def test_release_removes_our_marks_and_nothing_else_and_needs_no_git(scenario, cluster):
    boss = scenario.create("boss")
    scenario.define("db", labels={"a": "b"}, annotations={"c": "d"}, metadata=owned_by(boss))
    scenario.settle()
    before = cluster.secrets(scenario.namespace)
    scenario.configure(source={"url": scenario.project.folder / "no-repo"})
    assert release(scenario).actions() == {"anchor": "update", "db": "update"}
    assert cluster.secrets(scenario.namespace) == before

    result = release(scenario, "--apply")
    assert result.exit_code == 0
    assert "still a target" in result.report["warnings"][0]["message"]
    metadata = scenario.metadata("db")
    assert (metadata["labels"], metadata["annotations"]) == ({"a": "b"}, {"c": "d"})
    assert metadata["ownerReferences"] == [reference_to(boss)]
    assert "secret-reconciler" not in {it["manager"] for it in metadata["managedFields"]}
    assert scenario.data("db") == OLD
    assert release(scenario, "--apply").actions() == {}


def test_release_delete_takes_what_is_ours_from_one_paused_cluster(scenario, cluster, cluster2):
    scenario.project.use(one=cluster, two=cluster2)
    for server in (cluster, cluster2):
        server.create_secret(scenario.namespace, "theirs", OLD)
    scenario.define("db")
    scenario.define("kept", annotations={PROTECT: "true"})
    scenario.define("theirs", None, annotations={f"{PREFIX}metadata-only": "true"})
    scenario.settle()
    one, two = scenario.project.settings["clusters"]
    scenario.configure(clusters=[one | {"paused": True}, two], prune=None)
    planned = {"anchor": "delete", "db": "delete", "kept": "orphaned", "theirs": "update"}
    assert release(scenario, "--delete").actions() == planned
    assert scenario.names() == {"db", "kept", "theirs"}
    assert release(scenario, "--delete", "--apply").actions() == planned
    assert cluster.secrets(scenario.namespace).keys() == {"kept", "theirs"}
    assert scenario.names(cluster2) == {"db", "kept", "theirs"}


def test_release_delete_keeps_to_the_holds_and_prints_its_own_command(scenario, cluster):
    scenario.configure(prune={"max_deletions": 1})
    scenario.abandon("db")
    change = release(scenario, "--delete", "--apply").change("db")
    assert (change["hold"], scenario.names()) == ("deletion-limit", {"db"})
    assert scenario.run(change["commands"][0]).exit_code == 0
    assert cluster.secrets(scenario.namespace) == {}


def test_release_delete_keeps_what_has_not_arrived_elsewhere(scenario, cluster, cluster2):
    scenario.settle()
    scenario.project.use(one=cluster, two=cluster2)
    assert release(scenario, "--delete", "--apply").change("anchor")["hold"] == "still-needed"
    assert scenario.data("anchor") == OLD


def test_release_does_not_touch_the_wrong_cluster(scenario, cluster):
    scenario.project.use(former=cluster)
    scenario.settle()
    before = scenario.live("anchor")
    scenario.project.use(one=cluster)
    for flags in ([], ["--delete"]):
        assert release(scenario, "--apply", *flags).change("anchor")["hold"] == "wrong-cluster"
    assert scenario.live("anchor") == before


def test_a_release_that_cannot_see_a_namespace_does_not_pass_for_complete(scenario, cluster):
    closed = cluster.create_namespace()
    scenario.abandon("db", namespace=closed)
    kubeconfig = cluster.kubeconfig_with(
        [rule("get list create patch delete")], [scenario.namespace]
    )
    entry = {"name": "one", "kubeconfig": kubeconfig, "namespaces": [scenario.namespace, closed]}
    scenario.configure(clusters=[entry])
    assert f"{closed} cannot be listed" in scenario.settle().report["warnings"][0]["message"]
    result = release(scenario, "--delete", "--apply")
    assert (result.exit_code, result.actions()) == (1, {"anchor": "delete"})
    assert f"{closed} cannot be listed" in result.report["problems"][0]["message"]


def test_the_default_owner_cannot_delete(scenario):
    scenario.configure(name=None)
    refused = scenario.project.run("--once", "--apply")
    assert refused.exit_code == 2
    assert "needs an owner id" in refused.stderr
    scenario.configure(prune=None)
    assert release(scenario, "--delete", "--apply").exit_code == 2
