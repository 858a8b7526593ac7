"""When a failed request is sent again, and how many requests one server gets at a time."""

import random
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf

NARROW = 8  # Requests at a time to a nearby server. With more, it gets no faster.
WIDE = 64  # To a distant one, where most of them are on the wire.

_NEAR_SECONDS, _FAR_SECONDS = 0.02, 0.08
_RECENT_ANSWERS = 7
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
    """Allows more requests at a time to a distant server, for as long as it does not slow down.

    After a 429, requests pause and then go one at a time. That limit doubles as time passes.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._resume_at = -inf
        self._in_flight = 0
        self._round_trip = inf  # The quickest answer so far.
        self._recent: deque[float] = deque(maxlen=_RECENT_ANSWERS)

    @property
    def is_near(self) -> bool:
        return self._round_trip <= _NEAR_SECONDS

    @property
    def limit(self) -> int:
        """What the last 429 allows. `turn` enforces it."""
        calm = max(0, time.monotonic() - self._resume_at)
        return 1 << int(min(10, calm / _DOUBLING_SECONDS))

    def width(self) -> int:
        """Returns how many requests a caller should have under way, from `NARROW` to `WIDE`."""
        if self.is_near or self._round_trip == inf:
            return NARROW
        with self._changed:
            recent = sorted(self._recent) or [self._round_trip]
        slowdown = recent[len(recent) // 2] / self._round_trip
        distance = min(1, (self._round_trip - _NEAR_SECONDS) / (_FAR_SECONDS - _NEAR_SECONDS))
        health = min(1, 3 - slowdown)  # It falls from twice the quickest time to three times.
        return max(NARROW, min(self.limit, NARROW + int((WIDE - NARROW) * distance * health)))

    def note_answer(self, seconds: float, *, has_connected: bool) -> None:
        with self._changed:
            # TCP and TLS take a round trip each.
            self._round_trip = min(self._round_trip, seconds / 3 if has_connected else seconds)
            if not has_connected:
                self._recent.append(seconds)

    def pause(self, seconds: float) -> None:
        with self._changed:
            self._resume_at = max(self._resume_at, time.monotonic() + seconds)

    @contextmanager
    def turn(self, *, urgent: bool = False) -> Iterator[None]:
        """An `urgent` request waits out the pause, but not for other requests."""
        with self._changed:
            while (calm := time.monotonic() - self._resume_at) < 0 or (
                not urgent and self._in_flight >= self.limit
            ):
                self._changed.wait(-calm if calm < 0 else _DOUBLING_SECONDS)
            self._in_flight += 1
        try:
            yield
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify_all()
