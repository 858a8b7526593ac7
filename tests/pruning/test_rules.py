"""The pruning table, and the marks that stop it: protect, suspend and paused."""

import pytest

from tests.pruning.scenario import (
    APPROVE,
    NEW,
    OLD,
    OWNER,
    PREFIX,
    PROTECT,
    RECORD,
    RECREATE,
    SUSPEND,
    Scenario,
    every_allow,
)

FLUX_PRUNE = "kustomize.toolkit.fluxcd.io/prune"
OTHERS_PROTECTIONS = {
    "flux-label": {"labels": {FLUX_PRUNE: "disabled"}},
    "flux-annotation": {"annotations": {FLUX_PRUNE: "Disabled"}},
    "argo": {"annotations": {"argocd.argoproj.io/sync-options": "Validate=false, Prune=false"}},
    "argo-confirm": {"annotations": {"argocd.argoproj.io/sync-options": "Prune=confirm"}},
}


def test_what_git_dropped_leaves_though_co_owned_and_what_it_never_declared_stays(scenario):
    ours = {"labels": {"ours": "x"}, "annotations": {"ours": "x"}}
    scenario.create("db", OLD | {"dropped": "x"}, manager="earlier", **ours)
    scenario.define("db", OLD | {"dropped": "x"}, **ours)
    scenario.settle()
    scenario.edit("db", {"theirs": "y"}, labels={"theirs": "y"}, annotations={"theirs": "y"})
    scenario.define("db")
    keys = scenario.settle().change("db")["keys"]
    assert (keys["removed"], keys["foreign"]) == (["dropped"], ["theirs"])
    assert scenario.data("db") == OLD | {"theirs": "y"}

    scenario.configure(prune={"keys": "unknown"})
    scenario.settle()
    assert scenario.data("db") == OLD
    assert scenario.metadata("db")["labels"].keys() == {OWNER, "theirs"}
    assert scenario.metadata("db")["annotations"].keys() == {RECORD, "theirs"}


def test_a_dropped_secret_is_deleted_only_where_that_is_configured_and_only_by_an_apply(scenario):
    scenario.abandon("db")
    scenario.create("never-ours")
    scenario.configure(prune=None)
    assert scenario.settle(*every_allow()).actions() == {"anchor": "unchanged", "db": "orphaned"}
    scenario.configure(
        clusters=[scenario.project.cluster_entry("one", prune={"secrets": "delete"})]
    )
    assert scenario.preview().change("db")["action"] == "delete"
    assert scenario.names() == {"db", "never-ours"}
    assert scenario.settle().change("db")["action"] == "delete"
    assert scenario.names() == {"never-ours"}


def test_moving_a_file_changes_nothing(scenario):
    scenario.abandon("db")
    before = scenario.live("db")
    scenario.define("db", folder="elsewhere")
    scenario.settle()
    assert scenario.live("db") == before


def test_a_cluster_removed_from_the_config_is_left_as_it_is(scenario, cluster, cluster2):
    scenario.project.use(one=cluster, two=cluster2)
    scenario.abandon("db")
    scenario.project.use(one=cluster)
    scenario.settle()
    assert (scenario.names(), scenario.names(cluster2)) == (set(), {"db"})


def test_a_paused_cluster_is_neither_written_nor_pruned(scenario):
    scenario.abandon("gone")
    scenario.define("new")
    scenario.configure(clusters=[scenario.project.cluster_entry("one", paused=True)])
    assert scenario.settle(*every_allow()).cluster()["state"] == "paused"
    assert scenario.names() == {"gone"}


def test_deletions_follow_all_writes_and_all_dry_runs(scenario, cluster):
    scenario.abandon("a", "b", "frozen", immutable=True)
    scenario.define("frozen", NEW, immutable=True, annotations=RECREATE)
    scenario.define("z")
    mark = cluster.audit.mark()
    scenario.settle()
    sent = [it for it in cluster.audit.since(mark) if it.is_write or it.dry_run]
    steps = [("try" if it.dry_run else it.verb, it.name) for it in sent]
    assert steps[0] == ("patch", "z")
    assert sorted(steps[1:7]) == [("try", "a"), ("try", "b"), *[("try", "frozen")] * 4]
    assert steps[7:] == [
        ("delete", "frozen"),
        ("patch", "frozen"),
        ("delete", "a"),
        ("delete", "b"),
    ]


def test_a_secret_with_a_finalizer_is_deleted_once_and_then_waited_for(scenario):
    scenario.abandon("db")
    scenario.edit("db", finalizers=["example.com/backup"])
    assert "example.com/backup" in scenario.settle().change("db")["reason"]
    assert "deletionTimestamp" in scenario.metadata("db")
    assert scenario.apply().change("db")["action"] == "waiting"
    scenario.define("db", NEW)
    assert scenario.apply().change("db")["action"] == "waiting"
    assert scenario.data("db") == OLD
    scenario.edit("db", finalizers=None)
    scenario.settle()
    assert scenario.data("db") == NEW


def test_protect_outlasts_git_and_every_lift_until_it_is_removed_by_hand(scenario):
    scenario.define("db", annotations={PROTECT: "true"})
    scenario.settle()
    scenario.define("db", NEW)
    scenario.settle()
    scenario.drop("db")
    scenario.edit("db", annotations={APPROVE: scenario.project.commit()})
    change = scenario.settle(*every_allow()).change("db")
    assert (change["action"], change["reason"]) == ("orphaned", f"it is protected by {PROTECT}")
    assert scenario.data("db") == NEW
    scenario.edit("db", annotations={PROTECT: None})
    scenario.settle()
    assert scenario.names() == set()


def test_the_protections_of_flux_and_argo_count_in_git_and_on_the_live_secret(scenario):
    marks = OTHERS_PROTECTIONS | {"spelt-loosely": {"annotations": {PROTECT: "Yes"}}}
    for name, mark in OTHERS_PROTECTIONS.items():
        scenario.define(f"git-{name}", **mark)
    scenario.abandon("unprotected", *marks)
    scenario.drop(*(f"git-{name}" for name in OTHERS_PROTECTIONS))
    for name, mark in marks.items():
        scenario.edit(name, **mark)
    scenario.edit("unprotected", labels={FLUX_PRUNE: "enabled"}, annotations={PROTECT: "false"})
    scenario.settle()
    assert scenario.names() == {*marks, *(f"git-{name}" for name in OTHERS_PROTECTIONS)}


def test_a_suspended_secret_is_neither_repaired_nor_deleted_until_the_printed_command(scenario):
    scenario.define("db")
    scenario.abandon("gone")
    commit = scenario.project.commit()
    for name in ("db", "gone"):
        scenario.edit(name, NEW, annotations={SUSPEND: "true", APPROVE: commit})
    commands = [scenario.held(it, "suspended", SUSPEND, *every_allow()) for it in ("db", "gone")]
    for (command,) in commands:
        scenario.run(command)
    scenario.settle()
    assert scenario.contents() == {"db": OLD}


def test_a_dropped_metadata_only_definition_takes_only_our_metadata(scenario):
    scenario.create("db", labels={"theirs": "y"})
    scenario.abandon(
        "db", data=None, labels={"ours": "x"}, annotations={f"{PREFIX}metadata-only": "true"}
    )
    scenario.configure(prune={"keys": "unknown"})
    scenario.settle()
    assert scenario.data("db") == OLD
    assert scenario.metadata("db")["labels"] == {"theirs": "y"}
    assert "annotations" not in scenario.metadata("db")


def test_a_fan_out_copy_goes_when_its_namespace_stops_matching(scenario, cluster):
    other = cluster.create_namespace(labels={"team": scenario.namespace})
    scenario.define(
        "tls", annotations={f"{PREFIX}namespace-selector": f"team={scenario.namespace}"}
    )
    scenario.settle()
    assert cluster.data(other, "tls") == OLD
    cluster.create_namespace(other)
    scenario.settle()
    assert (scenario.data("tls"), cluster.data(other, "tls")) == (OLD, None)


def test_only_a_record_that_names_the_secret_it_is_on_lets_it_be_deleted(scenario, cluster):
    scenario.abandon("db", "damaged", "newer", "relabelled")
    source = {key: scenario.metadata("db")[key] for key in ("labels", "annotations")}
    other = cluster.create_namespace()
    cluster.create_secret(other, "db", OLD, **source)
    scenario.create("mirror", **source)
    scenario.create("label-only", labels=source["labels"])
    scenario.edit("damaged", annotations={RECORD: "{"})
    scenario.edit("newer", annotations={RECORD: '{"version":99}'})
    scenario.edit("relabelled", labels={OWNER: "someone-else"})
    assert scenario.settle(*every_allow()).actions() == {"anchor": "unchanged", "db": "delete"}
    assert scenario.names() == {"mirror", "label-only", "damaged", "newer", "relabelled"}
    assert cluster.data(other, "db") == OLD


def test_our_label_on_another_reconcilers_secret_does_not_make_it_ours(scenario, new_project):
    theirs = Scenario(new_project())
    theirs.define("db")
    theirs.settle()
    theirs.edit("db", labels={OWNER: scenario.project.owner})
    scenario.settle(*every_allow())
    assert theirs.data("db") == OLD


def test_a_mirrors_copy_that_git_defines_is_adopted_with_all_its_keys(scenario):
    scenario.define("db", OLD | {"extra": "x"})
    scenario.settle()
    source = {key: scenario.metadata("db")[key] for key in ("labels", "annotations")}
    scenario.create("mirror", OLD | {"extra": "x"}, **source)
    scenario.define("mirror", NEW)
    assert scenario.settle().change("mirror")["adopted"]
    assert scenario.data("mirror") == NEW | {"extra": "x"}
    assert scenario.record("mirror")["name"] == "mirror"


@pytest.mark.parametrize("hold", ["unreadable", "suspended", "contested"])
def test_a_hold_that_is_not_liftable_cannot_be_named_in_allow(scenario, hold):
    assert scenario.project.run("--once", "--apply", "--allow", hold).exit_code == 2
    assert scenario.data("anchor") is None
