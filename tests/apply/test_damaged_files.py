"""A file that is emptied, cut short, renamed or ignored holds what it defined, and no more."""

import shutil

import pytest
import yaml

from tests.follow.repos import add_secret, application, flux_object, follow_argocd, follow_flux
from tests.support.daemon import Daemon, configure_daemon
from tests.support.project import eventually

PROD = {"password": "prod", "extra": "x"}
BLANKS = ["", " \n\t\n", "# TODO\n", "---\n", "{}\n", "\ufeff\r\n", "sops: no key was found\n"]
NO_OBJECTS = ["error: no matches for kind\n", "apiVersion: v1\nitems: []\nkind: List\n"]
KSOPS = {"apiVersion": "viaduct.ai/v1", "kind": "ksops", "metadata": {"name": "secrets"}}


def layered(project):
    """`prod/db.yaml` overrides `db`, and defines `only`. `other` and `spare` are not in it."""
    project.configure(layers=[{"path": "base"}, {"path": "prod"}], prune={"secrets": "delete"})
    project.write("base/db.yaml", project.secret("db", {"password": "dev"}))
    project.write("base/other.yaml", project.secret("other", {"a": "1"}))
    project.write("prod/spare.yaml", project.secret("spare", {"a": "1"}))
    project.write("prod/db.yaml", project.secret("db", PROD), project.secret("only", PROD))


def kustomized(project):
    layered(project)
    project.write_plain("prod/kustomization.yaml", "resources: [db.yaml, spare.yaml]\n")


def with_ksops(project):
    layered(project)
    project.write_plain("prod/kustomization.yaml", "generators: [ksops.yaml]\n")
    project.write_plain("prod/ksops.yaml", yaml.dump(KSOPS | {"files": ["db.yaml", "spare.yaml"]}))


def followed(project):
    layered(project)
    follow_flux(project, flux_object("a", path="./prod"))
    project.configure(layers=[{"path": "base"}, *project.settings["layers"]])


@pytest.fixture
def applied(project):
    layered(project)
    assert project.apply().exit_code == 0
    return project


def state(project):
    return project.cluster.secrets(project.namespace)


def names(project):
    return {it for it in ("db", "only", "other", "spare") if data(project, it)}


def data(project, name):
    return project.cluster.data(project.namespace, name)


def from_worktree(project, folder=None):
    return project.run(
        "--once", "--apply", "--output", "json", "--worktree", folder or project.repo
    )


def through_a_remote(project):
    project.configure(source={"url": f"file://{project.repo}"})


def later_commits(project, count=20):
    for number in range(count):
        project.git("commit", "--quiet", "--allow-empty", f"--message=Later {number}")


def cuts(text, step):
    """Every line's end in the first document, each document boundary, and bytes in between."""
    ends = {at + shift for at, it in enumerate(text[:140]) if it == "\n" for shift in (0, 1)}
    ends |= {text.index("---") + shift for shift in (0, 2, 4)}
    return [text[:end] for end in sorted(ends | {*range(1, 140, step)})]


@pytest.mark.parametrize("layout", [layered, kustomized, with_ksops, followed])
def test_an_emptied_or_cut_file_rolls_back_and_deletes_nothing(project, layout):
    layout(project)
    assert project.apply().exit_code == 0
    before = state(project)
    cut = cuts(project.read("prod/db.yaml"), 11 if layout is layered else 47)
    for text in BLANKS + NO_OBJECTS + cut:
        project.write_plain("prod/db.yaml", text)
        result = from_worktree(project)
        assert (result.exit_code, state(project)) == (1, before), text
        assert "prod/db.yaml" in result.stdout


def test_an_emptied_file_holds_only_what_it_defined(applied):
    applied.write_plain("prod/db.yaml", "")
    applied.write("base/other.yaml", applied.secret("other", {"a": "2"}))
    applied.remove("prod/spare.yaml")
    result = applied.apply()
    assert result.actions() == {"db": "held", "only": "held", "other": "update", "spare": "delete"}
    assert (result.exit_code, data(applied, "db"), data(applied, "only")) == (1, PROD, PROD)
    assert "prod/db.yaml: it was emptied" in applied.run("check", cwd=applied.repo.parent).stdout

    applied.git("mv", "prod/db.yaml", "prod/.gitkeep")
    assert applied.apply().exit_code == 0
    assert (data(applied, "db"), data(applied, "only")) == ({"password": "dev"}, None)


def test_the_hold_outlasts_later_commits_edits_and_renames_on_a_remote(applied):
    through_a_remote(applied)
    before = state(applied)
    applied.write_plain("prod/db.yaml", "")
    applied.commit()
    applied.write_plain("prod/db.yaml", "# Why is this empty?\n")
    applied.commit()
    applied.git("mv", "prod/db.yaml", "prod/database.yaml")
    applied.commit()
    later_commits(applied)
    result = applied.apply()
    assert (result.exit_code, state(applied)) == (1, before)
    assert "it was emptied" in result.change("only")["reason"]


def test_a_new_cluster_does_not_get_the_base_value_in_its_place(project):
    layered(project)
    project.commit()
    project.write_plain("prod/db.yaml", "")
    assert project.apply().exit_code == 1
    assert names(project) == {"other", "spare"}


def test_the_daemon_holds_it_also_after_a_restart(applied):
    through_a_remote(applied)
    configure_daemon(applied, source={"interval": "200ms"})
    for round_ in ("2", "3"):
        daemon = Daemon(applied, "--apply")
        applied.write_plain("prod/db.yaml", "")
        applied.commit()
        applied.write("base/other.yaml", applied.secret("other", {"a": round_}))
        if round_ == "3":
            applied.remove("prod/spare.yaml")
        applied.commit()
        eventually(lambda: data(applied, "other") == {"a": round_})  # noqa: B023
        eventually(lambda: round_ == "2" or not data(applied, "spare"))  # noqa: B023
        daemon.process.close()
        assert (data(applied, "db"), data(applied, "only")) == (PROD, PROD)


@pytest.mark.parametrize("layout", [layered, kustomized, followed])
def test_a_file_that_was_always_empty_holds_nothing(project, layout):
    layout(project)
    through_a_remote(project)
    project.write_plain("prod/later.yaml", "")
    listing = "resources: [later.yaml, db.yaml{}]\n"
    if layout is kustomized:
        project.write_plain("prod/kustomization.yaml", listing.format(", spare.yaml"))
    assert project.apply().exit_code == 0
    project.remove("prod/spare.yaml")
    if layout is kustomized:
        project.write_plain("prod/kustomization.yaml", listing.format(""))
    assert project.apply().exit_code == 0
    assert names(project) == {"db", "only", "other"}


def test_emptying_a_file_whose_secrets_moved_holds_nothing(applied):
    applied.write_plain("prod/new.yaml", applied.read("prod/db.yaml"))
    applied.write_plain("prod/db.yaml", "")
    assert applied.apply().exit_code == 0


@pytest.mark.parametrize("how", ["shallow clone", "no git", "force-push"])
@pytest.mark.parametrize("kept", [0, 14, "stringData:"])
def test_without_history_what_would_be_lost_is_held(applied, tmp_path, how, kept):
    before, whole = state(applied), applied.read("prod/db.yaml")
    end = whole.index(kept) if isinstance(kept, str) else kept
    applied.write_plain("prod/db.yaml", whole[:end])
    applied.commit()
    copy = tmp_path / "copy"
    if how == "shallow clone":
        applied.git("clone", "--quiet", "--depth=1", f"file://{applied.repo}", str(copy))
    else:
        shutil.copytree(applied.repo, copy, ignore=shutil.ignore_patterns(".git"))
    if how == "force-push":
        for command in ("init --quiet", "add --all", "commit --quiet --message=Squashed"):
            applied.git("-C", str(copy), *command.split())
    assert (from_worktree(applied, copy).exit_code, state(applied)) == (1, before)


def test_without_history_an_empty_file_stops_no_creation_or_rotation(project):
    layered(project)
    project.write_plain("prod/later.yaml", "")
    shutil.rmtree(project.repo / ".git")
    assert from_worktree(project).exit_code == 0
    project.write("prod/spare.yaml", project.secret("spare", {"a": "2"}))
    assert from_worktree(project).exit_code == 0
    assert data(project, "spare") == {"a": "2"}


def test_a_file_cut_before_the_document_with_the_secret_holds_it(applied):
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "app"}}
    applied.write("prod/spare.yaml", namespace, applied.secret("spare", {"a": "1"}))
    applied.commit()
    whole = applied.read("prod/spare.yaml")
    joined = f"{applied.read('prod/db.yaml')}"
    applied.write_plain("prod/spare.yaml", whole[: whole.index("sops:")])
    assert applied.apply().change("spare")["action"] == "held"

    applied.remove("prod/spare.yaml")
    applied.write_plain("prod/db.yaml", f"{joined}---\n{whole}")
    assert applied.apply().exit_code == 0
    applied.write_plain("prod/db.yaml", joined)
    assert applied.apply().change("spare")["action"] == "held"


@pytest.mark.parametrize("text", ["", "# TODO\n", "stringData:", "password: "])
def test_a_damaged_patch_does_not_let_its_base_through(project, text):
    project.write("app/db.yaml", project.secret("db", {"password": "dev"}))
    project.write("app/patch.yaml", project.secret("db", {"password": "prod"}))
    project.write_plain(
        "app/kustomization.yaml", "resources: [db.yaml]\npatches: [path: patch.yaml]\n"
    )
    project.configure(layers=[{"path": "app"}])
    project.apply()
    whole = project.read("app/patch.yaml")
    project.write_plain("app/patch.yaml", whole[: whole.index(text)] if ":" in text else text)
    assert (project.apply().exit_code, data(project, "db")) == (1, {"password": "prod"})
    shutil.rmtree(project.repo / ".git")
    assert (from_worktree(project).exit_code, data(project, "db")) == (1, {"password": "prod"})


@pytest.mark.parametrize(("field", "path"), [("envs", "db.env"), ("files", "password")])
def test_a_value_file_that_sops_encrypted_after_emptying_it_is_held(project, field, path):
    generator = {"name": "db", "namespace": project.namespace, field: [path]}
    project.write_plain("kustomization.yaml", yaml.dump({"secretGenerator": [generator]}))
    project.configure(kustomize={"name_hash": False})
    project.write_plain(".sops.yaml", f"creation_rules: [age: {project.recipient}]\n")
    project.write_plain(path, project.encrypt(path, "password=prod\n"))
    assert project.apply().exit_code == 0
    before = state(project)
    project.write_plain(path, project.encrypt(path, "# nothing\n" if field == "envs" else ""))
    assert (project.apply().exit_code, state(project)) == (1, before)


def test_in_an_unencrypted_file_whole_lines_may_go_but_not_half_of_one(project):
    project.configure(allow_plaintext=True, prune={"secrets": "delete"})
    manifests = [project.secret(it, {"a": "first", "b": "second"}) for it in ("db", "only")]
    whole = yaml.safe_dump_all(manifests, sort_keys=False)
    project.write_plain("db.yaml", whole)
    project.apply()
    before = state(project)
    for end in (len(whole) - 3, whole.index("  b:")):
        project.write_plain("db.yaml", whole[:end])
        assert (from_worktree(project).exit_code, state(project)) == (1, before)
    for end in (whole.index("---"), whole.index("  b:")):
        project.write_plain("db.yaml", whole[:end])
        assert project.apply().exit_code == 0
    assert (data(project, "db"), data(project, "only")) == ({"a": "first"}, None)


@pytest.mark.parametrize("encrypted", [False, True])
def test_a_blank_data_is_an_empty_secret_unless_it_had_values(project, encrypted):
    def write(name, rest):
        text = yaml.dump(project.secret(name), sort_keys=False) + rest
        project.write_plain(f"{name}.yaml", project.encrypt("a.yaml", text) if encrypted else text)

    write("placeholder", "data:\n")
    project.write("db.yaml", project.secret("db", PROD))
    assert (project.apply().exit_code, data(project, "placeholder")) == (0, {})
    write("db", "data:\n")
    assert (project.apply().exit_code, data(project, "db")) == (1, PROD)
    write("db", "data: {}\n")
    assert (project.apply().exit_code, data(project, "db")) == (0, {})


@pytest.mark.parametrize("layout", [layered, followed])
def test_a_file_renamed_to_an_unread_extension_holds_what_it_names(project, layout):
    layout(project)
    project.apply()
    path = "prod/db.yaml"
    project.remove("prod/spare.yaml")
    for renamed in (
        "prod/db.yaml.enc",
        "prod/db.ymal",
        "prod/db",
        *["prod/db.json"][: layout is followed],
    ):
        project.git("mv", path, path := renamed)
        result = project.apply()
        assert (result.exit_code, data(project, "db"), data(project, "only")) == (1, PROD, PROD)
        assert renamed in result.change("only")["reason"]
    assert data(project, "spare") is None


def test_a_file_that_is_encrypted_as_one_piece_may_define_any_secret_of_its_layer(applied):
    before = state(applied)
    applied.write_plain(".sops.yaml", f"creation_rules: [age: {applied.recipient}]\n")
    applied.write_plain(
        "prod/all.yaml.enc", applied.encrypt("a.enc", yaml.dump(applied.secret("db")))
    )
    applied.remove("prod/db.yaml")
    assert (applied.apply().exit_code, state(applied)) == (1, before)


def test_argo_cds_directory_source_holds_an_emptied_or_excluded_file(project):
    project.configure(prune={"secrets": "delete"})
    for name in ("db", "other"):
        add_secret(project, "apps/a", name)
    follow_argocd(project, application("a", directory={"exclude": "*.local.yaml"}))
    project.apply()
    project.git("mv", "apps/a/db.sops.yaml", "apps/a/db.local.yaml")
    assert (project.apply().exit_code, names(project)) == (1, {"db", "other"})
    project.git("mv", "apps/a/db.local.yaml", "apps/a/db.sops.yaml")
    project.write_plain("apps/a/db.sops.yaml", "")
    assert (project.apply().exit_code, names(project)) == (1, {"db", "other"})


def test_a_cut_env_file_is_held_with_or_without_history(project):
    generator = {"name": "db", "namespace": project.namespace, "envs": ["db.env"]}
    project.write_plain("kustomization.yaml", yaml.dump({"secretGenerator": [generator]}))
    project.configure(kustomize={"name_hash": False})
    project.write_plain(".sops.yaml", f"creation_rules: [age: {project.recipient}]\n")
    whole = project.encrypt("db.env", "password=prod\n")
    project.write_plain("db.env", whole)
    project.apply()
    for _ in ("with history", "without"):
        for end in (4, 9, 11, 40):
            project.write_plain("db.env", whole[:end])
            assert (from_worktree(project).exit_code, data(project, "db")) == (
                1,
                {"password": "prod"},
            )
        shutil.rmtree(project.repo / ".git", ignore_errors=True)


def test_a_renamed_flux_object_holds_the_secrets_that_it_delivered(project):
    add_secret(project, "apps/a", "db")
    add_secret(project, "apps/b", "other")
    follow_flux(project, flux_object("b"))
    project.configure(prune={"secrets": "delete"})
    project.write_plain("cluster/a.yaml", yaml.dump(flux_object("a")))
    project.apply()
    project.git("mv", "cluster/a.yaml", "cluster/a.yaml.txt")
    assert (project.apply().exit_code, names(project)) == (1, {"db", "other"})


def test_a_renamed_kustomization_changes_nothing(project):
    with_ksops(project)
    project.apply()
    before = state(project)
    project.git("mv", "prod/kustomization.yaml", "prod/kustomization.yaml.bak")
    assert (project.apply().exit_code, state(project)) == (1, before)


@pytest.mark.parametrize("rule", ["source.ignore", ".gitignore", ".sourceignore"])
def test_a_file_that_a_rule_ignores_holds_what_it_names(project, rule):
    (followed if rule == ".sourceignore" else layered)(project)
    if rule == "source.ignore":
        project.configure(source={"ignore": ["*.local.yaml"]})
    else:
        project.write_plain(rule, "*.local.yaml\n")
    project.apply()
    before = state(project)
    (project.repo / "prod/db.yaml").rename(project.repo / "prod/db.local.yaml")
    assert (from_worktree(project).exit_code, state(project)) == (1, before)


def test_examples_and_decrypted_copies_hold_nothing(applied):
    example = yaml.dump(applied.secret("spare", {"a": "CHANGE ME"}))
    applied.write_plain("prod/spare.yaml.example", example)
    applied.write_plain("prod/README.md", f"Like this:\n\n```yaml\n{example}```\n")
    applied.remove("prod/spare.yaml")
    assert (applied.apply().exit_code, data(applied, "spare")) == (0, None)


@pytest.mark.parametrize("moved", [False, True])
def test_deleting_an_optional_layers_last_file_is_ordinary_but_moving_it_is_not(
    project, cluster2, moved
):
    project.use(one=project.cluster, two=cluster2)
    layers = [{"path": "base"}, {"path": "{cluster}", "optional": True}]
    project.configure(layers=layers, prune={"secrets": "delete"})
    project.write("base/other.yaml", project.secret("other", {"a": "1"}))
    for folder in ("one", "two"):
        project.write(f"{folder}/only.yaml", project.secret("only", PROD))
    project.apply()
    project.git(*(("mv", "one", "uno") if moved else ("rm", "one/only.yaml")))
    change = project.apply("--cluster", "one").change("only")
    assert (change.get("hold"), data(project, "only")) == (
        ("lost-layer", PROD) if moved else (None, None)
    )
