"""HTTP requests to anything but a cluster. Their URLs and tokens are never repeated in errors."""

import http.client
import ipaddress
import json
import os
import re
import socket
import ssl
import urllib.error
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from reconciler import __version__
from reconciler.model.errors import ReconcilerError

_TIMEOUT_SECONDS = 10.0
_MAX_POST_ANSWER_BYTES = 1 << 20


class HttpFailure(ReconcilerError):
    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code

    @property
    def is_transient(self) -> bool:
        return self.code is None or self.code == 429 or self.code >= 500


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_cleartext(url: str) -> bool:
    """Whether what is sent there would cross a network without TLS."""
    try:
        return url.startswith("http:") and not is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return True


def check_url(url: str) -> None:
    if not url.startswith(("http://", "https://")):
        raise HttpFailure("the address is not an http(s) URL", code=0)
    if re.match(r"\w+://[^/?#]*@", url):  # urllib would look all of it up in DNS.
        raise HttpFailure("the address cannot hold a user name or password", code=0)


def send(
    url: str,
    body: object = None,
    headers: Mapping[str, str] | None = None,
    *,
    ca_file: Path | None = None,
    read_answer: bool = False,
) -> bytes:
    """Sends a GET, or a POST of `body` as JSON, whose answer is read only if `read_answer`."""
    check_url(url)
    common = {"User-Agent": f"secret-reconciler/{__version__}", "Content-Type": "application/json"}
    payload = None if body is None else json.dumps(body).encode()
    try:
        request = urllib.request.Request(url, payload, {**common, **(headers or {})})
        # A proxy's loopback is not ours, and it would see the token.
        proxies = urllib.request.ProxyHandler(
            {} if is_loopback(urlsplit(url).hostname or "") else None
        )
        tls = urllib.request.HTTPSHandler(
            context=_trust(ca_file) if url.startswith("https:") else None
        )
        opener = urllib.request.build_opener(_NoRedirects, proxies, tls)
        with opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
            if response.status == 203 and response.headers.get_content_type() == "text/html":
                # Azure DevOps answers a bad token in this way.
                raise HttpFailure("the answer was a sign-in page", 401)
            if payload:
                return bytes(response.read(_MAX_POST_ANSWER_BYTES)) if read_answer else b""
            return bytes(response.read())
    except urllib.error.HTTPError as error:
        error.close()
        raise HttpFailure(f"the answer was {error.code}", error.code) from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            advice = "set SSL_CERT_FILE to the file of its certificate authority"
            raise HttpFailure(f"the certificate is not trusted; {advice}") from None
        raise HttpFailure(f"there was no answer ({_in_words(cause)})") from None


def _trust(ca_file: Path | None) -> ssl.SSLContext:
    # Not `create_default_context`: from Python 3.13 it refuses an authority without keyUsage,
    # which git and kubectl accept.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_default_certs()
    if ca_file:
        with suppress(OSError):  # The fetch reports a file that cannot be used.
            context.load_verify_locations(ca_file)
    return context


def _in_words(cause: object) -> str:
    """Describes a network error without its own text, which can quote the URL."""
    if isinstance(cause, socket.gaierror):
        return "the host name is not known"
    if isinstance(cause, TimeoutError):
        return "timed out"
    if isinstance(cause, ConnectionError) and cause.errno:
        return os.strerror(cause.errno).lower()
    return type(cause).__name__
