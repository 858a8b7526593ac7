"""Off-boarding."""

import base64
import re
import select
import socket
import subprocess

import pytest
import yaml
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from reconciler.tasks.access import rekey


def data_key(team, name, text):
    """What the real age gives this person for a version of a file."""
    entries = yaml.safe_load(text)["sops"]["age"]
    (wrapped,) = (it["enc"] for it in entries if it["recipient"] == team.public(name))
    (key_file := team.project.folder / "leaver.key").write_text(str(team.keys[name]))
    command = ["age", "--decrypt", "--identity", key_file]
    return subprocess.run(command, input=wrapped.encode(), capture_output=True, check=True).stdout


def password_under(key, text):
    sealed = yaml.safe_load(text)["stringData"]["password"]
    data, iv, tag = map(base64.b64decode, re.findall(r"(?:data|iv|tag):([^,]*)", sealed))
    return AESGCM(key).decrypt(iv, data + tag, b"stringData:password:").decode()


@pytest.mark.parametrize("updatekeys_first", [False, True])
def test_a_leaver_opens_no_new_value_even_with_the_old_data_key(team, project, updatekeys_first):
    old_key = data_key(team, "bob", project.read("db.yaml"))
    assert password_under(old_key, project.read("db.yaml")) == "canary-1"
    project.apply()
    team.allow("alice")
    if updatekeys_first:
        team.sops("updatekeys", "--yes", "db.yaml")
        project.git("mv", "db.yaml", "moved.yaml")
        project.commit()
        project.git("mv", "moved.yaml", "db.yaml")
        assert "db.yaml: bob is no longer a recipient" in team.run("check").output

    result = team.run("rekey")
    assert result.exit_code == 0
    assert "db.yaml: removed bob; new data key" in result.output
    assert "bob still knows 3 values" in result.output
    assert "canary" not in result.output
    assert set(project.apply().actions().values()) == {"unchanged"}
    checked = team.run("check", "--strict")
    assert (checked.exit_code, f"{team.public('alice')} (alice)" in checked.output) == (0, True)

    team.set("db.yaml", "password", "canary-2")
    assert team.sops("decrypt", "db.yaml", key="bob", check=False).returncode != 0
    assert "canary-2" in team.sops("decrypt", "db.yaml", key="alice").stdout
    with pytest.raises(InvalidTag):
        password_under(old_key, project.read("db.yaml"))
    assert sorted(team.audit("--exposed-to", "bob")) == ["api.token", "db.user"]
    team.set("db.yaml", "user", "canary-3")
    team.set("api.yaml", "token", "canary-4")
    project.commit()
    assert team.run("audit", "--exposed-to", team.public("bob"), "--exit-code").exit_code == 0
    assert team.run("audit", "--exposed-to", "alice", "--exit-code").exit_code == 3


def test_a_value_set_after_updatekeys_alone_is_still_exposed(team, project):
    team.allow("alice")
    team.sops("updatekeys", "--yes", "db.yaml")
    project.commit()
    team.set("db.yaml", "password", "canary-2")
    project.commit()
    team.run("rekey")

    assert "db.password" in team.audit("--exposed-to", "bob")


def test_a_new_recipient_keeps_the_data_key_and_a_second_run_changes_nothing(team, project):
    values = yaml.safe_load(project.read("db.yaml"))["stringData"]
    team.allow("alice", "bob", "eve")

    assert "db.yaml: added eve; same data key" in team.run("rekey", "db.yaml").output
    assert yaml.safe_load(project.read("db.yaml"))["stringData"] == values
    assert "canary-1" in team.sops("decrypt", "db.yaml", key="eve").stdout
    assert team.sops("decrypt", "api.yaml", key="eve", check=False).returncode != 0
    project.commit()
    team.run("rekey", "db.yaml")
    assert not project.git("status", "--porcelain")


def test_an_interrupt_or_a_locked_file_leaves_all_whole_and_a_second_run_finishes(
    team, project, monkeypatch
):
    locked = project.encrypt("a.yaml", "data: {a: b}\n", "--age", team.public("bob"))
    project.write_plain("a.yaml", locked)
    team.allow("alice")
    replace_file = rekey.replace_file

    def interrupted(path, content):
        if path.name == "db.yaml":
            raise KeyboardInterrupt
        replace_file(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(rekey, "replace_file", interrupted)
        assert team.run("rekey").exit_code == 130
    for path in ("api.yaml", "db.yaml"):
        team.sops("decrypt", path)

    result = team.run("rekey", "--output", "json")
    assert result.exit_code == 1
    assert [it["file"] for it in result.report["files"]] == ["db.yaml"]
    assert [it["file"] for it in result.report["problems"]] == ["a.yaml"]
    assert len(result.report["exposed"][0]["keys"]) == 3
    assert project.read("a.yaml") == locked


def test_diff_reports_a_change_of_recipients_as_a_change(team, project):
    team.allow("alice", "eve")
    team.run("rekey")
    project.git("mv", "api.yaml", "renamed.yaml")
    project.age_key.write_text("")

    result = team.run("diff", "--base", team.first, "--output", "json", "--exit-code")
    assert result.exit_code == 3
    assert result.report["access"] == [
        {"file": it, "added": ["eve"], "removed": ["bob"]} for it in ("db.yaml", "renamed.yaml")
    ]
    for output in ("text", "markdown"):
        text = team.run("diff", "--base", team.first, "--output", output).output
        assert "eve" in text
        assert "Diff: no changes" not in text


def test_a_stranger_cannot_pass_for_a_known_recipient(team, project):
    rules = project.read(".sops.yaml").replace(team.public("bob"), team.public("eve"))
    project.write_plain(".sops.yaml", rules)
    team.run("rekey", "db.yaml")

    added = {it["file"]: it["added"] for it in access(team)}
    assert added == {it: [f"bob ({team.public('eve')})"] for it in (".sops.yaml", "db.yaml")}


def test_a_team_gets_nothing_by_having_its_copy_of_a_file_rekeyed(team, project):
    (key_file := project.folder / "eve.key").write_text(str(team.keys["eve"]))
    own = {"path": "eve", "namespaces": ["eve"], "keys": {"age_files": [key_file]}}
    project.configure(layers=[own])
    copied = project.read("db.yaml")
    for path in ("eve/db.yaml", "eve/.hidden/db.txt"):
        project.write_plain(path, copied)
    project.write_plain("eve/.sops.yaml", f"creation_rules: [age: {team.public('eve')}]\n")

    result = team.run("rekey", "--output", "json")

    assert (result.exit_code, result.report["files"]) == (1, [])
    assert project.read("eve/db.yaml") == project.read("eve/.hidden/db.txt") == copied


def test_a_teams_rules_cannot_send_the_operator_to_a_key_service(team, project):
    project.configure(layers=[{"path": "eve", "namespaces": ["eve"]}])
    project.write_plain("eve/db.yaml", project.read("db.yaml"))
    with socket.create_server(("127.0.0.1", 0)) as service:
        uri = f"http://127.0.0.1:{service.getsockname()[1]}/v1/sops/keys/k"
        project.write_plain("eve/.sops.yaml", f"creation_rules:\n- hc_vault_transit_uri: {uri}\n")

        assert "not listed under keys.external.hc_vault" in team.run("rekey").output
        assert select.select([service], [], [], 0)[0] == []


def test_rekey_names_each_file_that_it_leaves_to_the_leaver(team, project):
    project.write_plain("merge.yaml", f"<<<<<<< HEAD\n{project.read('db.yaml')}=======\n")
    team.allow("alice")

    assert team.run("rekey", "db.yaml", "typo.yaml").exit_code == 2
    assert "bob is still a recipient of api.yaml" in team.run("rekey", "db.yaml").output
    result = team.run("rekey")
    assert (result.exit_code, "merge.yaml: it keeps its recipients" in result.output) == (1, True)


def test_a_files_amendments_are_rekeyed_with_it(team, project):
    key = project.age_key.read_text()
    project.age_key.write_text("")
    team.run("set", f"{project.namespace}/db", "password", "--generate")
    project.age_key.write_text(key)
    team.allow("alice")
    team.run("rekey", "db.yaml")

    (amendment,) = project.repo.glob("*.amend.ini")
    assert team.public("bob") not in amendment.read_text()


def test_removing_ones_own_key_is_warned_of(team, project):
    project.write_plain(".sops.yaml", f"creation_rules: [age: {team.public('alice')}]\n")

    assert "none of the keys here opens api.yaml" in team.run("rekey").output


def test_uncommitted_values_are_never_encrypted_for_keys_that_are_not_here(team, project):
    team.set("db.yaml", "password", "canary-uncommitted")
    project.write("new.yaml", project.secret("new", {"token": "canary-new"}))
    before = [project.read(it) for it in ("db.yaml", "new.yaml")]
    project.write_plain(".sops.yaml", f"creation_rules: [age: {team.public('alice')}]\n")

    result = team.run("rekey")
    assert (result.exit_code, result.output.count("or commit the file first")) == (1, 2)
    assert [project.read(it) for it in ("db.yaml", "new.yaml")] == before
    assert project.recipient not in project.read("api.yaml")

    project.commit()
    assert team.run("rekey").exit_code == 0
    assert "canary-uncommitted" in team.sops("decrypt", "db.yaml", key="alice").stdout


def test_a_new_reader_of_a_copy_does_not_get_the_originals_data_key(team, project):
    project.write_plain("staging/db.yaml", project.read("db.yaml"))
    team.allow("alice", "bob", "eve")
    team.run("rekey", "staging")

    with pytest.raises(InvalidTag):
        password_under(
            data_key(team, "eve", project.read("staging/db.yaml")), project.read("db.yaml")
        )


def access(team, base=None):
    return team.run("diff", "--base", base or team.first, "--output", "json").report.get("access")


def test_diff_reports_an_edit_of_the_rules_alone_and_a_name_that_changes_hands(team, project):
    team.allow("alice", "bob", "eve")
    assert access(team) == [{"file": ".sops.yaml", "added": ["eve"], "removed": []}]

    rules = project.read(".sops.yaml").replace("# bob", "# old").replace("# eve", "# Bob")
    project.write_plain(".sops.yaml", rules)
    assert access(team)[0]["added"] == [f"Bob ({team.public('eve')})"]


def test_diff_follows_a_secret_into_a_file_that_was_encrypted_anew(team, project):
    team.allow("alice", "bob", "eve")
    team.run("rekey", "db.yaml")
    base = project.commit()
    project.remove("api.yaml")
    project.write("new.yaml", project.secret("api", {"token": "canary-token"}))

    assert access(team, base) == [{"file": "new.yaml", "added": ["eve"], "removed": []}]


def test_diff_reports_that_the_same_people_no_longer_need_each_other(team, project):
    groups = [{"age": [it]} for it in (project.recipient, team.public("alice"), team.public("bob"))]
    project.write_plain(".sops.yaml", yaml.safe_dump({"creation_rules": [{"key_groups": groups}]}))
    team.run("rekey", "db.yaml")

    (change,) = access(team)
    assert change["added"] == ["3 of the key groups [alice], [bob], [owner]"]
    assert change["removed"] == ["alice or bob or owner"]


def test_a_team_neither_gains_nor_blocks_a_file_from_outside_its_layer(team, project):
    (key_file := project.folder / "eve.key").write_text(str(team.keys["eve"]))
    own = {"path": "eve/prod", "namespaces": ["eve"], "keys": {"age_files": [key_file]}}
    project.configure(layers=[{"path": "platform"}, own])
    copied = project.read("db.yaml")
    for path in ("platform/db.yaml", "eve/base/db.yaml"):
        project.write_plain(path, copied)
    project.write_plain("eve/prod/kustomization.yaml", "resources: [../../platform/db.yaml]\n")
    project.write_plain("eve/.sops.yaml", f"creation_rules: [age: {team.public('eve')}]\n")
    team.allow("alice")
    team.run("rekey")

    assert project.read("eve/base/db.yaml") == copied
    assert team.public("bob") not in project.read("platform/db.yaml")
