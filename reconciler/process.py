"""Runs other programs with a timeout, and keeps the list of those that are still running."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

Child = subprocess.Popen[bytes]

_running: set[Child] = set()


def run(
    command: Sequence[str],
    stdin: bytes,
    env: Mapping[str, str],
    timeout: float,
    cwd: Path | None = None,
) -> tuple[int, bytes]:
    """Returns the exit code and stdout. Raises `TimeoutExpired`, or `OSError` if it cannot start.

    The program has no terminal, so it cannot prompt. Its stderr may quote a secret, and is dropped.
    """
    child = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=env,
        cwd=cwd,
        start_new_session=True,
    )
    with supervise(child):
        output, _ = child.communicate(stdin, timeout)
    return child.returncode, output


@contextmanager
def supervise(child: Child) -> Iterator[None]:
    """Lists a child for `kill_all`. If the block raises, kills its whole process group."""
    _running.add(child)
    try:
        yield
    except BaseException:
        kill(child)
        child.wait()
        # As a container's first process we inherit the orphans, and must reap them.
        with suppress(ChildProcessError):
            while True:
                os.waitpid(-child.pid, 0)
        raise
    finally:
        _running.discard(child)
        for pipe in filter(None, (child.stdin, child.stdout, child.stderr)):
            with suppress(BrokenPipeError):
                pipe.close()


@contextmanager
def time_limit(child: Child, timeout: float) -> Iterator[None]:
    """Supervises a child that a library waits for. Raises `TimeoutExpired` if it had to kill it."""
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        kill(child)

    timer = threading.Timer(timeout, expire)
    timer.daemon = True
    try:
        with supervise(child):
            timer.start()
            yield
    finally:
        timer.cancel()
        if expired.is_set():
            raise subprocess.TimeoutExpired("", timeout) from None


def kill(child: Child) -> None:
    """Kills the child's process group, or the child alone if it leads none."""
    with suppress(PermissionError):
        try:
            os.killpg(child.pid, signal.SIGKILL)
        except ProcessLookupError:
            child.kill()


def kill_all() -> None:
    for child in _running.copy():
        kill(child)
