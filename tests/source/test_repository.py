import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from reconciler.model.errors import SourceError
from reconciler.source import cache
from tests.source.reading import contents, files_on_disk
from tests.support.git_servers import GitRepo, Link


def test_only_committed_files_are_read_and_an_unchanged_commit_is_the_same_snapshot(
    repo, url, open_source
):
    commit = repo.commit({"a": "committed"})
    repo.write({"a": "edited", "b": "new"})
    before = files_on_disk(repo.path)
    source = open_source(url)
    snapshot = source.fetch()
    assert (snapshot.revision, contents(snapshot)) == (commit, {"a": "committed"})
    assert source.fetch() is snapshot
    assert files_on_disk(repo.path) == before


def test_a_ref_is_a_branch_a_tag_or_a_commit(repo, url, open_source):
    first = repo.commit({"a": "1"})
    repo.git("tag", "--annotate", "--message=One", "v1")
    second = repo.commit({"a": "2"})
    repo.git("branch", "env/prod")
    repo.git("tag", "light")
    untagged = repo.commit({"a": "3"})
    repo.commit({"a": "4"})
    wanted = {"v1": first, "refs/tags/v1": first, "light": second, "env/prod": second}
    for ref, commit in (wanted | {untagged: untagged, untagged[:9]: untagged}).items():
        source = open_source(url, ref=ref)
        assert source.fetch().revision == source.fetch().revision == commit, ref


def test_a_tag_cannot_displace_a_branch_of_its_name(repo, url, open_source):
    commit = repo.commit({"a": "1"})
    running = open_source(url, ref="main")
    running.fetch()
    repo.git("tag", "main", repo.git("commit-tree", "-m", "Other", "HEAD^{tree}"))
    assert running.fetch().revision == commit
    assert open_source(url, ref="refs/heads/main").fetch().revision == commit
    with pytest.raises(SourceError, match="both a branch and a tag"):
        open_source(url, ref="main").fetch()


def test_a_local_repo_needs_no_copy_and_may_be_bare_or_a_clone(repo, tmp_path, caches, open_source):
    commit = repo.commit({"a": "1"})
    repo.git("clone", "--bare", ".", tmp_path / "bare")
    repo.git("clone", ".", tmp_path / "clone")
    assert open_source(tmp_path / "bare").fetch().revision == commit
    assert open_source(tmp_path / "clone", ref="origin/main").fetch().revision == commit
    assert not list(caches.iterdir())


def test_the_default_branch_is_followed_when_it_changes(repo, url, open_source):
    repo.commit({"a": "1"})
    source = open_source(url)
    source.fetch()
    repo.git("switch", "--create", "next")
    assert repo.commit({"a": "2"}) == source.fetch().revision


def test_errors_name_the_cause_and_near_refs(repo, url, open_source):
    with pytest.raises(SourceError, match="the repo is empty"):
        open_source(url).fetch()
    repo.commit({"inner/a": "1"})
    repo.git("branch", "production")
    with pytest.raises(SourceError, match=r"'prodution'; did you mean 'production'\?"):
        open_source(url, ref="prodution").fetch()
    for commit in ("abcdef12", "a" * 40):
        with pytest.raises(SourceError, match=f"no branch, tag or commit '{commit}'"):
            open_source(url, ref=commit).fetch()
    repo.git("symbolic-ref", "HEAD", "refs/heads/master")
    with pytest.raises(SourceError, match=r"HEAD names no commit; set source\.ref.*'main'"):
        open_source(url).fetch()
    for wrong in ("/inner", "-absent"):
        with pytest.raises(SourceError, match=r"source\.url"):
            open_source(url + wrong).fetch()


def test_a_force_push_never_needs_the_previous_commit(repo, url, open_source):
    repo.commit({"a": "1", "b": "1"})
    source = open_source(url, ref="main")
    old = source.fetch()
    repo.commit({"a": "2", "b": None}, "--amend")
    repo.git("reflog", "expire", "--expire=now", "--all")
    repo.git("gc", "--prune=now")
    assert contents(source.fetch()) == {"a": "2"}
    assert set(contents(old).values()) <= {"1", None}


def test_a_deleted_branch_is_an_error_until_it_returns(repo, url, open_source):
    repo.commit({"a": "1"})
    repo.git("branch", "prod")
    source = open_source(url, ref="prod")
    snapshot = source.fetch()
    repo.git("branch", "--delete", "prod")
    commit = repo.commit({"a": "2"})
    for impostor in (None, "prod", "refs/heads/prod"):
        if impostor:
            repo.git("update-ref", f"refs/tags/{impostor}", commit)
        with pytest.raises(SourceError, match="no branch, tag or commit 'prod'"):
            source.fetch()
    assert contents(snapshot) == {"a": "1"}
    repo.git("update-ref", "refs/heads/prod", commit)
    assert source.fetch().revision == commit


def test_a_snapshot_built_from_a_diff_equals_one_read_afresh(repo, open_source):
    rng = random.Random(7)
    names = ["a", "b", "d/a", "d/b.md", "e/a"]
    choices = ["1", "2", None, None, Link("a"), Link("d"), Link("../e"), Link("b")]
    source = open_source(repo.path, ignore=["*.md"])
    history = []
    for _ in range(20):
        repo.commit({name: rng.choice(choices) for name in rng.sample(names, 2)})
        history.append((source.fetch(), open_source(repo.path, ignore=["*.md"]).fetch().entries))
    assert all(snapshot.entries == afresh for snapshot, afresh in history)


def test_a_file_may_become_a_folder_and_back(repo, open_source):
    source = open_source(repo.path)
    for files in ({"a": "1"}, {"a/b": "2"}, {"a": "3"}):
        repo.git("rm", "-r", "--ignore-unmatch", "a")
        repo.commit(files)
        assert contents(source.fetch()) == files


def test_a_sha256_repo_is_read(tmp_path, open_source):
    repo = GitRepo(tmp_path / "new", "--object-format=sha256")
    repo.commit({"a": "1"})
    assert contents(open_source(repo.path.as_uri()).fetch()) == {"a": "1"}


def test_a_tree_that_unfolds_to_billions_of_files_is_refused(repo, open_source):
    line = f"100644 blob {repo.git('hash-object', '-w', '--stdin')}"
    for _ in range(5):
        tree = repo.git("mktree", stdin="".join(f"{line}\t{n}\n" for n in range(100)).encode())
        line = f"040000 tree {tree}"
    commit = repo.git("commit-tree", "-m", "Many", tree)
    with pytest.raises(SourceError, match="more than 200,000 files"):
        open_source(repo.path, ref=commit).fetch()


def test_a_damaged_object_is_never_read_as_content_and_spares_the_others(repo, open_source):
    repo.commit({"a": "A" * 100, "b": "B", "c": "C", "d": "D"})
    snapshot = open_source(repo.path).fetch()
    blobs = [entry.blob for entry in snapshot.entries.values()]
    a, b, c, _ = (repo.path / ".git/objects" / blob[:2] / blob[2:] for blob in blobs)
    for path, content in ((a, a.read_bytes()[:-6]), (b, c.read_bytes())):
        path.unlink()
        path.write_bytes(content)
    assert contents(snapshot) == {"a": None, "b": None, "c": "C", "d": "D"}


def overwrite_objects(folder):
    for path in filter(os.path.isfile, (folder / "objects").rglob("*")):
        path.unlink()
        path.write_bytes(b"damaged")


def leave_a_lock(folder):
    (folder / "refs/fetched.lock").touch()


@pytest.mark.parametrize("damage", [overwrite_objects, leave_a_lock, shutil.rmtree])
def test_a_corrupt_cache_is_replaced(repo, caches, open_source, damage):
    repo.commit({"a": "1", "b": "1"})
    source = open_source(repo.path.as_uri())
    source.fetch()
    damage(*caches.iterdir())
    repo.commit({"a": "2"})
    assert contents(source.fetch()) == {"a": "2", "b": "1"}


def test_a_disk_that_a_failed_fetch_has_filled_is_freed(
    repo, caches, open_source, tmp_path, monkeypatch
):
    repo.commit({"a": "1"})
    source = open_source(repo.path.as_uri())
    source.fetch()
    # A small file system would need root. This git finds no room while a `filler` is there.
    (git := tmp_path / "bin/git").parent.mkdir()
    git.write_text(
        '#!/bin/sh\ncase "$*" in *" init "*|*" fetch "*)\n'
        f"find {caches} -name filler | grep -q . && "
        "{ echo 'fatal: write error: No space left on device' >&2; exit 128; };; esac\n"
        f'exec {shutil.which("git")} "$@"\n'
    )
    git.chmod(0o755)
    monkeypatch.setenv("PATH", f"{git.parent}:{os.environ['PATH']}")
    (next(caches.iterdir()) / "filler").touch()
    repo.commit({"a": "2"})
    assert contents(source.fetch()) == {"a": "2"}
    (caches / "filler").touch()
    with pytest.raises(SourceError, match="has no space"):
        source.fetch()


def test_a_blob_lost_from_the_cache_is_back_after_the_next_fetch(repo, caches, open_source):
    repo.commit({"a": "1"})
    source = open_source(repo.path.as_uri())
    snapshot = source.fetch()
    next(caches.rglob(snapshot.entries["a"].blob[2:])).unlink()
    assert contents(snapshot) == {"a": None}
    assert contents(source.fetch()) == {"a": "1"}


def test_the_cache_stays_bounded_while_threads_read_and_goes_at_close(
    repo, caches, open_source, monkeypatch
):
    monkeypatch.setattr(cache, "SPARE_BYTES", 0)
    source = open_source(repo.path.as_uri())
    seen = set()
    with ThreadPoolExecutor(4) as pool:
        reads = []
        for n in range(30):
            repo.commit({"a": str(n), "b": "same"})
            reads.append(pool.submit(contents, source.fetch()))
            seen |= (present := set(caches.iterdir()))
            assert len(present) <= 2
        assert [read.result() for read in reads] == [{"a": str(n), "b": "same"} for n in range(30)]
    assert len(seen) > 2
    source.close()
    assert not list(caches.iterdir())


def test_an_abandoned_cache_is_swept_and_a_live_one_is_not(repo, caches, open_source):
    repo.commit({"a": "1"})
    snapshot = open_source(repo.path.as_uri()).fetch()
    (live,) = caches.iterdir()
    left = shutil.copytree(live, f"{live}-left")
    for folder in (live, left):
        os.utime(folder, (0, 0))
    open_source(repo.path.as_uri()).fetch()
    assert left not in map(str, caches.iterdir())
    assert contents(snapshot) == {"a": "1"}


def test_the_variables_of_a_git_hook_do_not_redirect_the_read(
    repo, url, tmp_path, open_source, monkeypatch
):
    repo.commit({"a": "1"})
    for name in ("GIT_DIR", "GIT_OBJECT_DIRECTORY", "GIT_WORK_TREE"):
        monkeypatch.setenv(name, str(tmp_path / "elsewhere"))
    assert contents(open_source(url).fetch()) == {"a": "1"}
