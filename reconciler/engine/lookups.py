"""Lets the daemon's next pass use again what this one read beside the inventory.

Otherwise a push would wait for a read of each owner, variable, namespace and waiting Secret. An
answer is kept until a watch reports a change, or until the daemon would have asked again anyway.
"""

import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import Enum, auto
from math import inf
from typing import Any, TypeVar

K = TypeVar("K", bound=Hashable)
R = TypeVar("R")


class Lookup(Enum):
    NAMESPACES = auto()
    SECRET = auto()
    OWNER = auto()
    VARIABLES = auto()
    DEPENDENTS = auto()


class Lookups:
    """Until `begin_pass` is called, every answer comes from the server."""

    def __init__(self) -> None:
        self._answers: dict[tuple[Lookup, Hashable], Any] | None = None  # Used in this pass.
        self._earlier: dict[tuple[Lookup, Hashable], Any] = {}
        self._due = inf  # When the oldest answer must be read again.
        self._is_kept = self._has_changed = False

    @property
    def has_reused(self) -> bool:
        return not self._earlier.keys().isdisjoint(self._answers or ())

    def begin_pass(self) -> None:
        may_reuse = self._is_kept and not self._has_changed and time.monotonic() < self._due
        self._earlier = self._answers if may_reuse and self._answers else {}
        if not may_reuse:
            self._has_changed = False
        if not self._earlier:
            self._due = inf
        self._answers, self._is_kept = {}, False

    def keep(self, pause: float | None) -> float | None:
        """Keeps the answers for `pause`. Returns it, or less if older answers are due sooner."""
        self._is_kept, now = True, time.monotonic()
        self._due = min(self._due, inf if pause is None else now + pause)
        return None if self._due == inf else max(0, self._due - now)

    def note_change(self) -> None:
        self._has_changed = True

    def get(
        self, kind: Lookup, keys: Sequence[K], read: Callable[[list[K]], Sequence[R]]
    ) -> dict[K, R]:
        """`read` gets the keys that have no answer yet, and returns theirs in order."""
        answers = {} if self._answers is None else self._answers
        for entry in ((kind, key) for key in keys):
            if entry in self._earlier:
                answers[entry] = self._earlier[entry]
        if missing := [key for key in keys if (kind, key) not in answers]:
            answers.update(zip(((kind, key) for key in missing), read(missing), strict=True))
        return {key: answers[kind, key] for key in keys}

    def one(self, kind: Lookup, key: Hashable, read: Callable[[], R]) -> R:
        return self.get(kind, [key], lambda _: [read()])[key]

    def read_again(self, kind: Lookup, read: Callable[[list[Any]], Sequence[object]]) -> bool:
        """Replaces the reused answers of one kind. Returns whether any of them was stale."""
        used = self._earlier.keys() & (self._answers or {}).keys()
        before = {entry[1]: self._earlier[entry] for entry in used if entry[0] is kind}
        self.forget((kind, key) for key in before)
        return self.get(kind, list(before), read) != before

    def forget(self, entries: Iterable[tuple[Lookup, Hashable]]) -> bool:
        """Forgets those that an earlier pass has read. Returns whether this one has used any."""
        answers, was_used = self._answers or {}, False
        for entry in self._earlier.keys() & entries:
            was_used |= entry in answers
            del self._earlier[entry]
            answers.pop(entry, None)
        return was_used

    def forget_all(self) -> bool:
        return self.forget(list(self._earlier))
