"""The stored format, which every later release must read."""

import json

import pytest

from reconciler.rollout.state import (
    Candidate,
    Failure,
    NewerState,
    RolloutState,
    Verdict,
    WaveRecord,
)
from reconciler.rollout.store import config_map_name

A, B, C = "a" * 40, "b" * 40, "c" * 64

# Never change this text: clusters hold it.
VERSION_1 = """{"version": 1, "waves": {
 "staging": {"revision": "cccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccc",
  "good": "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa",
  "passed": "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa",
  "approved": null, "pinned": false, "unpinned": true,
  "candidates": [{"commit": "cccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccc",
   "verdict": "restarting", "reason": "why", "unhealthy_since": 1800000060.5,
   "healthy_since": 1800000000}],
  "failure": null, "rejected": [], "clusters": ["s1", "s2"]},
 "prod": {"revision": "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", "good": null, "passed": null,
  "approved": "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb", "pinned": true, "unpinned": false,
  "candidates": [],
  "failure": {"commit": "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb", "reason": "it crashed",
   "verdict": "failed", "reverted": true},
  "rejected": ["bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb"], "clusters": []}}}"""


def test_version_1_is_read_whole_and_written_the_same():
    candidate = Candidate(C, Verdict.RESTARTING, "why", 1800000060.5, 1800000000)
    staging = WaveRecord(C, A, A, unpinned=True, candidates=(candidate,), clusters=("s1", "s2"))
    failure = Failure(B, Verdict.FAILED, "it crashed", reverted=True)
    prod = WaveRecord(A, approved=B, pinned=True, failure=failure, rejected=(B,))
    state = RolloutState({"staging": staging, "prod": prod})
    assert RolloutState.parse(VERSION_1) == state
    assert json.loads(state.dump()) == json.loads(VERSION_1)


def test_its_optional_fields_are_read_and_written_too():
    fields = json.loads(VERSION_1) | {"ended": [A], "ahead": {"s3": B}}
    state = RolloutState.parse(json.dumps(fields))
    assert (state.ended, state.ahead, json.loads(state.dump())) == ((A,), {"s3": B}, fields)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "[" * 100_000,
        VERSION_1[:-20],
        VERSION_1.replace('"pinned": true', '"pinned": "yes"'),
        VERSION_1.replace(A, "--upload-pack=x"),
        VERSION_1.replace("1800000000}", "NaN}"),
        VERSION_1.replace("1800000000}", "1e300}"),
        VERSION_1.replace("restarting", "other"),
    ],
    ids=range(9),
)
def test_a_state_with_any_damage_is_not_used(text):
    assert RolloutState.parse(text) is None


def test_a_newer_version_is_not_mistaken_for_damage():
    with pytest.raises(NewerState):
        RolloutState.parse('{"version": 2}')


def test_each_owner_has_a_config_map_of_its_own():
    assert config_map_name("prod") == "secret-reconciler-rollout-prod"
    assert len({config_map_name(it) for it in ("a-b", "a_b", "A-b", "a.b")}) == 4
