"""Runs git, ssh-keygen and gpg with a deadline, no terminal and no process left behind.

GitPython starts each command. Its `Repo` is not used: that keeps children alive between calls
and mixes up blobs between threads.
"""

import os
import selectors
import subprocess
import threading
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from reconciler.model.errors import SourceError
from reconciler.process import Child, kill, supervise

_CHUNK = 1 << 16
_KEPT_STDERR = 1 << 14
_ENVIRONMENT = {
    "GIT_ALLOW_PROTOCOL": "none",  # Only a transport's own environment opens the network.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
}
# Prefixes of variables that point git at another repo (as in a hook) or make it log credentials.
_NOT_INHERITED = (
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CURL_VERBOSE",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_QUARANTINE_PATH",
    "GIT_SHALLOW_FILE",
    "GIT_TRACE",
    "GIT_WORK_TREE",
)


class CommandFailed(SourceError):
    """A command exited with an error. `stderr` is for recognising the cause."""

    def __init__(self, program: str, stderr: str) -> None:
        lines = [line.strip() for line in stderr.splitlines() if line.strip()]
        causes = [line for line in lines if line.startswith(("fatal:", "error:", "ssh:"))]
        said = (causes or lines or ["no message"])[0].removeprefix("fatal: ")[:300]
        super().__init__(f"{program} failed: {''.join(filter(str.isprintable, said))}")
        self.stderr = stderr


class Interrupted(SourceError):
    """A command ran out of time or was cancelled."""


class Runner:
    """Runs commands with a timeout, and can cancel them all. Thread-safe."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._children: set[Child] = set()
        self._cancelled = False
        self._shared = threading.local()

    def cancel(self) -> None:
        """Kills the running commands, and refuses all later ones."""
        self._cancelled = True
        for child in self._children.copy():
            kill(child)

    @contextmanager
    def one_deadline(self) -> Iterator[None]:
        """Makes this thread's commands share one timeout."""
        self._shared.deadline = time.monotonic() + self._timeout
        try:
            yield
        finally:
            del self._shared.deadline

    def run(
        self, command: Sequence[str], stdin: bytes = b"", env: Mapping[str, str] | None = None
    ) -> bytes:
        return b"".join(self.stream(command, stdin, env))

    def stream(
        self, command: Sequence[str], stdin: bytes = b"", env: Mapping[str, str] | None = None
    ) -> Generator[bytes, None, None]:
        """Yields the output as it comes. Closing the generator kills the command."""
        deadline = getattr(self._shared, "deadline", time.monotonic() + self._timeout)
        self._refuse_if_cancelled()
        handle = _start(command, env or {})
        child: Child = handle.proc
        stderr = bytearray()
        try:
            with supervise(child):
                self._children.add(child)
                self._refuse_if_cancelled()
                yield from _exchange(child, stdin, stderr, deadline)
                if child.wait(max(deadline - time.monotonic(), 0)):
                    self._refuse_if_cancelled()
                    raise CommandFailed(command[0], stderr.decode(errors="replace"))
        except subprocess.TimeoutExpired:
            raise Interrupted(
                f"{command[0]} timed out after {self._timeout:g}s; "
                "check that the repo can be reached, or raise source.timeout"
            ) from None
        finally:
            self._children.discard(child)

    def _refuse_if_cancelled(self) -> None:
        if self._cancelled:
            raise Interrupted("the fetch was cancelled")


def _start(command: Sequence[str], env: Mapping[str, str]) -> Any:
    try:
        import git  # Slow to import, and a plain folder does without it.
    except ImportError:
        raise SourceError("git cannot be run; install it and put it on PATH") from None
    # GitPython can add variables, but not remove them.
    unset = [f"-u{name}" for name in os.environ if name.startswith(_NOT_INHERITED)]
    try:
        return git.Git().execute(
            ["env", *unset, *command] if unset else list(command),
            istream=subprocess.PIPE,
            as_process=True,
            env={**_ENVIRONMENT, **env},
            start_new_session=True,  # No terminal to prompt on, and one group to kill.
        )
    except git.GitCommandNotFound:
        raise SourceError(f"{command[0]} is not installed; install it and put it on PATH") from None
    except OSError as error:
        raise SourceError(f"{command[0]} could not be started: {error.strerror}") from None


def _exchange(process: Child, stdin: bytes, stderr: bytearray, deadline: float) -> Iterator[bytes]:
    assert process.stdin
    assert process.stdout
    assert process.stderr
    unsent = memoryview(stdin)
    os.set_blocking(process.stdin.fileno(), False)
    with selectors.PollSelector() as selector:
        selector.register(process.stdin, selectors.EVENT_WRITE)
        selector.register(process.stdout, selectors.EVENT_READ)
        selector.register(process.stderr, selectors.EVENT_READ)
        while selector.get_map():
            if (left := deadline - time.monotonic()) <= 0:
                raise subprocess.TimeoutExpired("", 0)
            ready = selector.select(min(left, 1))
            # A helper that outlives the command, such as an ssh master, can hold a pipe open.
            if not ready and process.poll() is not None and not selector.select(0):
                return
            for key, _ in ready:
                if key.fileobj is process.stdin:
                    try:
                        unsent = unsent[os.write(key.fd, unsent[:_CHUNK]) :]
                    except BrokenPipeError:
                        unsent = unsent[:0]
                    if not unsent:
                        selector.unregister(key.fileobj)
                        process.stdin.close()
                elif not (chunk := os.read(key.fd, _CHUNK)):
                    selector.unregister(key.fileobj)
                elif key.fileobj is process.stdout:
                    yield chunk
                else:
                    stderr += chunk
                    del stderr[:-_KEPT_STDERR]
