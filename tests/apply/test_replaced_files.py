"""A rename that went wrong, or a kustomization that lost its end, holds what it would lose."""

import gzip

import pytest
import yaml

from tests.apply.test_damaged_files import (
    PROD,
    data,
    followed,
    from_worktree,
    kustomized,
    layered,
    state,
)
from tests.follow.repos import (
    add_secret,
    application,
    config_map,
    flux_object,
    follow_argocd,
    follow_flux,
    kustomize,
    write,
)

HEADER = "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n"
OVERLAY = f"{HEADER}resources:\n- ../base\ncomponents:\n- ../part\npatches:\n- path: patch.yaml\n"


@pytest.mark.parametrize("layout", [layered, followed])
def test_an_unreadable_file_holds_what_the_file_that_it_replaced_defined(project, layout):
    layout(project)
    project.apply()
    before, whole = state(project), project.read("prod/db.yaml")
    project.remove("prod/db.yaml")
    for path, text in {
        "prod/db.yaml.enc": "",
        "prod/db.enc": whole[:300],
        "prod/db.ymal": f"<<<<<<< HEAD\n{whole}=======\n>>>>>>> other\n",
        "prod/db.sops": project.encrypt("a.bin", "kind: Secret\n", "--encrypted-regex", ".*"),
        "prod/db.yaml.gz": gzip.compress(whole.encode()),
    }.items():
        project.write_plain(path, text)
        result = from_worktree(project)
        assert (result.exit_code, state(project)) == (1, before), path
        assert path in result.change("only")["reason"]
        project.remove(path)


def test_an_empty_successor_holds_it_too_and_other_files_hold_nothing(project):
    layered(project)
    project.write_plain("prod/spare.key.enc", project.encrypt("a.bin", "a key\n"))
    project.write_plain("prod/spare.md", "What it is for.\n")
    project.apply()
    project.write_plain("prod/db.enc.yaml", "")
    project.commit()
    project.remove("prod/db.yaml")
    project.remove("prod/spare.yaml")
    actions = project.apply().actions()
    assert actions == {"db": "held", "only": "held", "other": "unchanged", "spare": "delete"}
    project.remove("prod/db.enc.yaml")
    assert (project.apply().exit_code, data(project, "only")) == (0, None)


@pytest.fixture
def overlay(project):
    project.configure(layers=[{"path": "prod"}], prune={"secrets": "delete"})
    project.write("base/db.yaml", project.secret("db", {"password": "dev"}))
    project.write("base/other.yaml", project.secret("other", {"a": "1"}))
    project.write_plain("base/kustomization.yaml", "resources: [db.yaml, other.yaml]\n")
    project.write("part/only.yaml", project.secret("only", PROD))
    project.write_plain("part/kustomization.yaml", "kind: Component\nresources: [only.yaml]\n")
    project.write("prod/patch.yaml", project.secret("db", PROD))
    project.write_plain("prod/kustomization.yaml", OVERLAY)
    assert project.apply().exit_code == 0
    return project


def test_a_kustomization_cut_before_its_patch_holds_until_the_patch_is_deleted(overlay):
    before = state(overlay)
    for lost in ("components", "- path", "patches"):
        overlay.write_plain("prod/kustomization.yaml", OVERLAY[: OVERLAY.index(lost)])
        assert (from_worktree(overlay).exit_code, state(overlay)) == (1, before), lost
    assert "delete the files that" in overlay.apply().change("db")["reason"]
    overlay.remove("prod/patch.yaml")
    assert (overlay.apply().exit_code, data(overlay, "db")) == (0, {"password": "dev"})


def test_deleting_a_patch_with_its_line_shows_that_the_end_was_removed_on_purpose(overlay):
    overlay.write_plain("prod/kustomization.yaml", OVERLAY[: OVERLAY.index("components")])
    overlay.remove("prod/patch.yaml")
    assert (overlay.apply().exit_code, data(overlay, "only")) == (0, None)


def test_an_emptied_file_keeps_its_hold_when_one_commit_renames_it_and_adds_a_comment(project):
    layered(project)
    project.apply()
    before = state(project)
    project.write_plain("prod/db.yaml", "")
    project.commit()
    project.remove("prod/db.yaml")
    project.write_plain("prod/broken.yaml", "# TODO: restore\n")
    assert (project.apply().exit_code, state(project)) == (1, before)
    project.remove("prod/broken.yaml")
    assert (project.apply().exit_code, data(project, "only")) == (0, None)


def test_a_misspelt_kustomization_loses_nothing_that_it_brought_in(overlay):
    for name in ("kustomisation.yaml", "kustomizaton.yaml"):
        overlay.git("mv", "prod/kustomization.yaml", f"prod/{name}")
        assert (from_worktree(overlay).exit_code, data(overlay, "only")) == (1, PROD), name
        overlay.git("mv", f"prod/{name}", "prod/kustomization.yaml")


def test_a_deleted_kustomization_holds_what_it_brought_in_from_outside(overlay):
    overlay.remove("prod/kustomization.yaml")
    assert (from_worktree(overlay).exit_code, data(overlay, "only")) == (1, PROD)
    assert "prod/kustomization.yaml: it was deleted" in overlay.apply().change("other")["reason"]
    for path in ("base/other.yaml", "part/only.yaml"):
        overlay.write_plain(f"prod/{path.partition('/')[2]}", overlay.read(path))
    assert overlay.apply().exit_code == 0
    overlay.remove("prod/only.yaml")
    assert (overlay.apply().exit_code, data(overlay, "only")) == (0, None)


def test_one_error_message_after_another_keeps_the_hold(project):
    layered(project)
    project.apply()
    before = state(project)
    for text in ("error: no key\n", "error: timed out\n", "", "error: denied\n"):
        project.write_plain("prod/db.yaml", text)
        assert (project.apply().exit_code, state(project)) == (1, before), text
    project.remove("prod/db.yaml")
    assert (project.apply().exit_code, data(project, "only")) == (0, None)


def test_a_renamed_optional_config_map_does_not_bring_back_a_variables_default(project):
    sources = [{"kind": "ConfigMap", "name": "vars", "optional": True}]
    add_secret(project, "apps/a", "db", {"host": "${HOST:=dev}"})
    post_build = {"substitute": {"OTHER": "x"}, "substituteFrom": sources}
    follow_flux(project, flux_object("a", namespace=project.namespace, postBuild=post_build))
    write(project, "cluster/vars.yaml", config_map("vars", project.namespace, HOST="prod"))
    project.apply()
    project.git("mv", "cluster/vars.yaml", "cluster/vars.yaml.enc")
    assert (project.apply().exit_code, data(project, "db")) == (1, {"host": "prod"})
    project.remove("cluster/vars.yaml.enc")
    assert (project.apply().exit_code, data(project, "db")) == (0, {"host": "dev"})


def test_a_cut_config_map_does_not_bring_back_a_variables_default(project):
    sources = [{"kind": "ConfigMap", "name": "vars"}]
    add_secret(project, "apps/a", "db", {"host": "${HOST:=dev}"})
    post_build = {"substituteFrom": sources}
    follow_flux(project, flux_object("a", namespace=project.namespace, postBuild=post_build))
    write(project, "cluster/vars.yaml", config_map("vars", project.namespace, HOST="prod"))
    project.apply()
    whole = project.read("cluster/vars.yaml")
    for lost in ("  HOST", "data:\n  HOST"):
        project.write_plain("cluster/vars.yaml", whole[: whole.index(lost)])
        assert (from_worktree(project).exit_code, data(project, "db")) == (1, {"host": "prod"})


def test_a_file_that_argo_cd_no_longer_takes_for_a_manifest_deletes_nothing(project):
    project.configure(prune={"secrets": "delete"})
    add_secret(project, "apps/a/deep", "db", PROD)
    add_secret(project, "apps/b", "other")
    follow_argocd(project, application("b"))
    write(project, "argocd/a.yaml", application("a", directory={"recurse": True}))
    add_secret(project, "apps/a", "spare")
    project.apply()
    for path in ("argocd/a.yaml", "apps/a/deep/db.sops.yaml"):
        for text in ("error: the server is unavailable\n", "# TODO\n", "apiVer"):
            project.write_plain(path, text)
            assert (from_worktree(project).exit_code, data(project, "db")) == (1, PROD), text
        project.git("checkout", "--", path)


def test_a_deleted_kustomization_holds_also_if_a_file_that_it_listed_went_with_it(overlay):
    overlay.write_plain("prod/README.md", "Production.\n")
    overlay.remove("prod/patch.yaml")
    overlay.remove("prod/kustomization.yaml")
    overlay.write("prod/new.yaml", overlay.secret("new", PROD))
    assert overlay.apply().change("only")["hold"] == "unreadable"
    assert (data(overlay, "only"), data(overlay, "db")) == (PROD, PROD)


def test_a_deleted_kustomization_does_not_leave_a_secret_with_only_its_patch(overlay):
    overlay.write("prod/patch.yaml", overlay.secret("db", {"extra": "x"}))
    overlay.apply()
    overlay.remove("prod/kustomization.yaml")
    assert overlay.apply().change("db")["hold"] == "unreadable"
    assert data(overlay, "db") == {"password": "dev", "extra": "x"}


@pytest.mark.parametrize("inline", [False, True])
def test_a_deleted_kustomization_does_not_undo_a_patch_of_values(project, inline):
    def write_base(password):
        project.write("db.yaml", project.secret("db", {"password": password}))

    patch = "- {op: replace, path: /stringData/password, value: prod}\n"
    entry = {"patch": patch} if inline else {"path": "patch.yaml"}
    project.configure(allow_plaintext=True)
    write_base("dev")
    project.write_plain("patch.yaml", patch * (not inline) or "[]\n")
    target = {"target": {"kind": "Secret"}}
    kustomize(project, ".", resources=["db.yaml"], patches=[entry | target])
    project.apply()
    project.remove("kustomization.yaml")
    for password in ("dev", "rotated"):
        assert "kustomization.yaml: it was deleted" in project.apply().change("db")["reason"]
        assert data(project, "db") == {"password": "prod"}
        write_base(password)

    if inline:
        kustomize(project, ".", resources=["db.yaml"])
        project.commit()
    project.remove("kustomization.yaml" if inline else "patch.yaml")
    assert (project.apply().exit_code, data(project, "db")) == (0, {"password": "rotated"})


def test_deleting_a_kustomization_that_only_lists_files_holds_nothing(project):
    kustomized(project)
    project.configure(allow_plaintext=True)
    project.apply()
    for path in ("prod/kustomization.yaml", "prod/spare.yaml"):
        project.remove(path)
    project.write("prod/db.yaml", project.secret("db", {"password": "new"}))
    assert project.apply().exit_code == 0
    assert [data(project, it) for it in ("db", "only", "spare")] == [
        {"password": "new"},
        None,
        None,
    ]


@pytest.mark.parametrize("goal", ["config/vars.yaml.enc", "apps/a/settings.yaml"])
def test_a_config_map_that_is_moved_to_where_nothing_reads_it_is_noticed(project, goal):
    sources = [{"kind": "ConfigMap", "name": "vars", "optional": True}]
    add_secret(project, "apps/a", "db", {"host": "${HOST:=dev}"})
    kustomize(project, "apps/a", resources=["db.sops.yaml"])
    project.write_plain("config/README.md", "Settings.\n")
    post_build = {"substitute": {"OTHER": "x"}, "substituteFrom": sources}
    follow_flux(project, flux_object("a", namespace=project.namespace, postBuild=post_build))
    write(project, "cluster/vars.yaml", config_map("vars", project.namespace, HOST="prod"))
    project.apply()
    project.git("mv", "cluster/vars.yaml", goal)
    assert goal in project.apply().change("db")["reason"]
    assert data(project, "db") == {"host": "prod"}
    project.remove(goal)
    assert (project.apply().exit_code, data(project, "db")) == (0, {"host": "dev"})


def test_a_stub_of_any_name_holds_what_the_same_commit_deleted(project):
    layered(project)
    project.apply()
    before, whole = state(project), project.read("prod/db.yaml")
    project.remove("prod/db.yaml")
    for path, text in {
        "prod/storage.yaml": "",
        "prod/team/storage.enc": "",
        "prod/sealed.yaml": "Error: no matching creation rules found\n",
        "prod/storage.yml": whole[: whole.index("stringData")],
    }.items():
        project.write_plain(path, text)
        from_worktree(project)
        assert state(project)["db"] == before["db"], path
        assert (state(project) == before) or path.endswith(".yml"), path
        project.remove(path)


def test_a_new_placeholder_does_not_hold_an_unrelated_deletion(project):
    layered(project)
    project.apply()
    project.remove("prod/spare.yaml")
    project.write_plain("prod/new.yaml", yaml.dump(project.secret("new")) + "data:\n")
    project.write_plain("prod/todo.yaml", "---\n# The team's Secrets go here.\n")
    project.write_plain("prod/chart/values.yaml", "{}\n")
    project.write_plain("prod/other/values.yaml", "errorPages: true\n")
    assert (project.apply().exit_code, data(project, "spare")) == (0, None)


def test_an_unencrypted_value_that_is_cut_at_the_end_of_a_line_is_held(project):
    project.configure(allow_plaintext=True)
    pem = "    -----BEGIN KEY-----\n    first\n    second\n    -----END KEY-----\n"
    whole = yaml.dump(project.secret("db")) + f"stringData:\n  user: u\n  key: |\n{pem}"
    project.write_plain("db.yaml", whole)
    project.apply()
    before = state(project)
    for lost in ("    second", "    -----BEGIN"):
        project.write_plain("db.yaml", whole[: whole.index(lost)])
        assert (from_worktree(project).exit_code, state(project)) == (1, before), lost


def test_a_cut_between_two_keys_meets_the_preview_and_the_ordinary_guards(project):
    """Nothing tells it from an edit that removes the last key."""
    project.configure(allow_plaintext=True, prune={"in_use": "hold"})
    whole = yaml.dump(project.secret("db", {"a": "1", "password": "p"}))
    project.write_plain("db.yaml", whole)
    project.apply()
    project.write_plain("db.yaml", whole[: whole.index("  password")])
    assert project.preview().change("db")["keys"]["removed"] == ["password"]
    uses = {"secretKeyRef": {"name": "db", "key": "password"}}
    container = {"name": "web", "image": "web", "env": [{"name": "P", "valueFrom": uses}]}
    spec = {"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}}
    jobs = f"/apis/batch/v1/namespaces/{project.namespace}/jobs"
    project.cluster.create(jobs, {"metadata": {"name": "web"}, "spec": spec})
    assert project.apply().change("db")["hold"] == "in-use"
    assert data(project, "db") == {"a": "1", "password": "p"}


def test_renaming_a_stub_or_writing_a_comment_in_it_keeps_the_hold(project):
    layered(project)
    project.apply()
    before = state(project)
    project.remove("prod/db.yaml")
    project.write_plain("prod/storage.yaml", "")
    project.commit()
    project.git("mv", "prod/storage.yaml", "prod/team.yaml")
    assert (project.apply().exit_code, state(project)) == (1, before)
    project.write_plain("prod/team.yaml", "# Why is this empty?\n")
    assert (project.apply().exit_code, state(project)) == (1, before)


def test_a_file_that_is_overwritten_with_another_does_not_bring_back_the_base(project):
    layered(project)
    project.apply()
    before = state(project)
    project.write_plain("prod/db.yaml", project.read("prod/spare.yaml"))
    assert (from_worktree(project).exit_code, state(project)) == (1, before)
    assert "may have been overwritten" in project.apply().change("db")["reason"]
    assert state(project) == before
    project.remove("prod/db.yaml")
    assert (project.apply().exit_code, data(project, "db")) == (0, {"password": "dev"})
