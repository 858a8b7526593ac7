"""The threads that all clusters share for their requests."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

from reconciler import threads
from reconciler.cluster.throttle import NARROW, WIDE

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 32
_PER_CLUSTER = NARROW


class Pool:
    width = _PER_CLUSTER

    def __init__(self) -> None:
        self._free = threading.Semaphore(_THREADS)
        # For distant clusters' further requests, which must not take the others' threads.
        self._free_for_distant = threading.Semaphore(WIDE)
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True

    def try_start(self, task: Callable[[], None], under_way: int = 0) -> bool:
        """Runs `task` in the background, if a cluster with so many `under_way` gets a thread."""
        free = self._free if under_way < _PER_CLUSTER else self._free_for_distant
        if self._is_closed or not free.acquire(blocking=False):
            return False

        def run() -> None:
            try:
                task()
            finally:
                free.release()

        if not (has_started := threads.try_start("request", run)):
            free.release()
        return has_started

    def map(
        self,
        work: Callable[[T], R],
        items: Sequence[T],
        width: Callable[[], int] = lambda: _PER_CLUSTER,
    ) -> list[R]:
        """Maps in parallel. The calling thread works too, so a full pool never blocks a cluster.

        `width` is asked as the work goes on. After an exception no further item is started.
        """
        results: dict[int, R] = {}
        errors: list[BaseException] = []
        queue, ended = deque(enumerate(items)), threading.Semaphore(0)
        started, helpers = 0, deque[None]()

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
            while len(helpers) < width() and do_one():
                pass
            helpers.pop()
            ended.release()

        while queue:
            while len(queue) > 1 and len(helpers) < min(width(), len(items)) - 1:
                helpers.append(None)
                if not self.try_start(drain, len(helpers)):
                    helpers.pop()
                    break
                started += 1
            do_one()
        for _ in range(started):
            ended.acquire()
        if errors:
            raise errors[0]
        return [results[index] for index in range(len(items))]
