"""Keeps connections ready for the next request, since a new one costs two more round trips."""

import queue
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from urllib3.connection import HTTPConnection

_LONGEST_IDLE_SECONDS = 80  # An API server closes a connection after 90.

_thread = threading.local()


@contextmanager
def leaving_one_idle(is_wanted: bool) -> Iterator[None]:
    """For a watch, which would keep the last open connection from the next write."""
    _thread.spared = int(is_wanted)
    try:
        yield
    finally:
        _thread.spared = 0


class IdleConnections:
    """Takes the place of a urllib3 pool's queue, and hands out the longest idle connection.

    So each renewal of a watch swaps its connection for an idle one, before the server closes that.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._idle: deque[tuple[float, HTTPConnection]] = deque()
        self._lock = threading.Lock()

    def get(self, **_: object) -> HTTPConnection:
        with self._lock:
            while self._idle and time.monotonic() - self._idle[0][0] > _LONGEST_IDLE_SECONDS:
                self._idle.popleft()[1].close()
            if len(self._idle) <= getattr(_thread, "spared", 0):
                raise queue.Empty
            return self._idle.popleft()[1]

    def put(self, connection: HTTPConnection | None, **_: object) -> None:
        if connection and not connection.is_closed:
            with self._lock:
                self._idle.append((time.monotonic(), connection))
                if len(self._idle) > self._most:
                    self._idle.popleft()[1].close()

    def close(self) -> None:
        for _, connection in self._idle:
            connection.close()
