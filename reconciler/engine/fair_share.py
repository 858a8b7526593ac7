"""Divides the requests that may be under way evenly among the distant clusters that have work.

A distant cluster's speed is the number of its requests on the wire. If threads went to whoever
asked first, a few clusters would finish at once, and the rest would send one request at a time.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

_REQUESTS = 256  # At 100 ms, more than one process can prepare.


class FairShare:
    def __init__(self) -> None:
        self._busy: set[object] = set()

    @property
    def each(self) -> int:
        return max(1, _REQUESTS // max(1, len(self._busy)))

    @contextmanager
    def taking_part(self) -> Iterator[Callable[[bool], None]]:
        """Yields a function with which a cluster says whether it still needs its share."""
        self._busy.add(token := object())
        try:
            yield lambda needs: self._busy.add(token) if needs else self._busy.discard(token)
        finally:
            self._busy.discard(token)


distant_clusters = FairShare()
