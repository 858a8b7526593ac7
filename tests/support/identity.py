"""Loopback stand-ins for the services that give out tokens. Each checks what it is sent."""

import base64
import json
import secrets
import time
from urllib.parse import parse_qsl

from sandbox.https import HttpsServer


def encode(raw):
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


def decode(text):
    return base64.urlsafe_b64decode(text + "==")


def unsigned_jwt(**claims):
    return f"e30.{encode(json.dumps(claims).encode())}.{secrets.token_hex(8)}"


class Service:
    """An HTTPS server. A subclass's `answer(exchange)` returns a status and a body."""

    def __init__(self, authority):
        self.paths, self.ca_file = [], authority.file
        self._https = HttpsServer(authority.issue(), self._serve)
        self.url = self._https.url

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._https.close()

    def _serve(self, exchange):
        self.paths.append(exchange.path)
        exchange.form = dict(parse_qsl(exchange.body.decode(errors="replace")))
        status, body = self.answer(exchange)
        kind = "text/xml" if isinstance(body, str) else "application/json"
        content = body if isinstance(body, str) else json.dumps(body)
        exchange.answer(status, [("Content-Type", kind)], content.encode())


class OidcIssuer(Service):
    """Rotates refresh tokens: each works once. Without a `secret` its client is a public one."""

    def __init__(self, authority, issue, secret=None):
        super().__init__(authority)
        self.issue, self.secret, self.refreshes = issue, secret, 0
        self.refresh_token = secrets.token_hex(8)

    def user(self, **changes):
        """The `user` section of a kubeconfig whose ID token has expired."""
        config = {
            "client-id": "cli",
            "client-secret": self.secret,
            "idp-issuer-url": self.url,
            "idp-certificate-authority": str(self.ca_file),
            "id-token": unsigned_jwt(exp=time.time() - 60),
            "refresh-token": self.refresh_token,
        } | {name.replace("_", "-"): value for name, value in changes.items()}
        config = {name: value for name, value in config.items() if value is not None}
        return {"auth-provider": {"name": "oidc", "config": config}}

    def answer(self, exchange):
        if exchange.path == "/.well-known/openid-configuration":
            return 200, {"issuer": self.url, "token_endpoint": f"{self.url}/token"}
        basic = exchange.headers.get("Authorization")
        if self.secret:
            known = basic == "Basic " + base64.b64encode(f"cli:{self.secret}".encode()).decode()
        else:
            known = not basic and exchange.form.get("client_id") == "cli"
        if not known:
            return 401, {"error": "invalid_client"}
        if exchange.form.get("refresh_token") != self.refresh_token:
            return 400, {"error": "invalid_grant", "error_description": str(exchange.form)}
        self.refresh_token, self.refreshes = secrets.token_hex(8), self.refreshes + 1
        tokens = {"id_token": self.issue(), "refresh_token": self.refresh_token}
        return 200, {"access_token": "unused", "token_type": "Bearer", **tokens}
