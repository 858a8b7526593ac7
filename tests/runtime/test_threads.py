"""A thread that cannot be started, or that dies, is reported and started again."""

import pytest
from pyrage import x25519

from reconciler import threads
from reconciler.daemon.loop import Loop
from sandbox.process import eventually
from tests.pruning.scenario import NEW, OLD

# While the file exists, threads whose names it lists are refused.
SITE = """
import pathlib, threading
start = threading.Thread.start
def refusing(self):
    path = pathlib.Path({path!r})
    if path.exists() and self.name in path.read_text().split(","):
        raise RuntimeError("can't start new thread")
    start(self)
threading.Thread.start = refusing
"""


@pytest.fixture
def refusal(project):
    """The file of names, and the environment in which it counts."""
    path = project.folder / "refused"
    (project.folder / "sitecustomize.py").write_text(SITE.format(path=str(path)))
    return path, {"PYTHONPATH": str(project.folder)}


@pytest.mark.parametrize("names", ["cluster one,http,send queue", "watch,request,files", "fetch"])
def test_a_thread_that_is_refused_is_reported_and_tried_again(scenario, refusal, names):
    path, env = refusal
    path.write_text(names)
    first = names.split(",")[0]
    daemon = scenario.start(env)
    eventually(lambda: f'thread "{first}"' in str(daemon.status().report["problems"]))
    code, body, _ = daemon.get("/healthz")
    assert (code, first in body) == (503, True)
    path.unlink()
    daemon.settle()
    eventually(lambda: daemon.get("/healthz")[0] == 200 and not daemon.status().report["problems"])
    scenario.await_passes(1)
    assert scenario.data("anchor") == OLD


def test_a_single_run_needs_no_thread_for_requests_and_reports_a_cluster_without_one(
    scenario, project, refusal
):
    path, env = refusal
    scenario.define("db", NEW)
    project.commit()
    path.write_text("cluster one")
    result = project.spawn("--once", "--apply", env=env).wait()
    assert (result.exit_code, "refused a new thread" in result.stdout) == (1, True), result
    path.write_text("request")
    assert project.spawn("--once", "--apply", env=env).wait().exit_code == 0
    assert scenario.contents() == {"db": NEW}


def test_a_loop_whose_thread_dies_goes_on():
    steps = []

    def step():
        steps.append(None)
        if len(steps) == 1:
            raise SystemExit

    loop = Loop("mortal", step)
    loop.start()
    assert "SystemExit" in eventually(lambda: threads.down().get("mortal"))
    threads.retry()
    eventually(lambda: len(steps) == 2)
    loop.stop()
    assert "mortal" not in threads.down()


def test_a_check_of_health_without_a_thread_says_so_and_is_tried_again(scenario, refusal):
    path, env = refusal
    path.write_text("health")
    daemon = scenario.start(env)
    daemon.settle()
    flags = ("--url", daemon.url(), "--wait", scenario.project.commit(), "--healthy")
    result = scenario.project.run("status", *flags)
    assert (result.exit_code, "refused a new thread" in result.output) == (1, True), result
    path.unlink()
    assert scenario.project.run("status", *flags).exit_code == 0


def test_an_auth_provider_without_a_thread_does_not_ask_for_a_new_login(scenario, monkeypatch):
    cluster, start = scenario.cluster, threads.try_start
    provider = {"name": "gcp", "config": {"access-token": cluster.token}}
    kubeconfig = cluster.kubeconfig_for({"auth-provider": provider})
    scenario.configure(clusters=[{"name": "one", "kubeconfig": kubeconfig}])
    monkeypatch.setattr(
        threads, "try_start", lambda name, task: name != "auth-provider" and start(name, task)
    )
    assert "refused a new thread" in scenario.apply().cluster()["reason"]


def test_the_search_for_a_key_needs_no_thread(scenario, project, refusal):
    path, env = refusal
    path.write_text("unwrap_0")
    project.write("db.yaml", project.secret("db", NEW))
    project.age_key.write_text(f"{x25519.Identity.generate()}\n")
    project.commit()
    result = project.spawn("--once", "--apply", env=env).wait()
    assert (result.exit_code, project.recipient in result.stdout) == (1, True), result
    assert (scenario.data("anchor"), scenario.data("db")) == (OLD, None)
