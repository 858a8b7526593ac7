import json
import subprocess
import traceback

import pyrage
import pytest

from reconciler.formats.yaml import load_documents
from reconciler.model import limits
from reconciler.model.errors import Unreadable

WORDS = """on off yes No y = 12:30 true TRUE tRue ~ null Null nil 0 -0 +5 007 089 0o17 0O17 0x1F
    -0X1f 0b101 0b2 0x 1_000 1__0 _1 -_1 1e3 1E+3 1e 1e400 1. .5 -.5 . .e1 1.10 1_0.5 0.1.2 +.x
    1a ٣ 9007199254740991 18446744073709551616 -9223372036854775809 '1' "true" 2024-13-45
    2024-02-30 2024-01-02T03:04:05 24-01-02"""
SCALARS = [
    *WORDS.split(),
    *["!!str 1", "!!int '7'", "!!float 7", "!!bool 'true'", "!!null ''", "!!binary aGk=", "!x 1"],
    *["! 1", "2024-01-02 03:04:05 +02:00", "1" * 400, ""],
]


def load(text):
    (document,) = load_documents(text.encode())
    return document


def test_scalars_mean_what_they_mean_to_go_yaml():
    """sops reads with go-yaml, and can write what it read as JSON."""
    text = "clear_unencrypted:\n" + "".join(f"- {scalar}\n" for scalar in SCALARS)
    recipient = str(pyrage.x25519.Identity.generate().to_public())
    command = ["sops", "encrypt", "--age", recipient, "--input-type=yaml", "--output-type=json"]
    printed = subprocess.check_output([*command, "/dev/stdin"], input=text.encode(), timeout=60)
    theirs = json.loads(printed)["clear_unencrypted"]
    for scalar, mine, expected in zip(
        SCALARS, load(text)["clear_unencrypted"], theirs, strict=True
    ):
        assert mine == (float(expected) if isinstance(mine, float) else expected), scalar
        assert isinstance(mine, bool) == isinstance(expected, bool), scalar


def test_timestamps_and_keys_stay_the_text_that_was_written():
    document = load("0x10: 2024-1-2\ntrue: 2024-01-02 03:04:05\n")
    assert document == {"0x10": "2024-1-2", "true": "2024-01-02 03:04:05"}
    assert {type(value) for value in document.values()} == {str}


def test_own_keys_win_over_merged_ones_and_earlier_merges_over_later():
    document = load(
        "a: &a {x: 1, y: 1}\nb: &b {<<: *a, z: 2}\nc: {y: 3, <<: [{z: 4}, *b]}\n'<<': 5"
    )
    assert document["c"] == {"x": 1, "y": 3, "z": 4}
    assert document["<<"] == 5


def test_aliases_are_copies():
    document = load("a: &a [1]\nb: *a\n")
    document["a"].append(2)
    assert document["b"] == [1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_as_people_save_it_reads_as_a_clean_one(encoding, newline):
    raw = "---\n---\na: |\n  é\n  b\n---\n# note".replace("\n", newline).encode(encoding)
    assert load_documents(raw) == [None, {"a": "é\nb\n"}, None]


@pytest.mark.parametrize(
    ("raw", "reason"),
    [
        (b"a: 1\nb: canary: x\n", "line 2: not valid YAML"),
        (b'a: 1\nb: "canary\nc: 1\n', "line 2: not valid YAML"),
        (b"a:\n\tcanary: 1\n", "line 2: .* no tabs"),
        (b'a: "canary\\q"', "line 1: not valid YAML"),
        (b"a: !canary!x 1", "line 1: not valid YAML"),
        (b"a: !%ED%A0%80 canary", "not valid YAML"),
        (b"a: 1\nb: canary\x00", "line 2: .*control character"),
        (b"\x00a: canary", "line 1: .*control character"),
        (b"a: 1\nb: canary\xe9", "line 2: not UTF-8"),
        (b"canary: 1\n'canary': 2", "line 2: a key appears twice"),
        (b"a: *canary", "line 1: an alias has no anchor"),
        (b"a: &canary [*canary]", "inside its own anchor"),
        (b"a: {{canary}}", "a key is not text"),
        (b"a: !!int canary", "does not fit its !! tag"),
        (b"a: !!binary canary!", "does not fit its !! tag"),
        (b"<<: canary", "holds no mapping"),
    ],
)
def test_an_error_gives_the_line_and_cause_but_no_source_text(raw, reason):
    with pytest.raises(Unreadable, match=reason) as caught:
        load_documents(raw)
    assert "canary" not in "".join(traceback.format_exception(caught.value))


def nested(depth, inside=""):
    return "[" * depth + inside + "]" * depth


def test_nesting_up_to_the_limit_is_read():
    assert load(nested(limits.YAML_DEPTH))
    assert load(f"- &a {nested(50)}\n- {nested(49, '*a')}")


PAST_A_LIMIT = {
    "flow depth": (lambda: nested(limits.YAML_DEPTH + 1), "levels deep"),
    "stack depth": (lambda: "[" * 5_000_000, "levels deep"),
    "block depth": (lambda: "- " * 500_000, "levels deep"),
    "alias depth": (lambda: f"- &a {nested(50)}\n- {nested(50, '*a')}", "levels deep"),
    "alias nodes": (
        lambda: "- &a0 [x]\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
        "aliases expand",
    ),
    "alias bytes": (lambda: f"- &a {'x' * limits.MIB}\n" + "- *a\n" * 20, "aliases expand"),
    "nodes": (lambda: "- x\n" * limits.YAML_NODES, "more than 1,000,000"),
    "bytes": (lambda: "#" * (limits.FILE_BYTES + 1), "larger than 16 MiB"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused(name):
    make, reason = PAST_A_LIMIT[name]
    with pytest.raises(Unreadable, match=reason):
        load(make())
