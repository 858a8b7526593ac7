"""Handing Secrets over in one commit, and `create-only`."""

import pytest

from tests.editing.conftest import User
from tests.follow.repos import (
    add_ksops,
    add_secret,
    application,
    flux_object,
    follow_argocd,
    follow_flux,
    kustomize,
    messages,
    patch_all_secrets,
)
from tests.migrating.predecessors import Argo, ArgoByLabel, Flux

SSA, TAKE_OVER = "kustomize.toolkit.fluxcd.io/ssa", "secret-reconciler/take-over"
FROM_FLUX = {SSA: "Ignore", TAKE_OVER: "true"}
FROM_ARGO = {"argocd.argoproj.io/hook": "Skip", TAKE_OVER: "true"}


def lay_out(project, tool, marks=None, **fields):
    """One Secret in apps/prod, where the tool's object has a patch that adds `marks`."""
    patches = [patch_all_secrets(marks)] if marks else []
    if not (project.repo / "apps/prod/db.enc.yaml").exists():
        project.write("apps/prod/db.enc.yaml", project.secret("db", {"password": "git"}, **fields))
    if tool is Flux:
        kustomize(project, "apps/prod", resources=["db.enc.yaml"])
        follow_flux(project, flux_object("prod", patches=patches))
    else:
        add_ksops(project, "apps/prod", "db")
        generator = project.read("apps/prod/ksops.yaml").replace(".sops.", ".enc.")
        exec_ksops = "  annotations: {config.kubernetes.io/function: 'exec: {path: ksops}'}\n"
        project.write_plain(
            "apps/prod/ksops.yaml", generator.replace("files:", exec_ksops + "files:")
        )
        follow_argocd(project, application("prod", kustomize={"patches": patches}))


@pytest.mark.parametrize("tool", [Flux, Argo, ArgoByLabel])
def test_one_commit_hands_a_secret_over_and_its_revert_hands_it_back(project, cluster, tool):
    ns, old = project.namespace, tool(project)
    lay_out(project, tool)
    old.sync()
    uid = cluster.secret(ns, "db")["metadata"]["uid"]
    held = project.apply().change("db")
    assert held["hold"] == "other-owner"
    assert "take-over patch" in held["remedy"]

    lay_out(project, tool, marks := FROM_FLUX if tool is Flux else FROM_ARGO)
    result = project.apply()
    assert (result.exit_code, result.change("db")["adopted"]) == (0, True)
    metadata = cluster.secret(ns, "db")["metadata"]
    assert metadata["uid"] == uid
    assert not {old.mark, *marks} & {*metadata["labels"], *metadata["annotations"]}
    assert cluster.data(ns, "db") == {"password": "git"}
    assert project.apply().actions() == {"db": "unchanged"}

    lay_out(project, tool)
    old.sync()
    assert project.apply().change("db")["hold"] == "other-owner"
    assert cluster.data(ns, "db") == {"password": "git"}


@pytest.mark.parametrize(("tool", "marks"), [(Flux, FROM_FLUX), (Argo, FROM_ARGO)])
def test_handing_back_an_amended_secret_is_warned_of_until_it_is_folded(project, tool, marks):
    guest, owner = User(project, has_key=False), User(project, has_key=True)
    lay_out(project, tool, marks)
    (warning,) = guest.set("db", "password", "amended")["warnings"]
    assert "`reconcile fold` before you hand this Secret back" in warning
    handed_over, text = project.commit(), "do not read amendments"
    assert text not in guest.run("check").stdout

    lay_out(project, tool)
    results = project.preview(), guest.run("check"), guest.run("diff", "--base", handed_over)
    assert all(text in it.stdout for it in results)
    assert owner.run("fold").exit_code == 0
    assert text not in guest.run("check").stdout
    assert owner.values("apps/prod/db.enc.yaml") == {"password": "amended"}


def test_a_handover_does_not_work_against_another_tools_marks(project, cluster):
    helm = {"meta.helm.sh/release-name": "db"}
    cluster.create_secret(project.namespace, "db", {"password": "helm"}, annotations=helm)
    lay_out(project, Flux, FROM_FLUX)

    assert project.apply().change("db")["hold"] == "other-owner"
    assert cluster.data(project.namespace, "db") == {"password": "helm"}


def test_nothing_is_taken_while_the_tool_still_applies_it(project):
    lay_out(project, Flux, {TAKE_OVER: "true"})
    Flux(project).sync()

    result = project.apply()
    assert result.change("db")["hold"] == "other-owner"
    assert f"add {SSA}: Ignore" in messages(result, "warnings")


def test_a_secret_that_the_tool_ignores_is_left_alone(project, cluster):
    lay_out(project, Flux, {SSA: "Ignore"})

    result = project.apply()
    assert result.exit_code == 0
    assert "to hand it over" in messages(result, "warnings")
    assert cluster.secrets(project.namespace) == {}


def test_take_over_works_only_in_a_followed_layer(project):
    add_secret(project, "apps", "db", annotations={TAKE_OVER: "true"})
    assert "only in a layer with `follow`" in project.apply().change("db")["reason"]


def test_a_handover_keeps_a_secret_create_only(project, cluster):
    cluster.create_secret(project.namespace, "db", {"password": "rotated"})
    lay_out(project, Flux, FROM_FLUX, annotations={SSA: "IfNotPresent"})

    assert project.apply().exit_code == 0
    assert cluster.data(project.namespace, "db") == {"password": "rotated"}


@pytest.mark.parametrize(
    "marks", [{"secret-reconciler/create-only": "true"}, {SSA: "IfNotPresent"}]
)
def test_a_create_only_secret_is_created_and_its_data_is_never_changed(project, cluster, marks):
    ns = project.namespace
    project.configure(prune={"keys": "unknown"})
    add_secret(project, "apps", "db", {"a": "1", "b": "1"}, annotations=marks)
    assert project.apply().actions() == {"db": "create"}
    assert project.apply().actions() == {"db": "unchanged"}

    cluster.edit_secret(ns, "db", {"a": "rotated", "extra": "1"})
    fields = {"labels": {"new": "label"}, "type": "example.com/other", "immutable": True}
    add_secret(project, "apps", "db", {"a": "2", "c": "2"}, annotations=marks, **fields)
    assert project.apply().exit_code == 0
    assert cluster.data(ns, "db") == {"a": "rotated", "b": "1", "extra": "1"}
    assert cluster.secret(ns, "db")["metadata"]["labels"]["new"] == "label"
    assert project.apply().actions() == {"db": "unchanged"}

    cluster.delete_secret(ns, "db")
    project.apply()
    assert cluster.data(ns, "db") == {"a": "2", "c": "2"}
