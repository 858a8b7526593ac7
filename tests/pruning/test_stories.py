"""A restore and a move that go wrong with the usual tools, from end to end, with real sops."""

from contextlib import contextmanager

import pytest

from sandbox.client import decode, encode
from sandbox.process import eventually
from sandbox.proxy import Answer
from tests.pruning.scenario import Scenario, owned_by, reference_to

PASSWORD = "correct-horse-battery"
MESSAGE = "the CA stays until the audit is over"
MOVED = ("alpha", "ca", "omega", "mgmt-kubeconfig")


@pytest.mark.parametrize("managed_fields", [True, False], ids=["managedFields", "none"])
def test_after_a_restore_one_pass_repairs_owners_and_nothing_is_left_behind(
    new_project, gc_cluster, managed_fields
):
    project = new_project(gc_cluster)
    namespace = project.namespace
    project.configure(prune={"secrets": "delete"})
    clusters = gc_cluster.install_crd("cluster.x-k8s.io", "Cluster", "v1beta1")
    owner = clusters.create(namespace, "prod")

    def define(**secrets):
        metadata = owned_by(owner, controller=True)
        manifests = (project.secret(name, it, metadata=metadata) for name, it in secrets.items())
        project.write("prod.yaml", *manifests)

    def references():
        secrets = gc_cluster.secrets(namespace).values()
        return [it["metadata"].get("ownerReferences") for it in secrets]

    define(ca={"crt": "c", "old": "o"}, etcd={"crt": "e"}, proxy={"crt": "p"})
    assert project.apply().exit_code == 0

    for name in ("ca", "etcd", "proxy"):
        gc_cluster.restore(namespace, name, managed_fields)
    clusters.delete(namespace, "prod")
    owner = clusters.create(namespace, "prod")
    assert references() == [None] * 3

    # Git has moved on since the backup, so the first pass must prune as well.
    define(ca={"crt": "c"}, etcd={"crt": "e"})
    result = project.apply()
    assert result.actions() == {"ca": "update", "etcd": "update", "proxy": "delete"}
    assert not result.change("ca")["adopted"]
    assert gc_cluster.data(namespace, "ca") == {"crt": "c"}
    assert references() == [[reference_to(owner, controller=True)]] * 2
    assert set(project.apply().actions().values()) == {"unchanged"}

    clusters.delete(namespace, "prod")
    eventually(lambda: references() == [], what="garbage collection")
    assert set(project.apply().actions().values()) == {"waiting"}
    assert references() == []
    owner = clusters.create(namespace, "prod")
    assert project.apply().actions() == {"ca": "create", "etcd": "create"}
    assert references() == [[reference_to(owner, controller=True)]] * 2


@contextmanager
def policy(cluster, namespace):
    with cluster.deny(namespace, "DELETE", message=MESSAGE, names=["ca"]):
        yield MESSAGE


@contextmanager
def denying_webhook(cluster, namespace):
    with cluster.webhook(namespace, "DELETE") as webhook:
        webhook.deny(MESSAGE, names=["ca"])
        yield MESSAGE


@contextmanager
def dead_webhook(cluster, namespace):
    with cluster.webhook(namespace, "DELETE") as webhook:
        webhook.down()
        yield "failed calling webhook"


@contextmanager
def echoing_webhook(cluster, namespace):
    with cluster.webhook(namespace, "DELETE") as webhook:
        webhook.echo()
        yield "refusing [redacted]"


@pytest.mark.parametrize("obstacle", [policy, denying_webhook, dead_webhook, echoing_webhook])
def test_a_move_that_meets_a_denial_deletes_nothing_and_a_rerun_finishes(
    project, cluster, cluster2, obstacle
):
    namespace = project.namespace
    project.use(bootstrap=cluster, mgmt=cluster2)
    project.configure(prune={"secrets": "delete"}, layers=[{"path": "{cluster}"}])
    for name in ("bootstrap", "mgmt"):
        project.write(f"{name}/own.yaml", project.secret(f"{name}-own", {"a": "b"}))
    contents = {name: {"password": PASSWORD} for name in MOVED}
    contents["mgmt-kubeconfig"] = {"value": cluster2.kubeconfig.read_text()}
    project.write("bootstrap/moved.yaml", *map(project.secret, contents, contents.values()))
    assert project.apply().exit_code == 0
    before = cluster.secrets(namespace)
    project.git("mv", "bootstrap/moved.yaml", "mgmt/moved.yaml")

    with obstacle(cluster, namespace) as message:
        for run in (project.preview, project.apply):
            mark = cluster.audit.mark()
            result = run()
            denied = result.change("ca", "bootstrap")
            assert (result.exit_code, denied["action"]) == (1, "failed")
            assert message in denied["reason"]
            assert result.change("mgmt-kubeconfig", "bootstrap")["hold"] == "still-needed"
            if obstacle in (policy, denying_webhook):
                assert result.change("alpha", "bootstrap")["hold"] == "incomplete"
            assert PASSWORD not in result.output
            assert encode({"": PASSWORD})[""] not in result.output
            assert cluster.secrets(namespace) == before
            deletes = [it for it in cluster.audit.since(mark) if it.verb == "delete"]
            assert sorted(it.name for it in deletes) == ["alpha", "ca", "omega"]
            assert all(it.dry_run for it in deletes)

    arrived = cluster2.secrets(namespace)
    assert {name: decode(arrived[name]) for name in MOVED} == contents
    project.apply()
    assert cluster.secrets(namespace).keys() == {"bootstrap-own", "mgmt-kubeconfig"}
    assert cluster2.secrets(namespace) == arrived


def test_a_delete_that_is_denied_only_in_earnest_stops_the_rest_and_is_not_retried(
    project, cluster
):
    scenario = Scenario(project)
    scenario.abandon("a", "b", "c")
    with cluster.webhook(scenario.namespace, "DELETE") as webhook:
        webhook.judge(lambda it: MESSAGE if it["name"] == "b" and not it["dryRun"] else None)
        result = scenario.apply()
    assert [it["name"] for it in webhook.reviews if not it["dryRun"]] == ["a", "b"]
    assert result.change("c")["hold"] == "incomplete"
    assert scenario.names() == {"b", "c"}


def test_a_denial_with_the_code_401_is_not_retried_and_is_no_outage(project, proxy):
    scenario = Scenario(project)
    project.use(one=proxy)
    said = {"kind": "Status", "message": f'admission webhook "w" denied the request: {MESSAGE}'}
    for name in "abc":
        scenario.define(name)
        proxy.on(Answer(401, body=said), method="PATCH", name=name, times=None)
    scenario.drop("anchor")
    result = scenario.apply()
    assert (result.cluster()["state"], set(result.actions().values())) == ("ok", {"failed"})
    assert sum(it.is_write for it in proxy.requests) == 3
