"""Pauses between retries."""

import random


class Backoff:
    """Each pause is twice the one before, up to `longest` seconds, with jitter."""

    def __init__(self, first: float, longest: float) -> None:
        self._first, self._longest = first, longest
        self._next = first

    def reset(self) -> None:
        self._next = self._first

    def take(self) -> float:
        pause, self._next = self._next, min(self._longest, 2 * self._next)
        return jittered(pause)


def jittered(seconds: float) -> float:
    return seconds * random.uniform(0.85, 1.15)
