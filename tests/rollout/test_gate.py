"""The gate's rules, one by one, on a fleet in memory."""

from dataclasses import replace

import pytest

from reconciler.model.errors import ReconcilerError
from reconciler.rollout.describe import Description
from reconciler.rollout.facts import Evidence
from reconciler.rollout.gate import MAX_CANDIDATES
from reconciler.rollout.state import RolloutState, Verdict
from reconciler.rollout.waves import Wave
from tests.rollout.model import TIMEOUT, World


def started(*waves, **options):
    world = World(*waves, **options)
    return world, world.settled(db="first", api="first")


def states(world):
    return [world.report(it.name).state for it in world.strategy.shown]


def test_a_good_value_soaks_in_each_wave_in_turn():
    world, _ = started()
    world.push(db="second")
    seen = []
    for _ in range(30):
        world.run(1)
        seen += [states(world)] * (states(world) not in seen)
    assert seen == [
        ["rolling", "waiting", "waiting"],
        ["soaking", "waiting", "waiting"],
        ["current", "rolling", "waiting"],
        ["current", "soaking", "waiting"],
        ["current", "current", "rolling"],
        ["current", "current", "current"],
    ]


def test_a_change_to_later_waves_only_passes_at_once_even_while_the_first_is_down():
    world, _ = started()
    world.down = {"a"}
    commit = world.repo.push({("c", "db"): "own"})
    world.advance()
    assert world.at("three") == commit


def test_a_value_that_was_replaced_before_it_had_soaked_is_never_promoted():
    world, first = started()
    world.push(db="second")
    world.run(9)
    third = world.push(db="third")
    world.run(9)
    assert world.at("two") == first
    world.run(6)
    assert world.at("two") == third


def test_nor_is_one_that_only_a_later_wave_would_have_got():
    world, _ = started()
    mixed = world.repo.push({"db": "second", ("c", "db"): "typo"})
    world.run(9)
    world.repo.push({"api": "second", ("c", "db"): "corrected"})
    for _ in range(40):
        world.run(1)
        assert world.at("two") != mixed
    assert world.live["c", "db"][0] == "corrected"


@pytest.mark.parametrize("other", ["api", "many", "later", "none"])
def test_a_stream_of_pushes_to_other_secrets_does_not_hold_a_commit_back(other):
    world, _ = started()
    world.push(db="second")
    for number in range(35):
        world.run(1)
        key = {"many": f"new-{number}", "later": ("c", "own")}.get(other, other)
        world.repo.push({} if other == "none" else {key: f"value-{number}"})
        assert len(world.state.of("one").candidates) <= MAX_CANDIDATES
    assert world.live["c", "db"][0] == "second"


def test_nor_do_pushes_that_each_arrive_before_the_clusters_have_answered():
    world, _ = started()
    world.push(db="second")
    for number in range(40):
        world.now += 1
        for cluster in world.clusters:
            world.write(cluster)
        world.probe(world.clusters)
        world.repo.push({f"new-{number}": "value"})
        world.advance()
    assert world.live["c", "db"][0] == "second"


def test_a_failure_seen_before_a_later_commit_does_not_reject_that_commit():
    world, _ = started(reverts=True)
    world.push(db="second")
    world.run(1)
    world.answers = dict.fromkeys(world.answers, Evidence(Verdict.FAILED))
    later = world.push(api="second")
    world.advance()
    assert (world.at("one"), states(world)[0]) == (later, "rolling")


def test_a_restart_for_another_secret_delays_a_pass_but_does_not_start_the_soak_again():
    for verdict, passes in (Verdict.RESTARTING, True), (Verdict.PROGRESSING, False):
        world, _ = started()
        commit = world.push(db="second")
        world.run(8)
        world.answers = dict.fromkeys(world.answers, Evidence(verdict))
        world.advance()
        world.run(6)
        assert (world.at("two") == commit) is passes


def test_health_from_before_the_end_of_a_soak_opens_no_gate():
    world, first = started()
    commit = world.push(db="second")
    world.run(5)
    world.now += 30
    world.advance()
    assert world.at("two") == first
    world.run(1)
    assert world.at("two") == commit


def test_a_failed_wave_stops_later_ones_until_a_fix_arrives():
    world, first = started()
    bad = world.push(db="bad")
    world.run(TIMEOUT + 2)
    assert (states(world), world.at("one")) == (["failed", "waiting", "waiting"], bad)
    world.push(api="second")  # The bad value is still judged.
    world.run(TIMEOUT + 2)
    assert (states(world)[0], world.at("two")) == ("failed", first)
    world.settled(db="fixed")


def test_a_reverted_value_is_not_tried_again_until_its_secret_changes():
    world, first = started(reverts=True)
    bad = world.push(db="bad")
    world.run(TIMEOUT + 2)
    assert (states(world)[0], world.live["a", "db"][0]) == ("reverted", "first")
    world.push(api="second")
    world.run(5)
    assert world.at("one") == first
    assert "same values" in world.report("one").reason
    fixed = world.settled(db="fixed")
    world.repo.history[1:] = [bad]  # A force-push back to it.
    world.run(5)
    assert world.at("one") == fixed


def test_nothing_is_reverted_because_a_cluster_could_not_be_read():
    world, first = started(reverts=True)
    world.down = {"a"}
    commit = world.push(db="second")
    world.run(TIMEOUT + 5)
    assert (states(world)[0], world.at("one"), world.at("two")) == ("failed", commit, first)
    world.down = set()
    world.run(40)
    assert world.at("three") == commit


@pytest.mark.parametrize("reverts", [False, True])
def test_a_held_write_fails_the_wave(reverts):
    world, first = started(reverts=reverts)
    world.held = {"a"}
    world.push(db="second")
    world.run(TIMEOUT + 5)
    assert (states(world)[0], world.at("two")) == ("reverted" if reverts else "failed", first)


@pytest.mark.parametrize(
    ("down", "allowed", "change", "passes"),
    [
        ({"a1"}, 0, {"db": "2"}, False),
        ({"a1"}, 1, {"db": "2"}, True),
        ({"a1", "a2"}, 2, {"db": "2"}, False),
        ({"a1"}, 1, {("a1", "own"): "2"}, True),
        ({"a1"}, 1, {("a1", "own"): "2", ("b", "own"): "2"}, False),
    ],
)
def test_max_unreachable_spares_only_clusters_whose_change_another_tries(
    down, allowed, change, passes
):
    world, _ = started(Wave("one", ("a1", "a2"), max_unreachable=allowed), Wave("two", ("b",)))
    world.down, commit = down, world.repo.push(change)
    world.run(10)
    assert (world.at("two") == commit) is passes


def test_an_empty_wave_or_a_failed_discovery_opens_no_gate():
    world, first = started()
    world.change_wave("two", clusters=())
    commit = world.push(db="second")
    world.run(40)
    assert (world.at("two"), world.at("three")) == (commit, first)
    assert "selects no cluster" in str(*Description(world.gate, world.state).problems())
    world.change_wave("two", clusters=("b",))
    world.strategy = replace(world.strategy, is_whole=False)
    world.run(40)
    assert world.at("three") == first


def test_a_cluster_that_joins_a_wave_starts_its_soak_again():
    world, first = started()
    world.push(db="second")
    world.run(10)
    world.live |= {("new", name): it for (_, name), it in world.live.items() if _ == "a"}
    world.change_wave("one", clusters=("new",))
    world.run(9)
    assert world.at("two") == first


def test_without_the_state_later_waves_get_no_commit_until_the_first_has_passed_everything():
    world, _ = started()
    world.push(db="bad")
    world.run(5)
    world.state = RolloutState()
    world.push(api="second")
    world.run(2 * TIMEOUT)
    assert (world.at("two"), world.at("three")) == (None, None)


def test_approval_is_for_one_commit_and_only_for_one_that_changes_something():
    world, first = started(Wave("one", ("a",), 10), Wave("two", ("b",), approval=True))
    second = world.push(db="second")
    world.run(5)
    with pytest.raises(ReconcilerError, match="no new commit has passed"):
        world.promote("two")
    world.run(20)
    assert (world.at("two"), world.report("two").needs_approval) == (first, True)
    world.promote("two")
    assert world.at("two") == second
    readme = world.push()
    world.run(5)
    world.push(db="third")
    world.run(20)
    assert world.at("two") == readme


def test_a_promotion_past_a_gate_is_not_undone_by_an_older_commit_that_passes():
    world, _ = started()
    older = world.push(db="second")
    world.run(5)
    newer = world.push(api="second")
    world.promote("two", newer)
    world.run(9)
    assert (world.state.of("one").passed, world.at("two")) == (older, newer)
    with pytest.raises(ReconcilerError, match="rollout pin"):
        world.promote("one", older)


def test_a_pin_lasts_moves_no_other_wave_and_ends_with_unpin():
    world, first = started()
    second = world.settled(db="second")
    world.pin("one", first)
    third = world.push(db="third")
    world.run(40)
    assert [world.at(it) for it in ("one", "two", "three")] == [first, second, second]
    world.unpin("one")
    world.run(40)
    assert world.at("three") == third


def test_a_pin_ahead_of_the_gates_is_not_passed_on_and_is_undone_by_unpin():
    world, first = started()
    world.held = {"a"}
    world.pin("two", world.push(db="second"))
    world.run(40)
    world.unpin("two")
    world.run(40)
    assert (world.at("two"), world.at("three")) == (first, first)


@pytest.mark.parametrize("correction", ["first", "third"], ids=["git revert", "a new value"])
def test_a_value_that_is_replaced_while_a_later_wave_soaks_goes_no_further(correction):
    world, _ = started()
    world.push(db="typo")
    world.run(20)
    assert states(world) == ["current", "soaking", "waiting"]
    newest, reasons = world.push(db=correction), set()
    for _ in range(35):
        world.run(1)
        assert world.live["c", "db"][0] != "typo"
        reasons.add(world.report("three").reason)
    assert world.at("three") == newest
    assert any("has replaced a value" in it for it in reasons if it)


def test_neither_unpin_nor_a_bare_promote_brings_a_value_whose_fix_is_on_its_way():
    world, first = started(Wave("one", ("a",), 10), Wave("two", ("b",), approval=True))
    typo = world.settled(db="typo")
    world.pin("two", first)
    world.push(db="fixed")
    world.unpin("two")
    world.run(5)
    with pytest.raises(ReconcilerError, match="replaced one of its values"):
        world.promote("two")
    assert world.at("two") == first
    world.promote("two", typo)
    assert world.at("two") == typo


def test_a_fix_is_tried_when_the_workload_that_timed_out_used_the_secrets_of_two_commits():
    world, first = started(reverts=True)
    innocent = world.push(api="second")
    world.run(1)
    world.push(db="bad")
    world.run(1)
    world.now += TIMEOUT
    restarting = Evidence(Verdict.RESTARTING)
    world.answers |= {it: restarting for it in world.answers if it.commit == innocent}
    world.advance()
    world.run(1)
    assert (states(world)[0], world.at("one")) == ("reverted", first)
    world.settled(db="fixed")


def test_an_old_command_to_approve_takes_no_wave_back():
    world, _ = started(Wave("one", ("a",), 10), Wave("two", ("b",), approval=True))
    older, newer = world.settled(db="second"), world.settled(db="third")
    with pytest.raises(ReconcilerError, match="rollout pin"):
        world.promote("two", older)
    assert world.at("two") == newer
