"""Decides, before each write of a worker, whether that write may still be sent."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from reconciler.daemon.controller.connection import ClusterConnection
from reconciler.daemon.state import DaemonState


class WriteGuard:
    def __init__(
        self,
        connection: ClusterConnection,
        state: Callable[[], DaemonState],
        owns_cluster: Callable[[], bool],
    ) -> None:
        self.was_cut_short = False  # Whether the last pass had to stop writing before its end.
        self._connection, self._state, self._owns_cluster = connection, state, owns_cluster
        self._pass: tuple[DaemonState, float] | None = None  # Its first state, and its deadline.

    @property
    def is_in_pass(self) -> bool:
        return self._pass is not None

    @contextmanager
    def one_pass(self, state: DaemonState) -> Iterator[None]:
        self._pass = state, time.monotonic() + state.pass_deadline
        try:
            yield
            self.was_cut_short = not self.may_write()
        finally:
            self._pass = None

    def may_write(self) -> bool:
        return self._allows(self._pass, despite_commit=self.was_cut_short)

    def keep_guard(self) -> Callable[[], bool]:
        """Returns `may_write` for the requests that outlast the current pass."""
        return partial(self._allows, self._pass, despite_commit=False)

    def _allows(self, its_pass: tuple[DaemonState, float] | None, *, despite_commit: bool) -> bool:
        state = self._state()
        at_start, deadline = its_pass or (state, float("inf"))
        revision = state.revision_for(name := self._connection.name)
        return (
            time.monotonic() < deadline
            and self._owns_cluster()
            # A newer commit ends a pass, but not two in a row, or a stream of commits would
            # prevent all writes.
            and (revision == at_start.revision_for(name) or despite_commit)
            # A pause, or a change of the config, takes effect in the middle of a pass.
            and state.settings is at_start.settings
            and self._connection.is_current(state)
        )

    def before_deletion(self) -> None:
        """A newer commit always stops a deletion, because it may have restored the Secret."""
        self.was_cut_short = False
