"""A broken or suspended object holds what it could change, and nothing else."""

import pytest

from reconciler.model import limits
from tests.follow.repos import add_secret, flux_object, follow_flux, kustomize, messages, write


@pytest.fixture
def applied(project, cluster):
    """Objects `a` and `b`, each with two live Secrets. `a` also has a child, with a third."""
    project.configure(prune={"secrets": "delete"})
    for name in ("a1", "a2", "b1", "b2", "c1"):
        add_secret(project, f"apps/{name[0]}", name)
    write(project, "apps/a/child.yaml", flux_object("c"))
    follow_flux(project, flux_object("a"), flux_object("b"))
    assert project.apply().exit_code == 0
    return project


def live(project):
    return sorted(project.cluster.secrets(project.namespace))


ALL = ["a1", "a2", "b1", "b2", "c1"]


def test_a_secret_or_object_that_git_drops_is_pruned(applied):
    applied.remove("apps/b/b2.sops.yaml")
    applied.remove("apps/a/child.yaml")
    assert applied.apply().exit_code == 0
    assert live(applied) == ["a1", "a2", "b1"]


def test_a_missing_path_deletes_nothing_and_stops_no_other_object(applied, cluster):
    follow_flux(applied, flux_object("a", "./apps/typo"), flux_object("b"))
    add_secret(applied, "apps/b", "b1", {"password": "new"})

    result = applied.apply()
    assert result.exit_code == 1
    assert "(apps/typo) is not a folder" in messages(result, "problems")
    assert "Kustomization flux-system/a" in messages(result, "problems")
    assert live(applied) == ALL
    assert cluster.data(applied.namespace, "b1") == {"password": "new"}


def test_a_failed_secret_holds_only_the_deletions_of_its_own_object(applied):
    variables = {"substitute": {"A": "1"}}
    follow_flux(applied, flux_object("a", postBuild=variables), flux_object("b"))
    add_secret(applied, "apps/a", "renamed", {"password": "${UNDEFINED}"})
    applied.remove("apps/a/a1.sops.yaml")
    applied.remove("apps/b/b2.sops.yaml")

    actions = applied.apply().actions()
    assert (actions["renamed"], actions["a1"], actions["b2"]) == ("failed", "held", "delete")
    assert live(applied) == ["a1", "a2", "b1", "c1"]


@pytest.mark.parametrize("path", ["apps/a/a1.sops.yaml", "apps/a/child.yaml", "cluster/apps.yaml"])
@pytest.mark.parametrize("text", ["", "kind: Kustomization\nspec: [\nstringData: {"])
def test_an_emptied_or_unparsable_file_deletes_nothing(applied, path, text):
    applied.write_plain(path, text)
    assert applied.apply("--allow", "deletion-limit").exit_code == 1
    assert live(applied) == ALL


def test_an_empty_listed_file_stops_no_secret(project):
    add_secret(project, "apps/a", "db")
    project.write_plain("apps/a/panel.yaml", "")
    kustomize(project, "apps/a", resources=["panel.yaml", "db.sops.yaml"])
    follow_flux(project, flux_object("a"))

    assert project.apply().exit_code == 0
    assert live(project) == ["db"]


def test_a_suspended_objects_secrets_stay_as_they_are(applied, cluster):
    follow_flux(applied, flux_object("a", suspend=True), flux_object("b"))
    add_secret(applied, "apps/a", "a1", {"password": "new"})
    add_secret(applied, "apps/a", "a3")
    for path in ("apps/a/a2.sops.yaml", "apps/a/child.yaml", "apps/b/b2.sops.yaml"):
        applied.remove(path)

    result = applied.apply()
    assert result.exit_code == 0
    assert "flux-system/a: it is suspended" in messages(result, "warnings")
    assert live(applied) == ["a1", "a2", "b1", "c1"]
    assert cluster.data(applied.namespace, "a1") == {"password": "of-a1"}


def test_the_secrets_of_an_object_that_is_no_longer_followed_stay(applied):
    follow_flux(applied, flux_object("a", source="elsewhere"), flux_object("b"))
    assert applied.apply().exit_code == 0
    assert live(applied) == ALL


def test_a_circle_is_named_and_deletes_nothing(applied):
    write(applied, "apps/c/back.yaml", flux_object("a"))
    applied.remove("apps/b/b2.sops.yaml")

    circle = "flux-system/a -> Kustomization flux-system/c -> Kustomization flux-system/a"
    assert circle in messages(applied.apply(), "problems")
    assert live(applied) == ALL


def test_an_object_may_deliver_itself(applied):
    write(applied, "apps/b/self.yaml", flux_object("b"))
    assert applied.apply().exit_code == 0


@pytest.mark.parametrize("limit", ["OBJECTS", "OBJECT_DEPTH", "TREE_STEPS"])
def test_a_tree_past_a_limit_names_the_object_and_deletes_nothing(applied, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)

    result = applied.apply("--allow", "deletion-limit")
    assert "more than" in messages(result, "problems")
    assert "(in Kustomization flux-system/" in messages(result, "problems")
    assert live(applied) == ALL
