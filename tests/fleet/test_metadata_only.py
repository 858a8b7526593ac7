"""Our labels and annotations on a Secret whose data is someone else's."""

from sandbox.client import secret_manifest, secret_path
from tests.fleet.helpers import OWNER_LABEL, await_action, define, metadata, start_daemon
from tests.support.project import eventually

DATA = {"tls.crt": "c", "tls.key": "k"}
OURS = {"labels": {"team": "web"}, "annotations": {"example.com/contact": "web"}}
THEIRS = {"theirs": "yes"}


def issue(cluster, namespace, data):
    """Without force, so that it fails if we own any of its fields."""
    body = secret_manifest(namespace, "tls", data, labels=THEIRS, annotations=THEIRS)
    cluster.apply(secret_path(namespace, "tls"), body, "issuer", force=False)


def test_it_never_creates_the_secret(project, cluster):
    define(project, "tls", fields=OURS, metadata_only="true")
    assert project.apply().actions() == {"tls": "waiting"}
    assert cluster.secrets(project.namespace) == {}


def test_dropping_the_definition_removes_only_our_metadata(project, cluster):
    namespace = project.namespace
    issue(cluster, namespace, DATA)
    project.configure(prune={"keys": "unknown", "secrets": "delete"})
    define(project, "tls", fields=OURS, metadata_only="true")
    project.apply()
    assert metadata(cluster, namespace, "tls")["labels"].keys() == {"team", "theirs", OWNER_LABEL}
    project.remove("tls.yaml")
    assert project.apply().exit_code == 0
    left = metadata(cluster, namespace, "tls")
    assert left["labels"] == left["annotations"] == THEIRS
    assert "secret-reconciler" not in [it["manager"] for it in left["managedFields"]]
    assert cluster.data(namespace, "tls") == DATA


def test_switching_to_and_from_it_keeps_the_data(project, cluster):
    namespace = project.namespace
    project.configure(prune={"keys": "unknown", "secrets": "delete"})
    with cluster.watch(namespace) as watcher:
        for full in (True, False, True, False):
            mode = "false" if full else "true"
            define(project, "tls", DATA if full else None, fields=OURS, metadata_only=mode)
            assert project.apply().exit_code == 0
        project.remove("tls.yaml")
        project.apply()
    assert watcher.history("tls")
    assert all(data == DATA for data in watcher.history("tls"))


def test_the_daemon_notices_the_secret_and_does_not_fight_its_writer(project, cluster, proxy):
    namespace = project.namespace
    project.use(one=proxy)
    define(project, "tls", fields=OURS, metadata_only="true")
    daemon = start_daemon(project, prune={"keys": "unknown"})
    await_action(daemon, "tls", "waiting")
    # Retries would find it too, so see that it is watched for.
    eventually(
        lambda: any(
            it.is_watch and it.query.get("fieldSelector") == "metadata.name=tls"
            for it in proxy.requests
        )
    )
    issue(cluster, namespace, DATA)
    eventually(lambda: "team" in metadata(cluster, namespace, "tls")["labels"])

    seen = len(proxy.requests)
    versions = [{"tls.crt": f"c{number}", f"extra-{number}": "e"} for number in range(20)]
    with cluster.watch(namespace) as watcher:
        for data in versions:
            issue(cluster, namespace, data)
        define(project, "marker")
        daemon.push()
        assert daemon.settle().change("tls")["action"] == "unchanged"
    assert watcher.history("tls") == versions
    assert not [it for it in proxy.requests[seen:] if it.is_write and it.name == "tls"]

    cluster.delete_secret(namespace, "tls")
    await_action(daemon, "tls", "waiting")
    issue(cluster, namespace, DATA)
    eventually(lambda: "team" in metadata(cluster, namespace, "tls")["labels"])
