"""The threads that all clusters share for their requests."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

from reconciler import threads

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 32
_PER_CLUSTER = 8  # Beyond this, an API server gets no faster.


class Pool:
    width = _PER_CLUSTER

    def __init__(self) -> None:
        self._free = threading.Semaphore(_THREADS)
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True

    def try_start(self, task: Callable[[], None]) -> bool:
        """Runs `task` in the background, if a thread can be had now."""
        if self._is_closed or not self._free.acquire(blocking=False):
            return False

        def run() -> None:
            try:
                task()
            finally:
                self._free.release()

        if not (has_started := threads.try_start("request", run)):
            self._free.release()
        return has_started

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Maps in parallel. The calling thread works too, so a full pool never blocks a cluster.

        After an exception no further item is started.
        """
        results: dict[int, R] = {}
        errors: list[BaseException] = []
        queue, helpers, ended = deque(enumerate(items)), 0, threading.Semaphore(0)

        def do_one() -> bool:
            try:
                index, item = queue.popleft()
            except IndexError:
                return False
            try:
                results[index] = work(item)
            except BaseException as error:
                queue.clear()
                errors.append(error)
            return True

        def drain() -> None:
            while do_one():
                pass
            ended.release()

        while queue:
            while helpers < min(self.width, len(queue)) - 1 and self.try_start(drain):
                helpers += 1
            do_one()
        for _ in range(helpers):
            ended.acquire()
        if errors:
            raise errors[0]
        return [results[index] for index in range(len(items))]
