"""The steps of docs/reference/migrating.md, in order, through the real command."""

import pytest
import yaml

from sandbox.client import decode
from tests.migrating.predecessors import APP, Argo, ArgoByLabel, Flux
from tests.support.daemon import Daemon, configure_daemon
from tests.support.project import eventually

SECRETS = "secrets/prod"
DB = {"user": "app", "password": 'with "quotes"\nand ü', "legacy": "old"}
WORKLOAD = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}
TAKE_OVER = ("--allow", "other-owner")


def write_yaml(project, path, document):
    project.write_plain(path, yaml.safe_dump(document))


def write_db(project, folder, data, **fields):
    project.write(f"{folder}/db.enc.yaml", project.secret("db", data, namespace=None, **fields))


def kustomization(project, folder, **fields):
    common = {"namespace": project.namespace, "labels": [{"pairs": {"env": "prod"}}]}
    write_yaml(project, f"{folder}/kustomization.yaml", common | fields)


def lay_out_secrets(project, old, folder, hashed=False):
    """Writes the files as that tool's users do, and returns the kustomization's fields."""
    write_db(project, folder, DB)
    if isinstance(old, Flux):
        path = f"{folder}/api.enc.env"
        text = project.encrypt(path, "TOKEN=t0ken\nURL=a=b\n", "--encrypted-regex", ".*")
        project.write_plain(path, text)
        options = {"disableNameSuffixHash": not hashed}
        generator = {"name": "api", "envs": ["api.enc.env"], "options": options}
        return {"resources": ["db.enc.yaml"], "secretGenerator": [generator]}
    project.write(f"{folder}/api.enc.yaml", project.secret("api", {"TOKEN": b"\x00\xff"}))
    annotations = {"config.kubernetes.io/function": "exec:\n  path: ksops\n"}
    generator = {
        "apiVersion": "viaduct.ai/v1",
        "kind": "ksops",
        "metadata": {"name": "secrets", "annotations": annotations},
        "files": ["db.enc.yaml", "api.enc.yaml"],
    }
    write_yaml(project, f"{folder}/generator.yaml", generator)
    return {"resources": [], "generators": ["generator.yaml"]}


def start_with(project, old, hashed=False):
    fields = lay_out_secrets(project, old, APP, hashed)
    fields["resources"].append("settings.yaml")
    write_yaml(project, f"{APP}/settings.yaml", WORKLOAD)
    kustomization(project, APP, **fields)
    project.configure(layers=[{"path": APP}])
    return fields, old.sync()


def guard(project, old, fields):
    metadata = {"name": "any", "annotations": dict([old.guard])}
    patch = yaml.safe_dump({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})
    kustomization(project, APP, **fields, patches=[{"target": {"kind": "Secret"}, "patch": patch}])
    old.sync()


def split(project, old, fields):
    (project.repo / SECRETS).mkdir(parents=True)
    for file in list((project.repo / APP).iterdir()):
        if file.name not in {"kustomization.yaml", "settings.yaml"}:
            file.rename(project.repo / SECRETS / file.name)
    kustomization(project, SECRETS, **fields | {"resources": fields["resources"][:-1]})
    kustomization(project, APP, resources=["settings.yaml"])
    project.configure(layers=[{"path": SECRETS}])
    assert old.build() == {}


def values(manifest):
    return decode(manifest) | manifest.get("stringData", {})


@pytest.mark.parametrize("tool", [Argo, ArgoByLabel, Flux])
def test_the_secrets_change_hands_without_a_deletion_or_a_change_of_data(project, cluster, tool):
    old, namespace = tool(project), project.namespace
    fields, built = start_with(project, old)
    expected = {name: values(it) for name, it in built.items()}
    assert (expected.keys(), expected["db"]) == ({"db", "api"}, DB)
    uids = {name: it["metadata"]["uid"] for name, it in cluster.secrets(namespace).items()}

    with cluster.watch(namespace) as watcher:
        # 1. Compare. Even an apply leaves the other tool's Secrets alone.
        for change in project.apply().cluster()["secrets"]:
            assert change["hold"] == "other-owner"
            assert old.title in change["reason"]
        comparison = project.preview(*TAKE_OVER)
        assert comparison.actions() == dict.fromkeys(expected, "update")
        assert not any(any(it["keys"].values()) for it in comparison.cluster()["secrets"])
        assert watcher.events == []

        guard(project, old, fields)  # 2.
        split(project, old, fields)  # 3.
        assert project.apply(*TAKE_OVER).exit_code == 0  # 4.
        assert project.preview("--exit-code").exit_code == 0

        owned = f"secret-reconciler/owner={project.owner}"
        old.tool("kubectl", "annotate", "secrets", "-A", "-l", owned, f"{old.guard[0]}-")  # 5.
        configure_daemon(project, prune={"secrets": "delete"})
        daemon = Daemon(project, "--apply")
        assert daemon.settle().actions() == dict.fromkeys(expected, "unchanged")

    assert len(watcher.events) >= 3 * len(expected)
    for event in watcher.events:
        metadata = event.secret["metadata"]
        assert (event.type, event.data) == ("MODIFIED", expected[event.name])
        assert metadata["uid"] == uids[event.name]
        # The old tool prunes what has its mark and lacks the guard.
        marks = metadata["labels"] | metadata["annotations"]
        assert old.mark not in marks or old.guard in marks.items()
    for secret in cluster.secrets(namespace).values():
        assert secret["metadata"]["labels"].keys() == {"env", "secret-reconciler/owner"}
        assert [it.split("/")[0] for it in secret["metadata"]["annotations"]] == [
            "secret-reconciler"
        ]

    kept = {key: DB[key] for key in ("user", "password")}
    write_db(project, SECRETS, kept)
    daemon.push()
    eventually(lambda: cluster.data(namespace, "db") == kept, what="the dropped key to leave")


def test_a_key_that_the_old_tool_left_behind_is_shown_and_can_be_removed(project, cluster):
    old = Argo(project)
    start_with(project, old)
    kept = {"user": DB["user"], "password": DB["password"]}
    write_db(project, APP, kept)
    old.sync()
    assert cluster.data(project.namespace, "db") == DB  # Dropped from stringData, and still live.

    change = project.apply(*TAKE_OVER).change("db")
    assert change["keys"]["foreign"] == ["legacy"]
    assert change["writers"] == [{"key": "legacy", "manager": "argocd-controller"}]
    assert cluster.data(project.namespace, "db") == DB
    write_db(project, APP, kept, annotations={"secret-reconciler/prune-keys": "unknown"})
    project.apply()
    assert cluster.data(project.namespace, "db") == kept


def test_a_hashed_secret_gets_its_plain_name_before_the_workloads_need_it(project, cluster):
    old, namespace = Flux(project), project.namespace
    fields, built = start_with(project, old, hashed=True)
    (hashed,) = built.keys() - {"db"}
    project.configure(kustomize={"name_hash": False}, prune={"secrets": "delete"})
    assert project.apply().actions() == {"api": "create", "db": "held"}
    with cluster.watch(namespace) as watcher:
        guard(project, old, fields)
        split(project, old, fields)
        assert project.apply(*TAKE_OVER).exit_code == 0
    assert {event.type for event in watcher.events} == {"MODIFIED"}
    assert (
        cluster.data(namespace, "api") == cluster.data(namespace, hashed) == values(built[hashed])
    )


def test_without_moving_files_the_workloads_keep_their_prefixed_and_hashed_names(project, cluster):
    old = Flux(project)
    fields = lay_out_secrets(project, old, APP, hashed=True)
    container = {"envFrom": [{"secretRef": {"name": name}} for name in ("db", "api")]}
    pod = WORKLOAD | {"kind": "Pod", "spec": {"containers": [container]}}
    write_yaml(project, f"{APP}/pod.yaml", pod)
    fields["resources"].append("pod.yaml")
    kustomization(project, APP, **fields, namePrefix="prod-")
    project.configure(layers=[{"path": APP}], kustomize={"name_hash": True})
    pods = old.build("Pod")

    def wrap(*annotations):
        metadata = {"name": "any", "annotations": dict(annotations)}
        patch = yaml.safe_dump({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})
        patches = [{"target": {"kind": "Secret"}, "patch": patch}]
        write_yaml(
            project,
            f"{old.path}/kustomization.yaml",
            {"resources": ["../prod"], "patches": patches},
        )

    old.path = f"{APP}-workloads"
    wrap(old.guard)
    built = old.sync()
    wrap(old.guard, ("config.kubernetes.io/local-config", "true"))
    assert (old.build(), old.build("Pod")) == ({}, pods)
    assert project.apply(*TAKE_OVER).actions() == dict.fromkeys(built, "update")
    for name, secret in built.items():
        assert name.startswith("prod-")
        assert name in str(pods)
        assert cluster.data(project.namespace, name) == values(secret)
