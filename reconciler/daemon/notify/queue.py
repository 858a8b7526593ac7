"""Sends messages in the background, so that a slow receiver never holds up a pass."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from reconciler import threads

T = TypeVar("T")

_MOST_WAITING = 5000  # Beyond this, the oldest are dropped.


class BatchQueue(Generic[T]):
    """Sends messages in batches, in order. It runs a thread only while messages are waiting."""

    def __init__(self, send: Callable[[list[T]], None], gather_seconds: float) -> None:
        self.hurry = threading.Event()  # Set once the process is stopping.
        self._send, self._gather_seconds = send, gather_seconds
        self._waiting: deque[T] = deque(maxlen=_MOST_WAITING)
        self._lock = threading.Lock()
        self._idle = threading.Event()
        self._idle.set()

    def put(self, messages: Iterable[T]) -> None:
        with self._lock:
            self._waiting.extend(messages)
            if self._waiting and self._idle.is_set():
                self._idle.clear()
                threads.start("send queue", self._drain)

    def flush(self, until: float) -> None:
        self.hurry.set()
        self._idle.wait(max(0, until - time.monotonic()))

    def _drain(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._idle.set()
                    return
            self.hurry.wait(self._gather_seconds)
            with self._lock:
                batch = list(self._waiting)
                self._waiting.clear()
            self._send(batch)
