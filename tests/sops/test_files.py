"""What callers get from a file, with keys and without."""

import re
import shlex

import pytest

from reconciler.model.errors import Unreadable
from reconciler.model.value import Ciphertext, SecretText, SecretTimestamp
from reconciler.sops import NoKey, parse
from tests.sops.cases import ENC, split, two_documents
from tests.sops.oracle import CANARY, documents, password, secret

LEAVES = "{text: x, empty: '', day: 2024-01-02, whole: 0x10, real: 1.0, flag: true, none: ~}"


def join(*files):
    return b"---\n".join(files)


def names(found):
    return [document["metadata"]["name"] for document in found]


def test_types_tell_what_was_encrypted(oracle):
    raw = oracle.encrypt(f"data: {LEAVES}\nclear: {LEAVES}\n")
    (document,) = documents(oracle.decryptor(), raw)
    values = {"text": "x", "empty": "", "day": "2024-01-02T00:00:00Z", "whole": 16, "real": 1}
    assert document["data"] == document["clear"] == values | {"flag": True, "none": None}
    hidden = [SecretText, str, SecretTimestamp, int, float, bool, type(None)]
    assert list(map(type, document["data"].values())) == hidden
    assert list(map(type, document["clear"].values()))[:3] == [str, str, str]


def test_without_keys_the_clear_part_shows_and_the_rest_is_ciphertext(oracle):
    lookalike = "ENC[AES256_GCM,data:AAAA,iv:AAAA,tag:AAAA,type:str]"
    raw = oracle.encrypt(f"note: {lookalike}\ndata:\n  <<: {{a: x}}\n  b:\n  # c\n  - y\n---\n")
    file = parse("db.yaml", raw)
    (document,) = file.visible()
    assert list(document) == ["note", "data"]
    assert type(document["note"]) is str
    assert [type(document["data"]["a"]), *map(type, document["data"]["b"])] == [Ciphertext] * 2
    assert file.recipients == ({("age", oracle.key("age"))},)
    assert "ENC" not in repr(file)


@pytest.mark.parametrize(
    ("name", "plain", "expected"),
    [
        ("a.env", 'A=1\nB="x\\ny"\nA=2\n', {"A": "2", "B": '"x\ny"'}),
        (
            "a.ini",
            "a = 1\n[s]\nb = 2\n[s]\nc = 3\n",
            {"DEFAULT": {"a": "1"}, "s": {"b": "2", "c": "3"}},
        ),
        ("a.bin", b"\xff\0", {"data": "\udcff\0"}),
    ],
)
def test_the_other_stores_give_one_document(oracle, name, plain, expected):
    assert documents(oracle.decryptor(), oracle.encrypt(plain, name, rule={}), name) == [expected]


@pytest.mark.parametrize(
    ("name", "raw", "expected"),
    [
        (
            "a.yaml",
            b"---\n---\na: {<<: {b: 2024-01-02}}\n---\n- 1\n",
            [{"a": {"b": "2024-01-02"}}, [1]],
        ),
        ("a.yaml", b"sops: {enabled: true}\n", [{"sops": {"enabled": True}}]),
        ("a.yaml", b"", []),
        ("a.json", b'\xef\xbb\xbf{"<<": {"a": 1}}\r\n', [{"<<": {"a": 1}}]),
        ("a.json", b"\n", []),
        ("a.env", b"no equals sign\nsops_mode=1\n\xff", []),
        ("a.ini", b"[sops]\nmac = 00:11\n[broken", []),
        ("a.png", b'{"sops": \xff', []),
        ("yaml", b"a: [", []),
    ],
)
def test_a_file_without_metadata_passes_through(oracle, name, raw, expected):
    file, decryptor = parse(name, raw), oracle.decryptor()
    assert (file.encrypted, file.recipients) == (False, ())
    assert file.visible() == documents(decryptor, raw, name) == expected
    assert decryptor.content(file) == raw


def test_ciphertext_without_its_sops_block_is_a_plain_file(oracle):
    raw = oracle.encrypt().partition(b"sops:")[0]
    value = password(oracle.decryptor(), raw)
    assert (type(value), value[:4]) == (str, "ENC[")


def test_ciphertext_from_another_file_is_refused(oracle):
    leaf = f"password: {ENC}".encode()
    raw = re.sub(leaf, re.search(leaf, oracle.encrypt())[0], oracle.encrypt())
    with pytest.raises(Unreadable, match=r"stringData\.password cannot be decrypted"):
        documents(oracle.decryptor(), raw)


def test_one_bad_file_does_not_stop_the_others(oracle):
    good, locked = oracle.encrypt(), oracle.encrypt(keys={"age": "$stranger"})
    raws = [good.replace(b"corpus", b"other"), good, locked]
    results = oracle.decryptor().documents([parse("db.yaml", raw) for raw in raws])
    assert list(map(type, results)) == [Unreadable, list, NoKey]


def test_joined_files_are_each_verified_and_plain_documents_stay_plain(oracle):
    pair, single = oracle.encrypt(two_documents("pair")), oracle.encrypt(secret("single"))
    plain, decryptor = secret("plain").encode(), oracle.decryptor()
    found = documents(decryptor, join(plain, pair, plain, single, b""))
    assert names(found) == ["plain", "pair-a", "pair-b", "plain", "single"]
    kinds = [type(next(iter(each["stringData"].values()))) for each in found]
    assert kinds == [str, SecretText, SecretText, str, SecretText]

    first, second = (text.encode() for text in split(pair.decode()))
    for broken in (
        join(pair, single.replace(b"corpus", b"other")),
        join(first, single),
        join(single, second, first),
        join(first, secret("pair-b").encode()),
    ):
        with pytest.raises(Unreadable, match=r"MAC mismatch.*to a file of their own"):
            documents(decryptor, broken)
    with pytest.raises(Unreadable, match="not encrypted together"):
        decryptor.content(parse("db.yaml", join(pair, single)))


def test_a_joined_file_is_locked_only_if_its_other_parts_can_be_trusted(oracle):
    ours, theirs = oracle.encrypt(), oracle.encrypt(keys={"age": "$stranger"})
    assert len(parse("db.yaml", join(ours, theirs, ours)).recipients) == 2
    with pytest.raises(NoKey):
        documents(oracle.decryptor(), join(ours, theirs))
    with pytest.raises(Unreadable, match="MAC mismatch"):
        documents(oracle.decryptor(), join(theirs, ours.replace(b"corpus", b"other")))


@pytest.mark.parametrize("name", ["it's $(here) db.yaml", "-db.yaml", "db.enc"])
def test_the_command_in_a_mac_mismatch_repairs_the_file(oracle, tmp_path, name):
    file = tmp_path / name
    file.write_bytes(oracle.encrypt(two_documents("db")).replace(b"corpus", b"moved"))
    with pytest.raises(Unreadable, match="Look at the change first") as caught:
        oracle.decryptor().content(parse(name, file.read_bytes(), "yaml"))
    oracle.sops(*shlex.split(re.search("`sops (.*)`", str(caught.value))[1]), cwd=tmp_path)
    first, _ = documents(oracle.decryptor(), file.read_bytes())
    assert (first["metadata"]["namespace"], first["stringData"]["password"]) == ("moved", CANARY)
    assert b"moved" in oracle.decryptor().content(parse(name, file.read_bytes(), "yaml"))


def test_an_invalid_regex_prints_nothing(oracle, capfd):
    raw = oracle.encrypt(rule={"unencrypted_regex": "(?!quiet)"})
    assert password(oracle.decryptor(), raw) == CANARY
    assert capfd.readouterr() == ("", "")


def test_a_whole_yaml_file_as_a_value_says_when_sops_is_missing(oracle, monkeypatch, tmp_path):
    file = parse("db.yaml", oracle.encrypt())
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Unreadable, match="sops could not be started: install it"):
        oracle.decryptor().content(file)


def test_json_under_a_binary_name_is_not_taken_for_its_content(oracle):
    raw = oracle.encrypt('{"a": "x"}', "a.json", rule={})
    with pytest.raises(Unreadable, match=r"rename it to \.json"):
        oracle.decryptor().content(parse("a.enc", raw))


def test_files_past_a_limit_are_refused(oracle):
    raw = oracle.encrypt()
    with pytest.raises(Unreadable, match="over 4,096 characters"):
        parse("db.yaml", b"? " + b"k" * 5000 + b"\n: 1\n" + raw).visible()
    with pytest.raises(Unreadable, match="more than 1,000 keys"):
        parse("db.yaml", raw + b"    pgp: [" + b"{enc: x}," * 1001 + b"]\n")
    with pytest.raises(Unreadable, match="more than 1,000,000 lines"):
        parse("a.env", b"sops_mac=x" + b"\n" * 1_000_001)
    with pytest.raises(Unreadable, match="conflicting field names"):
        parse("a.env", b"sops_mac=x\nsops_a" + b"__map_a" * 5000 + b"=x")
