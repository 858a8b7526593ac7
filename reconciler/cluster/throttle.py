"""When a failed request is sent again, and how a server's 429 slows all requests to it."""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf

_TRIES = 4
_TRIES_WHEN_ASKED = 11  # As in kubectl.
_LONGEST_PAUSE = 10
_DOUBLING_SECONDS = 30


def retry_after(header: str) -> float | None:
    return min(_LONGEST_PAUSE, float(header)) if header.isascii() and header.isdigit() else None


class Retries:
    """The retries of one request."""

    def __init__(self, timeout: float) -> None:
        self._tries = 0
        self._deadline = time.monotonic() + 3 * timeout

    def wait(self, asked: float | None) -> bool:
        """Waits for the next try, or returns False. A server that names a time gets more tries."""
        self._tries += 1
        is_patient = asked is not None and time.monotonic() + asked < self._deadline
        if self._tries >= (_TRIES_WHEN_ASKED if is_patient else _TRIES):
            return False
        jitter = random.uniform(0.025, 0.05)
        time.sleep(jitter * 3 ** (self._tries - 1) if asked is None else asked + jitter)
        return True


class Throttle:
    """After a 429, requests pause and then go one at a time. That limit doubles as time passes."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._resume_at = -inf
        self._in_flight = 0

    def pause(self, seconds: float) -> None:
        with self._changed:
            self._resume_at = max(self._resume_at, time.monotonic() + seconds)

    @contextmanager
    def turn(self, *, urgent: bool = False) -> Iterator[None]:
        """An `urgent` request waits out the pause, but not for other requests."""
        with self._changed:
            while (calm := time.monotonic() - self._resume_at) < 0 or (
                not urgent and self._in_flight >= 2 ** int(min(10, calm / _DOUBLING_SECONDS))
            ):
                self._changed.wait(-calm if calm < 0 else _DOUBLING_SECONDS)
            self._in_flight += 1
        try:
            yield
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify_all()
