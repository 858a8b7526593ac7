"""Replicas whose views of git differ."""

import shutil
import time
from contextlib import closing

from reconciler.config.source import SourceSettings
from reconciler.source.repository import GitSource
from sandbox.process import eventually
from tests.support.git_servers import GitRepo, HttpsGit


def test_a_replica_cut_off_from_git_undoes_no_rotation_and_holds_no_cluster_back(new_group):
    group = new_group(6, lease_duration=None)
    stale, leaver, other = group.start()
    stale.cut_git()
    group.rotate(leaver)
    group.await_version()
    assert group.is_shared_by(leaver, other)

    leaver.process.stop()
    group.await_shares(other)
    stale.restore_git()
    group.await_shares(stale, other)
    group.deface()
    group.judge()


def test_one_that_takes_over_writes_nothing_until_it_has_fetched(new_group):
    group = new_group(2, lease_duration=None)
    heir, leaver = group.start(2)
    (own,), (inherited,) = group.share_of(heir), group.share_of(leaver)
    heir.freeze()  # So that it does not yet know that it is behind, or cut off.
    heir.cut_git()
    group.rotate(leaver)
    group.await_version(inherited)
    leaver.process.stop()
    heir.thaw()

    eventually(heir.problems)
    group.deface()
    eventually(lambda: group.is_repaired(own))
    eventually(lambda: heir.status().cluster(inherited)["state"] == "pending")
    assert (group.version_on(own), group.version_on(inherited)) == ("1", "2")
    assert not group.is_repaired(inherited)
    heir.restore_git()
    group.judge()


def test_an_outage_of_git_for_all_moves_nothing_and_drift_is_still_repaired(new_group):
    group = new_group(4, lease_duration=None)
    replicas = group.start(2)
    for replica in replicas:
        replica.settle()
    before = group.holders()
    for replica in replicas:
        replica.cut_git()
    assert replicas[0].hook() == 202
    eventually(lambda: all(it.problems() for it in replicas))
    group.deface()
    group.judge()
    assert group.holders() == before


def test_a_reload_neither_moves_the_leases_nor_keeps_clusters_without_a_source(new_group):
    group = new_group(2, lease_duration=None)
    changed, other = group.start(2)
    changed.configure(clusters=group.project.settings["clusters"])  # Not through its proxy.
    eventually(lambda: "a new address needs a restart" in changed.problems())
    changed.configure(source={"url": str(group.project.folder / "nowhere")})
    group.await_shares(other)


def test_a_replica_whose_mirror_lags_takes_nothing_back_and_a_force_push_is_followed(new_group):
    group = new_group(1, lease_duration=None)
    project, mirror = group.project, group.project.folder / "mirror"
    project.git("clone", "--quiet", "--mirror", "--no-local", str(project.repo), str(mirror))
    first, second = project.commit(), group.rotate()
    (leaver,) = group.start(1)
    leaver.process.stop()

    group.repo = mirror
    (heir,) = group.launch()
    eventually(lambda: second[:12] in heir.problems() or group.version_on("c0") == "1")
    assert group.version_on("c0") == "2"
    group.deface()
    project.git("-C", str(mirror), "fetch", "--quiet")
    assert heir.hook() == 202
    group.judge()

    heir.process.stop()
    project.git("-C", str(mirror), "update-ref", "refs/heads/main", first)
    group.launch()
    eventually(lambda: group.version_on("c0") == "1")


def test_a_restart_with_another_repo_does_not_wait_for_a_commit_of_the_old_one(
    new_group, monkeypatch
):
    group = new_group(1, lease_duration=None)
    project = group.project
    (leaver,) = group.start(1)
    leaver.process.stop()

    monkeypatch.setenv("GIT_COMMITTER_DATE", f"{int(time.time()) + 5} +0000")  # Never a tie.
    shutil.rmtree(project.repo / ".git")
    project.git("init", "--quiet", "--template=", "--initial-branch=main")
    group.rotate()
    group.launch()
    group.await_version()


def test_a_host_has_a_commit_that_a_force_push_removed_but_none_that_it_never_got(tmp_path):
    repo = GitRepo(tmp_path / "repo")
    older, kept, removed = (repo.commit({"file": text}) for text in "abc")
    repo.git("reset", "--hard", kept)
    with closing(HttpsGit(tmp_path)) as host:
        host.token = None
        settings = {"url": f"{host.url}/repo", "auth": {"ca_file": str(host.ca_file)}}
        with GitSource(SourceSettings.model_validate(settings)) as source:
            assert source.fetch().revision == kept
            assert list(map(source.has_commit, [older, removed, "1" * 40])) == [True, True, False]
