"""Each form of kubeconfig, judged by whom the real server takes us for."""

import base64
import json
import os
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest
import yaml

from reconciler.cluster import credentials
from reconciler.cluster.api import Api
from reconciler.cluster.errors import Unreachable
from reconciler.cluster.kubeconfig import Kubeconfig, default_paths
from sandbox.process import LOOPBACK, eventually
from sandbox.servers import write_kubeconfig
from tests.cluster.clients import REVIEWS
from tests.cluster.gateways import http_connect, tunnel

CANARY = "hunter2-canary"


def user_info(*paths, context=None, timeout=60):
    with closing(Api(Kubeconfig.from_files(paths).access(context), timeout)) as api:
        review = api.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body={})
    return review["status"]["userInfo"]


def whoami(*paths, **options):
    return user_info(*paths, **options)["username"]


def failure(*paths, **options):
    with pytest.raises(Unreachable) as caught:
        whoami(*paths, **options)
    assert CANARY not in str(caught.value)
    return str(caught.value)


def credential(**status):
    return f"printf %s '{json.dumps({'kind': 'ExecCredential', 'status': status})}'"


@pytest.fixture
def plugin(cluster, tmp_path):
    """`plugin(script)` gives a kubeconfig that runs the script by a relative path."""

    def make(script, **fields):
        (tmp_path / "login").write_text(f"#!/bin/sh\ncd {tmp_path}\n{script}\n")
        (tmp_path / "login").chmod(0o755)
        user = {"exec": {"command": "./login", **fields}}
        return write_kubeconfig(tmp_path / "config", {"c": (cluster.endpoint, user)})

    return make


def test_an_inline_client_key_works_and_never_reaches_the_disk(project, cluster, tmp_path, home):
    user = cluster.certificate_user()
    project.configure(clusters=[{"name": "one", "kubeconfig": cluster.kubeconfig_for(user)}])
    project.write("a.yaml", project.secret("db", {"a": "1"}))
    project.commit()
    key, written = base64.b64decode(user["client-key-data"]), []

    def look(_request):
        files = [it for top in (tmp_path, home) for it in top.rglob("*") if it.is_file()]
        written.extend(file for file in files if key in file.read_bytes())

    with cluster.webhook(project.namespace) as webhook:  # Looks while the command is running.
        webhook.judge(look)
        result = project.spawn("--once", "--apply", env={"TMPDIR": str(tmp_path)}).wait()
    assert (result.exit_code, len(webhook.reviews), written) == (0, 1, [])


def test_files_are_found_beside_the_kubeconfig(cluster, tmp_path):
    pair = cluster.authority.issue("alice")
    for name, file in {"ca": cluster.ca_file, "crt": pair.certificate, "key": pair.key}.items():
        (tmp_path / name).write_bytes(file.read_bytes())
    (tmp_path / "token").write_text(f"\ufeff{cluster.token}\r\n")
    endpoint = {"server": cluster.url, "certificate-authority": "ca"}
    contexts = {
        "certificate": (endpoint, {"client-certificate": "crt", "client-key": "key"}),
        "token": (endpoint, {"tokenFile": "token"}),
    }
    file = write_kubeconfig(tmp_path / "config", contexts)
    assert (whoami(file), whoami(file, context="token")) == ("alice", "admin")


def test_a_plugin_gets_its_input_but_no_sops_key(cluster, plugin, tmp_path, monkeypatch):
    monkeypatch.setenv("SOPS_AGE_KEY", CANARY)
    script = 'echo "$1$REGION$SOPS_AGE_KEY $KUBERNETES_EXEC_INFO" >seen\n'
    script += credential(token=cluster.token)
    env = [{"name": "REGION", "value": "eu"}]
    assert whoami(plugin(script, args=["in-"], env=env, provideClusterInfo=True)) == "admin"
    words, info = (tmp_path / "seen").read_text().split(" ", 1)
    assert (words, json.loads(info)["spec"]["cluster"]["server"]) == ("in-eu", cluster.url)


def test_a_plugin_may_give_a_certificate(cluster, plugin):
    certificate, key = (file.read_text() for file in cluster.authority.issue("bob"))
    assert whoami(plugin(credential(clientCertificateData=certificate, clientKeyData=key))) == "bob"


def test_a_plugin_is_run_again_after_a_401(cluster, plugin):
    fresh, stale = credential(token=cluster.token), credential(token="revoked")
    assert whoami(plugin(f"if [ -e ran ]; then {fresh}; else touch ran; {stale}; fi")) == "admin"


@pytest.mark.parametrize(
    ("script", "cause", "timeout"),
    [
        (f"echo {CANARY}; echo {CANARY} >&2; exit 3", "failed with exit code 3", 60),
        (f"echo {CANARY}", "printed no ExecCredential", 60),
        (credential(), "printed no ExecCredential", 60),
        (credential(token=f"{CANARY}\nx"), "not valid in a header", 60),
        ("sleep 600 & sleep 600", "timed out after", 0.2),
    ],
)
def test_a_failed_plugin_makes_the_cluster_unreachable(plugin, script, cause, timeout):
    assert cause in failure(plugin(script), timeout=timeout)


def test_a_missing_plugins_install_hint_is_shown(cluster):
    user = {"exec": {"command": "no-such-plugin", "installHint": "Run\n\x1b  brew install it"}}
    assert failure(cluster.kubeconfig_for(user)).endswith("started; Run brew install it")


@pytest.mark.parametrize(("script", "state"), [("", "ok"), ("sleep 600", "unreachable")])
def test_one_run_of_a_plugin_serves_all_its_clusters(
    project, cluster, plugin, tmp_path, script, state
):
    file = plugin(f"echo run >>runs\n{script}\n{credential(token=cluster.token)}")
    clusters = [{"name": f"c{n}", "kubeconfig": file, "namespaces": [f"n{n}"]} for n in range(6)]
    project.configure(clusters=clusters, request_timeout="1s" if script else "20s")
    project.write("a.yaml", project.secret("db", {"a": "1"}))
    assert {it["state"] for it in project.preview().report["clusters"]} == {state}
    assert (tmp_path / "runs").read_text() == "run\n"


def test_a_plugins_new_certificate_is_used_though_its_key_is_the_same(cluster, plugin, tmp_path):
    certificate, key = cluster.authority.issue("bob")
    renewed = cluster.authority.issue("bob-renewed", key=key).certificate
    first, second = (
        credential(
            clientCertificateData=it.read_text(),
            clientKeyData=key.read_text(),
            expirationTimestamp="2000-01-01T00:00:00Z",
        )
        for it in (certificate, renewed)
    )
    file = plugin(f"if [ -e ran ]; then {second}; else touch ran; {first}; fi")
    with closing(Api(Kubeconfig.from_files([file]).access(None), 60)) as api:
        eventually(lambda: "bob-renewed" in str(api.request("POST", REVIEWS, body={})))


def test_a_token_serves_until_it_expires_if_its_renewal_fails(plugin, monkeypatch):
    now = time.time()
    expiry = datetime.fromtimestamp(now + 600, UTC).isoformat()
    first = credential(token="first", expirationTimestamp=expiry)
    access = Kubeconfig.from_files([plugin(f"[ ! -e ran ] && touch ran && {first}")]).access(None)
    for seconds in (0, 590):
        monkeypatch.setattr(credentials.time, "time", lambda later=now + seconds: later)
        assert credentials.obtain(access, 60).authorization == "Bearer first"
    monkeypatch.setattr(credentials.time, "time", lambda: now + 601)
    with pytest.raises(Unreachable, match="exit code 1"):
        credentials.obtain(access, 60)


def test_a_plugin_can_prompt_in_a_terminal(cluster, plugin):
    script = 'read typed; echo "$KUBERNETES_EXEC_INFO" | grep -q true || exit 1\n'
    file = plugin(script + credential(token="TOKEN").replace("TOKEN", "'$typed'"))
    code = f"import pathlib, tests.cluster.clients as c; print(c.our_user(pathlib.Path('{file}')))"
    ours, theirs = os.openpty()
    with os.fdopen(ours, "w") as keyboard, os.fdopen(theirs) as terminal:
        print(cluster.token, file=keyboard, flush=True)
        output = subprocess.check_output([sys.executable, "-c", code], stdin=terminal, timeout=60)
    assert output == b"admin\n"


def test_120_clusters_fit_a_limit_of_256_open_files(project, cluster):
    entry = {"kubeconfig": cluster.kubeconfig}
    project.configure(
        clusters=[entry | {"name": f"c{n}", "namespaces": [f"n{n}-a"]} for n in range(120)]
    )
    project.write("a.yaml", project.secret("db", {"a": "1"}))
    project.commit()
    command = f"ulimit -n 256; exec {sys.executable} -m reconciler --once --output json"
    done = subprocess.run(["sh", "-c", command], cwd=project.folder, capture_output=True)
    assert [it["state"] for it in json.loads(done.stdout)["clusters"]] == ["ok"] * 120


def test_a_legacy_auth_provider_gives_its_token(cluster):
    provider = {"name": "gcp", "config": {"access-token": cluster.token}}
    assert whoami(cluster.kubeconfig_for({"auth-provider": provider})) == "admin"
    unknown = {"name": "unknown", "config": {"id-token": CANARY}}
    assert "gave no token" in failure(cluster.kubeconfig_for({"auth-provider": unknown}))


def test_impersonation_is_honoured_in_full(cluster):
    extra = {"example.com/scopes": ["x", "y"]}
    user = {"as": "carol", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": extra}
    assert user_info(cluster.kubeconfig_for({"token": cluster.token, **user})) == {
        "username": "carol",
        "uid": "7",
        "groups": ["a", "b", "system:authenticated"],
        "extra": extra,
    }


def test_in_a_kubeconfig_list_the_first_to_give_a_name_wins(cluster, tmp_path, monkeypatch):
    users = [{"name": cluster.name, "user": cluster.certificate_user("dora")}]
    (tmp_path / "first").write_text(yaml.safe_dump({"users": users}))
    (tmp_path / "empty").touch()
    paths = [tmp_path / "missing", "", tmp_path / "empty", tmp_path / "first", cluster.kubeconfig]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))
    assert whoami(*default_paths()) == "dora"


def test_the_server_is_verified_under_its_tls_server_name(cluster, cluster2):
    def with_(**endpoint):
        return cluster.kubeconfig_for({"token": cluster.token}, **endpoint)

    assert whoami(with_(**{"tls-server-name": "localhost"})) == "admin"
    assert "not trusted" in failure(with_(**{"tls-server-name": "other.example"}))
    assert "not trusted" in failure(with_(**cluster2.endpoint | {"server": cluster.url}))
    unverified = {"certificate-authority-data": None, "insecure-skip-tls-verify": True}
    assert whoami(with_(**unverified)) == "admin"


def test_a_proxy_url_is_tunnelled_through_with_its_login(cluster):
    heads = []
    with tunnel(cluster.port.number, http_connect(heads)) as address:
        proxy = {"proxy-url": f"http://me:p%40ss@{address}"}
        assert whoami(cluster.kubeconfig_for({"token": cluster.token}, **proxy)) == "admin"
    (head,) = heads
    assert head.startswith(f"CONNECT {cluster.port.address} ")
    assert base64.b64encode(b"me:p@ss").decode() in head
    assert cluster.token not in head


@pytest.mark.parametrize(
    "text",
    [CANARY, f"users: [{{token: {CANARY}", f"users: {CANARY}", f"token: *{CANARY}", "", "\0"],
)
def test_a_malformed_file_is_named_and_never_quoted(tmp_path, text):
    (tmp_path / "config").write_text(text)
    assert str(tmp_path / "config") in failure(tmp_path / "config")


@pytest.mark.parametrize(
    ("user", "endpoint", "cause"),
    [
        ({"client-key-data": "aGk="}, {}, "only one of"),
        ({"client-certificate-data": "aGk=", "client-key-data": "aGk="}, {}, "not usable PEM"),
        ({"client-key-data": CANARY}, {}, "client-key-data is not base64"),
        ({"exec": CANARY}, {}, "malformed"),
        ({"exec": {"command": "./missing"}}, {}, "could not be started"),
        ({"tokenFile": "missing"}, {}, "cannot read"),
        ({"tokenFile": "a\0b"}, {}, "cannot read"),
        ({}, {"server": f"ftp://{CANARY}@{LOOPBACK}"}, "`server` is not"),
        ({}, {"proxy-url": f"socks4://me:{CANARY}@{LOOPBACK}"}, "proxy-url"),
    ],
)
def test_unusable_credentials_are_refused_with_their_cause(cluster, user, endpoint, cause):
    assert cause in failure(cluster.kubeconfig_for(user, **endpoint))
