"""What the editor writes, the real sops reads and edits."""

import json
import re

import pytest

from reconciler.formats.yaml import load_documents
from reconciler.model.errors import Unreadable
from reconciler.sops import NoKey, parse, rules
from reconciler.sops.editor import Editor
from reconciler.sops.leaves import Encrypted, InClear
from tests.sops import good_documents, good_files
from tests.sops.cases import ENC
from tests.sops.oracle import CANARY, K8S, documents, password, secret

COMMENTED = secret(
    body="# of the section\nstringData:\n  # of the user\n  username: admin # beside\n"
    "  password: old\n  # of the token\n  token: t\n  # at the end\n"
)
TAG = rb"tag:[^,]{24},"
GROUPS = [{"age": ["$age"]}, {"pgp": ["$pgp"]}, {"age": ["$stranger"]}]


def rule_of(oracle, keys=None, options=K8S):
    config = json.dumps({"creation_rules": [keys or {"age": "$age"}]})
    rule = json.loads(oracle.fill(config))["creation_rules"][0] | options
    return rules.read(json.dumps({"creation_rules": [rule]}).encode()).rule("any")


def written(oracle, keys=None, options=K8S, name="db.yaml", store="yaml"):
    editor = Editor.create(name, store, rule_of(oracle, keys, options), oracle.folder / "gnupg")
    editor.documents = load_documents(secret().encode())
    editor.documents[0]["stringData"]["password"] = Encrypted(CANARY.encode())
    return editor.save()


def opened(oracle, raw, name="db.yaml"):
    return Editor.open(parse(name, raw), oracle.decryptor())


@pytest.mark.parametrize("case", good_files.CASES + good_documents.CASES, ids=str)
def test_any_file_survives_a_new_value_and_a_new_data_key(oracle, case):
    raw, decryptor = case.build(oracle), oracle.decryptor()
    editor = opened(oracle, raw, case.file)
    before = documents(decryptor, raw, case.file)
    editor.rotate(rule_of(oracle).keys)
    rotated = editor.save()
    assert set(re.findall(TAG, raw)).isdisjoint(re.findall(TAG, rotated))
    assert json.dumps(documents(decryptor, rotated, case.file)) == json.dumps(before)
    printed = oracle.decrypt(raw, case.file)
    assert printed in (None, oracle.decrypt(rotated, case.file))

    section = (editor.documents[0] or {}).get("stringData")
    if isinstance(section, dict) and editor.part_of(0) and editor.store != "ini":
        section["added"] = "new"
        changed = editor.save()
        assert documents(decryptor, changed, case.file)[0]["stringData"]["added"] == "new"
        assert printed is None or b"added" in oracle.decrypt(changed, case.file)


@pytest.mark.parametrize(
    "keys",
    [
        {"age": "$age,$stranger"},
        {"age": "$ssh"},
        {"pgp": "$pgp"},
        {"age": "$pq,$age"},
        {"key_groups": GROUPS[:2]},
        {"key_groups": GROUPS, "shamir_threshold": 2},
    ],
    ids=json.dumps,
)
def test_sops_reads_and_edits_a_new_file(oracle, keys):
    file = oracle.save("db.yaml", raw := written(oracle, keys))
    assert parse("db.yaml", raw).recipients == rule_of(oracle, keys).keys.recipients
    assert load_documents(oracle.decrypt(raw)) == load_documents(secret().encode())
    oracle.sops("set", file, '["stringData"]["password"]', '"by-sops"')
    assert password(oracle.decryptor(), file.read_bytes()) == "by-sops"


def test_one_key_group_of_two_does_not_open_a_file(oracle):
    with pytest.raises(NoKey):
        password(oracle.decryptor(), written(oracle, {"key_groups": GROUPS[::2]}))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"unencrypted_suffix": "name"},
        {"encrypted_suffix": "Data"},
        {"unencrypted_regex": "^(apiVersion|kind|metadata)$"},
        {"encrypted_regex": "^pass", "mac_only_encrypted": True},
        {"unencrypted_comment_regex": "sops:clear"},
        {"encrypted_comment_regex": "sops:enc"},
    ],
    ids=json.dumps,
)
def test_a_new_file_is_encrypted_where_sops_would_encrypt_it(oracle, options):
    ours = written(oracle, options=options)
    plain = oracle.decrypt(ours)
    assert CANARY.encode() in plain
    assert CANARY.encode() not in ours
    theirs = oracle.encrypt(plain, rule=options)
    shapes = {re.sub(ENC, "", json.dumps(parse("a.yaml", it).visible())) for it in (ours, theirs)}
    assert len(shapes) == 1


@pytest.mark.parametrize("options", [{"encrypted_regex": "^data$"}, {"encrypted_regex": "(?=a)"}])
def test_a_value_that_the_rule_would_leave_in_clear_is_refused(oracle, options):
    with pytest.raises(InClear, match=r"stringData\.password in clear"):
        written(oracle, options=options)


def test_only_the_lines_of_changed_values_and_the_mac_change(oracle):
    raw = oracle.encrypt(COMMENTED + "---\n" + secret("other"))
    editor = opened(oracle, raw)
    assert editor.save() == raw
    values = editor.documents[0]["stringData"]
    values |= {"password": Encrypted(b"two\nlines"), "true": Encrypted(b"0755")}
    del values["token"]
    new = editor.save()
    lines = set(raw.decode().split("\n")) ^ set(new.decode().split("\n"))
    names = {line.split(":")[0].strip() for line in lines} - {"lastmodified"}
    assert names == {"password", "token", '"true"', "mac"}
    printed = oracle.decrypt(new)
    assert load_documents(printed)[0]["stringData"] == {
        "username": "admin",
        "password": "two\nlines",
        "true": "0755",
    }
    assert re.findall(rb"#.*", printed) == re.findall(rb"#.*", oracle.decrypt(raw))


def test_removing_a_key_does_not_hand_its_selecting_comment_to_the_next(oracle):
    plain = secret(body="stringData:\n  # sops:enc\n  password: p\n  host: h\n")
    editor = opened(oracle, oracle.encrypt(plain, rule={"encrypted_comment_regex": "sops:enc"}))
    del editor.documents[0]["stringData"]["password"]
    assert load_documents(oracle.decrypt(editor.save()))[0]["stringData"] == {"host": "h"}


def test_dotenv_and_binary_files_are_edited(oracle):
    editor = opened(oracle, oracle.encrypt("# one\nA=1\n# two\nB=2\nC=3\n", "a.env", {}), "a.env")
    editor.documents[0] |= {"A": Encrypted(b"x=y"), "D": Encrypted(b"4")}
    del editor.documents[0]["C"]
    assert oracle.decrypt(editor.save(), "a.env") == b"# one\nA=x=y\n# two\nB=2\nD=4\n"
    editor = opened(oracle, oracle.encrypt(b"old", "a.bin", {}), "a.bin")
    editor.documents[0]["data"] = Encrypted(bytes(range(256)))
    assert oracle.decrypt(editor.save(), "a.bin") == bytes(range(256))


def test_other_recipients_keep_every_ciphertext_and_a_new_data_key_keeps_the_nonces(oracle):
    raw = oracle.encrypt(COMMENTED)
    editor = opened(oracle, raw)
    editor.rewrap(rule_of(oracle, {"pgp": "$pgp"}).keys)
    rewrapped = editor.save()
    assert re.findall(ENC, rewrapped.decode()) == re.findall(ENC, raw.decode())
    assert parse("db.yaml", rewrapped).recipients == (frozenset({("pgp", oracle.key("pgp"))}),)
    editor.rotate()
    rotated = editor.save()
    assert re.findall(rb"iv:[^,]*", rotated)[:-1] == re.findall(rb"iv:[^,]*", raw)[:-1]
    assert oracle.decrypt(rewrapped) == oracle.decrypt(rotated) == oracle.decrypt(raw)


def test_a_file_with_a_wrong_mac_is_not_given_a_right_one(oracle):
    with pytest.raises(Unreadable, match="MAC mismatch"):
        opened(oracle, oracle.encrypt().replace(b"corpus", b"other"))


@pytest.mark.parametrize("keys", [{"age": "age1nonsense"}, {"pgp": "A" * 40}])
def test_a_recipient_that_cannot_be_used_is_named(oracle, keys):
    oracle.key("pgp")
    with pytest.raises(Unreadable, match=f"cannot be encrypted for {' '.join(*keys.items())}"):
        written(oracle, keys)
