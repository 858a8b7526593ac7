"""Every file is read as the real sops reads it, or differs in a way that is listed here."""

import json
import math
import traceback

import pytest

from reconciler.formats.yaml import load_documents
from reconciler.model.errors import Unreadable
from reconciler.sops import NoKey, parse
from tests.sops import good_documents, good_files
from tests.sops.cases import (
    BOM,
    ENC,
    Case,
    add_metadata,
    crlf,
    flip,
    json_secret,
    split,
    sub,
    two_documents,
)
from tests.sops.oracle import CANARY, K8S, documents

PAIR = rf"^( +username: )({ENC})\n( +password: )({ENC})\n"
MAC, ALTERED, IN_CLEAR = (
    "MAC mismatch",
    "cannot be decrypted: it was altered",
    "password is not encrypted",
)
MAC_ONLY = {**K8S, "mac_only_encrypted": True}

# sops accepts these too. Whether they make a valid Secret is for others to say.
ODD = [
    Case("number-value", "decrypts to a number", "stringData:\n  pin: 0755\n"),
    Case("boolean-value", "decrypts to a boolean", "stringData:\n  flag: true\n"),
    Case("not-base64", "data is not base64", "data:\n  a: not base64!\n"),
    Case("null-value", "null is neither encrypted nor in the MAC", "stringData:\n  a:\n  b: x\n"),
    Case("nothing-encrypted", "an invalid regex", rule={"encrypted_regex": "^(?=stringData)"}),
    Case("mac-only-moved", "undetected", rule=MAC_ONLY, edit=sub("corpus", "default")),
    Case(
        "shifted-boundary", "undetected", edit=sub(r"(name: .*)\n( +namespace: )cor", r"\1cor\n\2")
    ),
    Case("renamed-clear-key", "undetected", edit=sub("namespace:", "generateName:")),
    Case(
        "added-empty-key", "undetected", edit=sub(r"^stringData:\n", 'stringData:\n    extra: ""\n')
    ),
    Case(
        "one-block",
        "only the first sops block is read",
        two_documents,
        edit=lambda t: t[: t.rindex("sops:")],
    ),
]

# The note of each is what our message must say.
BAD = [
    Case("tampered-value", ALTERED, edit=flip(r"password: ENC\[AES256_GCM,data:")),
    Case("tampered-tag", ALTERED, edit=flip(r"password: .*?,tag:")),
    Case("tampered-type", ALTERED, edit=sub(r"(password: .*type:)str", r"\1int")),
    Case("typed-as-comment", ALTERED, edit=sub(r"(password: .*type:)str", r"\1comment")),
    Case("tampered-name", MAC, edit=sub(r"(name: .*)", r"\1-x")),
    Case("tampered-namespace", MAC, edit=sub("namespace: corpus", "namespace: default")),
    Case("added-label", MAC, edit=sub(r"^metadata:\n", "metadata:\n    labels: {a: b}\n")),
    Case("swapped-values", ALTERED, edit=sub(PAIR, r"\1\4\n\3\2\n")),
    Case("reordered-keys", MAC, edit=sub(PAIR, r"\3\4\n\1\2\n")),
    Case("renamed-key", "stringData.passwd cannot", edit=sub("password:", "passwd:")),
    Case("removed-key", MAC, edit=sub(r"^ +password: .*\n", "")),
    Case("removed-key-mac-only", MAC, rule=MAC_ONLY, edit=sub(r"^ +password: .*\n", "")),
    Case(
        "duplicate-key", "line 10: a key appears twice", edit=sub(r"^( +password: .*\n)", r"\1\1")
    ),
    Case("plaintext-value", IN_CLEAR, edit=sub(rf"password: {ENC}", f"password: {CANARY}")),
    Case("plaintext-number", IN_CLEAR, edit=sub(rf"password: {ENC}", "password: 1234")),
    Case("dropped-document", MAC, two_documents, edit=lambda t: split(t)[0]),
    Case("dropped-first-document", MAC, two_documents, edit=lambda t: split(t)[1]),
    Case("reordered-documents", MAC, two_documents, edit=lambda t: "---\n".join(split(t)[::-1])),
    Case("missing-mac", "has no mac", edit=sub(r"^ +mac: .*\n", "")),
    Case("tampered-mac", "MAC cannot be", edit=flip(r"mac: ENC\[AES256_GCM,data:")),
    Case(
        "tampered-lastmodified", "MAC cannot be", edit=sub(r'modified: "\d{4}', 'modified: "2001')
    ),
    Case("no-lastmodified", "no valid lastmodified", edit=sub(r'modified: ".*', "modified: soon")),
    Case("mac-only-added", MAC, edit=add_metadata("mac_only_encrypted: true\n")),
    Case("two-rules", "has both", edit=add_metadata("unencrypted_suffix: _x\n")),
    Case("no-recipients", "names no keys", edit=sub(r"^    age:\n(?:     .*\n)+", "")),
    Case("key-list-is-text", "list of entries", edit=add_metadata("pgp: text\n")),
    Case(
        "conflict-markers",
        "line 9: contains git's conflict",
        edit=sub(r"^ +password: .*\n", lambda m: f"<<<<<<< HEAD\n{m[0]}=======\n{m[0]}>>>>>>> b\n"),
    ),
    Case("truncated", "has no mac", edit=lambda t: t[: t.index("-----END AGE")]),
    Case("tampered.json", ALTERED, json_secret, edit=flip(r'"password": "ENC\[AES256_GCM,data:')),
    Case("truncated.json", "not valid JSON", json_secret, edit=lambda t: t[:-20]),
    Case("removed-key.ini", MAC, "[s]\na = 1\nb = 2\n", rule={}, edit=sub(r"^b +=.*\n", "")),
    Case(
        "stray-line.ini",
        "line 1: not valid INI",
        "[s]\na = 1\n",
        rule={},
        edit=lambda t: f"{CANARY}\n{t}",
    ),
    Case("removed-key.env", MAC, "A=1\nB=2\n", rule={}, edit=sub(r"^B=.*\n", "")),
    Case(
        "stray-line.env",
        "line 1: not NAME=VALUE",
        "A=1\n",
        rule={},
        edit=lambda t: f"{CANARY}\n{t}",
    ),
    Case(
        "tampered.bin", ALTERED, b"content", rule={}, edit=flip(r'"data": "ENC\[AES256_GCM,data:')
    ),
]

LOCKED = [
    Case("wrong-age-key", "for age $stranger (no matching identity)", keys={"age": "$stranger"}),
    Case("damaged-age-key", "for age $age", edit=flip(r"BEGIN AGE.*\n.*\n +")),
    Case(
        "shamir-one-share",
        "needs 2 of its key groups, and 1 could be decrypted. It is encrypted for age $stranger",
        keys={"key_groups": [{"age": ["$age"]}, {"age": ["$stranger"]}]},
    ),
]

# sops refuses these, though they say the same as the files that it wrote.
SAVED = [
    Case("empty-first-document", "a stray ---", edit=lambda t: "---\n---\n" + t),
    Case(
        "unquoted-lastmodified",
        "a formatter's work",
        edit=sub(r'modified: "(.*)"', r"modified: \1"),
    ),
    Case("bom.env", "a BOM", "A=1\n", rule={}, edit=lambda t: BOM + t),
    Case("bom.json", "a BOM", json_secret, edit=lambda t: BOM + t),
    Case(
        "crlf.env",
        "CRLF and a BOM",
        "# note\nA=1\r\nB_unencrypted=2\nC_unencrypted=3\r\n",
        rule={},
        edit=lambda t: BOM + crlf(t),
    ),
    Case("crlf.bin", "CRLF and a BOM", b"a\nb\r\n", rule={}, edit=lambda t: BOM + crlf(t)),
]


def comparable(node):
    """Keeps order, tells True from 1, and lets NaN equal itself."""
    if isinstance(node, dict):
        return [(key, comparable(value)) for key, value in node.items()]
    if isinstance(node, list):
        return tuple(map(comparable, node))
    return (
        repr(node)
        if isinstance(node, bool) or (isinstance(node, float) and math.isnan(node))
        else node
    )


@pytest.mark.parametrize("case", good_documents.CASES + good_files.CASES + ODD, ids=str)
def test_what_sops_decrypts_gives_the_same_documents_and_bytes(oracle, case):
    raw = case.build(oracle)
    printed = oracle.decrypt(raw, case.file)
    decryptor, file = oracle.decryptor(), parse(case.file, raw)
    assert decryptor.content(file) == printed, case.note
    ours = documents(decryptor, raw, case.file)
    assert len(file.visible()) == len(ours)
    if file.store == "yaml":
        assert comparable(ours) == comparable([each for each in load_documents(printed) if each])
    elif file.store == "json":
        # To this sops every JSON number is a float.
        as_floats = json.loads(json.dumps(ours), parse_int=float)
        assert as_floats == [json.loads(printed, parse_int=float)]


@pytest.mark.parametrize("case", BAD + LOCKED, ids=str)
def test_what_sops_refuses_is_refused_with_its_cause_and_no_value(oracle, case):
    raw = case.build(oracle)
    assert oracle.decrypt(raw, case.file) is None
    decryptor = oracle.decryptor()
    for read in (
        lambda: documents(decryptor, raw, case.file),
        lambda: decryptor.content(parse(case.file, raw)),
    ):
        with pytest.raises(Unreadable) as caught:
            read()
        assert oracle.fill(case.note) in str(caught.value)
        assert isinstance(caught.value, NoKey) == (case in LOCKED)
        assert CANARY not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("case", SAVED, ids=str)
def test_a_file_as_people_save_it_reads_as_the_one_that_sops_wrote(oracle, case):
    clean = Case(case.file, case.note, case.plain, **case.options).build(oracle)
    saved = case.edit(clean.decode()).encode()
    assert oracle.decrypt(saved, case.file) is None
    decryptor = oracle.decryptor()
    assert documents(decryptor, saved, case.file) == documents(decryptor, clean, case.file)
    assert decryptor.content(parse(case.file, saved)) == oracle.decrypt(clean, case.file)


@pytest.mark.parametrize("name", ["a.yaml", "a.json", "a.env", "a.ini", "a.bin"])
def test_an_encrypted_file_saved_as_utf16_reads_the_same(oracle, name):
    plain = {"a.yaml": "a: é\n", "a.json": '{"a": "é"}'}.get(name, "a=é\n")
    raw = oracle.encrypt(plain, name, rule={})
    wide = parse(name, raw.decode().encode("utf-16"))
    assert oracle.decryptor().content(wide) == oracle.decrypt(raw, name)
