"""Which Secrets a Flux tree gives. test_random_trees.py compares the details with Flux itself."""

import pytest
import yaml

from tests.follow.repos import (
    URL,
    add_secret,
    flux_object,
    follow_flux,
    git_source,
    kustomize,
    messages,
    write,
)


def test_nested_objects_deliver_as_their_parents_rewrite_them(project, cluster):
    ns, other = project.namespace, cluster.create_namespace()
    add_secret(project, "apps/ledger/app", "db", namespace="default")
    add_secret(project, "apps/mailer", "smtp", namespace=None)
    write(project, "apps/ledger/ks.yaml", flux_object("ledger", "./apps/ledger/app"))
    kustomize(project, "apps/ledger", resources=["ks.yaml"])
    rewrite = flux_object("any") | {"spec": {"targetNamespace": ns, "namePrefix": "x-"}}
    patch = {"target": {"kind": "Kustomization"}, "patch": yaml.safe_dump(rewrite)}
    labels = {"labels": {"team": "post"}}
    follow_flux(
        project,
        flux_object("parent", "./apps/ledger", patches=[patch]),
        flux_object("mailer", targetNamespace=other, commonMetadata=labels),
    )

    assert project.apply().exit_code == 0
    assert cluster.data(ns, "x-db") == {"password": "of-db"}
    assert cluster.secret("default", "x-db") is None
    assert cluster.secret(other, "smtp")["metadata"]["labels"]["team"] == "post"
    assert set(project.apply().actions().values()) == {"unchanged"}


def test_many_objects_may_build_one_file(project, cluster):
    homes = [project.namespace, cluster.create_namespace()]
    add_secret(project, "base", "hook", namespace=None)
    objects = [flux_object(f"o{i}", "./base", targetNamespace=it) for i, it in enumerate(homes * 2)]
    follow_flux(project, *objects)

    assert project.apply().exit_code == 0
    assert [cluster.data(it, "hook") for it in homes] == [{"password": "of-hook"}] * 2


def test_two_objects_that_disagree_on_a_secret_fail_it(project, cluster):
    add_secret(project, "apps/a", "db", {"password": "one"})
    add_secret(project, "apps/b", "db", {"password": "two"})
    follow_flux(project, flux_object("a"), flux_object("b"))

    result = project.apply()
    assert result.actions() == {"db": "failed"}
    assert "Kustomization flux-system/a delivers it too" in messages(result, "problems")
    assert cluster.secrets(project.namespace) == {}


def test_ignored_files_are_no_part_of_the_source(project, cluster):
    for name in ("db", "by-hand", "draft", "kept"):
        add_secret(project, "apps/a", name)
    project.write_plain(".sourceignore", "# Applied by hand\r\nby-hand.*\r\nkept.*\r\n")
    source = git_source("flux-system", URL, ignore="/apps/*/draft*\n!kept.*\n")
    follow_flux(project, source, flux_object("a"))

    assert project.apply().exit_code == 0
    assert sorted(cluster.secrets(project.namespace)) == ["db", "kept"]


@pytest.mark.parametrize(
    ("source", "is_followed"),
    [
        ({"url": "ssh://git@GIT.example.com:2222/Acme/deploy.git"}, True),
        ({"url": "git@git.example.com:acme/deploy.git", "ref": {"branch": "main"}}, True),
        ({"url": "https://user:token@git.example.com/acme/other"}, False),
        ({"url": URL, "ref": {"tag": "v1.0.0"}}, False),
    ],
)
def test_only_sources_that_are_this_repo_are_followed(project, cluster, source, is_followed):
    add_secret(project, "apps/a", "db")
    follow_flux(
        project, flux_object("a", source="deploy"), git_source("deploy", **source), repo=URL
    )

    result = project.apply()
    assert result.exit_code == 0
    assert bool(cluster.secrets(project.namespace)) == is_followed
    assert ("Kustomization flux-system/a: skipped" in result.output) != is_followed
    assert "token" not in result.output


def test_the_checkouts_origin_names_the_repo(project, cluster):
    add_secret(project, "apps/a", "db")
    follow_flux(project, flux_object("a", source="deploy"), git_source("deploy", URL))
    project.git("remote", "add", "origin", f"{URL}.git")

    assert project.apply("--worktree", project.repo).actions() == {"db": "create"}


def test_the_object_of_the_bootstrap_path_shapes_that_path_and_names_the_source(project, cluster):
    add_secret(project, "cluster", "root", {"site": "${SITE}"})
    add_secret(project, "apps/a", "db")
    own = flux_object("own", "./cluster", source="home", postBuild={"substitute": {"SITE": "n"}})
    follow_flux(project, flux_object("a", source="home"), own)

    assert project.apply().exit_code == 0
    assert cluster.data(project.namespace, "root") == {"site": "n"}
    assert cluster.data(project.namespace, "db") == {"password": "of-db"}


def test_an_artifact_may_start_at_a_folder_above_the_layer(project, cluster):
    add_secret(project, "k8s/apps/a", "db")
    artifact = flux_object("a", sourceRef={"kind": "OCIRepository", "name": "flux-system"})
    write(project, "k8s/cluster/apps.yaml", artifact)
    project.configure(layers=[{"path": "k8s/cluster", "follow": "flux"}])

    assert project.apply().actions() == {"db": "create"}


def test_a_replacement_may_give_objects_their_namespace(project, cluster):
    add_secret(project, "apps/a", "db", namespace=None)
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "unset"}}
    follow_flux(project, namespace, flux_object("a"))
    target = {
        "select": {"kind": "Kustomization"},
        "fieldPaths": ["spec.targetNamespace"],
        "options": {"create": True},
    }
    replacement = {"source": {"kind": "Namespace"}, "targets": [target]}
    fields = {"namespace": project.namespace, "replacements": [replacement]}
    kustomize(project, "cluster", resources=["apps.yaml"], **fields)

    assert project.apply().exit_code == 0
    assert cluster.data(project.namespace, "db") == {"password": "of-db"}


def test_names_have_kustomizes_hash_unless_the_config_says_otherwise(project):
    project.write_plain("apps/a/a.env", project.encrypt("a.env", "A=1\n", "--encrypted-regex", "."))
    kustomize(project, "apps/a", secretGenerator=[{"name": "api", "envs": ["a.env"]}])
    follow_flux(project, flux_object("a", targetNamespace=project.namespace))

    (hashed,) = project.preview().actions()
    assert hashed.startswith("api-")
    project.configure(kustomize={"name_hash": False})
    assert project.preview().actions() == {"api": "create"}


def test_a_remote_base_is_a_note_and_holds_nothing(project, cluster):
    project.configure(prune={"secrets": "delete"})
    add_secret(project, "apps/a", "db")
    add_secret(project, "apps/b", "old")
    add_secret(project, "apps/b", "kept")
    kustomize(
        project, "apps/a", resources=["https://git.example.invalid/crds.yaml", "db.sops.yaml"]
    )
    follow_flux(project, flux_object("a"), flux_object("b"))
    project.apply()
    project.remove("apps/b/old.sops.yaml")

    result = project.apply()
    assert result.exit_code == 0
    assert "apps/a/kustomization.yaml: charts and remote bases" in messages(result, "warnings")
    assert sorted(cluster.secrets(project.namespace)) == ["db", "kept"]
    assert project.run("check", "--strict").exit_code == 0


def test_an_ordinary_layer_says_what_it_does_not_follow(project):
    add_secret(project, "apps/a", "db")
    write(project, "cluster/apps.yaml", flux_object("a"))
    project.configure(layers=[{"path": "cluster"}])

    for result in (project.preview(), project.run("check", "--output", "json")):
        warnings = messages(result, "warnings")
        assert "cluster/apps.yaml: it holds an object of Flux" in warnings
        assert "`follow: flux`" in warnings
        assert "apps/a/db.sops.yaml" in warnings
