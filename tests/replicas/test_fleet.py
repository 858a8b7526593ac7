"""To those outside, and to rules that span clusters, the replicas are one daemon."""

import base64
import json
import random
import zlib

from reconciler.daemon.sharding.shared_status import pack, unpack
from reconciler.model import limits
from reconciler.model.errors import Problem
from reconciler.model.report import ClusterReport, ClusterState
from sandbox.process import eventually
from sandbox.proxy import FaultProxy


def noise(seed, length):
    return base64.urlsafe_b64encode(random.Random(seed).randbytes(length)).decode()[:length]


def test_any_replica_is_ready_wakes_all_and_shows_the_fleet_with_no_value_in_a_lease(new_group):
    group = new_group(2, lease_duration=None)
    replicas = group.start()  # One of them has no cluster.

    def fetches():
        return [it.metric("fetches_total", result="success") for it in replicas]

    for replica in replicas:
        assert replica.get("/readyz")[0] == 200
        replica.settle()
        before = fetches()
        assert replica.hook() == 202
        eventually(lambda old=before: all(a > b for a, b in zip(fetches(), old, strict=True)))

    group.rotate(replicas[0])
    for replica in replicas:
        status = replica.settle("c0", "c1")
        assert [list(status.actions(name)) for name in ("c0", "c1")] == [["db"], ["db"]]
        measured = [it for it in group.namespaces if replica.metric("cluster_current", cluster=it)]
        assert measured == group.share_of(replica)

    reports = [
        zlib.decompress(base64.b64decode(it["metadata"]["annotations"]["secret-reconciler/status"]))
        for it in group.cluster_leases().values()
    ]
    text = json.dumps(group.leases()) + b"".join(reports).decode()
    assert '"db"' in text
    assert "canary" not in text
    assert base64.b64encode(b"canary").decode() not in text

    # Foreign keys are reported by name, and these names fill more than an annotation holds.
    keys = {f"k{noise(i, 240)}": "" for i in range(1300)}
    group.cluster.edit_secret(group.namespaces["c0"], "db", keys)
    for replica in replicas:
        if group.share_of(replica) == ["c0"]:
            eventually(lambda it=replica: it.status().change("db", "c0")["keys"]["foreign"])
        else:
            eventually(lambda it=replica: "its own replica shows all" in it.status().stdout)
            assert replica.status().cluster("c0")["revision"] == group.project.commit()
    group.judge()


def test_a_report_fits_a_lease_whatever_makes_it_large():
    problems = tuple(Problem("file", noise(i, 100_000)) for i in range(30))
    report = ClusterReport("c", ClusterState.OK, "abc", reason=noise(0, 400_000), problems=problems)
    packed = pack(report)
    assert len(packed) < limits.ANNOTATION_BYTES
    assert unpack(packed).revision == "abc"
    assert unpack(packed).problems
    assert unpack("edited by hand") is None


def test_a_move_and_a_copy_between_the_clusters_of_two_replicas(new_group, project, cluster):
    group = new_group(2, lease_duration=None)
    old, new = group.namespaces.values()
    project.configure(prune={"secrets": "delete"}, copy_sources=[f"c0/{old}/*"])
    for name in group.namespaces:
        project.write_plain(f"only/{name}/README.md", "Keeps the layer in being.")
    copy_from = {"secret-reconciler/copy-from": f"c0/{old}/db"}
    project.write_plain(
        "only/c1/copy.yaml",
        json.dumps(project.secret("copy", namespace=new, annotations=copy_from)),
    )
    project.write("only/c0/moving.yaml", project.secret("moving", {"k": "v"}, namespace=old))
    first, second = group.start(2)
    group.rotate(first)
    eventually(lambda: (cluster.data(new, "copy") or {}).get("version") == "2")

    with cluster.deny(new, "CREATE", names=["moving"]):
        project.remove("only/c0/moving.yaml")
        project.write("only/c1/moving.yaml", project.secret("moving", {"k": "v"}, namespace=new))
        second.push()
        for replica in (first, second):
            status = replica.settle()
            assert status.change("moving", "c0")["hold"] == "still-needed"
            assert status.change("moving", "c1")["action"] == "failed"
        assert cluster.data(old, "moving") == {"k": "v"}
    eventually(lambda: cluster.data(old, "moving") is None)
    assert cluster.data(new, "moving") == {"k": "v"}
    group.judge()


def test_two_targets_that_are_one_cluster_are_caught_also_if_it_was_away_at_the_start(
    new_group, project, cluster
):
    group = new_group(2, lease_duration=None)
    namespace = group.namespaces["c0"]
    doors = [group.enter_context(FaultProxy(cluster)) for _ in group.namespaces]
    duplicates = [
        {"name": name, "kubeconfig": str(door.kubeconfig), "namespaces": [namespace]}
        for name, door in zip(group.namespaces, doors, strict=True)
    ]
    project.configure(
        clusters=[project.settings["clusters"][0], *duplicates],
        layers=[{"path": "all", "namespace": namespace}],
    )

    def states(replicas):
        return {it["state"] for one in replicas for it in one.status().report["clusters"]}

    def start():
        replicas = group.launch(2)
        group.await_shares(*replicas)
        return replicas

    replicas = start()
    eventually(lambda: states(replicas) == {"paused"})
    assert all("c0 and c1 are one cluster" in it.problems() for it in replicas)
    assert cluster.secrets(namespace) == {}

    for replica in replicas:
        replica.process.stop()
    for door in doors:
        door.partition()
    replicas = start()
    eventually(lambda: states(replicas) == {"unreachable"})
    for door in doors:
        door.heal()
    eventually(lambda: states(replicas) == {"paused"})


def test_a_daemon_that_only_reports_takes_no_lease_and_looks_at_every_cluster(new_group):
    group = new_group(2)
    (onlooker,) = group.launch(args=())
    status = onlooker.settle("c0", "c1")
    assert [status.actions(name) for name in group.namespaces] == [{"db": "create"}] * 2
    assert [it for it in onlooker.proxy.requests if it.resource == "leases" or it.is_write] == []
    assert group.leases() == []
