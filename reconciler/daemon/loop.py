"""The loop that each daemon thread runs: wait until woken or due, then run one step."""

import logging
import threading
import time
from collections.abc import Callable

from reconciler.model.errors import describe

_AFTER_A_BUG = 5.0

log = logging.getLogger(__name__)


class Loop:
    """`step` returns the seconds until it is due again, or None to wait until woken.

    Any number of wakes during a step cause one more step.
    """

    def __init__(
        self,
        name: str,
        step: Callable[[], float | None],
        cleanup: Callable[[], None] = lambda: None,
    ) -> None:
        self.name = name
        self.stopping = threading.Event()
        self._step, self._cleanup = step, cleanup
        self._woken = threading.Event()
        self._busy_since: float | None = None
        self._thread = threading.Thread(target=self._main, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self.stopping.set()
        self._woken.set()

    def join(self, until: float) -> None:
        if self._thread.is_alive():
            self._thread.join(max(0, until - time.monotonic()))

    def is_running(self) -> bool:
        return self._thread.is_alive()

    def is_wedged(self, longest_step: float) -> bool:
        since = self._busy_since
        return since is not None and time.monotonic() - since > longest_step

    def _main(self) -> None:
        while not self.stopping.is_set():
            self._woken.clear()
            self._busy_since = time.monotonic()
            try:
                pause = self._step()
            except Exception as error:  # The loop must outlive any bug.
                log.error(
                    "a step failed", extra={"facts": {"loop": self.name, "reason": describe(error)}}
                )
                pause = _AFTER_A_BUG
            self._busy_since = None
            if not self.stopping.is_set():
                self._woken.wait(pause)
        self._cleanup()
