"""The webhook endpoint. An authenticated call means "fetch now"; its body is never parsed."""

import base64
import hashlib
import hmac
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from reconciler.daemon.server.http import respond
from reconciler.model import limits

BODY_BYTES = 25 * limits.MIB
_STATUSES = {
    "accepted": HTTPStatus.ACCEPTED,
    "unauthorized": HTTPStatus.UNAUTHORIZED,
    "too_large": HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    "malformed": HTTPStatus.BAD_REQUEST,
}
_CLOCK_SKEW_SECONDS = 300
_CHUNK = 1 << 16
_HEX_SIGNATURES = {
    "HTTP_X_HUB_SIGNATURE_256": "sha256=",  # GitHub
    "HTTP_X_HUB_SIGNATURE": "sha256=",  # Bitbucket. The others send SHA-1 here, which is refused.
    "HTTP_X_GITEA_SIGNATURE": "",
    "HTTP_X_FORGEJO_SIGNATURE": "",
}
_ADVICE = {
    "accepted": "fetching",
    "unauthorized": "the signature is absent or wrong; check the secret, and send JSON",
    "too_large": "the body is larger than 25 MiB",
    "malformed": "the body is cut short or badly framed",
}


class _Claim(NamedTuple):
    """Signatures that a request offers, and the running digest that one of them must match."""

    offered: list[str]
    digest: hmac.HMAC
    spelling: Callable[[bytes], bytes]

    def holds(self) -> bool:
        expected = self.spelling(self.digest.digest())
        return any(hmac.compare_digest(_raw(text), expected) for text in self.offered)


def webhook_app(
    secret: Callable[[], bytes], on_push: Callable[[], None], on_result: Callable[[str], None]
) -> WSGIApplication:
    """`on_push` must not block. `on_result` gets one of `WEBHOOK_RESULTS` for each POST."""

    def app(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if environ["PATH_INFO"] != "/webhook":
            return respond(start_response, HTTPStatus.NOT_FOUND, "only /webhook is served here\n")
        if environ["REQUEST_METHOD"] != "POST":
            allow = [("Allow", "POST")]
            return respond(
                start_response, HTTPStatus.METHOD_NOT_ALLOWED, "use POST\n", headers=allow
            )
        result = _judge(environ, secret())
        if result == "accepted":
            on_push()
        on_result(result)
        return respond(start_response, _STATUSES[result], f"{_ADVICE[result]}\n")

    return app


def _judge(environ: WSGIEnvironment, secret: bytes) -> str:
    try:
        declared = int(environ.get("CONTENT_LENGTH") or 0)
        if declared > BODY_BYTES:
            return "too_large"
        claims = _hex_claims(environ, secret) + _gitlab_claims(environ, secret)
        size = 0
        while chunk := environ["wsgi.input"].read(_CHUNK):
            size += len(chunk)
            if size > BODY_BYTES:
                return "too_large"
            for claim in claims:
                claim.digest.update(chunk)
    except (OSError, ValueError):
        return "malformed"
    if declared and size != declared:
        return "malformed"
    # Digests are compared, so that the time taken does not reveal the secret's length either.
    has_token = any(
        hmac.compare_digest(hashlib.sha256(token).digest(), hashlib.sha256(secret).digest())
        for token in (_raw(environ.get("HTTP_X_GITLAB_TOKEN", "")), _basic_password(environ))
    )
    is_authentic = secret and (has_token or any(claim.holds() for claim in claims))
    return "accepted" if is_authentic else "unauthorized"


def _basic_password(environ: WSGIEnvironment) -> bytes:
    """Azure DevOps signs nothing, and sends the secret in this way."""
    scheme, _, encoded = environ.get("HTTP_AUTHORIZATION", "").partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            return base64.b64decode(encoded).partition(b":")[2]
    return b""


def _hex_claims(environ: WSGIEnvironment, secret: bytes) -> list[_Claim]:
    offered = [
        environ[header].removeprefix(prefix).lower()
        for header, prefix in _HEX_SIGNATURES.items()
        if header in environ and environ[header].startswith(prefix)
    ]
    digest = hmac.new(secret, digestmod="sha256")
    return [_Claim(offered, digest, lambda raw: raw.hex().encode())] if offered else []


def _gitlab_claims(environ: WSGIEnvironment, secret: bytes) -> list[_Claim]:
    timestamp = environ.get("HTTP_WEBHOOK_TIMESTAMP", "")
    with suppress(ValueError, OverflowError):
        key = base64.b64decode(secret.removeprefix(b"whsec_"), validate=True)
        if key and abs(time.time() - int(timestamp)) <= _CLOCK_SKEW_SECONDS:
            start = _raw(f"{environ.get('HTTP_WEBHOOK_ID', '')}.{timestamp}.")
            offered = environ.get("HTTP_WEBHOOK_SIGNATURE", "").split()
            digest = hmac.new(key, start, "sha256")
            return [_Claim(offered, digest, lambda raw: b"v1," + base64.b64encode(raw))]
    return []


def _raw(header: str) -> bytes:
    return header.encode("latin-1")  # How WSGI carries a header's bytes.
