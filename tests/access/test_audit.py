import csv
import io
import json

import pytest

from reconciler.tasks.recipient_names import Names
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


@pytest.mark.parametrize("path", ["late.yaml", "late.decrypted.yaml"])
def test_a_value_that_was_committed_in_clear_is_exposed_to_everyone(team, project, path):
    team.allow("alice")
    secret = project.secret("late", {"key": "canary-late", "blank": ""})
    project.write_plain(path, json.dumps(secret))
    project.commit()
    project.remove(path)
    project.write("late.yaml", secret)
    project.commit()

    assert [it for it in team.audit("--exposed-to", "BOB") if "late" in it] == ["late.key"]
    assert team.audit()["late.blank"]["changed"]["commit"]
    assert "the value of key is in clear in git" in team.run("audit").output


def test_exposed_values_that_no_secret_gets_are_named_until_they_change(team, project):
    release = {"kind": "HelmRelease", "metadata": {"name": "x"}, "spec": {"pin": "canary-pin"}}
    text = project.encrypt("helm.yaml", json.dumps(release), "--encrypted-regex", "^spec$")
    project.write_plain("helm.yaml", text)
    project.commit()
    team.allow("alice")

    for command in (["rekey"], ["audit", "--exposed-to", "bob"]):
        assert "helm.yaml: its values of pin are exposed to bob" in team.run(*command).output
    team.sops("set", "helm.yaml", '["spec"]["pin"]', '"other"')
    assert "helm.yaml" not in team.run("audit", "--exposed-to", "bob").output


def test_a_pgp_key_is_found_by_its_fingerprint_or_its_id():
    fingerprint = "0123456789ABCDEF" * 2 + "AABBCCDD"
    both = {("pgp", fingerprint), ("pgp", fingerprint[-16:])}

    for text in (fingerprint.lower(), fingerprint[-16:]):
        assert Names().find(text, both | {("pgp", "F" * 40)}) == both
