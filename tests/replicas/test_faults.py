"""Freezes, partitions and lost Leases, while commits keep every replica wanting to write."""

import time

from sandbox.process import eventually
from sandbox.proxy import Hang
from tests.replicas.group import SHORT, pid_of


def test_one_writer_and_no_rollback_through_a_freeze_two_partitions_and_a_kill(new_group):
    group = new_group(6)
    a, b, c = group.start()

    share = group.share_of(a)
    a.freeze()
    group.rotate_until(lambda: group.is_shared_by(b, c), b)
    group.await_version()
    group.deface(*share)  # It wakes to an old commit, and to Secrets that differ from that.
    a.thaw()
    group.rotate_until(lambda: group.is_shared_by(a, b, c), c)

    b.cut_leases()
    group.rotate_until(lambda: group.is_shared_by(a, c), a, b)
    eventually(lambda: "nothing is written" in b.problems())
    group.rotate(a, b)
    group.await_version()
    b.proxy.reset()
    group.await_shares(a, b, c)

    c.proxy.partition(silent=True)
    a.process.kill()
    group.rotate_until(lambda: group.is_shared_by(b), b)
    c.proxy.heal()
    group.rotate_until(lambda: group.is_shared_by(b, c), b)
    group.judge()
    assert {pid_of(it) for it in group.writes("secrets")} == {a.pid, b.pid, c.pid}
    eventually(lambda: len(group.leases()) == 6 + 2, what="the dead replicas' Leases to go")


def test_leases_deleted_by_hand_are_waited_out_since_their_holder_may_not_know(new_group):
    group = new_group(4)
    blind, other = group.start(2)
    blind.cut_leases()
    for lease in group.leases():
        group.cluster.delete(f"{group.leases_path}/{lease['metadata']['name']}")
    group.rotate_until(lambda: group.is_shared_by(other), blind, other)
    blind.proxy.reset()
    group.await_shares(blind, other)
    group.judge()


def test_a_replica_whose_watch_hears_nothing_still_learns_of_pushes_and_lost_clusters(new_group):
    group = new_group(2)
    deaf, other = group.start(2)
    deaf.proxy.on(Hang(), resource="leases", is_watch=True, times=None)
    deaf.proxy.cut_watches()
    group.rotate(other)
    group.await_version()

    # It renews, but cannot see the Leases: it must not rely on the cluster still being its own.
    deaf.proxy.on(Hang(), resource="leases", method="GET", times=None)
    (name,) = group.share_of(deaf)
    eventually(lambda: "nothing is written" in deaf.problems())
    group.rotate(deaf, other)
    group.await_version(*group.share_of(other))
    assert group.version_on(name) == str(group.version - 1)
    group.await_shares(other)
    group.judge()


def test_while_the_leases_are_down_nothing_is_written_and_afterwards_nothing_moves(new_group):
    duration = 1.5 * SHORT
    group = new_group(3, lease_duration=duration)
    replicas = group.start()
    before, outlasted = group.holders(), time.monotonic() + duration + 1
    for replica in replicas:
        replica.cut_leases()
    eventually(lambda: all("nothing is written" in it.problems() for it in replicas))
    group.rotate(*replicas)
    time.sleep(max(1, outlasted - time.monotonic()))
    assert {group.version_on(name) for name in group.namespaces} == {"1"}
    assert [it.get(path)[0] for it in replicas for path in ("/healthz", "/readyz")] == [200] * 6

    for replica in replicas:
        replica.proxy.reset()
    group.judge()
    assert group.holders() == before
    assert [len(it.logs("joined the replicas")) for it in replicas] == [1, 1, 1]
    eventually(lambda: not any(it.problems() for it in replicas))
