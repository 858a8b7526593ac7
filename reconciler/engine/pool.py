"""The threads that all clusters share for their requests."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 32
_PER_CLUSTER = 8  # Beyond this, an API server gets no faster.


class Pool:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="request")

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Maps in parallel. The calling thread works too, so a full pool never blocks a cluster.

        After an exception no further item is started.
        """
        if len(items) <= 1:
            return [work(item) for item in items]
        results: dict[int, R] = {}
        queue, lock = list(enumerate(items))[::-1], threading.Lock()

        def drain() -> None:
            try:
                while True:
                    with lock:
                        if not queue:
                            return
                        index, item = queue.pop()
                    results[index] = work(item)
            finally:
                with lock:
                    queue.clear()

        helpers = [self._threads.submit(drain) for _ in range(min(_PER_CLUSTER, len(items)) - 1)]
        try:
            drain()
        finally:
            errors = [helper.exception() for helper in helpers if not helper.cancel()]
        for error in filter(None, errors):
            raise error
        return [results[index] for index in range(len(items))]
