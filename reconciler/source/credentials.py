"""Passes credentials to git and ssh in their environment. Files are reread on each use."""

import base64
import os
import pwd
import re
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from reconciler.config.source import AuthSettings
from reconciler.formats.credentials import read_file, read_token
from reconciler.model.errors import SourceError

_SSH_OPTIONS = (
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "UpdateHostKeys=no",
    "ControlPath=none",  # A shared connection would outlive a change of key.
    "ServerAliveInterval=30",
)


def is_remote(url: str) -> bool:
    return re.match(r"[^/:]+:", url) is not None


def read_setting(path: Path, field: str) -> bytes:
    return _not_empty(read_file(path, SourceError, field), path, field)


def read_lines(path: Path, field: str) -> bytes:
    """Reads a text file as ssh needs it: with no BOM or CRs, and with a final newline."""
    content = _not_empty(read_token(path, SourceError, field), path, field)
    return content.replace(b"\r\n", b"\n") + b"\n"


def _not_empty(content: bytes, path: Path, field: str) -> bytes:
    if not content.strip():
        raise SourceError(f"{field}: {path} is empty")
    return content


@contextmanager
def private_file(content: bytes) -> Iterator[str]:
    """Yields a path where subprocesses can read `content`. On Linux it never reaches a disk."""
    in_memory = hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir()
    with (
        os.fdopen(os.memfd_create("file"), "wb")
        if in_memory
        else tempfile.NamedTemporaryFile() as file
    ):
        os.fchmod(file.fileno(), 0o600)
        file.write(content)
        file.flush()
        yield f"{Path('/proc/self').resolve()}/fd/{file.fileno()}" if in_memory else file.name


def user_entry(files: ExitStack) -> dict[str, str]:
    """OpenSSH refuses a uid that has no passwd entry. nss_wrapper, if installed, supplies one."""
    uid, gid = os.getuid(), os.getgid()
    try:
        pwd.getpwuid(uid)
    except KeyError:
        passwd = f"reconciler:x:{uid}:{gid}::/nonexistent:/bin/sh\n"
        return {
            "LD_PRELOAD": f"libnss_wrapper.so {os.environ.get('LD_PRELOAD', '')}",
            "NSS_WRAPPER_PASSWD": files.enter_context(private_file(passwd.encode())),
            "NSS_WRAPPER_GROUP": os.devnull,
        }
    return {}


@contextmanager
def transport_environment(url: str, auth: AuthSettings) -> Iterator[dict[str, str]]:
    env = {"GIT_ALLOW_PROTOCOL": "https:ssh:file" + (":http" if url.startswith("http:") else "")}
    config = [("core.hooksPath", os.devnull)]
    with ExitStack() as files:
        if url.startswith(("https://", "http://")):
            if auth.ca_file:
                read_setting(auth.ca_file, "source.auth.ca_file")
                env["GIT_SSL_CAINFO"] = str(auth.ca_file.absolute())
            if auth.github_app or auth.token_file:
                config += _token_config(url, auth)
        else:
            env |= user_entry(files)
            if auth.ssh_key_file or auth.known_hosts_file:
                env |= {"GIT_SSH_COMMAND": _ssh_command(auth, files), "GIT_SSH_VARIANT": "ssh"}
        inherited = os.environ.get("GIT_CONFIG_COUNT", "")
        for index, (key, value) in enumerate(config, int(inherited) if inherited.isdigit() else 0):
            env[f"GIT_CONFIG_KEY_{index}"] = key
            env[f"GIT_CONFIG_VALUE_{index}"] = value
            env["GIT_CONFIG_COUNT"] = str(index + 1)
        yield env


def _token_config(url: str, auth: AuthSettings) -> list[tuple[str, str]]:
    from reconciler.source import github_app, http_client  # urllib is slow to import.

    field = "source.auth.github_app" if auth.github_app else "source.auth.token_file"
    if http_client.is_cleartext(url):
        raise SourceError(f"{field}: a token is never sent over plain http; use an https URL")
    if auth.token_file and not auth.github_app:
        username, token = auth.username or "git", read_lines(auth.token_file, field).strip()
    else:
        username = "x-access-token"
        token = github_app.installation_token(auth, github_app.api_url_for(url)).encode()
    basic = base64.b64encode(username.encode() + b":" + token).decode()
    return [
        (f"http.{url}.extraHeader", ""),  # Empties the list that git's own config began.
        (f"http.{url}.extraHeader", f"Authorization: Basic {basic}"),
        # After a redirect git would send the header to the new host.
        (f"http.{url}.followRedirects", "false"),
        ("credential.helper", ""),
    ]


def _ssh_command(auth: AuthSettings, files: ExitStack) -> str:
    options = list(_SSH_OPTIONS)
    if auth.ssh_key_file:
        # A copy, because ssh refuses a key that its group can read, as in a Kubernetes mount.
        key = private_file(read_lines(auth.ssh_key_file, "source.auth.ssh_key_file"))
        options += [f'IdentityFile="{files.enter_context(key)}"', "IdentitiesOnly=yes"]
    if auth.known_hosts_file:
        hosts = private_file(read_lines(auth.known_hosts_file, "source.auth.known_hosts_file"))
        options += [
            f'UserKnownHostsFile="{files.enter_context(hosts)}"',
            f"GlobalKnownHostsFile={os.devnull}",
        ]
    return shlex.join(["ssh", *(f"-o{option}" for option in options)])
