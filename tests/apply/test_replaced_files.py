"""A rename that went wrong, or a kustomization that lost its end, holds what it would lose."""

import gzip

import pytest

from tests.apply.test_damaged_files import PROD, data, followed, from_worktree, layered, state
from tests.follow.repos import (
    add_secret,
    application,
    config_map,
    flux_object,
    follow_argocd,
    follow_flux,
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
