"""What stays though git has dropped it, and what waits though git defines it."""

import pytest

from sandbox.process import eventually
from tests.pruning.scenario import (
    NEW,
    OLD,
    PREFIX,
    PROTECT,
    RECREATE,
    SUSPEND,
    every_allow,
    reference_to,
)
from tests.support.cluster import rule
from tests.support.daemon import Daemon, configure_daemon

FLUX, ARGO = "kustomize.toolkit.fluxcd.io/", "argocd.argoproj.io/sync-options"
EITHER_PLACE = [
    {f"{FLUX}prune": "Disabled"},
    {f"{FLUX}reconcile": "disabled"},
    {f"{FLUX}ssa": "Ignore"},
    {"helm.sh/resource-policy": "keep"},
    {PROTECT: "true"},
]
ARGO_OPTIONS = ["Prune=false", "Prune=confirm", "Validate=false, Delete=false", "Delete=confirm"]
TOKEN = {
    "type": "kubernetes.io/service-account-token",
    "annotations": {"kubernetes.io/service-account.name": "robot"},
}
ISSUED = {"token": "t", "ca.crt": "c", "namespace": "n"}


def test_every_keep_mark_stops_a_delete_and_a_recreate(scenario):
    marks = [{place: mark} for mark in EITHER_PLACE for place in ("labels", "annotations")]
    marks += [{"annotations": {ARGO: it}} for it in ARGO_OPTIONS]
    kept = {f"{fate}-{n}": mark for n, mark in enumerate(marks) for fate in ("dropped", "retyped")}
    scenario.abandon("unmarked", *kept)
    for name, mark in kept.items():
        scenario.edit(name, **mark)
        if name.startswith("retyped"):
            scenario.define(name, NEW, type="example.com/other", annotations=RECREATE)
    scenario.edit("unmarked", annotations={f"{FLUX}ssa": "Merge", ARGO: "PruneLast=true"})
    scenario.apply(*every_allow())
    assert scenario.contents() == dict.fromkeys(kept, OLD)


def test_a_keep_mark_from_git_outlasts_its_definition(scenario):
    scenario.abandon("db", annotations={"helm.sh/resource-policy": "keep"})
    assert "helm.sh/resource-policy" in scenario.settle().change("db")["reason"]


def test_suspend_as_a_label_keeps_an_emergency_edit(scenario):
    scenario.settle()
    scenario.edit("anchor", NEW, labels={SUSPEND: "true"})
    (command,) = scenario.held("anchor", "suspended", "the label")
    scenario.run(command)
    scenario.settle()
    assert scenario.data("anchor") == OLD


def test_a_secret_stays_while_it_owns_someone_elses(scenario):
    scenario.abandon("db")
    owned = {"ownerReferences": [reference_to(scenario.live("db"))]}
    scenario.create("theirs", metadata=owned)
    _, approve = scenario.held("db", "still-needed", "/theirs with it")
    scenario.create("unseen", metadata=owned)
    scenario.run(approve)
    scenario.held("db", "still-needed", "/unseen with it")


@pytest.mark.parametrize("goal", [None, "prod-old", "../elsewhere/prod"])
def test_the_last_file_of_an_optional_layer_is_pruned_unless_it_has_moved(scenario, goal):
    project, layers = scenario.project, [{"path": "base"}, {"path": "prod", "optional": True}]
    scenario.configure(source={"path": "root"}, layers=layers)
    scenario.define("anchor", folder="root/base")
    scenario.define("db", folder="root/prod")
    scenario.settle()
    project.git("branch", "before")
    scenario.drop("db", folder="root/prod")
    if goal:
        scenario.define("db", folder=f"root/{goal}")
    project.commit()
    foreseen = project.run("diff", "--base", "before", "--output", "json").change("db")
    change = scenario.apply().change("db")
    assert change["hold"] == foreseen["hold"] == ("lost-layer" if goal else None)
    assert scenario.names() == ({"db"} if goal else set())


@pytest.mark.parametrize("goal", ["one/db.yaml.enc", "two/db.yaml.enc", "two/db.yaml"])
def test_a_secret_that_moves_into_a_misnamed_or_emptied_file_stays(scenario, cluster2, goal):
    project = scenario.project
    project.use(one=scenario.cluster, two=cluster2)
    scenario.configure(layers=[{"path": "base"}, {"path": "{cluster}", "optional": True}])
    scenario.define("anchor", folder="base")
    scenario.define("db", folder="base", annotations={f"{PREFIX}clusters": "name=one"})
    scenario.settle()
    text = project.read("base/db.yaml").replace("name=one", f"name={goal[:3]}")
    project.remove("base/db.yaml")
    project.write_plain(goal, text)
    if goal.endswith(".yaml"):
        project.commit()
        project.write_plain(goal, "")
    scenario.held("db", "still-needed", f"moving to {goal[:3]}")
    project.remove(goal)
    scenario.settle()
    assert scenario.names() == set()


def test_a_token_waits_for_its_account_and_the_controllers_keys_are_never_foreign(
    scenario, cluster
):
    scenario.define("token", None, **TOKEN)
    change = scenario.apply().change("token")
    assert (change["action"], "ServiceAccount robot" in change["reason"]) == ("waiting", True)
    assert scenario.names() == set()

    configure_daemon(scenario.project)
    daemon = Daemon(scenario.project, "--apply")
    assert daemon.settle().change("token")["action"] == "waiting"
    accounts = f"/api/v1/namespaces/{scenario.namespace}/serviceaccounts"
    cluster.create(accounts, {"metadata": {"name": "robot"}})
    eventually(lambda: scenario.live("token"))
    daemon.process.stop()

    scenario.edit("token", ISSUED)
    assert scenario.settle().change("token")["keys"]["foreign"] == []
    scenario.drop("token")
    scenario.settle()
    assert scenario.names() == set()


def test_a_token_is_created_if_its_account_may_not_be_read(scenario, cluster):
    kubeconfig = cluster.kubeconfig_with([rule("get list create patch")])
    scenario.configure(clusters=[{"name": "one", "kubeconfig": kubeconfig}])
    scenario.define("token", None, **TOKEN)
    assert scenario.settle().change("token")["action"] == "create"
