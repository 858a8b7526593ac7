"""The operator's files change under a running daemon."""

import subprocess
from contextlib import contextmanager

import pytest
import yaml
from pyrage import x25519

from reconciler.config.load import find_config
from reconciler.daemon.watchers.config import Reloader
from sandbox.client import unique
from sandbox.process import Port, eventually
from sandbox.servers import write_kubeconfig
from tests.daemon.scenario import Gate, swap_in
from tests.support.daemon import WEBHOOK_SECRET


def test_a_bad_config_keeps_the_old_one_and_says_so(scenario, project):
    daemon = scenario.start()
    project.configure(prune={"secrest": "delete"})
    scenario.await_problem("the old one stays in force")
    assert "secrest" in scenario.problems()
    assert daemon.metric("config_valid") == 0
    scenario.push("two")
    scenario.await_password("two")

    with Port() as taken:
        taken.listen()
        project.configure(prune=None, server={"listen": taken.address})
        scenario.await_problem("cannot listen")
        token = project.folder / "token"
        project.configure(server={"token_file": token})
        scenario.await_problem("server.token_file")
    token.write_text("sesame")  # No watched file changes with this.
    scenario.await_log("config reloaded")
    assert daemon.url().endswith(taken.address)
    assert daemon.get("/status")[0] == 401
    eventually(lambda: daemon.metric("config_valid") == 1)


def test_clusters_are_added_paused_and_removed(scenario, project, cluster2):
    project.configure(prune={"secrets": "delete"})
    daemon, one = scenario.start(), project.cluster_entry("one")
    two = project.cluster_entry("two", cluster2)
    project.configure(clusters=[one, two])
    scenario.await_password("one", on=cluster2)

    project.configure(clusters=[one, two | {"paused": True}])
    scenario.await_state("paused", "two")
    scenario.push("two")
    daemon.settle("one")
    assert scenario.password(on=cluster2) == "one"

    project.configure(clusters=[two])
    scenario.await_password("two", on=cluster2)
    scenario.edit("left alone")
    scenario.push("three")
    assert [it["name"] for it in daemon.settle().report["clusters"]] == ["two"]
    assert scenario.password() == "left alone"
    assert 'cluster="one"' not in daemon.get("/metrics")[1]


def test_a_corrected_config_or_commit_stops_the_deletion_under_way(scenario, project, proxy):
    project.use(one=proxy)
    project.configure(prune={"secrets": "delete"})
    scenario.define("kept", "kept")
    daemon, good = scenario.start(), project.commit()
    uid = scenario.cluster.secret(scenario.namespace, "kept")["metadata"]["uid"]

    @contextmanager
    def during_dry_run_after(mistake):
        gate = Gate(proxy, "DELETE")
        mistake()
        with gate:
            yield
        scenario.push(unique("next"))
        daemon.settle()
        assert scenario.cluster.secret(scenario.namespace, "kept")["metadata"]["uid"] == uid

    with during_dry_run_after(lambda: (project.remove("kept.yaml"), daemon.push())):
        project.git("checkout", good, "--", "kept.yaml")
        scenario.await_log("fetched", revision=daemon.push())
    project.configure(prune={"secrets": "orphan"})
    scenario.await_log("config reloaded")
    project.remove("kept.yaml")
    scenario.push(unique("next"))
    daemon.settle()
    with during_dry_run_after(lambda: project.configure(prune={"secrets": "delete"})):
        project.configure(prune={"secrets": "orphan"})
        scenario.await_log("config reloaded", 3)


def test_the_age_key_is_rotated_without_a_restart(scenario, project, monkeypatch):
    """The recipe in docs/reference/operating.md, then the loss of the only key."""
    daemon, old = scenario.start(), project.age_key.read_text()
    before = scenario.cluster.secret(scenario.namespace, "db")
    subprocess.run("age-keygen >> age.key", shell=True, cwd=project.folder, check=True)
    new = x25519.Identity.from_str(project.age_key.read_text().split()[-1])
    scenario.await_log("keys reloaded")

    rules = project.read(".sops.yaml").replace(project.recipient, str(new.to_public()))
    project.write_plain(".sops.yaml", rules)
    monkeypatch.setenv("SOPS_AGE_KEY_FILE", str(project.age_key))
    for command in (("updatekeys", "--yes"), ("rotate", "--in-place")):
        subprocess.run(["sops", *command, "db.yaml"], cwd=project.repo, check=True, timeout=60)
    wait = ("status", "--url", daemon.url(), "--wait", daemon.push())
    assert project.run(*wait).exit_code == 0
    swap_in(project.age_key, f"{new}\n")
    scenario.await_log("keys reloaded", 2)
    assert scenario.cluster.secret(scenario.namespace, "db") == before
    scenario.edit()
    scenario.await_password("one")

    swap_in(project.age_key, old)
    scenario.await_change(hold="unreadable")
    scenario.edit("while held")
    swap_in(project.age_key, f"{new}\n")
    scenario.await_password("one")


def project_volume(folder, files):
    """Updates a folder as the kubelet updates a ConfigMap's or Secret's volume."""
    data, version = folder / "..data", folder / unique("..version")
    version.mkdir(parents=True)
    for name, content in files.items():
        (version / name).write_text(content)
    old = data.resolve() if data.exists() else None
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").replace(data)
    for name in files:
        if old:
            (old / name).unlink()
        else:
            (folder / name).symlink_to(f"..data/{name}")
    if old:
        old.rmdir()


def test_each_symlink_swap_of_a_volume_is_noticed(scenario, project):
    volume, key = project.folder / "volume", project.age_key.read_text()
    project.configure(keys={"age_files": ["age.key"]}, webhook={"secret_file": "hook.secret"})

    def swap(key, secret, **fields):
        config = yaml.safe_dump(project.settings | fields)
        project_volume(volume, {"config.yaml": config, "age.key": key, "hook.secret": secret})

    swap("", WEBHOOK_SECRET.decode())
    daemon = scenario.start("--config", volume / "config.yaml")
    scenario.await_change(hold="unreadable")
    for number in (1, 2):
        swap(key, f"secret {number}", expiry_warning=f"{number}d")
        scenario.await_log("config reloaded", number)
        assert daemon.hook(f"secret {number}".encode()) == 202
        assert daemon.hook() == 401
        scenario.await_password("one")


@pytest.mark.parametrize("clusters", ["clusters: [{name: one}]", ""])
def test_credentials_are_followed_but_not_a_switch_of_context(tmp_path, monkeypatch, clusters):
    def use(*contexts, token):
        entries = {it: ({"server": f"https://{it}.invalid"}, {"token": token}) for it in contexts}
        write_kubeconfig(tmp_path / "draft", entries).replace(tmp_path / "kubeconfig")

    def access():
        reloader.refresh(lambda _: lambda: None)
        return reloader.loaded.listed[0].access

    use("dev", "prod", token="old")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    (config := tmp_path / "config.yaml").write_text(f"source: {{url: repo}}\n{clusters}")
    reloader = Reloader(lambda: find_config(config), lambda: None)
    try:
        assert access().server == "https://dev.invalid:443"
        use("prod", "dev", token="new")
        eventually(lambda: access().authorization == "Bearer new")
        assert access().server == "https://dev.invalid:443"
        use("prod", token="new")
        eventually(lambda: access() is None)
        assert "has no context dev" in reloader.loaded.listed[0].reason
    finally:
        reloader.stop()
