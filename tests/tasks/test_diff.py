import yaml

from tests.tasks.repos import (
    DELETE,
    offline,
    rules,
    said,
    set_value,
    sops,
    steer,
    stranger,
    with_keys,
)

VALUE = "canary-7f3a91"


def branch(repo):
    repo.commit()
    repo.git("switch", "--quiet", "--create", "topic")


def diff(repo, *flags, output="json"):
    result = repo.run("diff", "--base", "main", "--output", output, *flags)
    assert VALUE not in result.output
    assert "ENC[" not in result.output
    return result


def keys(change):
    return {kind: names for kind, names in change["keys"].items() if names}


def plain(repo, path, name, namespace="app", **annotations):
    manifest = repo.secret(name, namespace=namespace, annotations=steer(**annotations))
    repo.write_plain(path, yaml.safe_dump(manifest))


def test_an_edit_shows_its_keys_on_the_clusters_where_no_layer_overrides_them(repo):
    repo.configure(
        layers=[{"path": "base"}, {"path": "prod", "clusters": "env=prod"}],
        clusters=[offline("eu", env="prod"), offline("test")],
    )
    repo.write("base/db.yaml", repo.secret("db", {"user": "u", "password": "p", "old": "o"}))
    repo.write("prod/db.yaml", repo.secret("db", {"password": "q"}))
    branch(repo)
    assert diff(repo, "--exit-code").exit_code == 0
    set_value(repo, "base/db.yaml", "password", VALUE)
    set_value(repo, "base/db.yaml", "new", VALUE)
    sops(repo, "unset", "base/db.yaml", '["stringData"]["old"]')
    result = diff(repo, "--exit-code")
    assert result.exit_code == 3
    assert keys(result.change("db", "eu")) == {"added": ["new"], "removed": ["old"]}
    assert keys(result.change("db", "test"))["changed"] == ["password"]
    assert diff(repo, "--selector", "env=prod").cluster()["name"] == "eu"
    assert "**remove** key `old` from `app/db`" in diff(repo, output="markdown").stdout
    assert "no cluster was consulted" in diff(repo, output="text").stdout


def test_a_re_encrypted_file_is_possibly_changed_and_exact_with_keys(repo):
    repo.write("db.yaml", repo.secret("db", {"a": "1", "b": "2"}))
    branch(repo)
    repo.write("db.yaml", repo.secret("db", {"a": "1", "b": VALUE}))
    assert keys(diff(repo).change("db")) == {"possibly_changed": ["a", "b"]}
    with_keys(repo)
    assert keys(diff(repo).change("db")) == {"changed": ["b"]}


def test_moves_new_recipients_and_later_commits_of_the_base_are_no_changes(repo):
    repo.write("db.yaml", repo.secret("db", {"a": "1"}))
    branch(repo)
    parting = repo.commit()
    repo.git("switch", "--quiet", "main")
    plain(repo, "later.yaml", "later")
    repo.commit()
    repo.git("switch", "--quiet", "topic")
    repo.git("mv", "db.yaml", "moved.yaml")
    rules(repo, {"age": f"{repo.recipient},{stranger()}"})
    sops(repo, "updatekeys", "--yes", "moved.yaml")
    result = diff(repo)
    assert (result.actions(), result.report["base"]) == ({}, parting)


def test_the_diff_foresees_what_a_real_pass_then_does(project):
    project.configure(prune=DELETE, layers=[{"path": "a"}, {"path": "b", "optional": True}])
    kept = project.secret("kept", {"k": "v"}, annotations=steer(protect="true"))
    project.write("a/1.yaml", project.secret("gone", {"k": "v"}), kept)
    project.write("a/2.yaml", project.secret("typed", {"k": "v"}))
    project.write("b/3.yaml", project.secret("layered", {"k": "v"}))
    project.apply()
    branch(project)
    project.remove("a/1.yaml")
    project.git("mv", "b", "b-old")
    changed = project.secret("typed", {"k": "v"}, type="example.com/x")
    project.write("a/2.yaml", changed, project.secret("new", {"k": "v"}))

    def fates(result):
        return {it["name"]: it["hold"] or it["action"] for it in result.cluster()["secrets"]}

    assert (
        fates(diff(project))
        == fates(project.preview())
        == {
            "gone": "delete",
            "kept": "orphaned",
            "layered": "lost-layer",
            "new": "create",
            "typed": "immutable",
        }
    )
    project.configure(prune={"max_deletions": 1})
    assert fates(diff(project)) == fates(project.preview())
    assert diff(project).change("gone")["hold"] == "deletion-limit"


def test_a_broken_file_is_never_a_deletion_and_its_repair_is_no_creation(repo):
    repo.configure(prune=DELETE)
    repo.write("db.yaml", repo.secret("db", {"k": "v"}))
    plain(repo, "other.yaml", "other")
    sound = repo.read("db.yaml")
    branch(repo)
    repo.write_plain("db.yaml", f"<<<<<<< HEAD\n{sound}")
    result = diff(repo)
    assert (result.exit_code, result.change("db")["hold"]) == (1, "unreadable")
    repo.commit()
    repo.git("branch", "--force", "main")
    repo.write_plain("db.yaml", sound)
    result = diff(repo)
    assert result.exit_code == 0
    assert "may have defined it already" in result.change("db")["reason"]
    repo.remove("db.yaml")
    assert "pruned without being shown" in said(diff(repo).report["warnings"])


def test_fan_outs_are_shown_by_their_patterns(repo):
    repo.configure(
        prune=DELETE, clusters=[offline("one"), offline("few") | {"namespaces": ["t-a"]}]
    )
    plain(repo, "a.yaml", "a", None, namespaces="t-*")
    plain(repo, "named.yaml", "a", "t-b")
    plain(repo, "all.yaml", "all", None, namespaces="*")
    branch(repo)
    plain(repo, "a.yaml", "a", None, namespace_selector="tls=yes", namespaces="u-[xy]")

    def rows(cluster):
        secrets = diff(repo).cluster(cluster)["secrets"]
        return {f"{it['namespace']}/{it['name']}": it["action"] for it in secrets}

    assert rows("one") == {"t-*/a": "delete", "u-[xy]/a": "create", "{tls=yes}/a": "create"}
    assert rows("few") == {"t-a/a": "delete", "{tls=yes}/a": "create"}
    assert "unless a fan-out" in diff(repo).change("a", "few", "t-a")["reason"]


def test_discovered_clusters_get_a_stand_in_for_each_case(repo):
    repo.configure(
        clusters=[offline("mgmt") | {"target": False}],
        discovery=[{"kind": "cluster-api", "from": "mgmt"}],
        layers=[{"path": "base"}, {"path": "c/{cluster}", "optional": True}],
    )
    plain(repo, "c/quiet/a.yaml", "a")
    plain(repo, "base/b.yaml", "b")
    branch(repo)
    plain(repo, "base/all.yaml", "all")
    plain(repo, "base/edge.yaml", "edge", clusters="tier=edge")
    plain(repo, "c/w1/own.yaml", "own")
    result = diff(repo)
    assert {it["name"]: set(result.actions(it["name"])) for it in result.report["clusters"]} == {
        "discovered from mgmt": {"all"},
        "discovered from mgmt, if tier=edge": {"all", "edge"},
        "discovered from mgmt, if name=w1": {"all", "own"},
    }
    plain(repo, "base/pair.yaml", "pair", clusters="name in (mgmt,w2)")
    assert "pair" in diff(repo).actions("discovered from mgmt, if name=w2,name in (mgmt,w2)")
    assert "cannot be known" in said(result.report["warnings"])
    assert diff(repo, "--cluster", "w1").actions().keys() == {"all", "own"}


def test_a_copy_is_possibly_changed_when_its_source_or_that_source_s_data_changes(repo):
    repo.configure(copy_sources=["*/*/*"])
    repo.write("source.yaml", repo.secret("source", {"k": "v"}))
    repo.write("was-own.yaml", repo.secret("was-own", {"k": "v"}))
    plain(repo, "copy.yaml", "copy", copy_from="one/app/source", copy_keys="x=k")
    plain(repo, "still.yaml", "still", copy_from="one/app/external")
    branch(repo)
    set_value(repo, "source.yaml", "k", VALUE)
    plain(repo, "was-own.yaml", "was-own", copy_from="one/app/external")
    result = diff(repo)
    assert result.actions().keys() == {"source", "copy", "was-own"}
    assert keys(result.change("copy")) == {"possibly_changed": ["x"]}
    assert keys(result.change("was-own")) == {"possibly_changed": ["*", "k"]}


def test_a_file_with_encrypted_names_is_shown_as_a_change_that_cannot_be_read(repo):
    rules(repo, {})
    repo.write("a.yaml", repo.secret("a", {"k": "v"}))
    branch(repo)
    assert diff(repo).actions() == {}
    set_value(repo, "a.yaml", "k", VALUE)
    result = diff(repo, "--exit-code")
    assert (result.exit_code, result.actions()) == (3, {"(a.yaml)": "update"})
    with_keys(repo)
    assert keys(diff(repo).change("a")) == {"changed": ["k"]}


def test_a_kustomization_is_followed_to_its_env_file_and_its_hash_is_owned_up_to(repo):
    rules(repo, {})
    repo.configure(kustomize={"name_hash": True})
    generator = {"name": "env", "namespace": "app", "envs": ["a.env"]}
    repo.write_plain("kustomization.yaml", yaml.safe_dump({"secretGenerator": [generator]}))
    repo.write_plain("a.env", repo.encrypt("a.env", "A=1\nB=2\n"))
    branch(repo)
    sops(repo, "set", "a.env", '["B"]', f'"{VALUE}"')
    change = diff(repo).change("env")
    assert keys(change) == {"changed": ["B"]}
    assert "hash" in change["reason"]
    with_keys(repo)
    assert sorted(diff(repo).actions().values()) == ["create", "orphaned"]


def test_a_config_in_the_repo_is_compared_too(repo):
    def configure(env):
        layers = [{"path": "base"}, {"path": "prod", "clusters": "env=prod"}]
        settings = {"layers": layers, "clusters": [offline("eu", env=env)]}
        repo.write_plain("reconciler.yaml", yaml.safe_dump(settings))

    plain(repo, "base/a.yaml", "a")
    plain(repo, "prod/b.yaml", "b")
    configure("test")
    branch(repo)
    configure("prod")
    result = repo.run("diff", "--base", "main", "--output", "json", cwd=repo.repo)
    assert result.actions() == {"b": "create"}


def config_changes(repo, before, after):
    """The diff of a branch that changes only a config that is kept in the repo."""
    plain(repo, "a.yaml", "a")
    plain(repo, "b.yaml", "b", "other")
    usual = {"name": "prod", "clusters": [offline("eu")]}
    repo.write_plain("reconciler.yaml", yaml.safe_dump(usual | before))
    branch(repo)
    repo.write_plain("reconciler.yaml", yaml.safe_dump(usual | before | after))
    return repo.run("diff", "--base", "main", "--output", "json", cwd=repo.repo)


def test_a_namespace_that_the_config_stops_covering_loses_nothing(repo):
    narrowed = {"clusters": [offline("eu") | {"namespaces": ["app"]}]}
    assert config_changes(repo, {"prune": DELETE}, narrowed).actions() == {}


def test_a_config_that_prunes_more_or_changes_the_owner_is_warned_of(repo):
    result = config_changes(repo, {}, {"name": "new", "prune": DELETE | {"keys": "unknown"}})
    for effect in ("will be deleted", "will be removed", "held as other-owner"):
        assert effect in said(result.report["warnings"])


def test_a_definition_that_begins_to_remove_foreign_keys_says_so(repo):
    unknown = {"prune_keys": "unknown"}
    cases = {
        "turned-on": ({}, unknown),
        "keeps-fewer": (unknown | {"keep_keys": "a, b"}, unknown | {"keep_keys": "a"}),
        "made-whole": (unknown | {"metadata_only": "true"}, unknown),
        "keeps-more": (unknown, unknown | {"keep_keys": "a"}),
        "turned-off": (unknown | {"keep_keys": "a"}, {}),
    }
    for name, (before, _) in cases.items():
        plain(repo, f"{name}.yaml", name, **before)
    branch(repo)
    for name, (_, after) in cases.items():
        plain(repo, f"{name}.yaml", name, **after)
    secrets = diff(repo).cluster()["secrets"]
    losing = {it["name"] for it in secrets if it["reason"].startswith("it now loses live keys")}
    assert losing == {"turned-on", "keeps-fewer", "made-whole"}


def test_an_unknown_base_is_bad_usage_with_a_suggestion(repo):
    repo.commit()
    result = repo.run("diff", "--base", "mian")
    assert result.exit_code == 2
    assert "did you mean 'main'" in result.stderr
