"""A small HTTP server on cheroot, for clients that may be slow or hostile.

Two parts of cheroot are replaced: its fixed pool, which a few idle clients would fill, and its
reader of chunked bodies, which buffers a chunk of any size.
"""

import io
import logging
import re
import socket
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication

from cheroot import wsgi
from cheroot.server import HTTPConnection

from reconciler import threads
from reconciler.config.fields import Address
from reconciler.model.errors import ConfigError, describe

MOST_CONNECTIONS = 64
_SILENCE_SECONDS = 10
_LINGER_SECONDS = 2
_CHUNK_HEAD = re.compile(rb"([0-9A-Fa-f]{1,16})[ \t]*(;.*)?\r\n")

_log = logging.getLogger(__name__)


def respond(
    start_response: StartResponse,
    status: int,
    body: str | bytes,
    content_type: str = "text/plain; charset=utf-8",
    headers: Iterable[tuple[str, str]] = (),
) -> list[bytes]:
    content = body.encode() if isinstance(body, str) else body
    send_headers(
        start_response, status, content_type, [("Content-Length", str(len(content))), *headers]
    )
    return [content]


def send_headers(
    start_response: StartResponse,
    status: int,
    content_type: str,
    headers: Iterable[tuple[str, str]] = (),
) -> None:
    """Without a Content-Length, the body is sent in chunks as the application yields it."""
    start_response(
        f"{status:d} {HTTPStatus(status).phrase}",
        [
            ("Content-Type", content_type),
            ("Cache-Control", "no-store"),
            ("X-Content-Type-Options", "nosniff"),
            *headers,
        ],
    )


class Listener:
    def __init__(self, address: Address, app: WSGIApplication) -> None:
        self._address = address
        self._server = _Server(address, app)

    @property
    def port(self) -> int:
        """Once started, the real port, even if 0 was asked for."""
        return int(self._server.bind_addr[1])

    def bind(self) -> None:
        """Binds the port. Clients get no answer until `start`."""
        try:
            self._server.prepare()
        except (OSError, UnicodeError) as error:
            causes = re.findall(r"\[Errno -?\d+\] ([^)]+)", str(error)) or ["Not a usable address"]
            raise ConfigError(
                f"cannot listen on {self._address.host}:{self._address.port}: {causes[-1]}; "
                "stop what uses the port, or change the `listen` setting"
            ) from None

    def start(self) -> None:
        if not self._server.ready:
            self.bind()
        threads.start("http-listener", self._server.serve)

    def stop(self) -> None:
        self._server.stop()


class _Server(wsgi.Server):
    max_request_header_size = 64 * 1024
    keep_alive_conn_limit = 0  # To keep a connection, cheroot would buffer an unread body.
    expiration_interval = 0.25  # How soon `stop` is noticed.

    def __init__(self, address: Address, app: WSGIApplication) -> None:
        super().__init__(
            (address.host, address.port),
            app,
            server_name="secret-reconciler",
            request_queue_size=2 * MOST_CONNECTIONS,
            timeout=_SILENCE_SECONDS,
        )
        self.gateway = _Gateway
        self.requests = _ThreadPerConnection()

    def error_log(self, msg: str = "", level: int = logging.INFO, traceback: bool = False) -> None:
        # cheroot's message quotes the exception, which could hold a value.
        if (error := sys.exception()) and not isinstance(error, OSError):
            _log.error("an HTTP request failed: %s", describe(error))


class _ThreadPerConnection:
    """Replaces cheroot's pool. At the limit, it closes the oldest connection."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: list[HTTPConnection] = []

    def start(self) -> None:
        """There are no threads until there are connections."""

    def put(self, connection: HTTPConnection) -> None:
        with self._lock:
            self._open.append(connection)
            if len(self._open) > MOST_CONNECTIONS:
                _hang_up(self._open.pop(0), socket.SHUT_RDWR)
        if not threads.try_start("http", lambda: self._serve(connection)):
            self._serve(connection)  # Probes are still answered, one at a time.

    def stop(self, _timeout: float) -> None:
        with self._lock:
            for connection in self._open:
                _hang_up(connection, socket.SHUT_RD)  # A reply under way still goes out.

    def _serve(self, connection: HTTPConnection) -> None:
        with suppress(OSError):
            try:
                connection.communicate()  # type: ignore[no-untyped-call]
                _linger(connection)
            finally:
                with self._lock, suppress(ValueError):
                    self._open.remove(connection)
                connection.close()


def _hang_up(connection: HTTPConnection, how: int) -> None:
    with suppress(OSError):
        connection.socket.shutdown(how)


def _linger(connection: HTTPConnection) -> None:
    """Discards the rest of the request. Closing with unread bytes would lose our reply."""
    _hang_up(connection, socket.SHUT_WR)
    connection.socket.settimeout(_LINGER_SECONDS)
    deadline = time.monotonic() + _LINGER_SECONDS
    while time.monotonic() < deadline and connection.socket.recv(1 << 16):
        pass


class _Gateway(wsgi.Gateway_10):
    def get_environ(self) -> Any:
        environ = super().get_environ()  # type: ignore[no-untyped-call]
        if self.req.chunked_read:
            environ["wsgi.input"] = io.BufferedReader(_ChunkedBody(self.req.conn.rfile))
        elif int(environ.get("CONTENT_LENGTH", 0)) < 0:  # cheroot would read to the very end.
            environ["wsgi.input"] = io.BytesIO()
        return environ


class _ChunkedBody(io.RawIOBase):
    def __init__(self, stream: io.BufferedReader) -> None:
        self._stream = stream
        self._left = 0
        self._ended = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._left and not self._ended:
            if not (head := _CHUNK_HEAD.fullmatch(self._stream.readline(1024))):
                raise ValueError("bad chunk size")
            self._left = int(head[1], 16)
            self._ended = not self._left
        if self._ended:
            return 0
        data = self._stream.read(min(self._left, len(buffer)))
        self._left -= len(data)
        if not data or (not self._left and self._stream.read(2) != b"\r\n"):
            raise ValueError("bad chunk")
        buffer[: len(data)] = data
        return len(data)
