"""The loop that each daemon thread runs: wait until woken or due, then run one step."""

import logging
import threading
import time
from collections.abc import Callable

from reconciler import threads
from reconciler.model.errors import describe

_AFTER_A_BUG = 5.0

log = logging.getLogger(__name__)


class Loop:
    """`step` returns the seconds until it is due again, or None to wait until woken.

    Any number of wakes during a step cause one more step. Those during `before_step` cause none.
    """

    def __init__(
        self,
        name: str,
        step: Callable[[], float | None],
        cleanup: Callable[[], None] = lambda: None,
        before_step: Callable[[], None] = lambda: None,
    ) -> None:
        self.name = name
        self.failure: str | None = None  # Of the last step.
        self.stopping = threading.Event()
        self._step, self._cleanup, self._before_step = step, cleanup, before_step
        self._woken = threading.Event()
        self._busy_since: float | None = None
        self._ended = threading.Event()
        self._ended.set()

    def start(self) -> None:
        self._ended.clear()
        threads.start(self.name, self._main)

    def wake(self) -> None:
        self._woken.set()

    def is_woken(self) -> bool:
        """Whether another step is due at once."""
        return self._woken.is_set()

    def stop(self) -> None:
        self.stopping.set()
        self._woken.set()

    def join(self, until: float) -> None:
        self._ended.wait(max(0, until - time.monotonic()))

    def is_running(self) -> bool:
        return not self._ended.is_set()

    def is_wedged(self, longest_step: float) -> bool:
        since = self._busy_since
        return since is not None and time.monotonic() - since > longest_step

    def _main(self) -> None:
        while not self.stopping.is_set():
            self._busy_since = time.monotonic()
            self._before_step()
            self._woken.clear()
            if self.stopping.is_set():
                break
            try:
                pause, self.failure = self._step(), None
            except Exception as error:  # The loop must outlive any bug.
                pause, self.failure = _AFTER_A_BUG, describe(error)
                facts = {"loop": self.name, "reason": self.failure}
                log.error("a step failed", extra={"facts": facts})
            self._busy_since = None
            if not self.stopping.is_set():
                self._woken.wait(pause)
        try:
            self._cleanup()
        finally:
            self._ended.set()
