"""The rules that hold alike for a commit and for a working tree."""

import os

import pytest

from reconciler.config.source import SourceSettings
from reconciler.model import limits
from reconciler.model.errors import SourceError
from reconciler.source.worktree import read_worktree
from tests.source.reading import contents
from tests.support.git_servers import GitRepo, Link


@pytest.fixture(params=["commit", "worktree"])
def snapshot_of(request, repo, open_source):
    def snapshot(files, **settings):
        repo.commit(files)
        if request.param == "commit":
            return open_source(repo.path, **settings).fetch()
        return read_worktree(repo.path, SourceSettings(**settings))

    return snapshot


def test_entries_cover_the_whole_repo_and_ignore_starts_at_the_root(snapshot_of):
    kept = {"docs/a": "1", "env/a": "2", "env/docs/keep": "3", "top.md": "4", "env/empty": ""}
    snapshot = snapshot_of(
        kept | {"env/docs/a": "", "env/x/b.md": ""},
        path="env",
        ignore=["docs/**", "!docs/keep", "*.md"],
    )
    assert (snapshot.root, contents(snapshot)) == ("env", kept)


def test_contents_come_byte_for_byte_in_the_order_asked(snapshot_of):
    snapshot = snapshot_of({"a": b"\xef\xbb\xbfa\r\n\n", "b": b"\0\xff", "c": b"\0\xff"})
    *found, absent = snapshot.read(["b", "a", "c", "b", "absent"])
    assert found == [b"\0\xff", b"\xef\xbb\xbfa\r\n\n", b"\0\xff", b"\0\xff"]
    assert "not in the repo" in str(absent)
    assert snapshot.entries["b"] == snapshot.entries["c"] != snapshot.entries["a"]


def test_links_inside_the_repo_resolve(snapshot_of):
    files = {
        "common/v2/a": "A",
        "common/b": "B",
        "env/file": Link("../common/b"),
        "env/folder": Link("../common/./v2/"),
        "env/chain": Link("folder/../b"),  # `..` starts from where the link leads.
        "current": Link("env"),
    }
    snapshot = snapshot_of(files, path="current")
    seen = {"file": "B", "folder/a": "A", "chain": "B"}
    linked = {f"{top}/{name}": text for top in ("env", "current") for name, text in seen.items()}
    assert contents(snapshot) == {"common/v2/a": "A", "common/b": "B"} | linked


def test_a_link_may_lead_to_an_ignored_file_and_may_be_ignored(snapshot_of):
    files = {"lib/a": "A", "lib/b.md": "", "to": Link("lib"), "gone": Link("x"), "no": Link("lib")}
    snapshot = snapshot_of(files, ignore=["lib/", "*.md", "gone", "no/"])
    assert contents(snapshot) == {"to/a": "A"}


def test_links_that_lead_nowhere_are_faults(snapshot_of, tmp_path):
    (tmp_path / "outside").write_text("private")
    links = {
        "dangling": ("absent", "not in the repo"),
        "through-file": ("d/file/x", "not in the repo"),
        "up": ("../outside", "leaves the repo"),
        "absolute": (str(tmp_path / "outside"), "leaves the repo"),
        "into-git": (".git/config", "not in the repo"),
        "self": ("self", "link loop"),
        "d/parent": ("..", "link loop"),
        "d/here": (".", "link loop"),
    }
    snapshot = snapshot_of({"d/file": "x"} | {name: Link(to) for name, (to, _) in links.items()})
    assert contents(snapshot) == {"d/file": "x"} | dict.fromkeys(links)
    for name, (_, why) in links.items():
        assert why in snapshot.entries[name].fault
        assert snapshot.entries[name].may_be_folder


def test_folders_that_link_to_each_other_end(snapshot_of):
    snapshot = snapshot_of({"a/f": "A", "b/f": "B", "a/to": Link("../b"), "b/to": Link("../a")})
    found = {"a/f": "A", "b/f": "B", "a/to/f": "B", "b/to/f": "A"}
    assert contents(snapshot) == found | {"a/to/to": None, "b/to/to": None}


def test_links_that_multiply_become_faults(snapshot_of, monkeypatch):
    monkeypatch.setattr(limits, "FILES", 1000)
    bomb = {f"d{n:02}/{side}": Link(f"../d{n + 1:02}") for n in range(35) for side in "lr"}
    snapshot = snapshot_of(bomb | {"d35/f": "x", "sound": "y"})
    assert len(snapshot.entries) <= 1000
    assert "past" in snapshot.entries["d00/l"].fault
    assert snapshot.read(["sound"]) == [b"y"]


@pytest.mark.parametrize(
    ("ignore", "is_listed"),
    [
        ([], True),
        (["vendor/"], False),
        (["vendor/**", "!docs/keep"], False),
        (["vendor/**", "!*.yaml"], True),
        (["*", "!*/", "!*.yaml"], True),
    ],
)
def test_a_submodule_is_a_fault_unless_all_of_it_is_ignored(snapshot_of, repo, ignore, is_listed):
    GitRepo(repo.path / "vendor").commit({"a.yaml": "x"})
    entries = snapshot_of({}, ignore=ignore).entries
    assert list(entries) == ["vendor"] * is_listed
    assert all("submodule" in entry.fault and entry.may_be_folder for entry in entries.values())


def test_lfs_pointers_and_oversized_files_are_unreadable_and_others_are_not(snapshot_of):
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
    files = {"a": "A", "big.yaml": bytes(limits.FILE_BYTES + 1), "lfs": pointer, "z": "Z"}
    first, big, lfs, last = snapshot_of(files).read(list(files))
    assert (first, last) == (b"A", b"Z")
    assert "larger than 16 MiB" in str(big)
    assert "LFS" in str(lfs)


def test_odd_names_become_distinct_valid_text(snapshot_of):
    names = [os.fsdecode(b"caf\xe9"), "caf\\xe9", "café", "two\nlines", 'tab\t "q"', "-dash"]
    found = contents(snapshot_of({name: str(n) for n, name in enumerate(names)}, ignore=["*.md"]))
    assert list(map(found.get, ["caf\\xe9", "caf\\x5cxe9", *names[2:]])) == list("012345")


def test_too_many_files_are_refused(snapshot_of, monkeypatch):
    monkeypatch.setattr(limits, "FILES", 3)
    with pytest.raises(SourceError, match="more than 3 files"):
        snapshot_of(dict.fromkeys("abcd", "x"))


@pytest.mark.parametrize("path", ["absent", "file", "en", "out"])
def test_a_root_that_is_no_folder_is_an_error_and_not_an_empty_source(snapshot_of, path):
    with pytest.raises(SourceError, match=f"source.path: .*'{path}'"):
        snapshot_of({"file": "x", "env/a": "x", "out": Link("..")}, path=path)
