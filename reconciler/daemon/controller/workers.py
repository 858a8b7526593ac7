"""Runs one worker for each cluster that this process serves."""

from collections.abc import Callable, Mapping
from functools import partial

from reconciler.daemon.controller.worker import Services, Worker


class WorkerSet:
    def __init__(self) -> None:
        self._workers: dict[str, Worker] = {}
        self._leaving: dict[str, Worker] = {}

    def workers(self) -> list[Worker]:
        return [*self._workers.copy().values(), *self._leaving.copy().values()]

    def wake(self, cluster: str) -> None:
        if worker := self._workers.get(cluster):
            worker.loop.wake()

    def is_writing(self, cluster: str) -> bool:
        return any(
            it.is_reconciling
            for it in (self._workers.get(cluster), self._leaving.get(cluster))
            if it
        )

    def follow(
        self,
        owned_since: Mapping[str, float],
        services: Services,
        may_write: Callable[[str, float], bool],
    ) -> bool:
        """Starts and stops workers to match. Returns False while a stopped one is still running."""
        for name, worker in list(self._workers.items()):
            if owned_since.get(name) != worker.since:
                worker.loop.stop()
                self._leaving[name] = worker
                del self._workers[name]
                services.publisher.forget(name)
        for name, worker in list(self._leaving.items()):
            if not worker.loop.is_running():
                del self._leaving[name]
                services.publisher.forget(name)
        joining = [
            Worker(name, services, since, partial(may_write, name, since))
            for name, since in owned_since.items()
            if name not in self._workers and name not in self._leaving
        ]
        for worker in joining:  # Only now, so that the first waits for the others' UIDs.
            self._workers[worker.name] = worker
            worker.loop.start()
        return not self._leaving
