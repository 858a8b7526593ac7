"""`set`, `unset` and `get`."""

import json
import os
import pty
import re
import subprocess
import sys

import pytest
import yaml

from tests.editing import layouts
from tests.editing.conftest import User, amendments, contents, with_value_rule
from tests.editing.layouts import LAYOUTS, VALUES, encrypted
from tests.follow.repos import add_ksops, kustomize
from tests.tasks.repos import offline

AWKWARD = ' it\'s "${a}" $HOME #1 \\n é'


def test_an_empty_folder_gets_live_secrets_without_sops(project, cluster, tmp_path):
    (folder := tmp_path / "new").mkdir()
    (tools := tmp_path / "bin").mkdir()
    env = {"KUBECONFIG": str(cluster.kubeconfig), "PATH": str(tools), "SOPS_AGE_KEY_FILE": None}
    (tmp_path / "config.json").write_text('{"auths": {}}')

    def run(*args):
        result = project.run(*args, cwd=folder, env=env)
        assert result.exit_code == 0, result
        return result.stdout

    ns = project.namespace
    assert "reconcile set" in run("init")
    printed = run("set", f"{ns}/db", "password", "--generate")
    run("set", f"{ns}/db", "pin", "--generate", "6")
    registry = ("--type", "docker-registry", "--from-file", tmp_path / "config.json")
    run("set", f"{ns}/registry", ".dockerconfigjson", *registry)
    run("--once", "--apply")
    live = cluster.data(ns, "db")
    assert re.fullmatch("[A-Za-z0-9]{32}", live["password"])
    assert (len(live["pin"]), run("get", f"{ns}/db", "password")) == (6, live["password"])
    assert live["password"] not in printed + (folder / ns / "db.yaml").read_text()
    assert cluster.secret(ns, "registry")["type"] == "kubernetes.io/dockerconfigjson"


@pytest.mark.parametrize("has_key", [True, False])
def test_a_tls_secret_takes_two_commands_and_is_not_applied_before(project, cluster, has_key):
    user = User(project, has_key)
    first = user.set("web", "tls.crt", "certificate", "--type", "kubernetes.io/tls")
    assert "also needs tls.key" in first["warnings"][0]
    assert project.apply().actions() == {"web": "failed"}
    user.set("web", "tls.key", "key", "--type", "tls")
    assert project.apply().exit_code == 0
    assert cluster.data(project.namespace, "web") == {"tls.crt": "certificate", "tls.key": "key"}
    assert "needs the key tls.key" in user.refused("unset", "web", "tls.key")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_without_a_key_one_value_changes_and_the_diff_names_it(project, cluster, layout):
    layout(with_value_rule(project))
    guest, owner = User(project, has_key=False), User(project, has_key=True)
    assert project.apply().exit_code == 0
    before = contents(project)

    report = guest.set("db", "password", AWKWARD)
    assert (report["clusters"], report["others"]) == (["one"], {})
    assert contents(project) == before | {
        report["amendment"]: contents(project)[report["amendment"]]
    }
    assert guest.run("check").exit_code == 0
    diff = guest.run("diff", "--base", "HEAD", "--output", "json")
    assert diff.actions() == {"db": "update"}
    assert {k: v for k, v in diff.change("db")["keys"].items() if v} == {"changed": ["password"]}
    assert project.apply().change("db")["keys"]["changed"] == ["password"]
    assert cluster.data(project.namespace, "db") == {"user": "admin", "password": AWKWARD}

    guest.set("db", "added", "new")
    guest.unset("db", "user")
    project.apply()
    assert cluster.data(project.namespace, "db") == {"password": AWKWARD, "added": "new"}
    assert owner.run("fold").exit_code == 0
    assert amendments(project) == []
    assert set(project.apply().actions().values()) == {"unchanged"}
    owner.sops("decrypt", report["file"])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_with_a_key_the_file_itself_changes(repo, owner, layout):
    layout(repo)
    report = owner.set("db", "password", AWKWARD)
    owner.set("db", "binary", b"\xff\x00\n")
    owner.set("db", "lines", "a\n  b\n")
    owner.unset("db", "user")
    assert (report["amendment"], amendments(repo)) == (None, [])
    values = [owner.get("db", key) for key in ("password", "binary", "lines")]
    assert values == [AWKWARD, "\udcff\x00\n", "a\n  b\n"]
    assert "has no key user" in owner.refused("get", "db", "user")
    owner.sops("decrypt", report["file"])
    assert b"HOME" not in b"".join(contents(repo).values())


def test_the_same_value_again_changes_no_file(repo, owner):
    layouts.plain(repo)
    before = contents(repo)
    assert owner.set("db", "password", "old")["action"] == "unchanged"
    assert contents(repo) == before


def test_a_list_of_patch_operations_and_a_json_value_are_edited(repo, owner, guest):
    operations = "# why\n- {op: add, path: /data/token, value: b2xk}\n"
    encrypted(repo, "patch.enc", operations)
    encrypted(repo, "config.json", '{"auths": {"a": {"auth": "old"}}}')
    generator = {"name": "db", "files": [".dockerconfigjson=config.json"]}
    patch = {"path": "patch.enc", "target": {"kind": "Secret"}}
    kustomize(repo, ".", namespace="app", secretGenerator=[generator], patches=[patch])
    repo.configure(kustomize={"name_hash": False})
    owner.set("db", "token", "new")
    assert owner.sops("decrypt", "patch.enc") == operations.replace("b2xk", "bmV3")
    owner.set("db", ".dockerconfigjson", value := '{"auths": {"b": {"auth": "new"}}}')
    assert json.loads(owner.get("db", ".dockerconfigjson")) == json.loads(value)
    assert "private key" in guest.refused("set", "db", ".dockerconfigjson", stdin=value)


def test_a_hashed_name_is_found_without_its_hash_and_is_never_amended(repo, owner, guest):
    layouts.generator_env(repo)
    guest.set("db", "password", "amended")
    repo.configure(kustomize={"name_hash": True})
    assert "does not read amendments" in guest.run("check").stdout
    assert owner.run("fold").exit_code == 0
    assert "does not read amendments" in guest.refused("set", "db", "password")
    assert owner.set("db", "password", "new")["clusters"] == ["one"]
    assert owner.get("db", "password") == "new"


@pytest.fixture
def fleet(repo):
    repo.write("base/db.yaml", repo.secret("db", VALUES))
    repo.write("clusters/prod/db.yaml", repo.secret("db", {"password": "of-prod"}))
    repo.configure(
        clusters=[offline(name) for name in ("prod", "staging", "test")],
        layers=[{"path": "base"}, {"path": "clusters/{cluster}", "optional": True}],
    )


def test_a_target_that_could_be_several_files_is_refused(fleet, owner):
    for name, key in [("db", "password"), ("db", "new-key"), ("new-secret", "key")]:
        assert "choose with --cluster NAME or --layer PATH" in owner.refused("set", name, key)
    assert "differs among" in owner.refused("get", "db", "password")
    assert "no cluster prdo" in owner.refused("set", "db", "user", "--cluster", "prdo")
    assert "is in no layer" in owner.refused("set", "db", "user", "--layer", "bsae")


def test_it_says_which_clusters_a_change_reaches(fleet, owner):
    assert owner.set("db", "user", "root")["clusters"] == ["prod", "staging", "test"]
    report = owner.set("db", "password", "new", "--layer", "base")
    assert report["clusters"] == ["staging", "test"]
    assert report["warnings"] == ["on prod, password comes from clusters/prod/db.yaml"]
    assert owner.unset("db", "password", "--cluster", "prod")["clusters"] == ["prod"]
    assert owner.get("db", "password") == "new"


@pytest.mark.parametrize("cluster", ["prod", "staging"])
def test_naming_a_cluster_leaves_the_others_as_they_are(fleet, owner, cluster):
    report = owner.set("db", "user", "own", "--cluster", cluster)
    assert (report["clusters"], report["file"].split("/")[1]) == ([cluster], cluster)
    values = [owner.get("db", "user", "--cluster", it) for it in (cluster, "test")]
    assert values == ["own", "admin"]
    assert owner.set("new", "key", "own", "--cluster", cluster)["clusters"] == [cluster]


def test_one_file_may_define_a_name_for_each_cluster(repo, owner, guest):
    names = ("prod", "staging")
    marks = [{"secret-reconciler/clusters": f"name={name}"} for name in names]
    repo.write("db.yaml", *(repo.secret("db", VALUES, annotations=it) for it in marks))
    repo.configure(clusters=[offline(name) for name in names])
    assert "choose with" in guest.refused("set", "db", "password")
    guest.set("db", "password", "new", "--cluster", "staging")
    assert [owner.get("db", "password", "--cluster", it) for it in names] == ["old", "new"]


def test_other_secrets_that_change_are_named_and_get_fills_values_in(repo, owner):
    layouts.generator_env(repo)
    marks = {"secret-reconciler/substitute-from": "db"}
    repo.write("url.yaml", repo.secret("url", {"url": "db://${password|url}"}, annotations=marks))
    generators = [{"name": name, "envs": ["db.env"]} for name in ("db", "twin")]
    kustomize(repo, ".", namespace="app", secretGenerator=generators, resources=["url.yaml"])
    assert owner.set("db", "password", "a/b")["others"] == {"app/twin": ["one"], "app/url": ["one"]}
    assert owner.get("url", "url") == "db://a%2Fb"
    assert "is not a key of app/db" in owner.refused("unset", "db", "password")


def test_a_new_file_is_listed_and_the_kustomization_keeps_its_comments(repo, guest, owner):
    repo.write("db.yaml", repo.secret("db", VALUES))
    text = (
        "# ours\r\nnamespace: app\r\nnamePrefix: p-\r\nresources:\r\n- db.yaml # old\r\n{}# end\r\n"
    )
    file = repo.write_plain("kustomization.yaml", text.format(""))
    assert "would become app/p-api" in guest.refused("set", "api", "token")
    assert guest.set("p-api", "token", "new")["written"] == ["api.yaml", "kustomization.yaml"]
    assert file.read_bytes().decode() == text.format("- api.yaml\r\n")
    assert "name: p-api" in guest.tool("kustomize", "build").stdout
    assert owner.get("p-api", "token") == "new"


def test_a_new_file_joins_the_ksops_generator_of_its_namespace(repo, guest, owner):
    layouts.argocd_ksops(repo)
    assert guest.set("api", "token", "new")["file"] == "apps/db/api.yaml"
    assert yaml.safe_load(repo.read("apps/db/ksops.yaml"))["files"] == ["db.sops.yaml", "api.yaml"]
    assert owner.get("api", "token") == "new"
    add_ksops(repo, "apps/db", "db")
    assert "would not be read" in guest.refused("set", "api", "token", "--layer", "argocd/x")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"path_regex": "^elsewhere/"}, "no creation rule"),
        ({"encrypted_regex": "^nothing$"}, "in clear"),
        ({"age": "age1typo"}, "not a valid age"),
    ],
)
def test_a_rule_that_cannot_encrypt_the_value_is_refused(repo, owner, rule, message):
    rules = [{"age": repo.recipient} | rule]
    repo.write_plain(".sops.yaml", yaml.safe_dump({"creation_rules": rules}))
    assert message in owner.refused("set", "db", "password")


def test_a_rule_for_data_alone_and_for_one_ending_is_followed(repo, owner):
    rule = {"age": repo.recipient, "path_regex": r"\.enc\.yaml$", "encrypted_regex": "^data$"}
    repo.write_plain(".sops.yaml", yaml.safe_dump({"creation_rules": [rule]}))
    assert owner.set("db", "password", "new")["file"] == "app/db.enc.yaml"
    assert "password: bmV3" in owner.sops("decrypt", "app/db.enc.yaml")


@pytest.mark.parametrize("has_key", [True, False])
def test_bad_input_changes_nothing(repo, has_key):
    layouts.plain(repo)
    user, big = User(repo, has_key), b"x" * (1024 * 1024 + 1)
    assert "not a valid key" in user.refused("set", "db", "password=canary")
    assert "cannot be an argument" in user.refused("set", "db", "password", "canary")
    assert "NAMESPACE/NAME" in user.refused("set", "A/b", "password")
    assert "1 MiB" in user.refused("set", "db", "password", stdin=big)
    assert "no value was given" in user.refused("set", "db", "password", stdin=b"")
    assert "--type" in user.refused("set", "db", "password", "--type", "tls")
    assert "JSON object" in user.refused(
        "set", "r", ".dockerconfigjson", "--type", "docker-registry"
    )
    assert "ciphertext" in user.refused("set", "db", "password", stdin=repo.read("db.yaml"))
    assert "the key missing" in user.refused("unset", "db", "missing")
    repo.write_plain(".gitignore", "*.ini\napp/\n")
    assert "git would ignore" in user.refused("set", "db" if not has_key else "new", "password")
    repo.write_plain("db.yaml", repo.read("db.yaml")[:150])
    assert "db.yaml" in user.refused("set", "db", "password")


def test_values_that_are_too_large_together_are_refused(repo, owner, guest):
    owner.set("db", "one", "x" * 600_000)
    for user in (owner, guest):
        assert "1 MiB" in user.refused("set", "db", "two", stdin="y" * 600_000)


def test_a_layer_with_its_own_keys_is_edited_and_folded_with_them(repo, owner, guest):
    repo.write("team/db.yaml", repo.secret("db", VALUES))
    guest_report = guest.set("db", "user", "root")
    repo.configure(layers=[{"path": "team", "keys": {"age_files": [str(repo.age_key)]}}])
    assert guest.set("db", "password", "new")["folded"] == [guest_report["amendment"]]
    assert owner.values("team/db.yaml") == {"user": "root", "password": "new"}


def test_get_needs_the_key(repo, guest):
    layouts.plain(repo)
    assert "no available key" in guest.refused("get", "db", "password")


def test_a_failed_write_leaves_the_old_file_and_no_other(repo, owner, monkeypatch):
    layouts.plain(repo)

    def interrupt(_):
        raise KeyboardInterrupt

    before = contents(repo)
    monkeypatch.setattr(os, "fsync", interrupt)
    assert owner.attempt("set", "db", "password", stdin="new").exit_code == 130
    assert contents(repo) == before


def test_commands_at_the_same_time_lose_no_key(repo, owner):
    layouts.plain(repo)
    running = [repo.spawn("set", "app/db", key, "--generate") for key in "abc"]
    assert [it.wait().exit_code for it in running] == [0, 0, 0]
    assert set(owner.values("db.yaml")) == {*VALUES, *"abc"}


def test_the_prompt_does_not_show_the_value(repo, owner):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "reconciler", "set", "app/db", "key"]
    with subprocess.Popen(
        command, cwd=repo.folder, stdin=theirs, stderr=theirs, start_new_session=True
    ) as process:
        shown = b""
        while b"(hidden)" not in shown:
            shown += os.read(ours, 1000)
        os.write(ours, b"typed\n")
        assert process.wait(60) == 0
    assert b"typed" not in os.read(ours, 1000)
    os.close(ours), os.close(theirs)
    assert owner.get("db", "key") == "typed"


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["--generate", "canary"], "--generate [LENGTH]"),
        (["--generate=canary"], "--generate [LENGTH]"),
        (["--canary"], "An option is unknown"),
        (["--generat=canary"], "Did you mean --generate?"),
        (["-canary"], "An option is unknown"),
        (["--output", "canary"], "--output [text|json|markdown]"),
        (["--worktree", "canary"], "--worktree DIR"),
        (["--from-file", "canary"], "cannot be read"),
    ],
)
def test_a_usage_error_does_not_repeat_a_misplaced_value(repo, words, advice):
    assert advice in User(repo, has_key=True).refused("set", "db", "password", *words)


def test_another_teams_missing_folder_does_not_stop_a_new_secret(repo):
    ours = {"path": "ours", "namespaces": [repo.namespace]}
    repo.configure(layers=[ours, {"path": "theirs", "namespaces": ["other"]}])
    repo.write_plain(".sops.yaml", f"creation_rules: [age: {repo.recipient}]\n")
    user = User(repo, has_key=True)

    assert user.set("db", "password", "new")["file"].startswith("ours/")
