"""The legacy `oidc` auth-provider, which renews an ID token with a refresh token.

The kubernetes library is not used for it: without `idp-certificate-authority` it does not verify
the issuer's certificate, it fails for public clients, and it loses a rotated refresh token.
"""

import base64
import json
import logging
import os
import ssl
import stat
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus, urlencode, urljoin, urlsplit

import urllib3

from reconciler.cluster.access import Access, Credentials, normal_server, read_credential
from reconciler.cluster.connection import open_pool
from reconciler.cluster.errors import Unreachable
from reconciler.cluster.kubeconfig import parse_document, well_formed
from reconciler.formats.text import decode
from reconciler.formats.yaml_splice import set_values

Config = Mapping[str, Any]

_CLOCK_SKEW_SECONDS = 10
_MAX_ANSWER_BYTES = 1 << 20
_MAX_REDIRECTS = 3

log = logging.getLogger(__name__)
_file_lock = threading.Lock()
# Newer tokens, by the issuer, the client and the refresh token in the file.
_unsaved: dict[tuple[str, str, str], dict[str, str]] = {}


def client_of(access: Access) -> tuple[str, str]:
    """Returns the issuer and the client that a user's tokens are for."""
    return _client(_config(access))


def log_in(access: Access, timeout: float) -> Credentials:
    stored = _config(access)
    if access.user_origin:  # kubectl may have used up the refresh token since we read the file.
        with suppress(Unreachable), well_formed(""):
            stored = _locate(read_credential(access.user_origin[0]), access)[1]
    key = *_client(stored), str(stored.get("refresh-token"))
    config = {**stored, **_unsaved.get(key, {})}
    if (expires_at := _expiry(config.get("id-token"))) < time.time() + _CLOCK_SKEW_SECONDS:
        tokens = _refresh(config, timeout)
        if not _save(access, tokens):
            _unsaved[key] = tokens
        config |= tokens
        expires_at = _expiry(config["id-token"])
    renew_at = max(time.time() + 1, expires_at - _CLOCK_SKEW_SECONDS)
    return Credentials(f"Bearer {config['id-token']}", None, None, renew_at, expires_at)


def _config(access: Access) -> Config:
    return json.loads(access.provider or "").get("config") or {}


def _client(config: Config) -> tuple[str, str]:
    return str(config.get("idp-issuer-url")), str(config.get("client-id"))


def _expiry(token: Any) -> float:
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        return float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    return 0


def _refresh(config: Config, timeout: float) -> dict[str, str]:
    for field in ("idp-issuer-url", "client-id", "refresh-token"):
        if not config.get(field):
            raise _failure(config, f"its id-token has expired, and it has no {field}")
    issuer = str(config["idp-issuer-url"]).rstrip("/")
    code, metadata = _request(config, f"{issuer}/.well-known/openid-configuration", timeout)
    if code != 200 or not isinstance(url := metadata.get("token_endpoint"), str):
        cause = f"the issuer names no token endpoint (it answered {code})"
        raise _failure(config, cause, "check idp-issuer-url")
    client, secret = str(config["client-id"]), str(config.get("client-secret") or "")
    form = {"grant_type": "refresh_token", "refresh_token": str(config["refresh-token"])}
    # Issuers differ in where they want the client's name. kubectl tries the same two ways.
    basic = urllib3.make_headers(basic_auth=f"{quote_plus(client)}:{quote_plus(secret)}")
    code, answer = _request(config, url, timeout, form, basic)
    if code != 200:
        form |= {"client_id": client} | ({"client_secret": secret} if secret else {})
        code, answer = _request(config, url, timeout, form)
    if code != 200:
        raise _failure(config, f"the issuer refused the refresh token with {code}")
    if not answer.get("id_token"):
        raise _failure(config, "the issuer gave no ID token", "log in again with the scope openid")
    return {
        "id-token": str(answer["id_token"]),
        "refresh-token": str(answer.get("refresh_token") or form["refresh_token"]),
    }


def _request(
    config: Config,
    url: str,
    timeout: float,
    form: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
) -> tuple[int, Config]:
    """Sends a GET, which follows redirects, or posts `form`, which never does."""
    headers = {"Content-Type": "application/x-www-form-urlencoded", **(headers or {})}
    try:
        for _ in range(1 + _MAX_REDIRECTS):
            if urlsplit(url).scheme != "https":
                raise _failure(config, "the issuer does not use TLS", "give it an https address")
            issuer = Access(normal_server(url), _authority(config))
            with open_pool(issuer, Credentials(None, None, None)) as pool:
                response = pool.urlopen(
                    "POST" if form else "GET",
                    urllib3.util.parse_url(url).request_uri,
                    body=urlencode(form) if form else None,
                    headers=headers,
                    retries=False,
                    timeout=timeout,
                    preload_content=False,
                )
                with response:
                    content = response.read(_MAX_ANSWER_BYTES)
            if form or not (location := response.get_redirect_location()):
                break
            url = urljoin(url, location)
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        if error.args and isinstance(error.args[0], ssl.SSLCertVerificationError):
            cause = f"the issuer's certificate is not trusted ({error.args[0].verify_message})"
            raise _failure(config, cause, "set idp-certificate-authority") from None
        remedy = "check idp-issuer-url and the network"
        raise _failure(config, "the issuer did not answer", remedy) from None
    with suppress(ValueError, RecursionError):
        if isinstance(answer := json.loads(content), dict):
            return response.status, answer
    return response.status, {}


def _authority(config: Config) -> bytes | None:
    if inline := config.get("idp-certificate-authority-data"):
        return base64.b64decode(str(inline))
    file = config.get("idp-certificate-authority")
    return read_credential(Path(str(file))) if file else None


def _locate(raw: bytes, access: Access) -> tuple[tuple[str | int, ...], Config]:
    """Returns the path to a user's auth-provider config in a kubeconfig, and that config."""
    assert access.user_origin
    users = parse_document(raw)["users"]
    index = [str(it["name"]) for it in users].index(access.user_origin[1])
    config = dict(users[index]["user"]["auth-provider"]["config"])
    if _client(config) != client_of(access):
        raise Unreachable("the kubeconfig was replaced, and has another login under this name")
    return ("users", index, "user", "auth-provider", "config"), config


def _save(access: Access, tokens: Mapping[str, str]) -> bool:
    """Stores new tokens as kubectl does. An issuer that rotates them has revoked the old ones."""
    if not access.user_origin:
        return False
    file = access.user_origin[0].resolve()
    with _file_lock, suppress(OSError, Unreachable), well_formed(""):
        raw, status = read_credential(file), file.stat()
        path, old = _locate(raw, access)
        new = set_values(decode(raw), path, tokens).encode()
        if status.st_mode & stat.S_IWUSR and _locate(new, access)[1] == {**old, **tokens}:
            with tempfile.TemporaryDirectory(dir=file.parent) as folder:
                draft = Path(folder, file.name)
                draft.write_bytes(new)
                draft.chmod(status.st_mode)
                if status.st_uid != os.geteuid():  # Under sudo, its owner would lose the file.
                    os.chown(draft, status.st_uid, status.st_gid)
                draft.replace(file)
            return True
    facts = {"file": str(file), "remedy": "Make it writable, or kubectl may have to log in again."}
    log.warning("renewed OIDC tokens were not saved in the kubeconfig", extra={"facts": facts})
    return False


def _failure(config: Config, cause: str, remedy: str = "log in again") -> Unreachable:
    client = str(config.get("client-id"))[:80]
    return Unreachable(f"the OIDC login of client {client!r} failed: {cause}; {remedy}")
