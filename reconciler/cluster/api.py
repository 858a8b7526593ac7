"""Requests to one API server: plain JSON, timeouts, bounded retries, and never a redirect."""

import json
import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import inf
from typing import Any
from urllib.parse import urlencode, urlsplit
from weakref import WeakSet

import urllib3

from reconciler.cluster import cloud, responses
from reconciler.cluster.access import Access
from reconciler.cluster.connection import ConnectionLost, unreachable
from reconciler.cluster.errors import ClusterError, Refused, Stopped
from reconciler.cluster.idle_connections import leaving_one_idle
from reconciler.cluster.session import Session
from reconciler.cluster.throttle import Retries, Throttle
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
TRANSPORT_ERRORS = responses.TRANSPORT_ERRORS

_LIST_TRIES = 3
_PAGE = 250  # Objects in a first page. Later ones are sized to half of `_PAGE_BYTES`.
_PAGE_BYTES = 6 << 20
_CONNECT_SECONDS = 5.0
_SERVERS_LIMIT = 35.0  # An API server gives up on a write after 34 s.
# An apply is parsed as YAML, which refuses some of these raw, and all others as surrogate pairs.
_NEEDS_ESCAPE = "[\x7f-\uffff]"  # Compiled when first needed, since that takes 8 ms.

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, repr=False)
class _Request:
    method: str
    path: str
    query: Query | None
    headers: Query
    payload: bytes | None = None
    vital: bool = False
    warnings: list[str] | None = None
    max_bytes: float = inf  # Of the response.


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
        self.throttle = Throttle()
        self._session = Session(access, timeout, reload, agent)
        self._reader = responses.ResponseReader(access.server, timeout)
        self._may_write = may_write
        self._prefix = urlsplit(access.server).path
        self._used_sockets: WeakSet[object] = WeakSet()
        self._page_limits: dict[tuple[str, str], int] = {}  # Of the lists with large objects.

    def use(self, access: Access) -> None:
        """Switches to other credentials for the same server, without waiting for a plugin."""
        self._session.use(access)

    def renew(self) -> None:
        """Drops the credentials in use, and looks for newer ones."""
        self._session.renew()

    def close(self) -> None:
        self._session.close()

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
        query, limit, tries = dict(query), self._page_limits.get((path, accept), _PAGE), 1
        while True:
            query["limit"] = str(limit)
            headers = {"Accept": accept, "Content-Type": JSON}
            if not self.throttle.is_near:  # Nearby, compressing takes longer than sending.
                headers["Accept-Encoding"] = "gzip"
            max_bytes = _PAGE_BYTES if limit > 1 else inf
            try:
                page, size = self._send(_Request("GET", path, query, headers, max_bytes=max_bytes))
            except responses.TooLarge as error:
                limit = self._page_limits[path, accept] = max(1, min(limit, error.objects) // 2)
                continue
            except Refused as error:
                if error.code != 410 or "continue" not in query or tries == _LIST_TRIES:
                    raise
                del query["continue"]
                limit, tries = min(limit, _PAGE), tries + 1
                continue
            page[RESTARTED] = tries > 1 and "continue" not in query
            items = page["items"] = page.get("items", "missing") or []
            if not (isinstance(items, list) and all(map(_has_metadata, [page, *items]))):
                raise responses.not_kubernetes(self.server)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token
            limit = max(1, min(4 * _PAGE, 4 * limit, _PAGE_BYTES // 2 * len(items) // size))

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
        payload = None if body is None else _encode(body)
        headers = {"Accept": accept, "Content-Type": content_type}
        return self._send(_Request(method, path, query, headers, payload, vital, warnings))[0]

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
        connection = self._session.connect()
        if method != "GET" and not vital:
            self.check_may_write()
        url = self._prefix + path + (f"?{urlencode(query)}" if query else "")
        connect = min(_CONNECT_SECONDS, self.timeout)
        is_distant_watch = "watch" in (query or ()) and not self.throttle.is_near
        began = time.monotonic()
        try:
            with leaving_one_idle(is_distant_watch):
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
        sock = getattr(response.connection, "sock", None)
        has_connected = sock not in self._used_sockets
        self.throttle.note_answer(time.monotonic() - began, has_connected=has_connected)
        if sock and has_connected:
            self._used_sockets.add(sock)
        if log.isEnabledFor(logging.DEBUG):
            facts = {"server": self.server, "method": method, "path": path, "code": response.status}
            log.debug("request", extra={"facts": facts})
        return response

    def refusal(self, response: urllib3.BaseHTTPResponse, resent: bool = False) -> ClusterError:
        error = self._reader.refusal(response, resent)
        if isinstance(error, Refused) and error.code == 429 and error.is_transient:
            self.throttle.pause(1 if error.retry_after is None else error.retry_after)
        return error

    def _send(self, request: _Request) -> tuple[Object, int]:
        """Returns the answer and its size, after as many tries as its errors deserve."""
        resent = renewed = False
        retries = Retries(self.timeout)
        while True:
            try:
                with self.throttle.turn(urgent=request.vital):
                    return self._send_once(request, resent)
            except Refused as error:
                if error.code == 401 and not renewed:
                    renewed = True
                    self.renew()
                    continue
                if error.code == 401 and (provider := self._session.access.cloud):
                    raise cloud.rejection(provider) from None
                if not (error.is_transient and retries.wait(error.retry_after)):
                    raise
                resent |= error.code != 429
            except ConnectionLost:
                if not retries.wait(None):
                    raise
                resent = True

    def _send_once(self, request: _Request, resent: bool) -> tuple[Object, int]:
        method, path, vital = request.method, request.path, request.vital
        patience = max(self.timeout, _SERVERS_LIMIT) if vital and method != "DELETE" else None
        parts = request.query, request.payload, request.headers
        response = self.open(method, path, *parts, vital=vital, read_timeout=patience)
        self._note_warnings(response, path, request.warnings)
        if not 200 <= response.status < 300:
            raise self.refusal(response, resent)
        return self._reader.parse(response, request.max_bytes, urgent=vital)

    def _note_warnings(
        self, response: urllib3.BaseHTTPResponse, path: str, about_secret: list[str] | None
    ) -> None:
        if "Warning" in response.headers and response.status < 300:
            texts = parse_warnings(response.headers.getlist("Warning"))
            if about_secret is not None:
                about_secret += texts
            elif "/secrets" not in path:
                self.warnings.add(path, texts)


def write_query(dry_run: bool) -> dict[str, str]:
    return {"fieldManager": FIELD_MANAGER, **({"dryRun": "All"} if dry_run else {})}


def _has_metadata(found: object) -> bool:
    return isinstance(found, dict) and isinstance(found.get("metadata"), dict)


def _encode(body: object) -> bytes:
    text = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
    if not text.isascii() or "\x7f" in text:
        text = re.sub(_NEEDS_ESCAPE, lambda match: f"\\u{ord(match[0]):04x}", text)
    return text.encode()
