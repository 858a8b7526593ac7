import csv
import io

import pytest

from tests.support.commands import run_in_process


def commits(team):
    return {key: it["changed"]["commit"] for key, it in team.audit().items()}


@pytest.mark.parametrize("has_key", [True, False])
def test_a_value_keeps_its_date_through_renames_rekeys_and_merges(team, project, has_key):
    project.git("checkout", "--quiet", "-b", "side")
    team.set("db.yaml", "password", "canary-2")
    project.git("commit", "--all", "--message", "Rotate", "--author", "Dev <dev@example.com>")
    rotated = project.commit()
    project.git("checkout", "--quiet", "main")
    project.git("mv", "api.yaml", "moved.yaml")
    project.commit()
    project.git("merge", "--no-edit", "side")
    team.allow("alice")
    team.run("rekey")
    project.commit()
    if not has_key:
        project.age_key.write_text("")

    assert commits(team) == {"api.token": team.first, "db.user": team.first, "db.password": rotated}
    entry = team.audit(f"{project.namespace}/db")["db.password"]
    assert entry["changed"]["author"] == "Dev <dev@example.com>"
    assert (entry["file"], entry["clusters"]) == ("db.yaml", ["one"])
    assert entry["readers"] == ["alice", "owner"]
    text = team.run("audit").output
    assert ("a guess" in text) != has_key
    assert "canary" not in text


def test_encrypting_anew_or_moving_to_another_file_is_no_change_but_a_revert_is(team, project):
    project.remove("api.yaml")
    db = project.secret("db", {"user": "canary-user", "password": "canary-2"})
    project.write("db.yaml", project.secret("api", {"token": b"canary-token"}), db)
    project.commit()
    project.write("db.yaml", project.secret("api", {"token": "canary-token"}), db)
    project.commit()
    db["stringData"]["password"] = "canary-1"
    project.write("db.yaml", project.secret("api", {"token": "canary-token"}), db)
    assert commits(team)["db.password"] is None
    reverted = project.commit()

    assert commits(team) == {
        "api.token": team.first,
        "db.user": team.first,
        "db.password": reverted,
    }


def test_an_amended_value_keeps_its_date_through_a_rekey_and_a_fold(team, project, cluster):
    key = project.age_key.read_text()
    project.age_key.write_text("")
    assert team.run("set", f"{project.namespace}/db", "password", "--generate").exit_code == 0
    amended = project.commit()
    assert commits(team)["db.password"] == amended
    project.age_key.write_text(key)
    project.apply()
    team.allow("alice")
    assert team.run("rekey").exit_code == 0
    assert set(project.apply().actions().values()) == {"unchanged"}
    assert team.run("fold").exit_code == 0
    project.commit()

    assert commits(team)["db.password"] == amended
    assert "db.password" in team.audit("--exposed-to", "bob")


def test_filters_find_old_values_and_certificates_in_any_secret(team, project, cluster):
    certificate, _ = cluster.authority.issue()
    project.write("ca.yaml", project.secret("ca", {"bundle": certificate.read_text()}))
    project.git("add", "--all")
    project.git("commit", "--message", "Add", "--date", "2020-01-02T03:04:05Z")

    (entry,) = team.audit("--older-than", "90d").values()
    assert (entry["name"], entry["changed"]["time"]) == ("ca", "2020-01-02T03:04:05Z")
    assert list(team.audit("--expiring", "3650d")) == ["ca.bundle"]
    assert team.audit("--expiring", "1m") == {}
    for arguments in (["--older-than", "soon"], ["--exposed-to", "bbo"], ["app/none"]):
        assert team.run("audit", *arguments).exit_code == 2


def test_a_shallow_clone_is_said_to_be_one(team, project):
    team.set("db.yaml", "password", "canary-2")
    project.commit()
    clone = project.folder / "clone"
    project.git("clone", "--quiet", "--depth=1", project.repo.as_uri(), clone)

    assert (
        "shallow clone" in run_in_process(["audit", "--config", project.config], clone, None).output
    )


def test_names_in_the_csv_stay_text(team, project):
    project.write("=sum(1).yaml", project.secret("007", {"-k": "canary"}))
    project.git("add", "--all")
    project.git("commit", "--message", "Add", "--author", "=cmd|x <x@example.com>")

    row = next(csv.DictReader(io.StringIO(team.run("audit", "--output", "csv").stdout)))
    cells = row["name"], row["key"], row["file"], row["author"]
    assert cells == ("'007", "'-k", "'=sum(1).yaml", "'=cmd|x <x@example.com>")
