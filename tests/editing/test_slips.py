"""Slips of a hurried user neither roll a value back nor pass unnoticed."""

import pytest

from tests.editing import layouts
from tests.editing.layouts import VALUES


def test_a_file_that_became_a_link_holds_until_its_amendment_follows(repo, owner, guest):
    repo.write("prod/db.yaml", repo.secret("db", VALUES))
    repo.configure(layers=[{"path": "prod"}])
    guest.set("db", "password", "amended")
    (repo.repo / "prod/db.yaml").rename(repo.repo / "shared.yaml")
    (repo.repo / "prod/db.yaml").symlink_to("../shared.yaml")
    message = guest.refused("set", "db", "user")
    assert guest.tool("sh", "-c", message.split("`")[1]).returncode == 0
    guest.set("db", "user", "root")
    assert [owner.get("db", key) for key in VALUES] == ["root", "amended"]


@pytest.mark.parametrize("target", ["team/base/db.yaml", "platform/db.yaml"])
def test_a_file_moved_out_of_a_teams_layer_is_held_without_its_amendment(
    repo, owner, guest, target
):
    repo.write("team/prod/db.yaml", repo.secret("db", VALUES))
    repo.write("platform/other.yaml", repo.secret("other", VALUES))
    teams = [
        {"path": f"team/{it}", "namespaces": ["app"], "optional": True} for it in ("base", "prod")
    ]
    repo.configure(layers=[{"path": "platform"}, *teams])
    guest.set("db", "password", "amended")
    repo.write_plain(target, repo.read("team/prod/db.yaml"))
    repo.remove("team/prod/db.yaml")
    assert "under another name" in owner.refused("get", "db", "password")


def test_a_later_removal_is_not_taken_for_a_fold(repo, owner, guest):
    layouts.plain(repo)
    guest.unset("db", "password")
    guest.set("db", "password", "amended")
    owner.sops("unset", "db.yaml", '["stringData"]["password"]')
    assert "has changed since" in owner.refused("get", "db", "password")


def test_emptying_a_value_twice_needs_no_key(repo, guest):
    layouts.plain(repo)
    assert [guest.set("db", "user", "")["action"] for _ in range(2)] == ["set", "unchanged"]


def test_a_mistyped_namespace_and_an_empty_value_are_pointed_out(repo, owner):
    layouts.plain(repo)
    report = owner.set("ap/db", "password", "new")
    assert report["created"]
    assert "git has a Secret db in app" in report["warnings"][0]
    report = owner.set("db", "password", "")
    assert (report["created"], report["warnings"]) == (False, ["the value is empty"])


def test_naming_one_of_the_clusters_that_share_a_file_is_pointed_out(repo, owner):
    layouts.plain(repo)
    repo.configure(clusters=[repo.cluster_entry(name) for name in ("prod", "staging")])
    report = owner.set("db", "password", "new", "--cluster", "staging")
    assert report["clusters"] == ["prod", "staging"]
    assert report["warnings"] == ["db.yaml is shared with clusters that you did not name"]
