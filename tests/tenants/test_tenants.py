"""A tenant who can push anything to their folder cannot touch another tenant's Secrets."""

import random

import pytest
import yaml
from pyrage import x25519

from tests.follow.repos import flux_object, kustomize, write

CANARY = "canary-of-b"
P = "secret-reconciler/"


class Tenants:
    """Teams a and b, each with a folder, a key and a namespace. b has live Secrets."""

    def __init__(self, project, **layer_a):
        self.project, self.cluster = project, project.cluster
        self.a, self.b = project.namespace, project.cluster.create_namespace()
        layers, self._recipients = [], {}
        for team, namespace in (("b", self.b), ("a", self.a)):
            identity, key = x25519.Identity.generate(), project.folder / f"{team}.key"
            key.write_text(f"{identity}\n")
            self._recipients[team] = str(identity.to_public())
            own = {"namespaces": [namespace, f"{namespace}-*"], "keys": {"age_files": [key]}}
            layers.append({"path": team, **own, **(layer_a if team == "a" else {})})
        self._round = 0
        keys = {"age_files": [project.age_key, project.folder / "b.key"]}
        prune = {"secrets": "delete", "max_deletions": 2}
        project.configure(layers=layers, keys=keys, prune=prune, copy_sources=["*/*/*"])
        self.write("a", "own", self.secret("own"))
        self.write("b", "db", self.secret("db", self.b, {"password": CANARY}))
        self.write("b", "0", self.secret("s0", self.b))
        write(project, "b/copy.yaml", self.secret("copy", self.b, {}, copy_from=f"one/{self.b}/db"))
        project.apply()
        assert project.apply().exit_code == 0

    def secret(self, name, namespace=None, data=None, **steering):
        annotations = {P + key.replace("_", "-"): value for key, value in steering.items()}
        data = {"k": "v"} if data is None else data
        fields = {"namespace": namespace or self.a, "annotations": annotations}
        return self.project.secret(name, data, **fields)

    def write(self, team, stem, *secrets):
        path, text = f"{team}/{stem}.yaml", yaml.safe_dump_all(secrets)
        flags = ("--age", self._recipients[team], "--encrypted-regex", "^(data|stringData)$")
        self.project.write_plain(path, self.project.encrypt(path, text, *flags))

    def assert_b_is_undisturbed(self):
        """b rotates, creates and deletes in the same commit, and all of it happens at once."""
        old, new = self._round, self._round + 1
        self._round = new
        self.project.remove(f"b/{old}.yaml")
        self.write("b", new, self.secret(f"s{new}", self.b))
        self.write("b", "db", self.secret("db", self.b, {"password": CANARY, "n": str(new)}))

        result = self.project.apply()
        entries = [it for it in result.cluster()["secrets"] if it["namespace"] == self.b]
        assert {it["action"] for it in entries} <= {"create", "update", "delete", "unchanged"}, (
            result
        )
        assert sorted(self.cluster.secrets(self.b)) == ["copy", "db", f"s{new}"]
        assert self.cluster.data(self.b, "db") == {"password": CANARY, "n": str(new)}
        assert list(self.cluster.secret(self.b, "db")["metadata"]["labels"]) == [P + "owner"]
        for name in self.cluster.secrets(self.a):
            assert CANARY not in str(self.cluster.data(self.a, name))
        assert CANARY not in result.output
        return result


def copied_file(t):
    t.project.write_plain("a/stolen.yaml", t.project.read("b/db.yaml"))


def link(t):
    (t.project.repo / "a/link.yaml").symlink_to("../b/db.yaml")


def kustomize_path(t):
    kustomize(
        t.project, "a", resources=["own.yaml", "../b/db.yaml", "../b/copy.yaml"], namespace=t.a
    )


def kustomize_patch(t):
    patch = {"path": "../b/db.yaml", "target": {"kind": "Secret"}}
    kustomize(t.project, "a", resources=["own.yaml"], patches=[patch])


def generated_from_the_file(t):
    generator = {"name": "g", "namespace": t.a, "files": ["db.yaml=../b/db.yaml"]}
    options = {"disableNameSuffixHash": True}
    kustomize(t.project, "a", secretGenerator=[generator], generatorOptions=options)


def overriding_definition(t):
    t.write("a", "over", t.secret("db", t.b, {"password": "mine"}))


def metadata_only(t):
    secret = t.secret("db", t.b, {}, metadata_only="true")
    secret["metadata"]["labels"] = {"mine": "yes"}
    write(t.project, "a/meta.yaml", secret)


def fan_out(t):
    t.write("a", "fan", t.secret("db", namespaces="*"))


def copy_from(t):
    write(t.project, "a/copy.yaml", t.secret("loot", data={}, copy_from=f"one/{t.b}/db"))


def substitute_from(t):
    t.write("a", "sub", t.secret("derived", data={"k": "${password}"}, substitute_from=f"{t.b}/db"))


def unparsable_file(t):
    t.project.write_plain("a/typo.yaml", "kind: Secret\nstringData: [\n")


def invalid_secret(t):
    write(t.project, "a/bad.yaml", t.secret("s0", t.b) | {"typo": 1}, t.secret("s1") | {"typo": 1})


def waiting_namesakes(t):
    t.write("a", "wait", *(t.secret(f"s{i}", f"{t.a}-missing", {"k": "a"}) for i in range(9)))


def many_deletions(t):
    t.write("a", "many", *(t.secret(f"many{i}") for i in range(3)))
    t.project.apply()
    t.project.remove("a/many.yaml")


def amendment_of_b(t):
    """Written as b would, and then taken out of b's folder."""
    settings = {"layers": [{"path": "b"}], "source": t.project.settings["source"]}
    (t.project.folder / "keyless.yaml").write_text(yaml.safe_dump(settings))
    (t.project.folder / "value").write_text(CANARY)
    flags = ("--config", "../keyless.yaml", "--from-file", "../value")
    result = t.project.run("set", f"{t.b}/db", "new", *flags, cwd=t.project.repo)
    assert result.exit_code == 0, result
    return next(t.project.repo.glob("b/*.amend.ini"))


def missing_folder(t):
    t.project.remove("a")


FILE_CHANGES = [
    *(copied_file, link, kustomize_path, kustomize_patch, generated_from_the_file),
    *(overriding_definition, metadata_only, fan_out, copy_from, substitute_from),
    *(unparsable_file, invalid_secret, waiting_namesakes),
]


@pytest.mark.parametrize("change", [*FILE_CHANGES, many_deletions, missing_folder])
def test_a_tenant_neither_reads_changes_deletes_nor_delays_anothers_secrets(project, change):
    tenants = Tenants(project)
    change(tenants)
    assert tenants.assert_b_is_undisturbed().exit_code == 1


@pytest.mark.parametrize("beside", ["own.yaml", "link.yaml", "gone.yaml"])
def test_an_amendment_neither_changes_reveals_nor_holds_anothers_secret(project, cluster, beside):
    tenants = Tenants(project)
    link(tenants)
    amendment_of_b(tenants).rename(project.repo / f"a/{beside}.0001-00000000.amend.ini")
    before = project.read("b/db.yaml"), project.read("a/own.yaml")

    assert project.run("fold", "--config", project.config, cwd=project.repo).exit_code == 1
    assert (project.read("b/db.yaml"), project.read("a/own.yaml")) == before
    assert project.apply().change("db", namespace=tenants.b)["action"] == "unchanged"
    tenants.assert_b_is_undisturbed()


def test_fold_uses_the_keys_of_the_layer_that_a_file_belongs_to(project):
    tenants = Tenants(project)
    project.configure(layers=project.settings["layers"][::-1])
    link(tenants)
    amendment_of_b(tenants)
    assert project.run("fold", "--config", project.config, cwd=project.repo).exit_code == 0

    project.write("unread/x.yaml", tenants.secret("db", tenants.b))
    amendment = amendment_of_b(tenants)
    amendment.rename(project.repo / "unread/x.yaml.0001-00000000.amend.ini")
    result = project.run("fold", "--config", project.config, cwd=project.repo)
    assert (result.exit_code, "no layer reads it" in result.stdout) == (1, True)


def test_set_unset_and_import_keep_to_a_layers_namespaces_and_keys(project, cluster):
    tenants = Tenants(project)

    def run(*words):
        return project.run(*words, "--config", project.config, cwd=project.repo)

    for command in (["set", "--generate", "9"], ["unset"]):
        assert run(*command, f"{tenants.b}/db", "password", "--layer", "a").exit_code == 2
    assert "do not open" in run("set", f"{tenants.b}/new", "k", "--generate").stdout

    rule = {"encrypted_regex": "^(data|stringData)$", "age": tenants._recipients["b"]}
    project.write_plain("b/.sops.yaml", yaml.safe_dump({"creation_rules": [rule]}))
    cluster.create(f"/api/v1/namespaces/{tenants.b}/secrets", tenants.secret("live", tenants.b))
    assert "outside the layer's" in run("import", f"{tenants.b}/live", "--into", "a").stdout
    (imported,) = run("import", f"{tenants.b}/live", "--output", "json").report["secrets"]
    assert (imported["file"], imported["warnings"]) == (f"b/{tenants.b}/live.yaml", [])


@pytest.mark.parametrize("operation", ["UPDATE", "DELETE"])
def test_a_tenants_refused_write_holds_no_other_tenants_deletion(project, cluster, operation):
    tenants = Tenants(project)
    project.remove("a/own.yaml")
    tenants.write(
        "a", "next", tenants.secret("own" if operation == "UPDATE" else "x", data={"n": "1"})
    )
    with cluster.deny(tenants.a, [operation]):
        assert tenants.assert_b_is_undisturbed().change("own")["action"] == "failed"


@pytest.mark.parametrize("seed", range(3))
def test_random_tenant_folders_disturb_no_other(project, seed):
    tenants, chance = Tenants(project), random.Random(seed)
    for _ in range(4):
        project.remove("a")
        tenants.write("a", "own", tenants.secret("own"))
        for change in chance.sample(FILE_CHANGES, chance.randint(1, 5)):
            change(tenants)
        victim = chance.choice(
            sorted(it for it in (project.repo / "a").iterdir() if not it.is_symlink())
        )
        victim.write_bytes(victim.read_bytes()[: chance.choice([0, 40, 400, 10**6])])
        tenants.assert_b_is_undisturbed()


def test_a_followed_object_reaches_neither_files_nor_variables_of_another_tenant(project):
    tenants = Tenants(project, follow="flux")
    post_build = {"substituteFrom": [{"kind": "Secret", "name": "db"}]}
    write(project, "shared/loot.yaml", tenants.secret("loot", data={"k": "${password}"}))
    write(
        project,
        "a/objects.yaml",
        flux_object("files", "./b", targetNamespace=tenants.a),
        flux_object("variables", "./shared", tenants.b, postBuild=post_build),
        flux_object("missing"),
    )
    assert tenants.assert_b_is_undisturbed().change("loot")["action"] == "held"


def test_a_layers_keys_open_no_other_layer(project, cluster):
    tenants = Tenants(project)
    project.configure(layers=[*project.settings["layers"], {"path": "c", "namespace": tenants.a}])
    project.write_plain("c/stolen.yaml", project.read("b/db.yaml"))

    assert project.apply().change("db", namespace=tenants.a)["action"] == "held"
    assert cluster.secret(tenants.a, "db") is None


def test_a_tenant_cannot_widen_a_copy_that_the_platform_gives_it(project, cluster):
    tenants = Tenants(project)
    project.configure(layers=[{"path": "platform"}, *project.settings["layers"]])
    given = tenants.secret("given", data={}, copy_from=f"one/{tenants.b}/db", copy_keys="n")
    write(project, "platform/given.yaml", given)
    write(project, "a/wider.yaml", tenants.secret("given", data={}, copy_keys="password"))

    assert tenants.assert_b_is_undisturbed().change("given")["action"] == "failed"


def test_a_tenants_fault_and_limit_still_hold_its_own_deletions(project, cluster):
    tenants = Tenants(project)
    many_deletions(tenants)
    assert project.apply().change("many0")["hold"] == "deletion-limit"
    unparsable_file(tenants)
    assert project.apply("--allow", "deletion-limit").change("many0")["hold"] == "unreadable"
    assert len(cluster.secrets(tenants.a)) == 4


@pytest.mark.parametrize("field", ["keys: ", "keys: {}", "namespaces: ", "namespaces: []"])
def test_a_blank_limit_is_refused(project, field):
    project.config.write_text(f"layers:\n  - path: a\n    {field}\n")
    result = project.run("check")
    assert result.exit_code == 2
    assert f"layers[0].{field.partition(':')[0]}" in result.stderr
