"""A hold that only a preview has shown is not stored. Git's history keeps its group together."""

import base64
import shutil
from contextlib import closing

import pytest

from sandbox.process import eventually
from tests.pruning.scenario import NEW, PREFIX
from tests.pruning.test_held_groups import GROUP, WAYS, holds, lists_of_held
from tests.source.reading import files_on_disk
from tests.support.daemon import Daemon, configure_daemon
from tests.support.git_servers import HttpsGit

LIMITED = dict.fromkeys("ab", "deletion-limit")


@pytest.fixture
def limited(scenario):
    scenario.configure(prune={"max_deletions": 2})
    return scenario


def previewed(scenario, count=3):
    result = scenario.preview()
    assert (len(holds(result)), lists_of_held(scenario)) == (count, [])
    return [it["message"] for it in result.report["warnings"]]


@pytest.mark.parametrize("way", ["restore", "delete", "unlabel"])
def test_acting_on_some_deletions_after_a_preview_frees_no_others(limited, way):
    limited.abandon(*GROUP)
    assert not previewed(limited)
    WAYS[way](limited, "c")
    for number in range(10 * (way == "restore")):
        limited.project.write_plain("README.md", str(number))
        limited.project.commit()
    limited.configure(source={"url": f"file://{limited.project.repo}"})
    assert holds(limited.apply()) == LIMITED
    limited.run(limited.preview().change("a")["commands"][0])
    assert limited.names() == {"c"} - {"c" * (way == "delete")}


def test_lines_that_left_a_kustomization_are_a_group(limited):
    def listing(*names):
        files = ", ".join(f"{it}.yaml" for it in ("anchor", *names))
        limited.project.write_plain("kustomization.yaml", f"resources: [{files}]\n")

    for name in GROUP:
        limited.define(name)
    listing(*GROUP)
    limited.settle()
    listing()
    previewed(limited)
    listing("c")
    assert holds(limited.apply()) == LIMITED


def test_the_copies_of_a_fan_out_are_a_group(limited, cluster):
    places = [cluster.create_namespace() for _ in range(2)]
    limited.abandon("a", annotations={f"{PREFIX}namespaces": ", ".join(places)})
    previewed(limited, count=1)
    cluster.delete_secret(places[0], "a")
    limited.held("a", "deletion-limit", "one of 3 deletions")


def test_restoring_part_of_an_emptied_repo_after_a_preview_frees_no_others(scenario):
    scenario.abandon("a", "b")
    scenario.drop("anchor")
    previewed(scenario)
    scenario.define("anchor")
    assert holds(scenario.apply()) == LIMITED


def test_a_group_from_two_commits_stays_together_and_the_preview_says_how_far(limited):
    limited.define("a")
    limited.abandon("b", "c")
    limited.project.commit()
    limited.drop("a")
    (warning,) = previewed(limited)
    assert "run with --apply before you restore or delete" in warning
    limited.define("c")
    assert holds(limited.apply()) == LIMITED


def test_without_history_every_secret_that_is_protected_by_hand_counts(limited, project):
    limited.abandon(*GROUP)
    shutil.rmtree(project.repo / ".git")
    flags = ("--once", "--output", "json", "--worktree", project.repo)
    assert "a preview does not store" in project.run(*flags).stdout
    WAYS["protect"](limited, "c")
    assert holds(project.run(*flags, "--apply")) == LIMITED


def ci_clone(project, how, url=None, *options):
    folder = project.folder / "clone"
    shutil.rmtree(folder, ignore_errors=True)
    project.git("config", "uploadpack.allowFilter", "true")
    project.commit()
    project.git("clone", "--quiet", how, *options, url or f"file://{project.repo}", str(folder))
    return folder


@pytest.mark.parametrize("how", ["--depth=1", "--filter=blob:none", "--filter=tree:0"])
def test_a_clone_without_history_finds_the_group_at_its_origin(limited, project, how):
    limited.abandon(*GROUP)
    assert not previewed(limited)
    limited.define("c")
    clone = ci_clone(project, how)
    before = files_on_disk(clone)
    limited.held("a", "deletion-limit", "one of 3 deletions", "--worktree", clone)
    assert (limited.names(), files_on_disk(clone)) == (GROUP, before)
    limited.define("a")
    limited.define("b")
    project.commit()
    limited.drop("c")
    limited.settle("--worktree", ci_clone(project, how, None, "--origin=ci"))
    assert limited.names() == {"a", "b"}


def test_a_shallow_clone_fetches_with_its_own_login_and_holds_if_that_fails(limited, project):
    limited.abandon("a", "b")
    with closing(HttpsGit(project.folder)) as server:
        login = base64.b64encode(f"git:{server.token}".encode()).decode()
        options = [f"-chttp.sslCAInfo={server.ca_file}"]
        options += [f"-chttp.extraHeader=Authorization: Basic {login}"]
        clone = ci_clone(project, "--depth=1", f"{server.url}/{project.repo.name}", *options)
        server.token, valid = "expired", server.token
        limited.held("a", "deletion-limit", "`git fetch --unshallow`", "--worktree", clone)
        server.token = valid
        limited.settle("--worktree", clone)
    assert not limited.names()


def test_a_group_stays_held_while_git_cannot_read_its_commit(limited, project):
    limited.abandon(*GROUP)
    lost = project.git("rev-parse", "HEAD:a.yaml")
    previewed(limited)
    limited.define("c")
    path = project.repo / ".git/objects" / lost[:2] / lost[2:]
    path.rename(project.folder / "object")
    limited.held("a", "deletion-limit", "history cannot be read")
    (project.folder / "object").rename(path)
    limited.held("a", "deletion-limit", "one of 3 deletions")


def test_the_daemon_deletes_once_git_can_read_its_history_again(scenario, project):
    configure_daemon(project)
    scenario.abandon("a")
    lost = project.git("rev-parse", "HEAD:a.yaml")
    project.commit()
    path = project.repo / ".git/objects" / lost[:2] / lost[2:]
    path.rename(project.folder / "object")
    daemon = Daemon(project, "--apply")
    assert holds(daemon.settle()) == {"a": "deletion-limit"}
    (project.folder / "object").rename(path)
    daemon.push()  # With no new commit.
    eventually(lambda: not scenario.names())


def test_diff_shows_the_hold_that_follows_the_merge(limited, project):
    limited.abandon(*GROUP)
    project.git("branch", "before")
    project.commit()
    limited.define("c")
    project.commit()
    result = project.run(
        "diff",
        "--base",
        "before",
        "--output",
        "json",
        cwd=project.repo,
        env={"RECONCILE_CONFIG": str(project.config)},
    )
    assert holds(result) == holds(limited.apply()) == LIMITED


def test_what_a_commit_could_not_delete_does_not_count(limited, project):
    limited.define("kept", annotations={"helm.sh/resource-policy": "keep"})
    limited.define("waiting", namespace="never-created")
    for name in ("a", "b"):
        limited.define(name)
    limited.apply()
    limited.drop("a", "b", "kept", "waiting")
    limited.settle()
    assert limited.names() == {"kept"}


@pytest.mark.parametrize("optional", [True, False])
def test_one_file_in_a_renamed_layer_does_not_roll_the_others_back(overlaid, optional):
    overlaid.configure(layers=[{"path": "base"}, {"path": "prod", "optional": optional}])
    overlaid.project.git("mv", "prod", "production")
    previewed(overlaid)
    overlaid.define("a", NEW, folder="prod")
    assert holds(overlaid.apply()) == dict.fromkeys("bc", "lost-layer")
    assert overlaid.contents() == dict.fromkeys(GROUP, NEW)


def test_a_preview_of_uncommitted_deletions_warns_that_git_does_not_show_them(limited, project):
    limited.abandon(*GROUP)
    flags = ("--once", "--worktree", project.repo)
    assert "a preview does not store" in project.run(*flags).stdout
    assert "a preview does not store" not in limited.preview(*flags[1:]).stdout


def test_small_deletions_do_not_add_up_however_they_are_merged(limited, project):
    for name in "abcdefghpq":
        limited.define(name)
    limited.settle()
    for name in "pq":
        WAYS["protect"](limited, name)
    limited.drop("p", "q")
    limited.settle()
    for names in ("ab", "cd", "ef", "gh"):
        project.git("checkout", "--quiet", "-b", names, "main")
        for name in names:
            limited.drop(name)
            project.commit()
    project.git("checkout", "--quiet", "main")
    limited.configure(source={"url": f"file://{project.repo}"})  # It is fetched shallowly.
    project.git("merge", "--no-ff", "--no-edit", "ab")
    limited.settle()
    project.git("merge", "--squash", "cd")
    limited.settle()
    project.git("checkout", "--quiet", "ef")
    project.git("merge", "--no-edit", "main")  # This commit drops four from its first parent.
    project.git("checkout", "--quiet", "main")
    project.git("merge", "--ff-only", "ef")
    limited.settle()
    project.git("merge", "--no-edit", "gh")
    limited.settle()
    assert limited.names() == {"p", "q"}
