import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

from sandbox.process import Child, eventually
from sandbox.story import EXAMPLE

ROOT = EXAMPLE.parent.parent


@contextmanager
def demo_in(folder):
    # The whole environment of a user who has only Python and git: no tool of the test set.
    env = {name: os.environ[name] for name in ("HOME", "SECRET_RECONCILER_TOOLS")}
    folders = [it for it in os.get_exec_path() if not Path(it, "kube-apiserver").exists()]
    env |= {"PATH": os.pathsep.join(folders), "PYTHONPATH": str(ROOT)}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with Child([sys.executable, "-m", "sandbox.demo"], cwd=folder, env=env, **options) as demo:
        yield demo


def test_the_demo_plays_to_its_end_prints_no_secret_and_leaves_nothing(tmp_path):
    with demo_in(tmp_path) as demo:
        printed, _ = demo.communicate(timeout=170)
    assert demo.returncode == 0, printed
    assert "cluster1: shop/wildcard-tls has the expected tls.crt, tls.key" in printed
    assert "it is the same object, without Flux's labels" in printed
    assert "reverted at commit" in printed
    assert "cluster2: app/orders was never written" in printed
    assert "All checks passed" in printed
    assert "example-cluster1" not in printed
    assert list(tmp_path.iterdir()) == []


def test_ctrl_c_stops_the_servers_and_leaves_nothing(tmp_path):
    with demo_in(tmp_path) as demo:
        started = psutil.Process(demo.pid).children
        eventually(lambda: [it.name() for it in started()].count("kube-apiserver") == 2)
        servers = started()
        demo.send_signal(signal.SIGINT)
        printed, _ = demo.communicate(timeout=60)
    assert demo.returncode == 130
    assert "Traceback" not in printed
    eventually(lambda: not any(server.is_running() for server in servers))
    assert list(tmp_path.iterdir()) == []
