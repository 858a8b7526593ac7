"""Connects the parts that report on the daemon: status, metrics, notifications and HTTP."""

from collections.abc import Callable
from functools import partial

from reconciler.daemon.notify.commit_status import CommitStatus
from reconciler.daemon.notify.notifier import Notifier
from reconciler.daemon.server.listeners import Listeners
from reconciler.daemon.server.status import StatusApp
from reconciler.daemon.server.webhook import webhook_app
from reconciler.daemon.state import DaemonState
from reconciler.daemon.status.health import HealthChecks
from reconciler.daemon.status.metrics import Metrics
from reconciler.daemon.status.page_data import PageData
from reconciler.daemon.status.publisher import StatusPublisher
from reconciler.daemon.status.store import StatusStore
from reconciler.daemon.watchers.config import Reloader
from reconciler.daemon.watchers.git import Fetcher


class Reporting:
    def __init__(
        self, state: Callable[[], DaemonState], is_leader: Callable[[], bool], *, applying: bool
    ) -> None:
        self._state = state
        self.store = StatusStore(state, applying=applying)
        self.metrics = Metrics(self.store, state)
        count_sent = partial(self.metrics.count, "notifications")
        self.notifier = Notifier(state, count_sent)
        self.commit_status = CommitStatus(state, self.store, is_leader, count_sent)
        self.publisher = StatusPublisher(self.store, self.metrics)
        self.publisher.on_transitions.append(self.notifier.notify)
        self.publisher.on_report.append(lambda _: self.commit_status.wake())

    def listeners(
        self,
        reloader: Reloader,
        wedged: Callable[[], list[str]],
        on_push: Callable[[], None],
        fetcher: Callable[[], Fetcher],
    ) -> Listeners:
        status = StatusApp(
            self.store,
            self.metrics,
            token=lambda: reloader.loaded.token,
            wedged=wedged,
            is_ready=lambda: self._state().catalog is not None,
            history_since=lambda since, commit: fetcher().history_since(since, commit),
            health=HealthChecks(self._state),
            page_state=PageData(self.store, self._state),
        )
        count_call = partial(self.metrics.count, "webhooks")
        webhook = webhook_app(lambda: reloader.loaded.webhook_secret, on_push, count_call)
        return Listeners({"server": status, "webhook": webhook})
