"""A discovered kubeconfig is data: it makes the reconciler run nothing and read nothing."""

import json
import os

import pytest

from tests.fleet.helpers import define

# Python's audit events report each file that the process opens and each program that it starts.
_TRACER = """
import json, os, sys
trace = os.open(os.environ["TRACE"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
def note(event, args):
    if event in ("open", "subprocess.Popen"):
        flags = args[2] if event == "open" else 0
        os.write(trace, (json.dumps([event, str(args[0]), flags]) + "\\n").encode())
sys.addaudithook(note)
"""


def traced_apply(project, *args):
    """The Result of a real process, and its events."""
    (project.folder / "sitecustomize.py").write_text(_TRACER)
    trace = project.folder / "trace"
    env = {"PYTHONPATH": str(project.folder), "TRACE": str(trace), "PYTHONDONTWRITEBYTECODE": "1"}
    project.commit()
    result = project.spawn("--once", "--apply", "--output", "json", *args, env=env).wait()
    events = [json.loads(line) for line in trace.read_text().splitlines()]
    assert any(path.endswith("reconciler.yaml") for _, path, _ in events)
    return result, events


@pytest.fixture
def plugin(project, cluster2):
    """A credential plugin that works, and leaves `plugin.ran` behind."""
    script = project.folder / "plugin"
    answer = json.dumps({"kind": "ExecCredential", "status": {"token": cluster2.token}})
    script.write_text(f'#!/bin/sh\necho "$@" > "$0.ran"\necho \'{answer}\'\n')
    script.chmod(0o755)
    return script


def test_commands_paths_and_providers_are_refused_and_never_touched(
    project, mgmt, cluster2, plugin
):
    bait = project.folder / "bait"
    bait.write_text(cluster2.token)
    token = {"token": cluster2.token}
    refused = {
        "exec": ({"exec": {"command": str(plugin)}}, {}, "allow_exec"),
        "token-file": ({"tokenFile": str(bait)}, {}, "tokenFile"),
        "key": ({"client-key": str(bait), **token}, {}, "client-key"),
        "certificate": ({"client-certificate": str(bait), **token}, {}, "client-certificate"),
        "authority": (token, {"certificate-authority": str(bait)}, "certificate-authority"),
        "provider": (
            {"auth-provider": {"name": "gcp", "config": {"cmd-path": str(plugin)}}},
            {},
            "auth-provider",
        ),
        "plain-http": (token, {"server": cluster2.url.replace("https", "http")}, "TLS"),
    }
    for name, (user, endpoint, _) in refused.items():
        mgmt.add(name, cluster2.kubeconfig_for(user, **endpoint))
    mgmt.register("argo-exec", cluster2, {"execProviderConfig": {"command": str(plugin)}})
    mgmt.discover()
    entry = project.settings["discovery"][0]
    project.configure(discovery=[entry, entry | {"kind": "argocd"}])
    define(project, "db")

    result, events = traced_apply(project)
    causes = {name: it[2] for name, it in refused.items()} | {"argo-exec": "allow_exec"}
    for name, cause in causes.items():
        assert result.cluster(name)["state"] == "unreachable"
        assert cause in result.cluster(name)["reason"]
    assert not {str(bait), str(plugin)} & {path for _, path, _ in events}
    assert not plugin.with_suffix(".ran").exists()
    assert cluster2.token not in result.output
    assert cluster2.secrets(project.namespace) == {}


def test_allow_exec_lets_that_command_run_but_not_with_any_environment(
    project, mgmt, cluster2, plugin
):
    command = {"command": str(plugin)}
    search_path = {"env": [{"name": "PATH", "value": str(project.folder)}]}
    mgmt.add("a", cluster2.kubeconfig_for({"exec": command | search_path}))
    mgmt.discover(allow_exec=[str(plugin)])
    define(project, "db")
    assert "sets PATH" in project.apply().cluster("a")["reason"]
    assert not plugin.with_suffix(".ran").exists()
    mgmt.set_kubeconfig("a", cluster2.kubeconfig_for({"exec": command}))
    assert project.apply().exit_code == 0
    assert cluster2.secret(project.namespace, "db")


def test_argos_aws_settings_come_before_its_token(project, mgmt, cluster2, plugin, monkeypatch):
    helper = plugin.rename(plugin.with_name("argocd-k8s-auth"))
    monkeypatch.setenv("PATH", str(project.folder), prepend=os.pathsep)
    mgmt.register("a", cluster2, {"awsAuthConfig": {"clusterName": "eks"}, "bearerToken": "stale"})
    mgmt.discover("argocd", allow_exec=[helper.name])
    define(project, "db")
    assert project.apply().exit_code == 0
    assert helper.with_suffix(".ran").read_text() == "aws --cluster-name eks\n"


def test_a_client_key_is_used_without_any_file_being_written(project, mgmt, cluster2):
    mgmt.add("a", cluster2.kubeconfig_for(cluster2.certificate_user()))
    mgmt.discover()
    define(project, "db")
    # With no clone to keep, it has nothing to write.
    result, events = traced_apply(project, "--worktree", project.repo)
    assert result.exit_code == 0
    assert cluster2.secret(project.namespace, "db")
    written = {path for _, path, flags in events if flags & (os.O_WRONLY | os.O_RDWR)}
    assert {path for path in written if not path.isdigit()} <= {os.devnull}  # Digits: pipes.
