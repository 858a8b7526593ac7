"""A thread that cannot be started, or that dies, is reported and started again."""

import pytest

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
