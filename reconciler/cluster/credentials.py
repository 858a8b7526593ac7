"""Obtains the credentials for a request, and says when they must be renewed."""

import base64
import json
import os
import threading
import time
from dataclasses import replace
from datetime import datetime
from math import inf
from subprocess import TimeoutExpired

from reconciler import process
from reconciler.cluster.access import Access, Plugin
from reconciler.cluster.access import Credentials as Credentials
from reconciler.cluster.errors import Unreachable
from reconciler.formats.credentials import read_token

_TOKEN_FILE_SECONDS = 60
_PROVIDER_SECONDS = 300


_oidc_lock = threading.Lock()


def obtain(access: Access, timeout: float) -> Credentials:
    if access.token_file:
        token = read_token(access.token_file, Unreachable).decode(errors="replace")
        renew_at = time.time() + _TOKEN_FILE_SECONDS
        return Credentials(f"Bearer {token}", access.certificate, access.key, renew_at)
    if access.plugin and not access.authorization:
        return _from_plugin(access, access.plugin, timeout)
    if access.provider and not access.authorization:
        if json.loads(access.provider).get("name") == "oidc":
            from reconciler.cluster.oidc import log_in

            with _oidc_lock:  # A refresh token may be good for one use only.
                found = log_in(access, timeout)
            return replace(found, certificate=access.certificate, key=access.key)
        from reconciler.cluster.auth_provider import authorization

        renew_at = time.time() + _PROVIDER_SECONDS
        return Credentials(authorization(access, timeout), access.certificate, access.key, renew_at)
    return Credentials(access.authorization, access.certificate, access.key)


def _from_plugin(access: Access, plugin: Plugin, timeout: float) -> Credentials:
    output = _run(plugin, _plugin_input(access, plugin), timeout)
    try:
        status = json.loads(output)["status"]
        token, certificate, key = (
            status.get(field) for field in ("token", "clientCertificateData", "clientKeyData")
        )
        if not token and not (certificate and key):
            raise ValueError
        renew_at = inf
        if expiry := status.get("expirationTimestamp"):
            left = datetime.fromisoformat(expiry).timestamp() - time.time()
            renew_at = time.time() + max(1, left - min(60, left / 5))
        return Credentials(
            f"Bearer {token}" if token else None,
            certificate.encode() if certificate else access.certificate,
            key.encode() if key else access.key,
            renew_at,
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        raise _failure(plugin, "printed no ExecCredential") from None


def _plugin_input(access: Access, plugin: Plugin) -> str:
    spec: dict[str, object] = {"interactive": False}
    if plugin.wants_cluster:
        spec["cluster"] = {
            "server": access.server,
            "certificate-authority-data": base64.b64encode(access.authority or b"").decode(),
        }
    return json.dumps({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})


def _run(plugin: Plugin, exec_info: str, timeout: float) -> bytes:
    # A plugin has no use for the keys that decrypt the repo.
    inherited = {name: it for name, it in os.environ.items() if not name.startswith("SOPS_")}
    env = {**inherited, **dict(plugin.environment), "KUBERNETES_EXEC_INFO": exec_info}
    try:
        code, output = process.run([plugin.command, *plugin.arguments], b"", env, timeout)
    except (OSError, ValueError):
        raise _failure(plugin, "could not be started") from None
    except TimeoutExpired:
        raise _failure(plugin, f"timed out after {timeout:g} s") from None
    if code:
        raise _failure(plugin, f"failed with exit code {code}")
    return output


def _failure(plugin: Plugin, what: str) -> Unreachable:
    return Unreachable(
        f"the credential plugin {plugin.command} {what}; "
        "run kubectl with the same context to see why, or to log in"
    )
