"""A file that is moved to where no layer reads it is held, unless it was set aside."""

import pytest

from tests.follow.repos import add_secret, flux_object, write
from tests.pruning.scenario import NEW, OLD
from tests.pruning.test_held_groups import holds


def move(project, source, destination):
    (project.repo / destination).parent.mkdir(parents=True, exist_ok=True)
    project.git("mv", source, destination)


def test_an_override_that_is_moved_out_of_all_layers_does_not_bring_back_the_base(overlaid):
    move(overlaid.project, "prod/a.yaml", "archive/a.yaml")
    overlaid.run(overlaid.held("a", "lost-layer", "to archive/a.yaml, which is in no layer")[0])
    assert overlaid.contents() == {"a": OLD, "b": NEW, "c": NEW}


def test_a_second_file_in_a_misspelt_folder_is_held_like_the_first(overlaid):
    for name in "ac":
        move(overlaid.project, f"prod/{name}.yaml", f"prdo/{name}.yaml")
        commands = overlaid.held(name, "lost-layer", "which is in no layer")
    overlaid.run(commands[1])
    assert holds(overlaid.apply()) == {"a": "lost-layer"}
    assert overlaid.contents() == {"a": NEW, "b": NEW}


def test_editing_an_override_that_is_outside_all_layers_does_not_bring_back_the_base(overlaid):
    overlaid.drop("a", folder="prod")
    for value in ("rotated on the way", "rotated afterwards"):
        overlaid.define("a", {"key": value}, folder="prdo")
        overlaid.held("a", "lost-layer", "to prdo/a.yaml, which is in no layer")
    overlaid.project.remove("prdo")
    overlaid.drop("b", folder="prod")
    overlaid.define("unrelated", folder="examples")
    overlaid.settle()
    assert overlaid.contents() == {"a": OLD, "b": OLD, "c": NEW}


def test_a_misspelt_destination_deletes_nothing_until_the_file_is_deleted(overlaid):
    project, path = overlaid.project, "prod/c.yaml"
    for wrong in ("prdo/c.yaml", "c.yaml", "stagign", "teams/a/c.yaml"):
        move(project, path, wrong)
        overlaid.held("c", "lost-layer", f"to {wrong}, which is in no layer")
        path = wrong
    project.remove(path)
    overlaid.settle()
    assert overlaid.names() == {"a", "b"}


@pytest.mark.parametrize("folder", ["archive/2026", "_old", "staging/new-app"])
def test_a_file_that_is_archived_or_moved_to_another_reconciler_is_deleted(overlaid, folder):
    overlaid.define("theirs", folder="staging")
    overlaid.project.commit()
    move(overlaid.project, "prod/c.yaml", f"{folder}/c.yaml")
    overlaid.settle()
    assert overlaid.names() == {"a", "b"}


def test_a_file_that_is_moved_and_not_listed_again_is_held_until_it_is(overlaid):
    project = overlaid.project
    project.write_plain("base/kustomization.yaml", "resources: [a.yaml, b.yaml]\n")
    overlaid.settle()
    move(project, "prod/c.yaml", "base/c.yaml")
    overlaid.held("c", "lost-layer", "to base/c.yaml, which is in no layer")
    project.write_plain("base/kustomization.yaml", "resources: [a.yaml, b.yaml, c.yaml]\n")
    overlaid.settle()
    assert overlaid.data("c") == NEW
    move(project, "base/c.yaml", "base/c.yaml.disabled")
    project.write_plain("base/kustomization.yaml", "resources: [a.yaml, b.yaml]\n")
    overlaid.settle()
    assert overlaid.names() == {"a", "b"}


def test_a_file_that_only_another_clusters_object_reads_is_an_ordinary_move(project, cluster2):
    project.use(one=project.cluster, two=cluster2)
    layers = [{"path": "clusters/{cluster}", "follow": "flux"}]
    project.configure(layers=layers, prune={"secrets": "delete"})
    for name in ("one", "two"):
        write(project, f"clusters/{name}/apps.yaml", flux_object(name))
        add_secret(project, f"apps/{name}", "anchor")
    add_secret(project, "apps/one", "db", NEW)
    project.apply()
    move(project, "apps/one/db.sops.yaml", "apps/two/new/db.sops.yaml")
    assert project.apply().exit_code == 0
    assert [it.data(project.namespace, "db") for it in (project.cluster, cluster2)] == [None, NEW]


def test_a_base_secret_may_be_split_into_a_file_for_each_reconciler(overlaid):
    overlaid.define("d", {"key": "old", "user": "u"}, folder="base")
    overlaid.settle()
    overlaid.drop("d", folder="base")
    overlaid.define("d", {"key": "theirs", "user": "u"}, folder="staging")
    overlaid.define("d", NEW, folder="prod")
    overlaid.held("d", "lost-layer", "to staging/d.yaml")
    overlaid.define("d", NEW | {"user": "u"}, folder="prod")
    overlaid.settle()
    assert overlaid.data("d") == NEW | {"user": "u"}


def test_a_file_may_move_to_another_reconcilers_folder_that_was_renamed(overlaid):
    overlaid.define("theirs", folder="stage")
    overlaid.project.commit()
    overlaid.project.git("mv", "stage", "staging")
    overlaid.project.commit()
    move(overlaid.project, "prod/c.yaml", "staging/c.yaml")
    overlaid.settle()
    assert overlaid.names() == {"a", "b"}


def test_a_file_may_move_to_a_layer_that_selects_only_other_reconcilers_clusters(overlaid):
    theirs = {"path": "staging", "clusters": "env=staging"}
    overlaid.configure(layers=[{"path": "base"}, {"path": "prod"}, theirs])
    for name in "ac":
        move(overlaid.project, f"prod/{name}.yaml", f"staging/{name}.yaml")
    overlaid.settle()
    assert overlaid.contents() == {"a": OLD, "b": NEW}


@pytest.mark.parametrize("folder", ["db-backup", "docs"])
def test_a_folder_that_is_no_archive_and_has_no_manifests_holds_a_file(overlaid, folder):
    overlaid.project.write_plain(f"{folder}/README.md", "Notes\n")
    overlaid.project.commit()
    move(overlaid.project, "prod/c.yaml", f"{folder}/c.yaml")
    overlaid.held("c", "lost-layer", "which is in no layer")


def test_a_layer_that_is_renamed_in_git_and_in_the_config_may_change_its_secrets(overlaid):
    overlaid.define("d", folder="prod")
    overlaid.settle()
    overlaid.project.git("mv", "prod", "production")
    overlaid.configure(layers=[{"path": "base"}, {"path": "production"}])
    overlaid.define("a", {"key": "rotated"}, folder="production")
    overlaid.drop("b", "c", folder="production")
    move(overlaid.project, "production/d.yaml", "prodution/d.yaml")
    assert holds(overlaid.apply()) == dict.fromkeys("bd", "lost-layer")
    assert overlaid.contents() == {"a": {"key": "rotated"}, "b": NEW, "d": OLD}


def test_dropping_a_missing_layer_from_the_config_deletes_nothing(overlaid):
    overlaid.project.remove("prod")
    assert "folder is missing" in overlaid.apply().report["problems"][0]["message"]
    overlaid.configure(layers=[{"path": "base"}])
    assert holds(overlaid.apply()) == dict.fromkeys("abc", "lost-layer")
    assert overlaid.contents() == dict.fromkeys("abc", NEW)
