"""Starts threads. One that the system refuses, or that dies, is reported and started again."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from reconciler.model.errors import ReconcilerError, describe

NO_THREAD = "the system refused a new thread; raise the limit on processes or on memory"

T = TypeVar("T")
_Task = Callable[[], object]

_lock = threading.RLock()
_down: dict[_Task, tuple[str, str]] = {}  # With the thread's name, and why it does not run.

log = logging.getLogger(__name__)


def try_start(name: str, task: _Task) -> bool:
    try:
        threading.Thread(target=task, name=name, daemon=True).start()
    except (RuntimeError, MemoryError):
        return False
    return True


def call_within(timeout: float, name: str, task: Callable[[], T]) -> T:
    """Calls a library that has no time limit. On `TimeoutError` its thread is left to end."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(task())
        except Exception as error:
            result.set_exception(error)

    if not try_start(name, run):
        raise ReconcilerError(NO_THREAD)
    return result.result(timeout)


def start(name: str, task: _Task) -> None:
    """Runs `task` in a thread. Until it has returned once, `retry` starts it again."""

    def run() -> None:
        try:
            task()
        except BaseException as error:
            _note_down(name, task, describe(error))

    if not try_start(name, run):
        _note_down(name, task, NO_THREAD)


def retry() -> None:
    with _lock:
        tasks = _down.copy()
        _down.clear()
        for task, (name, _) in tasks.items():
            start(name, task)


def down() -> dict[str, str]:
    """Returns the names of the threads that should run and do not, each with the reason."""
    with _lock:
        return dict(_down.values())


def _note_down(name: str, task: _Task, reason: str) -> None:
    with _lock:
        _down[task] = name, reason
    log.error("a thread is not running", extra={"facts": {"thread": name, "reason": reason}})
