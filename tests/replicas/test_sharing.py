"""Replicas come and go in good order, or are killed, under the default `lease_duration`."""

import threading
from datetime import UTC, datetime

from reconciler.daemon.sharding.coordinator import quota
from sandbox.process import eventually
from sandbox.proxy import Forward, LoseReply
from tests.replicas.group import SHORT, pid_of


def seconds_to_takeover(group, names, since, gone):
    """By the audit log: until another replica had written to the last of these clusters."""
    firsts = [
        next(
            it for it in group.secret_writes(name) if it.received > since and pid_of(it) != gone.pid
        )
        for name in names
    ]
    return (max(it.answered for it in firsts) - since).total_seconds()


def moved(before, after):
    return sorted(name for name in before if before[name] != after[name])


def test_a_killed_replicas_clusters_are_written_by_another_within_twenty_seconds(new_group):
    group = new_group(6, lease_duration=None)
    victim, *others = group.start()
    before, share, killed_at = group.holders(), group.share_of(victim), datetime.now(UTC)
    victim.process.kill()
    group.rotate(others[0])
    group.judge()
    assert 8 < seconds_to_takeover(group, share, killed_at, victim) < 20
    assert moved(before, group.holders()) == share


def test_only_its_own_share_moves_when_a_replica_joins_and_at_once_when_it_is_stopped(new_group):
    group = new_group(7, lease_duration="60s")
    first, second = group.start(2)
    before = group.holders()
    (third,) = group.start(1)
    assert moved(before, group.holders()) == group.share_of(third)
    assert len(group.share_of(third)) == 2

    eventually(lambda: len(third.logs("reconciled")) == 2)
    before, share, stopped_at = group.holders(), group.share_of(first), datetime.now(UTC)
    assert first.process.stop().exit_code == 0
    group.rotate(second)
    group.await_shares(second, third)
    group.judge()
    assert moved(before, group.holders()) == share
    assert seconds_to_takeover(group, share, stopped_at, first) < 15  # Far from the Lease's end.


def test_shares_are_even_and_no_cluster_moves_between_replicas_that_stay():
    for clusters in range(40):
        for count in range(2, 9):
            shares = [quota(rank, count, clusters) for rank in range(count)]
            assert sum(shares) == clusters
            assert max(shares) - min(shares) <= 1
            for leaver in range(count):
                stayers = shares[:leaver] + shares[leaver + 1 :]
                assert all(quota(i, count - 1, clusters) >= it for i, it in enumerate(stayers))


def test_lost_replies_leave_no_cluster_unserved_and_no_phantom_replica(new_group):
    group = new_group(4, lease_duration="60s")

    def lose_replies(proxy):
        proxy.on(LoseReply(), resource="leases", method="POST", times=3)
        proxy.on(LoseReply(), resource="leases", method="PATCH", times=3)

    replicas = group.launch(2, prepare=lose_replies)
    group.await_shares(*replicas)
    group.judge()
    assert len(group.leases()) == 4 + 2


def test_a_stopping_replica_frees_all_but_the_cluster_where_its_write_may_yet_land(new_group):
    group = new_group(4, lease_duration=f"{2 * SHORT}s")
    leaver, stayer = group.start(2)
    busy, idle = group.share_of(leaver)
    arrived, let_go = threading.Event(), threading.Event()
    group.callback(let_go.set)
    late = Forward(before=lambda: (arrived.set(), let_go.wait(120)))
    path = f"/api/v1/namespaces/{group.namespaces[busy]}/secrets/db"
    leaver.proxy.on(late, method="PATCH", path=path)
    group.rotate(leaver)
    assert arrived.wait(60)
    assert leaver.process.stop().exit_code == 0

    group.rotate(stayer)
    group.await_version()
    began = {
        name: next(it.received for it in reversed(group.secret_writes(name)))
        for name in (busy, idle)
    }
    assert (began[busy] - began[idle]).total_seconds() > SHORT

    # However late it comes, a write cannot replace a newer one.
    (request,) = [it for it in leaver.proxy.requests if it.path == path and it.status is None]
    let_go.set()
    assert eventually(lambda: request.status) == 409
    group.judge()
