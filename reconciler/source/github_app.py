"""Installation tokens of a GitHub App, for git and for commit statuses."""

import base64
import json
import threading
import time
from datetime import datetime
from typing import NamedTuple
from urllib.parse import urlsplit

from reconciler.config.source import AuthSettings, GitHubAppSettings
from reconciler.formats.credentials import read_token
from reconciler.model.errors import SourceError
from reconciler.source.http_client import HttpFailure, is_cleartext, send

_FIELD = "source.auth.github_app"
_MARGIN_SECONDS = 300  # A fetch must end before its token does.
_REMEDIES = {
    401: "check `id`, that `key_file` is a current key of that app, and this machine's clock",
    403: "check that the installation is not suspended, and that its IP allow list admits us",
    404: "check `installation_id` and `api_url`",
}


class _Token(NamedTuple):
    value: str
    renew_at: float
    expires_at: float


_lock = threading.Lock()
_tokens: dict[tuple[GitHubAppSettings, str], _Token] = {}


def api_url_for(source_url: str) -> str:
    """Returns the API of the GitHub that hosts a repo."""
    parts = urlsplit(source_url)
    host = (parts.hostname or "").removeprefix("www.")
    if host == "github.com" or host.endswith(".ghe.com"):
        return f"https://api.{host}"
    return f"{parts.scheme}://{parts.netloc}/api/v3"


def installation_token(auth: AuthSettings, default_api_url: str) -> str:
    if auth.github_app is None:
        raise SourceError(f"there is no token; set `token_file` or {_FIELD}")
    key = auth.github_app, (auth.github_app.api_url or default_api_url).rstrip("/")
    with _lock:
        token = _tokens.get(key)
        if not token or token.renew_at < time.time():
            try:
                token = _tokens[key] = _request_token(auth, *key)
            except SourceError:
                if not token or token.expires_at < time.time():
                    raise
        return token.value


def forget_tokens() -> None:
    """Call this after GitHub has refused a token, which may have been revoked."""
    with _lock:
        _tokens.clear()


def _request_token(auth: AuthSettings, app: GitHubAppSettings, api_url: str) -> _Token:
    failed = (
        f"{_FIELD}: the login as GitHub App {app.id}, installation {app.installation_id}, failed"
    )
    if is_cleartext(api_url):
        raise SourceError(f"{failed}: a token is never sent over plain http; use an https URL")
    headers = {
        "Authorization": f"Bearer {_signed_jwt(app)}",
        "Accept": "application/vnd.github+json",
    }
    url = f"{api_url}/app/installations/{app.installation_id}/access_tokens"
    try:
        answer = json.loads(send(url, {}, headers, ca_file=auth.ca_file, read_answer=True))
        value, expires_at = (
            answer["token"],
            datetime.fromisoformat(answer["expires_at"]).timestamp(),
        )
        if not (value.isascii() and value.isprintable()):
            raise ValueError
    except HttpFailure as error:
        remedy = _REMEDIES.get(
            error.code or 0, f"check that {api_url} is the API, and is reachable"
        )
        raise SourceError(f"{failed}: {error}; {remedy}") from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise SourceError(f"{failed}: the answer holds no token; check `api_url`") from None
    margin = min(_MARGIN_SECONDS, (expires_at - time.time()) / 2)
    return _Token(value, expires_at - margin, expires_at)


def _signed_jwt(app: GitHubAppSettings) -> str:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import padding, rsa

    pem = read_token(app.key_file, SourceError, f"{_FIELD}.key_file")
    try:
        key = serialization.load_pem_private_key(pem, password=None)
        if not isinstance(key, rsa.RSAPrivateKey):
            raise TypeError
    except (TypeError, ValueError, UnsupportedAlgorithm):
        raise SourceError(
            f"{_FIELD}.key_file: {app.key_file} is not an RSA private key without a passphrase; "
            "use the .pem file that GitHub generated for the app"
        ) from None
    now = int(time.time())
    # GitHub refuses one from the future, or valid for over ten minutes. Both allow for clock skew.
    claims = {"iss": str(app.id), "iat": now - 60, "exp": now + 300}
    signed = b".".join(
        _encode(json.dumps(part).encode()) for part in ({"alg": "RS256", "typ": "JWT"}, claims)
    )
    return (signed + b"." + _encode(key.sign(signed, padding.PKCS1v15(), hashes.SHA256()))).decode()


def _encode(raw: bytes) -> bytes:
    return base64.urlsafe_b64encode(raw).rstrip(b"=")
