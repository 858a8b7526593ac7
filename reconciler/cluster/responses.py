"""Reads the bodies of one API server's responses, within limits on time and memory."""

import json
import threading
import time
from contextlib import ExitStack, suppress
from math import inf
from typing import Any

import urllib3
from urllib3 import exceptions

from reconciler.cluster import large_buffers
from reconciler.cluster.connection import unreachable
from reconciler.cluster.errors import ClusterError, Refused, Unreachable
from reconciler.cluster.throttle import retry_after

TRANSPORT_ERRORS = (exceptions.HTTPError, OSError, ValueError)

_LARGE_BYTES, _LARGE_AT_A_TIME = 1 << 18, 2  # Bodies. Each takes thrice its size to parse.


class TooLarge(Exception):
    def __init__(self, objects: int) -> None:
        self.objects = objects  # About as many as fitted.


class ResponseReader:
    def __init__(self, server: str, timeout: float) -> None:
        self._server, self._timeout = server, timeout
        self._large_bodies = threading.Semaphore(_LARGE_AT_A_TIME)

    def parse(
        self, response: urllib3.BaseHTTPResponse, max_bytes: float, *, urgent: bool
    ) -> tuple[dict[str, Any], int]:
        """Returns the object and its size. Raises `TooLarge` if that is over `max_bytes`."""
        with suppress(ValueError, RecursionError), ExitStack() as stack:
            content = self._read(response, max_bytes, None if urgent else stack)
            if isinstance(parsed := json.loads(content), dict):
                if len(content) >= _LARGE_BYTES * max(1, _count_objects(content)):
                    large_buffers.free_promptly(_LARGE_BYTES)
                return parsed, len(content)
        raise not_kubernetes(self._server)

    def refusal(self, response: urllib3.BaseHTTPResponse, resent: bool) -> ClusterError:
        content, code = self._read(response), response.status
        if 300 <= code < 400:
            return Unreachable(
                f"{self._server} answered with a redirect, which is never followed; "
                "put the API server's own address in the kubeconfig"
            )
        reason, message = "", "page not found" * content.startswith(b"404 page not found")
        with suppress(ValueError, AttributeError, RecursionError):
            status = json.loads(content)
            if status.get("kind") == "Status":
                reason, message = (str(status.get(field) or "") for field in ("reason", "message"))
        error = Refused(code, reason, message, resent=resent)
        error.retry_after = retry_after(response.headers.get("Retry-After", ""))
        return error

    def _read(
        self,
        response: urllib3.BaseHTTPResponse,
        max_bytes: float = inf,
        stack: ExitStack | None = None,
    ) -> bytearray:
        """With a `stack`, a large body waits its turn, and keeps that until the stack closes."""
        # The socket's timeout alone would let an answer trickle in for ever.
        deadline = time.monotonic() + 3 * self._timeout
        content = bytearray()
        try:
            while chunk := response.read1(_LARGE_BYTES):
                content += chunk
                if time.monotonic() > deadline:
                    raise TimeoutError
                if len(content) > max_bytes:
                    response.close()
                    raise TooLarge(_count_objects(content))
                if stack and len(content) >= _LARGE_BYTES:
                    stack.enter_context(self._large_bodies)
                    stack, deadline = None, time.monotonic() + 3 * self._timeout
        except TRANSPORT_ERRORS as error:
            response.close()
            raise unreachable(self._server, error) from None
        finally:
            response.release_conn()
        return content


def not_kubernetes(server: str) -> Unreachable:
    return Unreachable(f"{server} is not a Kubernetes API server; check the address")


def _count_objects(content: bytearray) -> int:
    """Roughly, and without parsing. A list counts as one too."""
    return content.count(b'"resourceVersion":')
