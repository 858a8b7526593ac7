"""What a hurried operator gets wrong leads to a message, and to no wrong write."""

import pytest

from tests.follow.repos import (
    IN_CLUSTER,
    URL,
    add_ksops,
    add_secret,
    application,
    flux_object,
    follow_argocd,
    follow_flux,
    git_source,
    kustomize,
    messages,
    patch_all_secrets,
    write,
)

VARIABLES = {"substitute": {"X": "1"}}
HANDOVER = {"kustomize.toolkit.fluxcd.io/ssa": "Ignore", "secret-reconciler/take-over": "true"}


def live(project):
    return sorted(project.cluster.secrets(project.namespace))


@pytest.fixture
def applied(project):
    project.configure(prune={"secrets": "delete"})
    for folder in ("apps/a", "apps/b", "cluster"):
        add_secret(project, folder, folder.rpartition("/")[2])
    follow_flux(project, flux_object("a"), flux_object("b"))
    assert project.apply().exit_code == 0
    return project


ALL = ["a", "b", "cluster"]


@pytest.mark.parametrize("path", ["apps", "apps/a", "middle"])
def test_a_layer_that_starts_below_its_variables_writes_no_placeholder(project, path):
    add_secret(project, "apps/a", "db", {"password": "${X}"})
    write(project, "middle/a.yaml", flux_object("a"))
    follow_flux(
        project,
        flux_object("a", postBuild=VARIABLES),
        flux_object("middle", "./middle", postBuild=VARIABLES),
    )
    project.configure(layers=[{"path": path, "follow": "flux"}])

    assert "cluster/apps.yaml: its Kustomization may" in messages(project.apply(), "problems")
    assert live(project) == []


def test_dropping_follow_from_a_layer_deletes_nothing(applied):
    applied.configure(layers=[{"path": "cluster"}])

    assert applied.apply().change("a")["hold"] == "lost-layer"
    assert live(applied) == ALL
    applied.apply("--allow", "lost-layer")
    assert live(applied) == ["cluster"]


def test_adding_follow_to_a_layer_deletes_nothing(project):
    project.configure(prune={"secrets": "delete"}, layers=[{"path": "argocd"}])
    add_secret(project, "argocd", "by-hand")
    project.apply()
    add_secret(project, "apps/a", "db")
    follow_argocd(project, application("a", project.namespace))

    assert project.apply().change("by-hand")["hold"] == "lost-layer"
    assert live(project) == ["by-hand", "db"]


def test_an_object_that_is_renamed_and_skipped_at_once_keeps_its_secrets(applied):
    follow_flux(applied, flux_object("renamed", "./apps/a", source="typo"), flux_object("b"))
    applied.remove("apps/b/b.sops.yaml")
    add_secret(applied, "apps/b", "other")

    applied.apply()
    assert live(applied) == ["a", "cluster", "other"]


def test_an_object_with_a_misspelled_kind_or_group_deletes_nothing(applied):
    for typo in ({"kind": "Kustomisation"}, {"kind": None}, {"apiVersion": "kustomize.flux.io/v1"}):
        follow_flux(applied, flux_object("a") | typo, flux_object("b"))
        assert "cluster/apps.yaml: an object looks like" in messages(applied.apply(), "problems")
        assert live(applied) == ALL


def test_a_pass_names_the_encrypted_files_that_no_object_leads_to(project):
    add_secret(project, "apps/a", "db")
    add_secret(project, "apps/forgotten", "lost")
    follow_flux(project, flux_object("a"))

    result = project.preview()
    assert result.exit_code == 0
    assert "Secrets in apps/forgotten/lost.sops.yaml;" in messages(result, "warnings")


def test_a_bootstrap_source_on_another_branch_gets_a_warning(project):
    add_secret(project, "apps/a", "db")
    follow_flux(project, flux_object("a"), git_source("flux-system", URL, ref={"branch": "live"}))
    assert "set `source.ref`" in messages(project.preview(), "warnings")

    project.git("branch", "live")
    project.configure(source={"ref": "live"})
    assert project.preview().report["warnings"] == []


def test_a_source_that_is_applied_by_hand_is_found_outside_the_layer(project):
    add_secret(project, "apps/a", "db")
    write(project, "bootstrap/source.yaml", git_source("mine", URL))
    follow_flux(project, flux_object("a", source="mine"), repo=URL)

    assert project.apply().actions() == {"db": "create"}


def test_a_handover_patch_that_also_reaches_a_remote_base_gets_a_warning(project):
    add_secret(project, "apps/a", "db")
    kustomize(project, "apps/a", resources=["db.sops.yaml", "https://example.com/all.yaml"])
    patch = patch_all_secrets(HANDOVER)
    follow_flux(project, flux_object("a", patches=[patch]))
    assert "nothing would deliver" in messages(project.preview(), "warnings")

    patch["target"]["name"] = "db"
    follow_flux(project, flux_object("a", patches=[patch]))
    assert "nothing would deliver" not in messages(project.preview(), "warnings")


def test_an_invalid_key_from_an_encrypted_variable_is_not_quoted(project):
    add_secret(project, "cluster", "vars", {"X": "hunter 2"})
    add_secret(project, "apps/a", "db", {"${X}": "1"})
    variables = {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}
    follow_flux(project, flux_object("a", namespace=project.namespace, postBuild=variables))

    result = project.preview()
    assert result.change("db")["action"] == "failed"
    assert "hunter" not in result.stdout


@pytest.mark.parametrize("blank", [{"directory": {"recurse": False, "jsonnet": {}}}, {"helm": {}}])
def test_blank_options_do_not_choose_the_tool_of_an_application(project, blank):
    add_secret(project, "apps/a", "db")
    add_ksops(project, "apps/a", "db", namePrefix="x-")
    follow_argocd(project, application("a", project.namespace, **blank))

    assert project.apply().actions() == {"x-db": "create"}


@pytest.mark.parametrize(("url", "code"), [("https://example.com/other", 0), ("{{url}}", 1)])
def test_an_unsupported_generator_is_no_error_if_its_set_is_for_another_repo(project, url, code):
    add_secret(project, "apps/a", "db")
    template = application("pr-{{number}}", "x", {"server": IN_CLUSTER}, repoURL=url)
    previews = {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "ApplicationSet",
        "metadata": {"name": "previews", "namespace": "argocd"},
        "spec": {"generators": [{"pullRequest": {"github": {}}}], "template": template},
    }
    follow_argocd(project, application("a", project.namespace), previews)

    result = project.apply()
    assert (result.exit_code, live(project)) == (code, ["db"])
    assert "argocd/previews" in messages(result, "problems" if code else "warnings")
