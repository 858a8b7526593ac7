"""What must be true of every pass. Only `agrees_with_the_model` uses the model's verdicts."""

from tests.machine.desired import source_of
from tests.machine.model import DELETIONS, WRITES
from tests.machine.state import overlay_of


def nothing_unowned_or_protected_is_deleted(before, after, survivors):
    """A Secret that git defines is adopted, and a recreate may be the write that does it."""
    for address, old in before.items():
        if address not in survivors:
            assert old.is_ours(address[1:]) or address in after, f"{address} was not ours"
            assert not old.protected, f"{address} was protected"
            assert not old.suspended, f"{address} was suspended"


def foreign_keys_survive_under_owned(state, before, after, options):
    for address, old in before.items():
        new = after.get(address)
        record = (new or old).record
        approved = state.clusters[address[0]].approved.get(address[1:], set())
        lifted = "foreign-keys" in options.allow | approved
        if lifted or ((record and record.prune_keys) or options.keys) == "unknown":
            continue
        declared = {
            key for it in (old, new) if it and it.is_ours(address[1:]) for key in it.record.keys
        }
        for key in old.data.keys() - declared:
            assert new, f"{address} went with its foreign key {key}"
            assert new.data.get(key) == old.data[key], f"{address} lost its foreign key {key}"


def no_base_value_replaces_an_unreadable_overlay(state, before, after):
    for cluster in state.clusters:
        for (layer, name), it in state.git.items():
            if it.damage and layer == overlay_of(cluster):
                address = (cluster, it.namespace, name)
                assert after.get(address) == before.get(address), f"{address} was written"


def what_was_held_changes_only_when_someone_asks(state, shown, outcomes, options):
    """`shown` has each Secret's last group hold, with the limit then, while it stays stopped."""
    for address, (hold, limit) in shown.items():
        said, (cluster, _, name) = outcomes.get(address), address
        if not said or hold in options.allow | state.clusters[cluster].approved.get(
            address[1:], set()
        ):
            continue
        if hold == "deletion-limit" and said.action in DELETIONS:
            assert options.max_deletions > limit, f"{address} was freed: {said}"
        if hold == "lost-layer" and said.action in WRITES and (said.changed or said.removed):
            overlay = {file[1] for file in state.git if file[0] == overlay_of(cluster)}
            is_deleted_in_git = said.action == "delete" and not overlay and name not in state.strays
            assert name in overlay or is_deleted_in_git, f"{address} was rolled back: {said}"


def no_data_changes(before, after, history):
    for address, old in before.items():
        new = after.get(address)
        assert new, (f"{address} was deleted", history[-3:])
        assert new.get("data") == old.get("data"), (f"{address} was rolled back", history[-3:])


def the_report_shows_what_happened(outcomes, before, after):
    for address in before.keys() | after.keys():
        old, new, said = before.get(address), after.get(address), outcomes.get(address)
        assert (old != new) == bool(said and said.action in WRITES), (address, said, old, new)
        if new and old != new:
            was = old.data if old else {}
            assert set(said.added) == new.data.keys() - was.keys(), (address, said)
            assert set(said.removed) == was.keys() - new.data.keys(), (address, said)
            changed = {key for key in was.keys() & new.data.keys() if was[key] != new.data[key]}
            assert set(said.changed) == changed, (address, said)


def agrees_with_the_model(outcomes, verdicts):
    """Where several holds stand, or the Secret also waits, the report may name any of them."""
    for address in outcomes.keys() | verdicts.keys():
        said, verdict = outcomes.get(address), verdicts.get(address)
        assert said, f"{address} is not reported; expected {verdict}"
        assert verdict, f"{address} is reported as {said}"
        fitting = {("held", hold) for hold in verdict.holds}
        fitting |= {("waiting", None)} if verdict.waits else set()
        if verdict.action not in {"held", "waiting"}:
            fitting.add((verdict.intent, None))
        assert said[:2] in fitting, f"{address}: {said}, but expected {verdict}"


def a_second_pass_writes_nothing(state, first, second):
    """Except for a copy whose source the first pass wrote, since sources are read before writes,
    and for the delete that ends a move whose Secret has only now arrived, as that copy or by a
    recreate."""
    written = {address for address, it in first.items() if it.action in WRITES}
    lagging = {
        (cluster, name)
        for cluster in state.clusters
        for (_, name), it in state.git.items()
        if it.copy_from and source_of(it, cluster) in written
    }
    late = {name for _, name in lagging}
    late |= {address[2] for address, it in first.items() if it.action == "recreate"}
    for address, said in second.items():
        cluster, _, name = address
        if said.action in WRITES and (cluster, name) not in lagging:
            assert said.action in DELETIONS, f"{address}: {said}"
            assert (first[address].hold, name in late) == ("still-needed", True), (address, said)
