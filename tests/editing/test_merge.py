"""The merge driver under the real git, and what catches a merge that went around it."""

import random
import re
from functools import partial

import pytest
import yaml
from pyrage import x25519

from tests.editing import layouts
from tests.editing.conftest import amendments, contents
from tests.editing.layouts import VALUES, encrypted
from tests.sops.oracle import secret


@pytest.fixture
def driver(repo, owner):
    assert owner.run("init").exit_code == 0


def diverge(repo, ours, theirs):
    """Makes one commit on main, and one on the branch `other`."""
    repo.commit()
    repo.git("checkout", "--quiet", "-B", "other")
    theirs()
    repo.commit("Theirs")
    repo.git("checkout", "--quiet", "main")
    ours()
    repo.commit("Ours")


def merged(user, verb="merge"):
    done = user.tool("git", verb, "other")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("verb", ["merge", "rebase"])
@pytest.mark.parametrize("layout", [layouts.plain, layouts.json_list, layouts.generator_env])
def test_different_keys_of_one_file_merge(repo, driver, owner, layout, verb):
    layout(repo)

    def theirs():
        owner.set("db", "added", "canary-theirs")
        owner.unset("db", "user")

    diverge(repo, lambda: owner.set("db", "password", "canary-ours"), theirs)
    merged(owner, verb)
    assert [owner.get("db", it) for it in ("password", "added")] == ["canary-ours", "canary-theirs"]
    assert "has no key user" in owner.refused("get", "db", "user")
    (path,) = repo.git("ls-files", "db.*", "all.*").split()
    owner.sops("decrypt", path)
    assert b"canary" not in b"".join(contents(repo).values())


def test_the_same_key_is_a_conflict_whose_remedy_works(repo, driver, owner):
    layouts.plain(repo)

    def theirs():
        owner.set("db", "password", "canary-theirs")
        owner.set("db", "user", "root")

    diverge(repo, lambda: owner.set("db", "password", "canary-ours"), theirs)
    done = owner.tool("git", "merge", "other")
    assert (done.returncode, repo.git("status", "--porcelain")) == (1, "UU db.yaml")
    assert "both sides changed stringData.password." in done.stderr
    assert "canary" not in done.stdout + done.stderr + repo.read("db.yaml")
    assert owner.values("db.yaml") == {"user": "root", "password": "canary-ours"}
    owner.tool("sh", "-c", done.stderr.split("`")[1])
    owner.set("db", "password", "agreed")
    assert owner.values("db.yaml") == {"user": "root", "password": "agreed"}


def test_one_key_added_under_data_and_under_string_data_is_a_conflict(repo, driver, owner):
    layouts.plain(repo)
    diverge(repo, lambda: owner.set("db", "new", "text"), lambda: owner.set("db", "new", b"\xff"))
    assert "both sides changed new." in owner.tool("git", "merge", "other").stderr


@pytest.mark.parametrize("side", [1, -1])
def test_a_key_that_moved_to_data_and_was_removed_is_a_conflict(repo, driver, owner, side):
    layouts.plain(repo)
    changes = [lambda: owner.set("db", "user", b"\xff"), lambda: owner.unset("db", "user")]
    diverge(repo, *changes[::side])
    assert "both sides changed user." in owner.tool("git", "merge", "other").stderr
    assert ("user:" in repo.read("db.yaml")) == (side == 1)


@pytest.mark.parametrize("verb", ["merge", "rebase", "cherry-pick"])
def test_amendments_that_both_sides_folded_are_no_change(repo, driver, owner, guest, verb):
    layouts.plain(repo)
    for key, value in [("added", "1"), ("password", "1"), ("password", "2"), ("kept", "")]:
        guest.set("db", key, value)
    guest.unset("db", "user")

    def theirs():
        owner.unset("db", "added")
        owner.set("db", "password", "theirs")

    diverge(repo, lambda: owner.set("db", "user", "ours"), theirs)
    merged(owner, verb)
    assert owner.values("db.yaml") == {"password": "theirs", "kept": "", "user": "ours"}


def test_an_amendment_whose_fold_was_reverted_is_not_lost(repo, driver, owner, guest):
    layouts.plain(repo)
    guest.set("db", "password", "amended")

    def ours_then_reverted():
        owner.run("fold")
        repo.git("revert", "--no-edit", repo.commit())
        owner.sops("set", "db.yaml", '["stringData"]["user"]', '"root"')

    diverge(repo, ours_then_reverted, lambda: owner.set("db", "new", "1"))
    merged(owner)
    assert owner.values("db.yaml") == {"user": "root", "password": "amended", "new": "1"}


def test_a_key_is_never_merged_into_another_clusters_document(repo, driver, owner):
    def version(**clusters):
        documents = [
            repo.secret("db", data, annotations={"secret-reconciler/clusters": f"name={name}"})
            for name, data in clusters.items()
        ]
        return lambda: repo.write("db.yaml", *documents)

    version(prod=VALUES, dev=VALUES)()
    diverge(repo, version(dev=VALUES), version(prod=VALUES | {"new": "1"}, dev=VALUES))
    assert "several of its objects have one name" in owner.tool("git", "merge", "other").stderr


def test_documents_comments_and_metadata_merge_across_data_keys(repo, driver, owner):
    def version(*documents):
        return lambda: encrypted(repo, "all.yaml", "---\n".join(documents))

    def body(above, value):
        return f"stringData:\n  # {above}\n  a: {value}\n  b: same\n"

    first, gone = secret("first", body("old", "x")), secret("gone")
    version(first, gone)()
    label = "  labels:\n    team: a\n"
    diverge(
        repo,
        version(secret("first", body("old", "ours")), gone, secret("mine")),
        version(secret("first", body("new", "x"), label), secret("yours", body("kept", "y"))),
    )
    merged(owner)
    printed = owner.sops("decrypt", "all.yaml")
    documents = list(yaml.safe_load_all(printed))
    assert [it["metadata"]["name"] for it in documents] == ["first", "mine", "yours"]
    assert documents[0] == yaml.safe_load(secret("first", body("", "ours"), label))
    assert re.findall("# (.*)", printed) == ["new", "kept"]


@pytest.mark.parametrize("side", [1, -1])
def test_a_removed_recipient_and_a_new_data_key_survive_a_merge(repo, driver, owner, side):
    leaver = x25519.Identity.generate().to_public()
    layouts.plain(repo)
    owner.sops("rotate", "-i", "--add-age", leaver, "db.yaml")
    old = re.findall(r"user: \S+", repo.read("db.yaml"))
    changes = [
        lambda: owner.set("db", "password", "new"),
        lambda: owner.sops("rotate", "-i", "--rm-age", leaver, "db.yaml"),
    ]
    diverge(repo, *changes[::side])
    merged(owner)
    assert owner.values("db.yaml") == VALUES | {"password": "new"}
    assert not any(str(it) in repo.read("db.yaml") for it in (leaver, *old))


def test_without_a_key_the_conflict_stays_and_other_files_merge(repo, driver, owner, guest):
    def change(key, lines):
        return lambda: (owner.set("db", key, "new"), repo.write_plain("a.yaml", lines))

    layouts.plain(repo)
    repo.write_plain("a.yaml", "a: 1\n\n\nb: 1\n")
    diverge(repo, change("user", "a: 2\n\n\nb: 1\n"), change("password", "a: 1\n\n\nb: 2\n"))
    done = guest.tool("git", "merge", "other")
    assert "cannot be merged key by key: no available key" in done.stderr
    assert repo.git("diff", "--name-only", "--diff-filter=U") == "db.yaml"
    assert ("<<<<<<<" in repo.read("db.yaml"), repo.read("a.yaml")) == (True, "a: 2\n\n\nb: 2\n")


def test_init_sets_up_each_clone_and_keeps_the_repos_attributes(repo, owner):
    repo.write_plain(".gitattributes", "lock.json merge=ours\n")
    for _ in range(2):
        owner.run("init")
        repo.git("config", "--remove-section", "merge.secret-reconciler")
    assert repo.read(".gitattributes").count("*.yaml") == 1
    drivers = repo.git("check-attr", "merge", "lock.json", "a/db.json").split()[2::3]
    assert drivers == ["ours", "secret-reconciler"]


def test_amendments_of_different_keys_merge_without_a_driver(repo, owner, guest):
    layouts.plain(repo)
    diverge(repo, lambda: guest.set("db", "user", "u"), lambda: guest.set("db", "password", "p"))
    merged(guest)
    assert [owner.get("db", key) for key in VALUES] == ["u", "p"]


def test_two_amendments_of_one_key_hold_until_one_is_deleted(repo, owner, guest):
    layouts.plain(repo)
    diverge(repo, lambda: guest.set("db", "user", "a"), lambda: guest.set("db", "user", "a"))
    merged(guest)
    assert "both change user" in guest.run("check").stdout
    repo.remove(amendments(repo)[0])
    assert owner.get("db", "user") == "a"


@pytest.mark.parametrize("side", ["ours", "theirs"])
def test_a_mac_picked_from_one_side_is_caught_without_keys(repo, owner, guest, side):
    repo.write("db.yaml", repo.secret("db", dict.fromkeys("abcdef", "old")))
    diverge(repo, lambda: owner.set("db", "a", "new"), lambda: owner.set("db", "f", "new"))
    repo.git("merge", "--no-commit", f"-X{side}", "other")
    for _ in ("before the commit", "after it"):
        for command in (["check"], ["diff", "--base", "other"]):
            result = guest.run(*command)
            assert (result.exit_code, "it has the MAC that" in result.stdout) == (1, True), result
        repo.commit()
    guest.tool("sh", "-c", guest.run("check").stdout.split("`")[1])
    assert guest.run("check").exit_code == 0
    owner.sops("decrypt", "db.yaml")


def test_changes_that_keep_a_mac_valid_are_not_reported(repo, owner, guest):
    layouts.plain(repo)
    repo.commit()
    rule = {"age": f"{repo.recipient},{x25519.Identity.generate().to_public()}"}
    repo.write_plain(".sops.yaml", yaml.safe_dump({"creation_rules": [rule]}))
    owner.sops("updatekeys", "--yes", "db.yaml")
    repo.write_plain("moved.yaml", "# a comment\n" + repo.read("db.yaml").replace("\n", "\r\n"))
    repo.remove("db.yaml")
    assert guest.run("check").exit_code == 0
    repo.write_plain("moved.yaml", repo.read("moved.yaml").replace("name: db", "name: renamed"))
    assert "the MAC that db.yaml had" in guest.run("check").stdout


@pytest.mark.parametrize("seed", range(4))
def test_sequences_of_edits_and_merges_agree_with_a_dictionary(repo, driver, owner, guest, seed):
    chance, keys = random.Random(seed), ["a", "b", "true", "0", "x.y", "k-2"]
    model = dict.fromkeys(keys[:3], "old")
    repo.write("db.yaml", repo.secret("other", VALUES), repo.secret("db", model))

    def edit(allowed, users):
        for _ in range(chance.randint(1, 4)):
            user, key = chance.choice(users), chance.choice(allowed)
            if user is owner and chance.random() < 0.3:
                assert owner.run("fold").exit_code == 0
            elif key in model and chance.random() < 0.3:
                user.unset("db", key)
                del model[key]
            else:
                model[key] = chance.choice(["", "no", "1e3", "a: b\n#c", f"{chance.random()}é"])
                user.set("db", key, model[key])

    for _ in range(4):
        chance.shuffle(keys)
        diverge(repo, *(partial(edit, it, [owner, guest]) for it in (keys[:3], keys[3:])))
        merged(owner, chance.choice(["merge", "rebase"]))
        if chance.random() < 0.3:
            owner.sops("rotate", "--in-place", "db.yaml")
        assert {key: owner.get("db", key) for key in model} == model
        assert guest.run("check").exit_code == 0
    assert owner.run("fold").exit_code == 0
    assert [owner.values("db.yaml", at) for at in (0, 1)] == [VALUES, model]
