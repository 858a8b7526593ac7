"""Each hold: what sets it off, what it says, and that the commands it prints release it."""

import json

import pytest

from sandbox.client import unique
from tests.pruning.scenario import (
    APPROVE,
    NEW,
    OLD,
    OWNER,
    PREFIX,
    RECORD,
    RECREATE,
    SUSPEND,
    Scenario,
    every_allow,
    reference_to,
)
from tests.support.cluster import rule

BAD_SYNTAX = "apiVersion: v1\nkind: Secret\nmetadata: {name: [\n"
TOOLS = {
    "Flux": {
        "labels": {
            "kustomize.toolkit.fluxcd.io/name": "apps",
            "kustomize.toolkit.fluxcd.io/namespace": "flux-system",
        }
    },
    "Argo CD": {
        "labels": {"app.kubernetes.io/instance": "apps"},
        "annotations": {"argocd.argoproj.io/tracking-id": "apps:/Secret:ns/db"},
    },
    "Helm": {
        "labels": {"app.kubernetes.io/managed-by": "Helm"},
        "annotations": {"meta.helm.sh/release-name": "db", "meta.helm.sh/release-namespace": "ns"},
    },
}
MANAGERS = {"Flux": "kustomize-controller", "Argo CD": "argocd-controller", "Helm": "helm"}


# Each of these sets off one hold on `db`, and returns its reason and what `db` holds once lifted.


def lost_layer(scenario):
    scenario.configure(layers=[{"path": "base"}, {"path": "prod", "optional": True}])
    scenario.define("db", folder="base")
    scenario.define("db", NEW, folder="prod")
    scenario.settle()
    scenario.project.remove("prod")
    return "its layer prod has vanished", OLD


def other_owner(scenario):
    scenario.create("db", **TOOLS["Helm"])
    scenario.define("db", NEW)
    return "managed by Helm", NEW


def wrong_cluster(scenario):
    scenario.project.use(former=scenario.cluster)
    scenario.abandon("db")
    scenario.project.use(one=scenario.cluster)
    return "name the cluster former, not one", None


def immutable(scenario):
    scenario.abandon("db", immutable=True)
    scenario.define("db", NEW, immutable=True)
    return "it is immutable and its data changes", NEW


def foreign_keys(scenario):
    scenario.abandon("db")
    scenario.edit("db", {"theirs": "y"})
    return "would be destroyed: theirs", None


def deletion_limit(scenario):
    scenario.configure(prune={"max_deletions": 1})
    scenario.abandon("db", "cache")
    return "2 Secrets would be deleted or recreated here; max_deletions is 1", None


def incomplete(scenario):
    scenario.abandon("db")
    owners = [scenario.create(name) for name in ("a", "b")]
    # Only the server knows that it takes no second controller.
    scenario.create(
        "refused", metadata={"ownerReferences": [reference_to(owners[0], controller=True)]}
    )
    second = {"apiVersion": "v1", "kind": "Secret", "name": "b", "controller": True}
    scenario.define(
        "refused",
        None,
        annotations={f"{PREFIX}metadata-only": "true"},
        metadata={"ownerReferences": [second]},
    )
    return f"the change to {scenario.namespace}/refused failed", None


def still_needed(scenario):
    scenario.abandon("db")
    scenario.define("db", namespace=(missing := unique("missing")))
    return f"one/{missing}, where no Secret of this name has been applied", None


LIFTABLE = [
    lost_layer,
    other_owner,
    wrong_cluster,
    immutable,
    foreign_keys,
    deletion_limit,
    incomplete,
    still_needed,
]


@pytest.mark.parametrize("way", ["allow", "approve"])
@pytest.mark.parametrize("cause", LIFTABLE)
def test_either_printed_command_releases_a_liftable_hold(scenario, cause, way):
    reason, lifted = cause(scenario)
    hold = cause.__name__.replace("_", "-")
    allow, approve = scenario.held("db", hold, reason)
    if way == "allow":
        assert allow.endswith(f"--cluster one --allow {hold}")
        scenario.run(allow)
    else:
        scenario.run(approve)
        scenario.apply()
    assert scenario.data("db") == lifted


def test_a_printed_kubectl_command_reaches_the_held_cluster_whatever_the_current_context(
    scenario, cluster, cluster2
):
    scenario.project.use(one=cluster, two=cluster2)
    scenario.define("db")
    scenario.settle()
    for server in (cluster, cluster2):
        server.edit_secret(scenario.namespace, "db", NEW, annotations={SUSPEND: "true"})
    (command,) = scenario.held("db", "suspended", SUSPEND)
    scenario.run(command, kubeconfig=cluster2.kubeconfig)
    scenario.apply()
    assert (scenario.contents(), scenario.contents(cluster2)) == ({"db": OLD}, {"db": NEW})


def test_allow_lifts_one_kind_for_one_run_and_the_next_command_keeps_it(scenario):
    deletion_limit(scenario)
    scenario.edit("db", {"theirs": "y"})
    scenario.held("db", "foreign-keys", "theirs", "--allow", "immutable")
    allow, _ = scenario.held("db", "deletion-limit", "2 Secrets", "--allow", "foreign-keys")
    scenario.held("db", "foreign-keys", "theirs")
    assert scenario.run(allow).exit_code == 0
    assert scenario.names() == set()


def test_an_approval_counts_for_its_own_secret_and_only_while_its_commit_is_the_newest(scenario):
    scenario.abandon("db", "cache", "vague")
    approved = scenario.project.commit()
    for name in ("db", "cache", "vague"):
        scenario.edit(name, {"theirs": "y"}, annotations={APPROVE: approved})
    scenario.define("later")
    scenario.held("db", "foreign-keys", "theirs")
    newest = scenario.project.commit()
    scenario.edit("db", annotations={APPROVE: newest[:7]})
    scenario.edit("vague", annotations={APPROVE: newest[:2]})
    scenario.apply("--worktree", scenario.project.repo)  # A working tree is no commit.
    assert "db" in scenario.names()
    scenario.apply()
    assert scenario.names() == {"cache", "vague", "later"}


@pytest.mark.parametrize("fault", ["syntax", "mac", "key", "invalid"])
def test_a_broken_file_holds_every_delete_and_recreate_and_nothing_lifts_that(
    scenario, new_project, fault
):
    project = scenario.project
    scenario.abandon("gone", "frozen", immutable=True)
    scenario.define("frozen", NEW, immutable=True, annotations=RECREATE)
    sealer = new_project() if fault == "key" else project
    sealed = sealer.write("other.yaml", project.secret("other", OLD)).read_text()
    texts = {"syntax": BAD_SYNTAX, "mac": sealed.replace("other", "altered"), "key": sealed}
    project.write_plain("other.yaml", texts.get(fault, ""))
    if fault == "invalid":
        scenario.define("other", {"no/such/key": "x"})
    scenario.edit("gone", annotations={APPROVE: project.commit()})
    assert scenario.held("gone", "unreadable", "other.yaml", *every_allow()) == []
    assert scenario.contents() == {"gone": OLD, "frozen": OLD}
    project.remove("other.yaml")
    scenario.settle()
    assert scenario.contents() == {"frozen": NEW}


def test_a_file_with_unknown_names_keeps_even_a_metadata_only_secret_as_it_is(scenario):
    scenario.create("db")
    scenario.define("db", None, labels={"a": "b"}, annotations={f"{PREFIX}metadata-only": "true"})
    scenario.settle()
    scenario.project.write_plain("db.yaml", BAD_SYNTAX)
    scenario.held("db", "unreadable", "db.yaml")


def test_a_missing_required_folder_deletes_nothing(scenario):
    scenario.configure(layers=[{"path": "base"}, {"path": "prod"}])
    scenario.define("anchor", folder="base")
    scenario.define("db", folder="prod")
    scenario.settle()
    scenario.project.remove("prod")
    assert scenario.held("db", "unreadable", "prod", *every_allow()) == []


def test_fan_out_copies_stay_while_namespaces_cannot_be_listed(scenario, cluster):
    scenario.define(
        "tls", namespace=None, annotations={f"{PREFIX}namespaces": f"{scenario.namespace}*"}
    )
    scenario.settle()
    blind = cluster.kubeconfig_with([rule("get list create patch delete")])
    scenario.configure(clusters=[{"name": "one", "kubeconfig": blind}])
    assert (
        scenario.held("tls", "unreadable", "namespaces of one cannot be read", *every_allow()) == []
    )


def test_a_copy_stays_when_its_source_is_gone(scenario):
    scenario.configure(copy_sources=["*/*/*"])
    scenario.create("source")
    scenario.define(
        "copy", None, annotations={f"{PREFIX}copy-from": f"one/{scenario.namespace}/source"}
    )
    scenario.settle()
    scenario.cluster.delete_secret(scenario.namespace, "source")
    assert scenario.held("copy", "unreadable", "does not exist", *every_allow()) == []
    assert scenario.data("copy") == OLD


def test_a_record_of_a_newer_release_is_not_overwritten(scenario):
    scenario.create("db", annotations={RECORD: '{"version":99}'})
    scenario.define("db", NEW)
    assert scenario.held("db", "unreadable", "newer release", *every_allow()) == []


def test_a_layer_that_stops_selecting_the_cluster_holds_only_what_would_lose_data(scenario):
    scenario.configure(layers=[{"path": "base"}, {"path": "prod", "clusters": "env=prod"}])
    scenario.configure(clusters=[scenario.project.cluster_entry("one", labels={"env": "prod"})])
    scenario.define("same", folder="base")
    for name in ("same", "db"):
        scenario.define(name, folder="prod")
    scenario.settle()
    scenario.project.use(one=scenario.cluster)
    scenario.held("db", "lost-layer", "prod")
    assert scenario.record("same")["layers"] == ["base"]


@pytest.mark.parametrize("tool", TOOLS)
def test_taking_over_from_another_tool_removes_its_marks_and_its_hold_on_the_keys(scenario, tool):
    scenario.create("db", OLD | {"shared": "x", "left": "y"}, manager=MANAGERS[tool], **TOOLS[tool])
    scenario.define("db", OLD | {"shared": "x"})
    allow, _ = scenario.held("db", "other-owner", f"managed by {tool}")
    assert scenario.run(allow).exit_code == 0
    assert scenario.metadata("db")["labels"].keys() == {OWNER}
    assert scenario.metadata("db")["annotations"].keys() == {RECORD}
    scenario.define("db")
    change = scenario.settle().change("db")
    assert change["writers"] == [{"key": "left", "manager": MANAGERS[tool]}]
    assert scenario.data("db") == OLD | {"left": "y"}


def test_a_secret_that_another_tool_has_taken_from_us_is_not_deleted(scenario):
    scenario.abandon("db")
    scenario.edit("db", **TOOLS["Flux"])
    scenario.held("db", "other-owner", "Flux")


def test_a_controller_that_git_does_not_declare_holds_all_but_metadata_only(scenario):
    reference = reference_to(scenario.create("boss"), controller=True)
    for name in ("db", "labelled"):
        scenario.create(name, metadata={"ownerReferences": [reference]}, **TOOLS["Helm"])
    scenario.define("db", NEW)
    scenario.define(
        "labelled", None, labels={"a": "b"}, annotations={f"{PREFIX}metadata-only": "true"}
    )
    allow, _ = scenario.held("db", "other-owner", "its controller Secret/boss")
    scenario.run(allow)
    assert "ownerReferences" not in scenario.metadata("db")
    assert scenario.metadata("labelled")["ownerReferences"] == [reference]
    assert scenario.metadata("labelled")["labels"].keys() == {"a", OWNER, *TOOLS["Helm"]["labels"]}


def test_another_reconcilers_secret_is_held_and_once_taken_is_not_deleted_by_it(
    scenario, new_project
):
    theirs = Scenario(new_project())
    theirs.abandon("db", namespace=scenario.namespace)
    scenario.define("db", NEW)
    allow, _ = scenario.held("db", "other-owner", f"the reconciler {theirs.project.owner}")
    scenario.run(allow)
    theirs.settle(*every_allow())
    assert scenario.data("db") == NEW


def test_a_wrong_context_holds_the_whole_cluster_until_previous_names_has_it(scenario):
    wrong_cluster(scenario)
    scenario.define("anchor", NEW)
    scenario.define("new")
    result = scenario.apply()
    assert {it["hold"] for it in result.cluster()["secrets"]} == {"wrong-cluster"}
    assert (scenario.data("anchor"), scenario.names()) == (OLD, {"db"})
    scenario.configure(clusters=[scenario.project.cluster_entry("one", previous_names=["former"])])
    scenario.settle()
    assert (scenario.record("anchor")["cluster"], scenario.names()) == ("one", {"new"})


def test_a_copy_that_a_mirror_brought_from_another_cluster_is_not_deleted(scenario):
    scenario.abandon("db")
    record = scenario.metadata("db")["annotations"][RECORD]
    scenario.edit("db", annotations={RECORD: record.replace('"one"', '"two"')})
    scenario.held("db", "wrong-cluster", "name the cluster two")


def test_two_targets_that_are_one_cluster_do_not_prune_each_other(scenario, cluster, proxy):
    scenario.abandon("db")
    scenario.project.use(one=cluster, second=proxy)
    result = scenario.apply(*every_allow())
    assert "one and second are one cluster" in result.report["problems"][0]["message"]
    assert scenario.names() == {"db"}


def test_a_duplicate_cluster_is_known_by_the_records_even_when_it_is_left_out_of_the_run(
    scenario, cluster, proxy
):
    scenario.define("db", annotations={f"{PREFIX}clusters": "name=one"})
    scenario.settle()
    scenario.project.use(one=cluster, second=proxy)
    result = scenario.apply("--cluster", "second", "--allow", "wrong-cluster")
    assert scenario.names() == {"db"}
    assert "one and second are one cluster" in result.report["problems"][0]["message"]


def test_a_checkout_that_is_behind_neither_writes_nor_deletes_until_the_printed_command(scenario):
    project, behind = scenario.project, scenario.project.folder / "behind"
    scenario.settle()
    project.git("clone", "--quiet", ".", str(behind))
    scenario.define("anchor", NEW)
    scenario.define("db")
    scenario.settle()
    (allow,) = scenario.held("db", "stale-source", "git pull", "--worktree", behind)
    assert scenario.data("anchor") == NEW
    assert scenario.run(allow).exit_code == 0
    assert (scenario.data("anchor"), scenario.names()) == (OLD, set())


@pytest.mark.parametrize("how", ["--detach", "--create=fix"])
def test_a_checkout_with_no_upstream_does_not_undo_what_was_pushed_since(scenario, how):
    project, behind = scenario.project, scenario.project.folder / "behind"
    scenario.settle()
    project.git("clone", "--quiet", ".", str(behind))
    project.git("-C", str(behind), "switch", "--quiet", how)
    scenario.define("anchor", NEW)
    scenario.settle()
    pull = "pull --no-rebase origin main"
    scenario.held("anchor", "stale-source", f"`git {pull}`", "--worktree", behind)
    project.git("-C", str(behind), *pull.split())
    scenario.settle("--worktree", behind)
    assert scenario.data("anchor") == NEW


def test_unknown_lets_foreign_keys_go_with_their_secret_but_not_those_to_keep(scenario):
    unknown = {f"{PREFIX}prune-keys": "unknown", f"{PREFIX}keep-keys": "kept-*"}
    scenario.abandon("db", "cache", annotations=unknown)
    scenario.edit("db", {"kept-1": "y", "theirs": "y"})
    scenario.edit("cache", {"theirs": "y"})
    scenario.held("db", "foreign-keys", "destroyed: kept-1")
    assert scenario.names() == {"db"}


def test_recreates_count_towards_the_limit_which_may_be_reached_but_not_passed(scenario):
    scenario.abandon("db", "frozen", immutable=True)
    scenario.define("frozen", NEW, immutable=True, annotations=RECREATE)
    scenario.define("new")
    scenario.configure(prune={"max_deletions": 1})
    scenario.held("frozen", "deletion-limit", "2 Secrets")
    assert scenario.names() == {"db", "frozen", "new"}
    scenario.configure(prune={"max_deletions": 2})
    scenario.settle()
    assert scenario.contents() == {"frozen": NEW, "new": OLD}


def test_the_last_secret_goes_only_by_the_printed_command(scenario):
    scenario.settle()
    scenario.drop("anchor")
    allow, _ = scenario.held("anchor", "deletion-limit", "any Secret at all")
    scenario.run(allow)
    assert scenario.data("anchor") is None


def test_a_target_clusters_kubeconfig_is_known_by_its_name_or_its_server(scenario, cluster):
    scenario.define("access", {"config": cluster.kubeconfig.read_text()})
    scenario.abandon("one-kubeconfig", "other-kubeconfig")
    scenario.drop("access")
    allow, _ = scenario.held("access", "still-needed", "a kubeconfig of the target cluster one")
    assert scenario.names() == {"access", "one-kubeconfig"}
    scenario.run(allow)
    assert scenario.names() == set()


def test_the_secret_that_a_target_is_discovered_from_is_still_needed(scenario, cluster2):
    cluster2.create_namespace(scenario.namespace)
    tls = {"caData": cluster2.endpoint["certificate-authority-data"]}
    config = json.dumps({"bearerToken": cluster2.token, "tlsClientConfig": tls})
    data = {"name": "two", "server": cluster2.url, "config": config}
    scenario.abandon("access", data=data, labels={"argocd.argoproj.io/secret-type": "cluster"})
    argo = {"kind": "argocd", "from": "one", "from_namespaces": [scenario.namespace]}
    scenario.configure(discovery=[argo])
    scenario.held("access", "still-needed", "the target cluster two")
