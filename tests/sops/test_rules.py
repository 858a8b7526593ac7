"""A .sops.yaml means to us what it means to sops, and new files are encrypted by it."""

import json

import pytest

from reconciler.model.errors import Unreadable
from reconciler.sops import encrypt, parse, rules
from tests.sops.oracle import CANARY, password, secret

CONFIG = """\
---
team: &team
  age: [$age]
creation_rules:
  - path_regex: ^prod/.*\\.yaml$
    key_groups:
      - *team
      - merge: [*team]
        age: [$stranger]
        pgp: [$pgp]
  - path_regex: listed
    age: [$stranger, $ssh]
  - path_regex: \\.yaml\\z
    encrypted_regex: ^(data|stringData)$
    age: >-
      $age,
      $stranger
"""


@pytest.fixture
def repo(oracle, tmp_path, monkeypatch):
    monkeypatch.setenv("GNUPGHOME", str(oracle.folder / "gnupg"))
    (tmp_path / ".sops.yaml").write_text(oracle.fill(CONFIG).replace("\n", "\r\n"), "utf-8-sig")
    return tmp_path


@pytest.mark.parametrize(
    ("path", "sizes"), [("prod/a b.yaml", [1, 3]), ("x/prod/a.yaml", [2]), ("listed.yaml", [2])]
)
def test_a_new_file_has_the_keys_that_its_rule_wants(oracle, repo, monkeypatch, path, sizes):
    monkeypatch.setenv("SOPS_AGE_RECIPIENTS", oracle.key("age"))  # sops would prefer this.
    raw = encrypt(secret().encode(), repo / path)
    wanted = rules.read((repo / ".sops.yaml").read_bytes()).recipients(path)
    assert parse(path, raw).recipients == wanted
    assert list(map(len, wanted)) == sizes
    assert password(oracle.decryptor(), raw) == CANARY
    assert CANARY.encode() in oracle.decrypt(raw)
    assert [file.name for file in repo.iterdir()] == [".sops.yaml"]


def test_the_nearest_config_applies(oracle, repo):
    (repo / "team").mkdir()
    (repo / "team/.sops.yaml").write_text(
        oracle.fill("creation_rules: [{path_regex: ^a, age: $age}]")
    )
    raw = encrypt(b'{"a": "x"}', repo / "team/a.json")
    assert parse("a.json", raw).recipients == ({("age", oracle.key("age"))},)


def test_a_file_that_cannot_be_encrypted_says_why_and_shows_no_value(repo, tmp_path_factory, capfd):
    for path, reason in [
        (tmp_path_factory.mktemp("bare") / "a.yaml", "no .sops.yaml applies to it"),
        (repo / "a.json", "no creation rule"),
        (repo / "a.yaml", "sops failed with exit code"),
    ]:
        with pytest.raises(Unreadable, match=reason) as caught:
            encrypt(f"a: !!int {CANARY}".encode(), path)
        assert CANARY not in str(caught.value) + "".join(capfd.readouterr())


def test_a_service_key_has_one_id_in_rules_groups_and_files():
    arn, role = "arn:aws:kms:eu-west-1:1:key/k", "arn:aws:iam::1:role/r"
    azure, vault = "https://a.invalid", "https://v.invalid"
    uri = f"{vault}/v1/team/transit/keys/k"
    rule = {
        "pgp": "ab12 cd34",
        "kms": f"{arn}+{role}",
        "gcp_kms": "projects/p",
        "azure_keyvault": f"{azure}/keys/k/1",
        "hc_vault_transit_uri": uri,
    }
    group = {
        "pgp": ["AB12CD34"],
        "kms": [{"arn": arn, "role": role}],
        "gcp_kms": [{"resource_id": "projects/p"}],
        "azure_keyvault": [{"vaultUrl": azure, "key": "k"}],
        "hc_vault": [uri],
    }
    block = group | {
        "pgp": [{"fp": "AB12CD34"}],
        "azure_kv": [{"vault_url": azure, "name": "k", "version": "1"}],
        "hc_vault": [{"vault_address": vault, "engine_path": "team/transit", "key_name": "k"}],
        "mac": "x",
        "lastmodified": "2024-01-02T03:04:05Z",
    }
    held = parse("a.json", json.dumps({"sops": block}).encode()).recipients
    assert list(map(len, held)) == [5]
    for spelling in (rule, {"key_groups": [group]}):
        assert (
            rules.read(json.dumps({"creation_rules": [spelling]}).encode()).recipients("a") == held
        )


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ("- a", "not a mapping"),
        ("creation_rules: {age: x}", "creation_rules is not a list"),
        ("creation_rules: [{}, {path_regex: '(?!x)'}]", r"creation_rules\[1\].path_regex"),
        ("creation_rules: [{key_groups: [x]}]", "key_groups is not a list"),
        ("creation_rules: [{age: [[x]]}]", "under age is not text"),
    ],
)
def test_a_bad_config_names_its_field(config, reason):
    with pytest.raises(Unreadable, match=reason):
        rules.read(config.encode())
