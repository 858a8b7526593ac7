"""Starting, stopping and being probed."""

import os
import signal
import threading
import time

import psutil
import pytest

from sandbox.process import Port, eventually
from sandbox.proxy import FaultProxy
from tests.daemon.scenario import Gate, script, swap_in, swap_in_fifo

GRACE_SECONDS = 5


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def stop_in_time(daemon, meanwhile=lambda: None, by=signal.SIGTERM):
    """The signal must end it with 0 and with all of its children."""
    children = psutil.Process(daemon.process.pid).children(recursive=True)
    began = time.monotonic()
    daemon.process.process.send_signal(by)
    meanwhile()
    assert daemon.process.wait().exit_code == 0
    assert time.monotonic() - began < GRACE_SECONDS
    assert daemon.logs()[-1]["message"] == "stopped"
    eventually(lambda: all(map(is_gone, children)), 60, "its children to end")


def test_sigterm_finishes_the_write_in_flight_and_begins_no_deletion(scenario, project, proxy):
    project.use(one=proxy)
    project.configure(prune={"secrets": "delete"})
    scenario.define("doomed", "old")
    daemon = scenario.start()
    gate = Gate(proxy, "PATCH")
    project.remove("old.yaml")
    scenario.push("two")
    with gate:
        stop_in_time(daemon, threading.Timer(1, gate.opened.set).start)
    assert (scenario.password(), scenario.password("old")) == ("two", "doomed")
    assert daemon.logs("written", action="update")
    assert not daemon.logs("failed")


def test_sigterm_outruns_all_that_hangs_and_leaves_nothing(
    scenario, project, proxy, git_host, cluster2
):
    folder, temporary = project.folder, project.folder / "temporary"
    temporary.mkdir()
    body = f"test -e {folder}/hang && touch {folder}/hung && sleep 600; cat {project.age_key}"
    env = {"SOPS_AGE_KEY_CMD": str(script(folder / "key", body)), "TMPDIR": str(temporary)}
    with FaultProxy(cluster2) as other:
        project.use(one=proxy, two=other)
        project.configure(keys=None)
        daemon = scenario.start(env=env)
        assert list(temporary.iterdir())
        proxy.partition(silent=True)
        (folder / "hang").touch()
        scenario.push("two")
        eventually((folder / "hung").exists)
        git_host.hanging = True
        daemon.hook()
        assert git_host.hung.wait(60)
        stop_in_time(daemon)
    assert list(temporary.iterdir()) == []


def test_a_closed_terminal_stops_it_in_good_order(scenario):
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
    try:
        daemon = scenario.launch()
    finally:
        signal.signal(signal.SIGHUP, before)
    stop_in_time(daemon, by=signal.SIGHUP)


def test_sigterm_is_heard_whichever_thread_the_kernel_gives_it_to(scenario):
    daemon = scenario.start()
    threads = psutil.Process(daemon.process.pid).threads()
    # Linux offers a signal first to the thread whose id was used.
    os.kill(next(it.id for it in threads if it.id != daemon.process.pid), signal.SIGTERM)
    assert daemon.process.wait(15).exit_code == 0


def test_healthz_names_a_wedged_loop_and_not_a_dead_cluster(scenario, project, cluster2):
    with FaultProxy(cluster2) as dead:
        project.use(one=scenario.cluster, dead=dead)
        dead.partition()
        daemon = scenario.launch("--apply")
        daemon.settle("one")
        scenario.await_state("unreachable", "dead")
        assert daemon.get("/healthz")[0] == 200
        swap_in_fifo(project.age_key)
        scenario.await_log("keys reloaded")
        project.configure(request_timeout="50ms")  # A step may take 60 times this.
        eventually(lambda: daemon.get("/healthz")[:2] == (503, "wedged: cluster one\n"))


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["--worktree", "repo"], "--worktree needs --once"),
        (["--allow", "immutable"], "`approve` annotation"),
        (["--exit-code"], "--exit-code needs --once"),
        (["--output", "json"], "--log-format"),
        (["--watch", "--apply"], "neither --apply nor --ref"),
        (["status", "--wait", "main"], "takes a commit id"),
        (["status", "--url", "localhost:1"], "must start with http"),
    ],
)
def test_bad_usage_exits_with_2(project, args, said):
    result = project.run(*args)
    assert (result.exit_code, said in result.stderr) == (2, True), result


def test_a_daemon_that_cannot_start_says_why_and_writes_nothing(scenario, project):
    def refusal(*args):
        result = project.spawn("--apply", *args).wait()
        assert result.exit_code == 2, result
        return result.stderr

    project.commit()
    assert "there is no cluster eno; try one" in refusal("--cluster", "eno")
    with Port() as taken:
        taken.listen()
        project.configure(webhook={"listen": taken.address})
        assert f"cannot listen on {taken.address}" in refusal()
    project.configure(source=None)
    assert "source.url: the daemon needs it" in refusal()
    assert scenario.password() is None


def test_watch_previews_each_save_and_writes_nothing(scenario, project):
    project.commit()
    watching = project.spawn("--watch")
    watching.wait_for("Watching")
    assert f"{scenario.namespace}/db" in watching.stdout
    scenario.define("uncommitted", "fresh")
    watching.wait_for(f"{scenario.namespace}/fresh")

    good = project.config.read_text()
    swap_in(project.config, good + "layres: []\n")
    watching.wait_for("layres")
    scenario.define("uncommitted", "meanwhile")
    eventually(lambda: watching.stderr.count("layres") > 1)
    assert "meanwhile" not in watching.stdout
    swap_in(project.config, good)
    watching.wait_for(f"{scenario.namespace}/meanwhile")
    assert watching.stop().exit_code == 0
    assert scenario.cluster.secrets(scenario.namespace) == {}
