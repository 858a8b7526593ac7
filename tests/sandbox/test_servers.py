"""Servers come back as they were, fail clearly, and never outlive their parent."""

import os
import socket
import subprocess
import sys
from contextlib import closing

import psutil
import pytest
import yaml
from urllib3.exceptions import HTTPError

from sandbox.process import Child, eventually
from sandbox.servers import ApiServer
from sandbox.story import EXAMPLE
from sandbox.tools import SandboxError

ROOT = EXAMPLE.parent.parent
HOLD_ETCD = """
import pathlib, signal, sys
from sandbox.servers import running_etcd
with running_etcd(pathlib.Path(sys.argv[1])) as etcd:
    print(etcd.url.rpartition(":")[2], flush=True)
    signal.pause()
"""


def test_a_restart_keeps_the_address_and_the_contents(private_cluster, cluster):
    server = private_cluster()
    server.create_secret("default", "kept", {"k": "v"})
    server.stop()
    with pytest.raises(HTTPError):
        server.get("/version")
    server.start()
    assert server.data("default", "kept") == {"k": "v"}
    assert cluster.secret("default", "kept") is None


def test_a_client_certificate_logs_in(cluster):
    kubeconfig = cluster.kubeconfig_for(cluster.certificate_user("ada"))
    whoami = ["kubectl", "--kubeconfig", kubeconfig, "auth", "whoami", "--output=yaml"]
    assert (
        yaml.safe_load(subprocess.check_output(whoami))["status"]["userInfo"]["username"] == "ada"
    )


def test_a_server_that_cannot_start_shows_its_log(etcd):
    with (
        closing(ApiServer(etcd, "broken", flags={"no-such-flag": 1})) as server,
        pytest.raises(SandboxError, match=r"(?s)kube-apiserver ended.*no-such-flag"),
    ):
        server.start()


def test_servers_end_when_their_parent_is_killed(tmp_path):
    command = [sys.executable, "-c", HOLD_ETCD, tmp_path]
    with Child(command, cwd=ROOT, stdout=subprocess.PIPE) as parent, parent.stdout:
        port = int(parent.stdout.readline())

        def listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        assert listening()
        parent.kill()
        eventually(lambda: not listening())


def test_the_sandbox_sets_the_story_up_and_leaves_nothing(tmp_path):
    command = [sys.executable, "-m", "sandbox"]
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(ROOT)}}
    with Child(command, stdout=subprocess.PIPE, **options) as sandbox, sandbox.stdout:
        printed = []
        while b"Ctrl-C" not in (line := sandbox.stdout.readline()):
            assert line, "the sandbox ended"
            printed.append(line.decode())
        servers = psutil.Process(sandbox.pid).children()

        second = subprocess.run(command, capture_output=True, text=True, timeout=60, **options)
        assert "already running" in second.stderr

        script = [line for line in printed if line.startswith("  ")]
        script += ["wait $!\n", "git status --short; sops decrypt cluster1/secrets.yaml"]
        env = os.environ | {"SOPS_EDITOR": "sed -i s/cloudflare-token/rotated/"}
        # The trap ends the daemon if a line fails before the one that does.
        trap = "trap 'kill $! 2>/dev/null || :' EXIT\n"
        shown = subprocess.check_output(["sh", "-ec", trap + "".join(script)], text=True, env=env)
        assert "\ntoken: " in shown
        assert "api-token: example-cluster1-rotated" in shown
        assert "??" not in shown

        (source,) = (line for line in printed if line.startswith("source "))
        script = f"{source}guide rotate; kubectl --context dev get namespace shop"
        subprocess.run(["bash", "-ec", script], check=True, stdout=subprocess.DEVNULL)

        sandbox.terminate()
        assert sandbox.wait(60) == 0
    assert {server.is_running() for server in servers} == {False}
    assert list(tmp_path.iterdir()) == []
