"""Runs the page's slow reads in the background, and shares each result among its viewers."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from reconciler import threads
from reconciler.cluster.errors import ClusterError, explain
from reconciler.model.errors import describe
from reconciler.report.page.state import Lookup

T = TypeVar("T")

_FRESH_SECONDS = 20.0
_KEPT_SECONDS = 90.0
_MOST_KEPT = 100


@dataclass(slots=True)
class _Slot:
    result: Lookup[Any] = field(default_factory=Lookup)
    ended: float = float("-inf")  # On the monotonic clock.


class Lookups:
    def __init__(self, most_running: int) -> None:
        self._most_running = most_running
        self._changed = threading.Condition()
        self._slots: dict[Hashable, _Slot] = {}
        self._running: set[Hashable] = set()

    def get(self, key: Hashable, read: Callable[[], T], until: float = 0) -> Lookup[T]:
        """Returns the last result, and reads again if it is old. Waits `until` for a first one."""
        now = time.monotonic()
        with self._changed:
            slot = self._slots.get(key) or _Slot()
            is_due = now - slot.ended > _FRESH_SECONDS and key not in self._running
            if is_due and len(self._running) < self._most_running:
                kept = [it for it in self._slots.items() if now - it[1].ended < _KEPT_SECONDS]
                self._slots = dict(kept[-_MOST_KEPT:])
                if threads.try_start("page lookup", partial(self._run, key, read)):
                    self._running.add(key)
            self._changed.wait_for(
                lambda: key in self._slots or key not in self._running, until - now
            )
            return self._slots.get(key, _Slot()).result

    def _run(self, key: Hashable, read: Callable[[], object]) -> None:
        try:
            result = Lookup(read())
        except Exception as error:
            reason = explain(error) if isinstance(error, ClusterError) else describe(error)
            result = Lookup(error=reason)
        with self._changed:
            self._slots[key] = _Slot(result, time.monotonic())
            self._running.discard(key)
            self._changed.notify_all()
