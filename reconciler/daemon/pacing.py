"""Lets the clusters' threads start their work one after another.

A commit wakes every worker at once, but only one thread can run Python at a time. A thousand that
compete spend the processor on switching, and each holds a half-done pass in memory.
"""

import sys
import threading
import time

_MOST_PAUSES = 8
_PROMPT_SECONDS = 0.0005  # A pause that ends this soon shows that no other thread wanted to run.
_CROWDED_SECONDS = 0.02  # A thread that comes later than this after the last starts at once.
_SWITCH_SECONDS, _SWITCH_SECONDS_PER_CLUSTER = 0.005, 0.0001  # The first is Python's default.


def fit_to(clusters: int) -> None:
    """Sets how often a thread that waits for the interpreter's lock wakes up to ask for it.

    After any stall, such as a garbage collection, a thousand watches may be waiting. By default
    their wake-ups alone would fill two cores, so that ever more would wait.
    """
    sys.setswitchinterval(max(_SWITCH_SECONDS, _SWITCH_SECONDS_PER_CLUSTER * clusters))


class _Queue:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last_turn = float("-inf")

    def wait_for_turn(self) -> None:
        """Gives way, briefly, to the threads that are running.

        It never waits for one that is blocked, so a slow cluster delays no other.
        """
        came = time.monotonic()
        with self._lock:
            for _ in range(_MOST_PAUSES if came - self._last_turn < _CROWDED_SECONDS else 0):
                began = time.monotonic()
                time.sleep(0)  # Releases the interpreter's lock, and competes for it again.
                if time.monotonic() - began < _PROMPT_SECONDS:
                    break
            self._last_turn = time.monotonic()


wait_for_turn = _Queue().wait_for_turn  # One for the process, as the interpreter's lock is.
