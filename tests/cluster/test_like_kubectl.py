"""One table of kubeconfigs and server behaviours, which the real kubectl and we must both pass.

Each case builds a kubeconfig, once for each client. Its outcome is the user whom the real server
takes the client for, or None if the client fails.
"""

import base64
import json
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from reconciler.cluster.errors import ClusterError
from sandbox.process import LOOPBACK
from sandbox.proxy import Answer, FaultProxy
from sandbox.servers import write_kubeconfig
from tests.cluster.clients import REVIEWS, kubectl_user, new_account, our_user
from tests.cluster.gateways import http_connect, socks5, tunnel
from tests.support.identity import OidcIssuer

V1 = "client.authentication.k8s.io/v1"
NO_CA = {"certificate-authority-data": None}
ACCOUNT = "a new service account"


class Scene(ExitStack):
    """What a case builds its kubeconfig from. `seen` is what a plugin or server was sent."""

    def __init__(self, cluster, folder):
        super().__init__()
        folder.mkdir()
        self.cluster, self.folder, self.token = cluster, folder, {"token": cluster.token}
        self.account, self.seen = None, folder / "seen"
        self.seen.touch()

    def config(self, user=None, edit=lambda text: text, **endpoint):
        endpoint = {name.replace("_", "-"): it for name, it in endpoint.items()}
        pair = (self.cluster.endpoint | endpoint, self.token if user is None else user)
        file = write_kubeconfig(self.folder / "config", {"c": pair})
        file.write_bytes(edit(file.read_text()).encode())
        return file

    def file(self, text):
        (self.folder / "file").write_text(text)
        return "file"

    def certificate(self):
        return self.cluster.certificate_user("alice")

    def plugin(self, status=None, dump=json.dumps, **fields):
        answer = {"apiVersion": V1, "kind": "ExecCredential", "status": status or self.token}
        (self.folder / "answer").write_text(dump(answer))
        script = self.folder / "login"
        script.write_text(
            f'#!/bin/sh\ncd {self.folder}\necho "$KUBERNETES_EXEC_INFO" >seen\n/bin/cat answer\n'
        )
        script.chmod(0o755)
        entry = {"command": "./login", "apiVersion": V1, "interactiveMode": "IfAvailable"}
        return {"exec": entry | fields}

    def oidc(self, secret="s3cret", **changes):
        self.account, issue = new_account(self.cluster)
        return self.enter_context(OidcIssuer(self.cluster.authority, issue, secret)).user(**changes)

    def proxy(self, greet, tls_pair=None):
        return self.enter_context(tunnel(self.cluster.port.number, greet, tls_pair))

    def answering(self, status, times, **headers):
        proxy = self.enter_context(FaultProxy(self.cluster))
        answer = Answer(status, {name.replace("_", "-"): it for name, it in headers.items()})
        proxy.on(answer, times=times, path=REVIEWS)
        return self.config(server=proxy.url)

    def without_tls(self):
        seen = self.seen

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                seen.write_text(json.dumps(self.headers.get("Authorization")))
                self.send_error(403)

        server = self.enter_context(HTTPServer((LOOPBACK, 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        self.callback(server.shutdown)
        return self.config(server=f"http://{LOOPBACK}:{server.server_port}")


def pem(user, field):
    return base64.b64decode(user[f"client-{field}-data"]).decode()


def plugin_certificate(s, *fields):
    user = s.certificate()
    return {f"client{field.title()}Data": pem(user, field) for field in fields}


def repeated_user(text):
    document = yaml.safe_load(text)
    document["users"].append({"name": "c", "user": {"token": "other"}})
    return json.dumps(document)


EXTENSIONS = [
    {"name": "other", "extension": {"a": 1}},
    {"name": "client.authentication.k8s.io/exec", "extension": {"shoot": {"name": "x"}, "port": 2}},
]
SOCKS = socks5((b"me", b"p@ss"), b"localhost")

CASES = {
    # The file.
    "a token": ("admin", lambda s: s.config()),
    "a wrong token": (None, lambda s: s.config({"token": "wrong"})),
    "CRLF and a BOM": (
        "admin",
        lambda s: s.config(edit=lambda t: "\ufeff" + t.replace("\n", "\r\n")),
    ),
    "JSON": (
        "admin",
        lambda s: s.config(edit=lambda t: json.dumps(yaml.safe_load(t), indent="\t")),
    ),
    "a repeated key": ("admin", lambda s: s.config(edit=lambda t: f"current-context: old\n{t}")),
    "a repeated name": (None, lambda s: s.config(edit=repeated_user)),
    # TLS.
    "no authority": (None, lambda s: s.config(**NO_CA)),
    "unverified": ("admin", lambda s: s.config(insecure_skip_tls_verify=True, **NO_CA)),
    "unverified by `yes`": (
        "admin",
        lambda s: s.config(
            edit=lambda t: t.replace("true", "yes"), insecure_skip_tls_verify=True, **NO_CA
        ),
    ),
    "unverified beside an authority": (None, lambda s: s.config(insecure_skip_tls_verify=True)),
    "another server name": (None, lambda s: s.config(tls_server_name="other.example")),
    "no credentials without TLS": (None, lambda s: s.without_tls()),
    # Users.
    "a certificate": ("alice", lambda s: s.config(s.certificate())),
    "a certificate without its key": (
        None,
        lambda s: s.config(s.token | s.certificate() | {"client-key-data": None}),
    ),
    "a left-over key": (
        "admin",
        lambda s: s.config(s.token | s.certificate() | {"client-certificate-data": None}),
    ),
    "a token file before a token": (
        "admin",
        lambda s: s.config({"token": "stale", "tokenFile": s.file(f"{s.cluster.token}\n")}),
    ),
    "a token for a missing file": ("admin", lambda s: s.config(s.token | {"tokenFile": "missing"})),
    "a token for an empty file": ("admin", lambda s: s.config(s.token | {"tokenFile": s.file("")})),
    "impersonation": ("zoë 李", lambda s: s.config(s.token | {"as": "zoë 李"})),
    "groups without a user": (None, lambda s: s.config(s.token | {"as-groups": ["a"]})),
    # Plugins. What they were sent is compared too.
    "a plugin": ("admin", lambda s: s.config(s.plugin())),
    "a plugin that prints YAML": ("admin", lambda s: s.config(s.plugin(dump=yaml.safe_dump))),
    "a plugin that is told the cluster": (
        "admin",
        lambda s: s.config(
            s.plugin(provideClusterInfo=True),
            server=f"{s.cluster.url}/",
            tls_server_name="localhost",
            disable_compression=True,
            extensions=EXTENSIONS,
        ),
    ),
    "a plugin that is told an unverified cluster": (
        "admin",
        lambda s: s.config(
            s.plugin(provideClusterInfo=True), insecure_skip_tls_verify=True, **NO_CA
        ),
    ),
    "a plugin with a PATH of its own": (
        "admin",
        lambda s: s.config(
            s.plugin(
                command="sh", args=[f"{s.folder}/login"], env=[{"name": "PATH", "value": "/none"}]
            )
        ),
    ),
    "a plugin's certificate": (
        "alice",
        lambda s: s.config(s.plugin(plugin_certificate(s, "certificate", "key"))),
    ),
    "a plugin's certificate without its key": (
        None,
        lambda s: s.config(s.plugin(s.token | plugin_certificate(s, "certificate"))),
    ),
    "no plugin beside a certificate": ("alice", lambda s: s.config(s.plugin() | s.certificate())),
    "no plugin beside a token": ("admin", lambda s: s.config(s.plugin() | s.token)),
    "a plugin that needs a terminal": (
        None,
        lambda s: s.config(s.plugin(interactiveMode="Always")),
    ),
    # OIDC.
    "OIDC": (ACCOUNT, lambda s: s.config(s.oidc())),
    "OIDC for a public client": (ACCOUNT, lambda s: s.config(s.oidc(secret=None))),
    "OIDC without an ID token": (ACCOUNT, lambda s: s.config(s.oidc(id_token=None))),
    "OIDC without a refresh token": (None, lambda s: s.config(s.oidc(refresh_token=None))),
    "an untrusted issuer": (None, lambda s: s.config(s.oidc(idp_certificate_authority=None))),
    # Proxies.
    "an http proxy": ("admin", lambda s: s.config(proxy_url=f"http://{s.proxy(http_connect([]))}")),
    "an https proxy": (
        "admin",
        lambda s: s.config(
            proxy_url=f"https://{s.proxy(http_connect([]), s.cluster.authority.issue())}"
        ),
    ),
    "a SOCKS proxy": (
        "admin",
        lambda s: s.config(
            server="https://localhost:1", proxy_url=f"socks5://me:p%40ss@{s.proxy(SOCKS)}"
        ),
    ),
    "a SOCKS proxy that refuses": (
        None,
        lambda s: s.config(
            server="https://localhost:1", proxy_url=f"socks5://me:no@{s.proxy(SOCKS)}"
        ),
    ),
    # The server.
    "ten times 429": ("admin", lambda s: s.answering(429, 10, Retry_After="0")),
    "ten times 503": ("admin", lambda s: s.answering(503, 10, Retry_After="0")),
    "eleven times 503": (None, lambda s: s.answering(503, 11, Retry_After="0")),
    "403 with Retry-After": (None, lambda s: s.answering(403, 1, Retry_After="0")),
}


def us(file):
    try:
        return our_user(file)
    except ClusterError:
        return None


@pytest.mark.parametrize("case", CASES)
def test_we_connect_as_kubectl_does(case, cluster, tmp_path):
    expected, build = CASES[case]
    seen = []
    for client in (kubectl_user, us):
        with Scene(cluster, tmp_path / client.__name__) as scene:
            user = client(build(scene))
            assert user == (scene.account if expected is ACCOUNT else expected), client.__name__
            seen.append(json.loads(scene.seen.read_text() or '"nothing"'))
    assert seen[0] == seen[1]
