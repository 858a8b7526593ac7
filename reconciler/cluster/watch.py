"""Keeps a collection up to date, despite expired versions, stalls and server restarts."""

import json
import logging
import math
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import urllib3

from reconciler import threads
from reconciler.backoff import Backoff
from reconciler.cluster.api import JSON, METADATA, TRANSPORT_ERRORS, Object
from reconciler.cluster.collection import Collection
from reconciler.cluster.errors import ClusterError, Refused, Unreachable, explain
from reconciler.model.errors import describe

log = logging.getLogger(__name__)


class Watcher:
    """Watches in its own thread, which calls `on_change` after each change, list and error."""

    def __init__(
        self, collection: Collection[Any], on_change: Callable[[], None], resync_interval: float
    ) -> None:
        self._collection = collection
        self._on_change = on_change
        self._resync_interval = resync_interval
        self._stopped = threading.Event()
        self._response: urllib3.BaseHTTPResponse | None = None
        self._warned = False
        threads.start("watch", self._run)

    def stop(self) -> None:
        self._stopped.set()
        if response := self._response:
            with suppress(*TRANSPORT_ERRORS, RuntimeError):
                response.shutdown()

    def _run(self) -> None:
        collection, backoff, pause = self._collection, Backoff(0.1, 13), 0.0
        is_listed = bool(collection.version) and not collection.error
        while not self._stopped.wait(pause):
            began, was_refused = time.monotonic(), False
            try:
                if not is_listed:
                    collection.relist()
                    self._on_change()
                is_listed = False
                if not collection.error:
                    self._follow(began + self._resync_interval * random.uniform(0.9, 1.1))
            except Refused as error:
                was_refused = True  # However long the list took, the next must not follow at once.
                self._warn_if_denied(error)
            except ClusterError:
                pass  # The next list tells whether the server is still there.
            except Exception as error:  # This thread must outlive any bug.
                collection.error = Unreachable(describe(error))
                self._on_change()
            lasted = time.monotonic() - began
            failed = was_refused or collection.error
            if not failed and lasted > min(2, self._resync_interval / 2):
                backoff.reset()
                pause = 0
            else:
                pause = backoff.take()

    def _follow(self, until: float) -> None:
        """Watches until it is time to list again."""
        while (left := until - time.monotonic()) > 0 and not self._stopped.is_set():
            # The server ends each watch in time, so one that outlasts that has stalled.
            period = math.ceil(min(left, 3 * self._collection.api.timeout * random.uniform(0.8, 1)))
            began = time.monotonic()
            for event in self._events(period):
                if event["type"] == "ERROR":  # Mostly 410: our version is too old.
                    return
                if self._collection.absorb(event["type"], event["object"]):
                    self._on_change()
                del event  # It may be large, and the next may be long in coming.
            if time.monotonic() - began < 0.5:
                return

    def _events(self, seconds: int) -> Iterator[Object]:
        collection, api = self._collection, self._collection.api
        query = {
            **collection.query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": collection.version,
            "timeoutSeconds": str(seconds),
        }
        headers = {"Accept": METADATA if collection.metadata_only else JSON}
        response = api.open(
            "GET", collection.path, query, None, headers, read_timeout=seconds + api.timeout
        )
        if response.status != 200:
            raise api.refusal(response)
        self._response = response
        pending = bytearray()
        try:
            while not self._stopped.is_set() and (chunk := response.read1(1 << 16)):
                pending += chunk
                if b"\n" in chunk:
                    *lines, pending = pending.split(b"\n")
                    yield from (json.loads(line) for line in lines if line.strip())
                    del lines
        except TRANSPORT_ERRORS:
            raise Unreachable("the watch connection was lost") from None
        finally:
            self._response = None
            if not response.closed:
                response.close()
            response.release_conn()

    def _warn_if_denied(self, error: Refused) -> None:
        if error.by_rbac and not self._warned:
            self._warned = True
            log.warning(
                "cannot watch, so polling instead", extra={"facts": {"reason": explain(error)}}
            )
