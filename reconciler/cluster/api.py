"""Requests to one API server: plain JSON, timeouts, bounded retries, and never a redirect."""

import json
import logging
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode, urlsplit

import urllib3
from urllib3 import exceptions

from reconciler import __version__
from reconciler.cluster import cloud
from reconciler.cluster.access import Access
from reconciler.cluster.connection import ConnectionLost, open_pool, unreachable
from reconciler.cluster.credentials import Credentials, obtain
from reconciler.cluster.errors import ClusterError, Refused, Stopped, Unreachable
from reconciler.cluster.throttle import Retries, Throttle, retry_after
from reconciler.cluster.warnings import Warnings, parse_warnings
from reconciler.model.marks import FIELD_MANAGER

Object = dict[str, Any]
Query = Mapping[str, str]

JSON = "application/json"
APPLY = "application/apply-patch+yaml"
MERGE = "application/merge-patch+json"
METADATA = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{JSON}"
METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"

RESTARTED = "restarted"
TRANSPORT_ERRORS = (exceptions.HTTPError, OSError, ValueError)

_LIST_TRIES = 3
_PAGE = 250
_CONNECT_SECONDS = 5.0
_SERVERS_LIMIT = 35.0  # An API server gives up on a write after 34 s.
# An apply is parsed as YAML, which refuses some of these raw, and all others as surrogate pairs.
_NEEDS_ESCAPE = "[\x7f-\uffff]"  # Compiled when first needed, since that takes 8 ms.

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, repr=False)
class _Connection:
    access: Access
    credentials: Credentials
    pool: urllib3.HTTPConnectionPool
    headers: urllib3.HTTPHeaderDict


class Api:
    """A thread-safe client for one API server. It connects on first use."""

    def __init__(
        self,
        access: Access,
        timeout: float,
        *,
        reload: Callable[[], Access] | None = None,
        may_write: Callable[[], bool] = lambda: True,
        agent: str = "",
    ) -> None:
        """`reload` gives new credentials after a 401. `may_write` is checked before each write."""
        self.server = access.server
        self.timeout = timeout
        self.warnings = Warnings()
        self._access = access
        self._reload = reload
        self._may_write = may_write
        self._agent = f"secret-reconciler/{__version__} {agent}".strip()
        self._prefix = urlsplit(access.server).path
        self._connection: _Connection | None = None
        self._lock = threading.Lock()
        self._is_closed = False
        self._throttle = Throttle()
        self._rejected: Credentials | None = None

    def use(self, access: Access) -> None:
        """Switches to other credentials for the same server, without waiting for a plugin."""
        if access != self._access and access.server == self.server:
            self._access = access

    def close(self) -> None:
        self._is_closed = True
        if connection := self._connection:
            self._connection = None
            connection.pool.close()

    def check_may_write(self) -> None:
        if not self._may_write():
            raise Stopped("it was not written, because this process is handing over or stopping")

    def get(self, path: str, accept: str = JSON) -> Object | None:
        try:
            return self.request("GET", path, accept=accept)
        except Refused as error:
            # A gateway's 404 says nothing about the object.
            if error.is_missing and (
                error.reason == "NotFound" or error.mentions("page not found")
            ):
                return None
            raise

    def pages(self, path: str, query: Query, accept: str = JSON) -> Iterator[Object]:
        """Yields a list page by page. The list is complete only if no error is raised.

        If the server drops the list half way, it starts again with a page marked `RESTARTED`.
        """
        query = {**query, "limit": str(_PAGE)}
        tries = 1
        while True:
            try:
                page = self.request("GET", path, query, accept=accept)
            except Refused as error:
                if error.code != 410 or "continue" not in query or tries == _LIST_TRIES:
                    raise
                del query["continue"]
                tries += 1
                continue
            page[RESTARTED] = tries > 1 and "continue" not in query
            items = page["items"] = page.get("items", "missing") or []
            if not (isinstance(items, list) and all(map(_has_metadata, [page, *items]))):
                raise self._not_kubernetes()
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    def items(self, path: str, query: Query, accept: str = JSON) -> Iterator[Object]:
        seen = set()
        for page in self.pages(path, query, accept):
            for item in page["items"]:
                key = item["metadata"].get("namespace"), item["metadata"].get("name")
                if key not in seen:
                    seen.add(key)
                    yield item

    def request(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: object = None,
        *,
        content_type: str = JSON,
        accept: str = JSON,
        vital: bool = False,
        warnings: list[str] | None = None,
    ) -> Object:
        """Every write must carry a precondition, because it may be sent again.

        A `vital` one is sent even when writing has been stopped. Unless it deletes, it is also
        given as long as the server allows, because hanging up would cancel it.
        `warnings` gets the server's warnings about a Secret, for the caller to scrub.
        """
        patience = max(self.timeout, _SERVERS_LIMIT) if vital and method != "DELETE" else None
        payload = None if body is None else _encode(body)
        headers = {"Accept": accept, "Content-Type": content_type}
        resent = renewed = False
        retries = Retries(self.timeout)
        while True:
            try:
                with self._throttle.turn(urgent=vital):
                    response = self.open(
                        method, path, query, payload, headers, vital=vital, read_timeout=patience
                    )
                    self._note_warnings(response, path, warnings)
                    return self._parse(response, resent)
            except Refused as error:
                if error.code == 401 and not renewed:
                    renewed = True
                    self.renew()
                    continue
                if error.code == 401 and self._access.cloud:
                    raise cloud.rejection(self._access.cloud) from None
                if not (error.is_transient and retries.wait(error.retry_after)):
                    raise
                resent |= error.code != 429
            except ConnectionLost:
                if not retries.wait(None):
                    raise
                resent = True

    def open(
        self,
        method: str,
        path: str,
        query: Query | None,
        payload: bytes | None,
        headers: Query,
        *,
        vital: bool = False,
        read_timeout: float | None = None,
    ) -> urllib3.BaseHTTPResponse:
        """Sends the request once, and returns the response with its body unread."""
        connection = self._connect()
        if method != "GET" and not vital:
            self.check_may_write()
        url = self._prefix + path + (f"?{urlencode(query)}" if query else "")
        connect = min(_CONNECT_SECONDS, self.timeout)
        try:
            response = connection.pool.urlopen(
                method,
                url,
                body=payload,
                headers=connection.headers | headers,
                retries=False,
                redirect=False,
                assert_same_host=False,
                preload_content=False,
                timeout=urllib3.Timeout(connect=connect, read=read_timeout or self.timeout),
            )
        except TRANSPORT_ERRORS as error:
            raise unreachable(self.server, error) from None
        if log.isEnabledFor(logging.DEBUG):
            facts = {"server": self.server, "method": method, "path": path, "code": response.status}
            log.debug("request", extra={"facts": facts})
        return response

    def refusal(self, response: urllib3.BaseHTTPResponse, resent: bool = False) -> ClusterError:
        content, code = self._read(response), response.status
        if 300 <= code < 400:
            return Unreachable(
                f"{self.server} answered with a redirect, which is never followed; "
                "put the API server's own address in the kubeconfig"
            )
        reason, message = "", "page not found" * content.startswith(b"404 page not found")
        with suppress(ValueError, AttributeError, RecursionError):
            status = json.loads(content)
            if status.get("kind") == "Status":
                reason, message = (str(status.get(field) or "") for field in ("reason", "message"))
        error = Refused(code, reason, message, resent=resent)
        error.retry_after = retry_after(response.headers.get("Retry-After", ""))
        if code == 429 and error.is_transient:
            self._throttle.pause(1 if error.retry_after is None else error.retry_after)
        return error

    def renew(self) -> None:
        """Drops the credentials in use, and looks for newer ones."""
        if connection := self._connection:
            self._rejected = connection.credentials
        if self._reload:
            with suppress(Unreachable):
                self.use(self._reload())
        self._connection = None

    def _connect(self) -> _Connection:
        with self._lock:
            if self._is_closed:  # A late request would open connections that nobody closes.
                raise Stopped("it was not sent, because this connection is no longer in use")
            access, old = self._access, self._connection
            if old and old.access is not access:
                old = None
            if old and time.time() < old.credentials.renew_at:
                return old
            credentials = obtain(access, self.timeout, self._rejected)
            self._rejected = None
            same_certificate = old and old.credentials.certificate == credentials.certificate
            headers = urllib3.HTTPHeaderDict(access.impersonation)
            headers["User-Agent"] = self._agent
            if credentials.authorization:
                headers["Authorization"] = credentials.authorization
            pool = old.pool if old and same_certificate else open_pool(access, credentials)
            self._connection = connection = _Connection(access, credentials, pool, headers)
            return connection

    def _note_warnings(
        self, response: urllib3.BaseHTTPResponse, path: str, about_secret: list[str] | None
    ) -> None:
        if "Warning" in response.headers and response.status < 300:
            texts = parse_warnings(response.headers.getlist("Warning"))
            if about_secret is not None:
                about_secret += texts
            elif "/secrets" not in path:
                self.warnings.add(path, texts)

    def _parse(self, response: urllib3.BaseHTTPResponse, resent: bool) -> Object:
        if not 200 <= response.status < 300:
            raise self.refusal(response, resent)
        with suppress(ValueError, RecursionError):
            if isinstance(parsed := json.loads(self._read(response)), dict):
                return parsed
        raise self._not_kubernetes()

    def _read(self, response: urllib3.BaseHTTPResponse) -> bytes:
        # The socket's timeout alone would let an answer trickle in for ever.
        deadline = time.monotonic() + 3 * self.timeout
        chunks = []
        try:
            while chunk := response.read1(1 << 20):
                chunks.append(chunk)
                if time.monotonic() > deadline:
                    raise TimeoutError
        except TRANSPORT_ERRORS as error:
            response.close()
            raise unreachable(self.server, error) from None
        finally:
            response.release_conn()
        return b"".join(chunks)

    def _not_kubernetes(self) -> Unreachable:
        return Unreachable(f"{self.server} is not a Kubernetes API server; check the address")


def write_query(dry_run: bool) -> dict[str, str]:
    return {"fieldManager": FIELD_MANAGER, **({"dryRun": "All"} if dry_run else {})}


def _has_metadata(found: object) -> bool:
    return isinstance(found, dict) and isinstance(found.get("metadata"), dict)


def _encode(body: object) -> bytes:
    text = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
    if not text.isascii() or "\x7f" in text:
        text = re.sub(_NEEDS_ESCAPE, lambda match: f"\\u{ord(match[0]):04x}", text)
    return text.encode()
