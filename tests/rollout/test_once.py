"""`--once` and `reconcile rollout` on a real API server. Each run goes on from the stored state."""

import shlex
import time
from base64 import b64encode

import pytest

from sandbox.proxy import FaultProxy, Forward
from tests.rollout.scenario import problems, states, wave
from tests.support.cluster import rule

HOUR = {"soak": "1h"}


@pytest.fixture
def filled(fleet):
    assert states(fleet.project.apply()) == ["current"] * 3
    return fleet


def test_open_gates_are_passed_in_order_in_one_run_as_the_preview_said(filled, cluster):
    filled.commit("the-second-password")
    mark = cluster.audit.mark()
    preview = filled.project.preview()
    assert not any(it.is_write for it in cluster.audit.since(mark))
    applied = filled.project.apply()
    for name in filled.namespaces:
        assert preview.actions(name) == applied.actions(name) == {"db": "update"}
    written = [it for it in cluster.audit.since(mark) if it.is_write and it.resource == "secrets"]
    assert [it.namespace for it in written] == list(filled.namespaces.values())
    stored = str(cluster.get(filled.state_path))
    assert "second-password" not in stored
    assert b64encode(b"the-second-password").decode() not in stored


def test_a_soak_outlasts_the_run_while_later_waves_repair_drift_from_their_own_commit(filled):
    filled.waves(staging=HOUR)
    filled.commit("two")
    filled.cluster.delete_secret(filled.namespaces["prod"], "db")
    result = filled.project.apply()
    assert (result.exit_code, states(result)) == (0, ["soaking", "waiting", "waiting"])
    assert wave(result, "prod")["upcoming"] == [f"{filled.namespaces['prod']}/db"]
    assert filled.passwords() == ["two", "one", "one"]
    assert "the change will reach 1 Secret here" in filled.project.run("--once").stdout
    secret = f"{filled.namespaces['prod']}/db"
    explained = filled.project.run("explain", secret, "--output", "json")
    assert explained.cluster("prod")["change"]["action"] == "unchanged"
    assert filled.project.apply("--cluster", "prod").cluster()["revision"] == filled.first
    filled.waves(staging={"soak": "100ms"})
    time.sleep(0.1)
    assert states(filled.project.apply()) == ["current"] * 3
    assert filled.passwords() == ["two"] * 3


def test_a_commit_that_changes_no_data_in_a_wave_passes_it_at_once(filled):
    filled.waves(staging=HOUR, canary=HOUR)
    filled.define("one", labels={"new": "label"})
    filled.commit("prod's own", layer="prod")
    assert states(filled.project.apply()) == ["current"] * 3
    assert filled.passwords() == ["one", "one", "prod's own"]


def test_approval_pin_and_unpin_write_only_with_apply(filled):
    filled.waves(prod={"approval": True})
    second = filled.commit("two")
    waiting = wave(filled.project.apply(), "prod")
    assert filled.rollout("promote", "--wave", "prod").exit_code == 0
    filled.project.apply()
    assert filled.passwords() == ["two", "two", "one"]
    filled.run_printed(waiting, "To approve it")
    filled.project.apply()
    assert filled.passwords() == ["two"] * 3

    assert filled.rollout("pin", "--wave", "canary", filled.first[:8], "--apply").exit_code == 0
    filled.commit("three")
    assert states(filled.project.apply()) == ["current", "pinned", "waiting"]
    assert filled.passwords() == ["three", "one", "two"]
    _, pinned, later = filled.project.run("--once").stdout.split("\nWave ")[1:]
    assert "the pin keeps the change from 1 Secret here" in pinned
    assert "will reach" not in pinned
    assert "the change will reach 1 Secret here" in later
    status = filled.rollout("status")
    assert wave(status, "prod")["revision"] == second
    filled.run_printed(wave(status, "canary"), "To follow new commits again")
    filled.project.apply()
    assert filled.passwords() == ["three", "three", "two"]


def test_a_pin_works_with_no_waves_and_holds_if_a_force_push_removes_its_commit(filled):
    project = filled.project
    project.configure(rollout={"waves": None})
    second = filled.commit("two")
    filled.commit("three")
    assert filled.rollout("pin", second, "--apply").exit_code == 0
    assert states(project.apply()) == ["pinned"]
    assert filled.passwords() == ["two"] * 3
    project.git("reset", "--hard", filled.first)
    assert "not in the history" in problems(project.apply())
    assert filled.passwords() == ["two"] * 3


def test_only_a_known_wave_and_a_trusted_commit_of_the_followed_ref_can_be_named(filled):
    project, before = filled.project, filled.stored()
    project.git("switch", "--quiet", "--create", "unmerged")
    unmerged = filled.commit("two")
    project.git("switch", "--quiet", "main")
    for verb in ("pin", "promote"):
        for name, commit, code, cause in [
            ("prod", unmerged, 1, "in the history of source.ref"),
            ("prod", "0" * 12, 1, "in the history of source.ref"),
            ("prod", "HEAD~1", 2, "must be a commit id"),
            ("nowhere", filled.first, 2, "staging, canary, prod"),
        ]:
            result = filled.rollout(verb, "--wave", name, commit, "--apply")
            assert (result.exit_code, cause in result.stderr) == (code, True), result

    key, signers = project.folder / "signer", project.folder / "signers"
    project._tool("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", str(key))
    signers.write_text(f"me {key.with_suffix('.pub').read_text()}")
    signing = ("-c", "gpg.format=ssh", "-c", f"user.signingKey={key}")
    project.git(*signing, "commit", "--quiet", "--allow-empty", "-S", "--message", "Signed")
    project.configure(source={"verify": {"allowed_signers_file": signers}})
    assert "not signed" in filled.rollout("pin", "--wave", "prod", filled.first, "--apply").stderr
    assert filled.stored() == before


@pytest.mark.parametrize("loss", ["deleted", "damaged", "force-push"])
def test_without_its_state_or_commit_a_later_wave_changes_no_data(filled, loss):
    filled.waves(staging=HOUR)
    filled.commit("two")
    filled.project.apply()
    if loss == "deleted":
        filled.cluster.delete(filled.state_path)
    elif loss == "damaged":
        filled.overwrite_state('{"version": 1, "waves": {"prod": {"revis')
    else:
        filled.project.git("reset", "--soft", filled.first)
        filled.project.git("commit", "--quiet", "--amend", "--message", "Rewritten")
    result = filled.project.apply()
    assert states(result) == ["soaking", "waiting", "waiting"]
    assert result.cluster("prod")["state"] == "pending"
    assert filled.passwords() == ["two", "one", "one"]
    assert ("was damaged" in result.stdout) is (loss == "damaged")
    filled.waves()
    filled.project.apply()
    assert filled.passwords() == ["two"] * 3


def test_a_state_that_cannot_be_read_or_written_moves_no_wave(filled, cluster):
    project = filled.project
    filled.commit("two")
    clusters = project.settings["clusters"]
    for rules, cause in ([], "cannot be read"), ([rule("get", "configmaps")], "cannot be written"):
        home = clusters[-1] | {"kubeconfig": cluster.kubeconfig_with(rules, [project.namespace])}
        project.configure(clusters=[*clusters[:-1], home])
        result = project.apply()
        assert (result.exit_code, cause in problems(result)) == (1, True)
        assert "grant get, list, watch, create and patch" in problems(result)
    project.configure(clusters=clusters)
    filled.overwrite_state('{"version": 2}')
    assert "newer release" in problems(project.apply())
    assert (filled.passwords(), filled.stored()) == (["one"] * 3, {"version": 2})


def test_a_pin_that_arrives_during_a_run_is_not_overwritten(filled, cluster):
    pin = ("rollout", "pin", "--wave", "canary", filled.first, "--apply")
    filled.commit("two")
    with FaultProxy(cluster) as proxy:
        filled.connect(home=proxy)
        proxy.on(Forward(before=lambda: filled.project.spawn(*pin).wait()), method="PATCH")
        assert states(filled.project.apply()) == ["current", "pinned", "waiting"]
    assert filled.passwords() == ["two", "one", "one"]


def test_an_empty_paused_or_unreadable_first_wave_opens_no_gate(filled, cluster):
    project, clusters = filled.project, filled.project.settings["clusters"]
    filled.commit("two")
    blind = cluster.kubeconfig_with([rule("get list create patch")], [filled.namespaces["staging"]])
    for fields, cause in ({"paused": True}, "is paused"), ({"kubeconfig": blind}, "may not list"):
        project.configure(clusters=[clusters[0] | fields, *clusters[1:]])
        result = project.apply()
        assert cause in wave(result, "staging")["reason"]
    assert "deployments" in problems(result)
    project.configure(clusters=clusters)
    filled.waves(staging={"clusters": "env=typo"})
    assert "the wave staging selects no cluster" in problems(project.apply())
    assert "selects no cluster" in project.run("check").stdout
    assert filled.passwords()[1:] == ["one", "one"]


def test_a_value_that_the_first_wave_could_not_read_or_write_goes_no_further(filled, cluster):
    project, staging = filled.project, filled.namespaces["staging"]
    filled.waves(on_failure="revert", timeout="1ms")
    filled.define("own", "api", "staging")
    project.write_plain("staging/db.yaml", project.read("staging/api.yaml").replace("api", "db"))
    project.remove("staging/api.yaml")
    broken = filled.commit("two")
    result = project.apply()
    assert (wave(result, "staging")["revision"], result.exit_code) == (broken, 1)
    assert "staging/db.yaml" in wave(result, "staging")["reason"]
    project.remove("staging")
    with cluster.deny(staging, "UPDATE", message="frozen"):
        entry = wave(project.apply(), "staging")
    assert (entry["state"], entry["revision"]) == ("reverted", filled.first)
    assert "frozen" in entry["reason"]
    assert filled.passwords() == ["one"] * 3
    filled.run_printed(entry, "To try it again")
    project.apply()
    assert filled.passwords() == ["two"] * 3


def test_a_held_deletion_or_a_secret_that_was_waiting_does_not_block_a_wave(fleet):
    project = fleet.project
    owned = {"ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "absent"}]}
    project.configure(prune={"secrets": "delete", "max_deletions": 0})
    fleet.define("one", "waits", "staging", metadata=owned)
    fleet.define("one", "old")
    project.apply()
    project.remove("base/old.yaml")
    fleet.define("two", "waits", "staging", metadata=owned)
    fleet.commit("two")
    result = project.apply()
    assert result.actions("staging") == {"db": "update", "old": "held", "waits": "waiting"}
    assert fleet.passwords() == ["two"] * 3
    fleet.define("one", "new", "staging", metadata=owned)
    fleet.commit("three")
    assert states(project.apply())[0] == "rolling"
    assert fleet.passwords() == ["three", "two", "two"]


def test_a_secret_that_moves_to_a_later_wave_is_deleted_only_once_it_is_there(fleet):
    project = fleet.project
    # A layer with a `namespace` would hold nothing outside it.
    layers = [*project.settings["layers"][::2], {"path": "{cluster}", "optional": True}]
    project.configure(prune={"secrets": "delete"}, layers=layers)
    fleet.define("token", "moving", "staging", namespace=fleet.namespaces["staging"])
    project.apply()
    fleet.waves(prod={"approval": True})
    project.remove("staging")
    fleet.commit("token", "moving", "prod", namespace=fleet.namespaces["prod"])
    assert project.apply().change("moving", "staging")["hold"] == "still-needed"
    fleet.rollout("promote", "--wave", "prod", "--apply")
    project.apply()
    assert fleet.passwords("moving") == [None, None, "token"]


def test_a_working_tree_or_another_ref_needs_allow_rollout(filled):
    project = filled.project
    second = filled.commit("two")
    for source in ("--worktree", project.repo), ("--ref", second):
        assert wave(project.preview(*source), "prod")["upcoming"]
        held = project.apply(*source).change("db", "prod")
        assert held["hold"] == "rollout"
    assert filled.passwords() == ["one"] * 3
    project.run(*shlex.split(held["commands"][0])[1:])
    assert filled.passwords() == ["one", "one", "two"]
    project.apply("--worktree", project.repo, "--allow", "rollout", "--cluster", "canary")
    assert filled.passwords() == ["one", "two", "two"]


def test_a_diff_says_which_waves_a_change_will_reach(fleet):
    fleet.waves(prod={"approval": True})
    fleet.define("two", "api", "prod")
    command = ("diff", "--base", "main", "--worktree", fleet.project.repo, "--output")
    result = fleet.project.run(*command, "json")
    reached = [it["name"] for it in result.report["rollout"]["waves"] if it.get("upcoming")]
    assert reached == ["prod"]
    for output in ("text", "markdown"):
        printed = fleet.project.run(*command, output).stdout
        assert printed.count("the change does not reach it") == 2
        assert "needs approval" in printed


@pytest.mark.parametrize(
    ("rollout", "cause"),
    [
        ({"state": None}, "rollout.state: is required"),
        ({"state": {"cluster": "other"}}, "rollout.state.cluster"),
        ({"waves": [{"name": "rest", "clusters": "a=b"}]}, "unselected"),
        ({"waves": [{"name": "a", "clusters": "a=b"}] * 2}, "used twice"),
    ],
)
def test_a_wrong_rollout_config_names_its_field(project, rollout, cause):
    project.configure(rollout={"state": {"cluster": "one", "namespace": "x"}})
    project.configure(rollout=rollout)
    result = project.run("rollout", "status")
    assert (result.exit_code, cause in result.stderr) == (2, True), result
