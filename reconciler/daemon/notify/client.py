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
from pathlib import Path
from urllib.parse import urlsplit

from reconciler import __version__
from reconciler.formats.credentials import read_token
from reconciler.model.errors import ConfigError, ReconcilerError

_TIMEOUT_SECONDS = 10.0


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


def read_line(path: Path, field: str) -> str:
    """A token or URL, from a file as people save it."""
    line = read_token(path, ConfigError, field).decode("latin-1")
    if not line or not line.isascii() or not line.isprintable():
        raise ConfigError(f"{field}: {path} must hold one line of plain text")
    return line


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_url(url: str) -> None:
    if not url.startswith(("http://", "https://")):
        raise HttpFailure("the address is not an http(s) URL", code=0)
    if re.match(r"\w+://[^/?#]*@", url):  # urllib would look all of it up in DNS.
        raise HttpFailure("the address cannot hold a user name or password", code=0)


def send(url: str, body: object = None, headers: Mapping[str, str] | None = None) -> bytes:
    """Sends a GET, or a POST of `body` as JSON. A POST's answer is not read: it may never end."""
    check_url(url)
    common = {"User-Agent": f"secret-reconciler/{__version__}", "Content-Type": "application/json"}
    payload = None if body is None else json.dumps(body).encode()
    try:
        request = urllib.request.Request(url, payload, {**common, **(headers or {})})
        # A proxy's loopback is not ours, and it would see the token.
        proxies = urllib.request.ProxyHandler(
            {} if is_loopback(urlsplit(url).hostname or "") else None
        )
        opener = urllib.request.build_opener(_NoRedirects, proxies)
        with opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
            return b"" if payload else bytes(response.read())
    except urllib.error.HTTPError as error:
        error.close()
        raise HttpFailure(f"the answer was {error.code}", error.code) from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            advice = "set SSL_CERT_FILE to the file of its certificate authority"
            raise HttpFailure(f"the certificate is not trusted; {advice}") from None
        raise HttpFailure(f"there was no answer ({_in_words(cause)})") from None


def _in_words(cause: object) -> str:
    """Describes a network error without its own text, which can quote the URL."""
    if isinstance(cause, socket.gaierror):
        return "the host name is not known"
    if isinstance(cause, TimeoutError):
        return "timed out"
    if isinstance(cause, ConnectionError) and cause.errno:
        return os.strerror(cause.errno).lower()
    return type(cause).__name__
