"""Sends messages in the background, so that a slow receiver never holds up a pass."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T")

_MOST_WAITING = 5000  # Beyond this, the oldest are dropped.


class BatchQueue(Generic[T]):
    """Sends messages in batches. It runs a thread only while messages are waiting."""

    def __init__(self, send: Callable[[list[T]], None], gather_seconds: float) -> None:
        self._send, self._gather_seconds = send, gather_seconds
        self._waiting: deque[T] = deque(maxlen=_MOST_WAITING)
        self._lock = threading.Lock()
        self._hurry = threading.Event()
        self._sender: threading.Thread | None = None

    def put(self, messages: Iterable[T]) -> None:
        with self._lock:
            self._waiting.extend(messages)
            if self._waiting and not self._sender:
                sender = threading.Thread(target=self._drain, name="send queue", daemon=True)
                sender.start()
                self._sender = sender

    def flush(self, until: float) -> None:
        self._hurry.set()
        if sender := self._sender:
            sender.join(max(0, until - time.monotonic()))

    def _drain(self) -> None:
        try:
            self._hurry.wait(self._gather_seconds)
            with self._lock:
                batch = list(self._waiting)
                self._waiting.clear()
            self._send(batch)
        finally:
            with self._lock:
                self._sender = None
            self.put(())
