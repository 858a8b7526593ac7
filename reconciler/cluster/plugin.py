"""Runs a kubeconfig's exec credential plugin."""

import json
import os
import shutil
import subprocess
import threading
from contextlib import nullcontext
from datetime import datetime
from math import inf
from typing import Any

from reconciler import process
from reconciler.cluster.access import Credentials, Plugin
from reconciler.cluster.errors import Unreachable
from reconciler.formats.yaml import load_documents
from reconciler.model.errors import Unreadable

_INTERACTIVE_SECONDS = 300  # A person may have to type a password, or open a browser.
_MAX_HINT = 300

_terminal = threading.Lock()


def time_limit(plugin: Plugin, request_timeout: float) -> float:
    return max(request_timeout, _INTERACTIVE_SECONDS * _is_interactive(plugin))


def log_in(plugin: Plugin, timeout: float) -> Credentials:
    output = _run(plugin, timeout)
    try:
        document: Any = load_documents(output)[0]
        status = document["status"]
        token, certificate, key = (
            status.get(field) for field in ("token", "clientCertificateData", "clientKeyData")
        )
        if not (token or certificate) or bool(certificate) != bool(key):
            raise ValueError
        expiry = status.get("expirationTimestamp")
        return Credentials.expiring(
            datetime.fromisoformat(expiry).timestamp() if expiry else inf,
            token,
            certificate.encode() if certificate else None,
            key.encode() if key else None,
        )
    except (AttributeError, LookupError, TypeError, ValueError, Unreadable):
        raise _failure(plugin, "printed no ExecCredential") from None


def _is_interactive(plugin: Plugin) -> bool:
    return plugin.interactive_mode != "Never" and os.isatty(0)


def _run(plugin: Plugin, timeout: float) -> bytes:
    spec: dict[str, object] = {"interactive": _is_interactive(plugin)}
    if plugin.interactive_mode == "Always" and not spec["interactive"]:
        remedy = "run in a terminal, or use other credentials"
        raise _failure(plugin, "needs a terminal (interactiveMode: Always)", remedy)
    if plugin.wants_cluster:
        spec["cluster"] = json.loads(plugin.cluster)
    info = json.dumps({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
    # A plugin has no use for the keys that decrypt the repo.
    inherited = {name: it for name, it in os.environ.items() if not name.startswith("SOPS_")}
    env = {**inherited, **dict(plugin.environment), "KUBERNETES_EXEC_INFO": info}
    try:
        # As in kubectl, our PATH finds the command, not a PATH in the plugin's `env`.
        command = [shutil.which(plugin.command) or plugin.command, *plugin.arguments]
        if spec["interactive"]:
            with _terminal if plugin.interactive_mode == "Always" else nullcontext():
                code, output = _run_in_terminal(command, env, timeout)
        else:
            code, output = process.run(command, b"", env, timeout)
    except (OSError, ValueError):
        hint = " ".join("".join(it if it.isprintable() else " " for it in plugin.hint).split())
        remedy = hint[:_MAX_HINT] or "install it, or correct `command` in the kubeconfig"
        raise _failure(plugin, "could not be started", remedy) from None
    except subprocess.TimeoutExpired:
        raise _failure(plugin, f"timed out after {timeout:g} s") from None
    if code:
        raise _failure(plugin, f"failed with exit code {code}")
    return output


def _run_in_terminal(command: list[str], env: dict[str, str], timeout: float) -> tuple[int, bytes]:
    """The plugin gets our stdin and stderr, so that it can prompt."""
    child = subprocess.Popen(command, stdout=subprocess.PIPE, env=env)
    with process.supervise(child):
        output, _ = child.communicate(timeout=timeout)
    return child.returncode, output


def _failure(
    plugin: Plugin,
    cause: str,
    remedy: str = "run kubectl with the same context to see why, or to log in",
) -> Unreachable:
    return Unreachable(f"the credential plugin {plugin.command} {cause}; {remedy}")
