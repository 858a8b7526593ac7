"""Progress bars for runs that turn out to be long."""

import threading
from collections import Counter
from contextlib import suppress
from typing import Self, TextIO

from reconciler.report.escape import printable
from reconciler.report.terminal import encodable, is_terminal

_QUIET_SECONDS = 1.0
_FRAME_SECONDS = 0.1


class Progress:
    """Counts work from any thread. On a terminal, draws bars and erases them at the end."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._lock = threading.Lock()
        self._totals: Counter[str] = Counter()
        self._done: Counter[str] = Counter()
        self._finished = threading.Event()
        self._drawer = threading.Thread(target=self._draw_if_slow, name="progress", daemon=True)

    def __enter__(self) -> Self:
        if is_terminal(self._stream):
            with suppress(RuntimeError):  # Without a thread, the run goes on without bars.
                self._drawer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        if self._drawer.is_alive():
            self._drawer.join()

    def add(self, stage: str, total: int) -> None:
        """Adds to a stage's total, so that each cluster can add its own work."""
        with self._lock:
            self._totals[stage] += total

    def advance(self, stage: str, count: int = 1) -> None:
        with self._lock:
            self._done[stage] += count

    def _draw_if_slow(self) -> None:
        if not self._finished.wait(_QUIET_SECONDS):
            with suppress(OSError):  # A terminal that has gone must not disturb the run.
                self._draw()

    def _draw(self) -> None:
        from rich import progress
        from rich.console import Console

        bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            console=Console(file=self._stream),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        tasks: dict[str, progress.TaskID] = {}
        with bars:
            while not self._finished.is_set():
                with self._lock:
                    totals, done = +self._totals, self._done.copy()
                for stage, total in totals.items():
                    if stage not in tasks:
                        label = encodable(printable(stage), self._stream)
                        tasks[stage] = bars.add_task(label, total=total)
                    bars.update(tasks[stage], total=total, completed=done[stage])
                bars.refresh()
                self._finished.wait(_FRAME_SECONDS)
