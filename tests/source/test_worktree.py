import os
import socket
from contextlib import closing

import pytest

from reconciler.config.source import SourceSettings
from reconciler.model.errors import SourceError
from reconciler.source.worktree import behind_upstream, merge_base, read_revision, read_worktree
from sandbox.process import LOOPBACK
from tests.source.reading import contents, files_on_disk
from tests.support.git_servers import GitRepo, HttpsGit

DEFAULTS = SourceSettings()


@pytest.fixture
def clone(repo, tmp_path):
    repo.commit({"a": "1"})
    repo.git("clone", ".", tmp_path / "clone")
    return GitRepo(tmp_path / "clone")


def test_a_plain_folder_is_read(tmp_path):
    (tmp_path / "env").mkdir()
    (tmp_path / "env/a").write_text("1")
    snapshot = read_worktree(tmp_path, SourceSettings(path="env"))
    assert (snapshot.revision, snapshot.root, contents(snapshot)) == (None, "env", {"env/a": "1"})
    assert behind_upstream(tmp_path, DEFAULTS) is None
    with pytest.raises(SourceError, match="not a folder"):
        read_worktree(tmp_path / "absent", DEFAULTS)
    with pytest.raises(SourceError, match="not part of a git checkout"):
        merge_base(tmp_path, "main")


def test_a_checkout_is_read_as_it_would_be_committed_and_left_untouched(repo):
    repo.commit({"top": "1", "team/env/a": "1", "deleted": "1", "out/tracked": "1"})
    rules = "*.dec\nout/\n"
    repo.write({".gitignore": rules, "deleted": None, "out/new": "", "new/only.dec": ""})
    repo.write({"team/env/a": "2", "team/env/new/b": "3", "team/env/new/b.dec": "plain"})
    before = files_on_disk(repo.path)
    snapshot = read_worktree(repo.path / "team", SourceSettings(path="env"))
    assert snapshot.root == "team/env"
    changed = {".gitignore": rules, "team/env/a": "2", "team/env/new/b": "3"}
    assert contents(snapshot) == {"top": "1", "out/tracked": "1"} | changed
    assert files_on_disk(repo.path) == before


def test_a_folder_that_its_checkout_ignores_is_a_plain_folder(repo):
    repo.commit({".gitignore": "scratch/\n", "scratch/deep/a": "1"})
    snapshot = read_worktree(repo.path / "scratch/deep", DEFAULTS)
    assert (snapshot.root, contents(snapshot)) == ("", {"a": "1"})


def test_a_file_changed_afterwards_is_unreadable_and_gets_another_blob(repo):
    big = "x" * 300_000
    repo.write({"small": "1", "big": big, "pipe": "2", "gone": "3", "same": big + "y"})
    snapshot = read_worktree(repo.path, DEFAULTS)
    repo.write({"small": "9", "big": big + "z", "pipe": None, "gone": None})
    os.mkfifo(repo.path / "pipe")
    assert {name for name, text in contents(snapshot).items() if text is not None} == {"same"}
    later = read_worktree(repo.path, DEFAULTS).entries
    assert {name for name in later if later[name] == snapshot.entries[name]} == {"same"}


def test_what_cannot_be_seen_is_a_fault_and_never_absent(repo):
    commit = repo.commit({"in/a": "1", "out/b": "2"})
    repo.git("sparse-checkout", "set", "--sparse-index", "in")
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{commit},in/module")
    GitRepo(repo.path / "in/nested").commit({"a": "1"})
    os.mkfifo(repo.path / "in/pipe.yaml")
    entries = read_worktree(repo.path, DEFAULTS).entries
    faults = {"out/b": "sparse", "in/module": "submodule", "in/nested": "submodule"}
    for path, why in (faults | {"in/pipe.yaml": "pipe"}).items():
        assert why in entries[path].fault


def test_a_folder_that_cannot_be_listed_is_a_fault(tmp_path):
    # Root may read anything, but nobody can open a path this long.
    parent = os.open(tmp_path, os.O_RDONLY)
    for _ in range(17):
        os.mkdir("d" * 255, dir_fd=parent)
        child = os.open("d" * 255, os.O_RDONLY, dir_fd=parent)
        os.close(parent)
        parent = child
    os.close(parent)
    (entry,) = read_worktree(tmp_path, DEFAULTS).entries.values()
    assert "cannot be read" in entry.fault
    assert entry.may_be_folder


def test_a_merge_conflict_is_a_fault(repo, clone):
    repo.commit({"a": "theirs"})
    clone.commit({"a": "ours"})
    with pytest.raises(AssertionError):
        clone.git("pull", "--no-rebase")
    assert "merge conflict" in read_worktree(clone.path, DEFAULTS).entries["a"].fault


def test_a_revision_has_the_root_and_the_blobs_of_the_working_tree(repo):
    first = repo.commit({"other": "0"})
    repo.git("branch", "base")
    repo.commit({"team/a": "1", "team/b": "1"})
    repo.commit({"team/b": "2"})
    folder = repo.path / "team"
    now = read_worktree(folder, DEFAULTS)
    with read_revision(folder, "HEAD~1", DEFAULTS) as then:
        assert (then.root, then.read(["team/b"])) == (now.root, [b"1"])
        assert [path for path in now.entries if now.entries[path] != then.entries[path]] == [
            "team/b"
        ]
    assert merge_base(folder, "base") == first
    with read_revision(folder, "base", DEFAULTS, missing_ok=True) as then:
        assert list(then.entries) == ["other"]
    for ref, why in {"base": "no folder 'team'", "--all": "no branch", "a\nHEAD": "no br"}.items():
        with pytest.raises(SourceError, match=why), read_revision(folder, ref, DEFAULTS):
            pass


def test_a_branch_is_behind_whether_or_not_it_has_fetched(repo, clone):
    clone.commit({"ahead": "1"})
    assert behind_upstream(clone.path, DEFAULTS) is None
    commit = repo.commit({"a": "2"})
    before = files_on_disk(clone.path)
    assert f"lacks commit {commit[:12]} of 'origin/main'" in behind_upstream(clone.path, DEFAULTS)
    assert files_on_disk(clone.path) == before
    clone.git("fetch")
    assert "1 commit behind 'origin/main'" in behind_upstream(clone.path, DEFAULTS)
    clone.git("switch", "--detach")
    assert "HEAD is 1 commit behind 'origin/main'" in behind_upstream(clone.path, DEFAULTS)
    assert "switch to it and run" in behind_upstream(clone.path, DEFAULTS, "main")


def test_work_that_began_on_an_old_commit_is_behind_the_default_branch(repo, clone):
    clone.git("switch", "--create", "fix")
    clone.commit({"b": "1"})
    assert behind_upstream(clone.path, DEFAULTS) is None
    repo.commit({"a": "2"})
    assert "git pull --no-rebase origin main" in behind_upstream(clone.path, DEFAULTS)
    clone.git("push", "--set-upstream", "origin", "fix")
    for settings in (SourceSettings(ref="main"), SourceSettings(url=str(repo.path))):
        assert "branch 'fix' lacks commit" in behind_upstream(clone.path, settings)


def test_a_tag_or_the_branch_of_an_environment_is_not_behind_the_default_branch(repo, clone):
    repo.git("tag", "v1")
    repo.commit({"a": "2"})
    repo.git("branch", "prod")
    repo.commit({"a": "3"})
    clone.git("fetch", "--tags")
    for how in ("--detach v1", "--detach origin/prod", "--no-track -c prod origin/prod"):
        clone.git("switch", *how.split())
        assert behind_upstream(clone.path, DEFAULTS) is None, how
    repo.git("branch", "--force", "prod")
    assert "of 'origin/prod'" in behind_upstream(clone.path, DEFAULTS)


@pytest.mark.parametrize("ref", ["fix", "refs/pull/1/merge"])
@pytest.mark.parametrize("also", [(), ("main",)])
def test_a_shallow_clone_is_behind_only_if_its_commit_is(repo, clone, tmp_path, ref, also):
    repo.git("switch", "--create", "fix")
    for value in "12":
        repo.commit({"b": value})
    repo.git("switch", "--detach", "main")
    repo.git("merge", "--no-ff", "--no-edit", "fix")
    repo.git("update-ref", "refs/pull/1/merge", "HEAD")
    repo.git("switch", "main")
    folder = tmp_path / "ci"
    repo.git("init", str(folder))
    for step in (
        ("remote", "add", "origin", f"file://{repo.path}"),
        ("fetch", "--depth=1", "origin", f"{ref}:refs/remotes/pull/1", *also),
        ("switch", "--detach", "pull/1"),
    ):
        repo.git("-C", str(folder), *step)
    assert behind_upstream(folder, SourceSettings(ref="main")) is None
    repo.commit({"a": "2"})
    assert "lacks commit" in behind_upstream(folder, SourceSettings(ref="main"))


def test_a_silent_upstream_is_given_up_on(clone):
    with socket.create_server((LOOPBACK, 0)) as server:
        clone.git("remote", "set-url", "origin", f"https://{LOOPBACK}:{server.getsockname()[1]}/r")
        assert behind_upstream(clone.path, SourceSettings(timeout="300ms")) is None


def test_the_token_goes_only_to_the_upstream_that_is_the_source(repo, clone, tmp_path):
    repo.commit({"a": "2"})
    with closing(HttpsGit(tmp_path)) as server:
        url = f"{server.url}/repo"
        clone.git("remote", "set-url", "origin", url)
        clone.git("config", "http.sslCAInfo", server.ca_file)
        (tmp_path / "token").write_text(server.token)
        auth = {"token_file": tmp_path / "token", "ca_file": server.ca_file}
        assert behind_upstream(clone.path, SourceSettings(url=f"{url}-2", auth=auth)) is None
        assert not any(server.authorizations)
        assert "lacks commit" in behind_upstream(clone.path, SourceSettings(url=url, auth=auth))
