"""Runs one cluster's steps in parallel, so that a slow namespace does not delay the others.

An admission webhook can keep a request waiting for half a minute. Such a request stops counting
towards the cluster's limit, and the daemon may end a pass without waiting for it.
"""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import NamedTuple

from reconciler import threads
from reconciler.cluster.throttle import NARROW
from reconciler.engine.fair_share import distant_clusters
from reconciler.engine.pool import Pool
from reconciler.model.change import Action
from reconciler.model.identity import SecretId
from reconciler.model.report import ClusterReport
from reconciler.plan.step import Step

# Two remedies that also say what kind of failure a step had.
CHECK_WEBHOOKS = (
    "Fix the admission webhook that does not answer. To list the webhooks, run "
    "`kubectl get mutatingwebhookconfigurations,validatingwebhookconfigurations`."
)
RUN_AGAIN = "Run again; the next pass makes the remaining changes."

_SLOW_SECONDS = 1.0
_MOST_SLOW = 24  # Requests that are under way beyond the cluster's limit.
_BYTES_PER_REQUEST = 1 << 17  # A larger Secret counts as several requests, to bound memory.
_MOST_UNANSWERED = 3  # Secrets of one namespace, after which the rest are taken to fail too.

Act = Callable[[Step], Step | None]


class Background(NamedTuple):
    """What the daemon provides, so that a pass can end before its requests do."""

    has_other_work: Callable[[], bool]
    wake: Callable[[], None]
    keep_guard: Callable[[], Callable[[], bool]]  # Gives the current pass's `may_write`.
    publish_writes: Callable[[ClusterReport], None]


class _Failure(NamedTuple):
    reason: str
    remedy: str
    time: float


@dataclass(eq=False, slots=True)
class _Run:
    act: Act
    on_late: Callable[[Step], None]
    queues: dict[str, deque[Step]] = field(default_factory=dict)  # By namespace.
    failing: dict[str, list[Step]] = field(default_factory=dict)  # Those that failed slowly before.
    tried: set[str] = field(default_factory=set)  # The namespaces that get no further retry.
    outcomes: dict[SecretId, Step | None] = field(default_factory=dict)
    answered: Counter[str] = field(default_factory=Counter)  # Promptly, by namespace.
    next_job: "_Job | None" = None  # Chosen, and waiting for a thread.
    error: BaseException | None = None


@dataclass(eq=False, slots=True)
class _Job:
    run: _Run
    step: Step
    is_retry: bool = False
    weight: int = 1
    began: float = 0.0
    late_guard: Callable[[], bool] | None = None  # Set once its pass has gone on without it.

    @property
    def is_slow(self) -> bool:
        return time.monotonic() - self.began > _SLOW_SECONDS

    def __post_init__(self) -> None:
        if self.step.wanted:
            self.weight += sum(map(len, self.step.wanted.data.values())) // _BYTES_PER_REQUEST


class Dispatcher:
    def __init__(self, may_write: Callable[[], bool], width: Callable[[], int]) -> None:
        self.background: Background | None = None  # Without it, every request is waited for.
        self.is_behind = False  # Whether this pass goes on without some step's outcome.
        self._may_write, self._width = may_write, width
        self._changed = threading.Condition()
        self._jobs: dict[SecretId, _Job] = {}
        self._failures: dict[str, dict[SecretId, _Failure]] = {}  # The slow ones, by namespace.
        self._seen: set[SecretId] = set()  # In this pass.
        self._widest = 0  # The highest limit since no request was under way.
        self._thread = threading.local()

    @property
    def is_busy(self) -> bool:
        return bool(self._jobs)

    def may_write(self) -> bool:
        job: _Job | None = getattr(self._thread, "job", None)
        return ((job and job.late_guard) or self._may_write)()

    def await_idle(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._jobs)

    def begin_pass(self) -> None:
        with self._changed:
            self.is_behind = any(not job.is_retry for job in self._jobs.values())
            if not self.background:  # Only with it are they retried.
                self._seen = set()
            self._failures = {
                namespace: kept
                for namespace, failures in self._failures.items()
                if (kept := {key: it for key, it in failures.items() if key in self._seen})
            }
            self._seen = set()

    def run(
        self,
        act: Act,
        steps: Sequence[Step],
        pool: Pool,
        on_late: Callable[[Step], None] = lambda _: None,
    ) -> dict[SecretId, Step | None]:
        """Returns the outcomes. If one is missing, `on_late` gets it, or a later pass redoes it."""
        run = _Run(act, on_late)
        with distant_clusters.taking_part() as keep_share, self._changed:
            keep_share(self._is_distant)
            for step in steps:
                self._seen.add(secret := step.change.id)
                if secret not in self._jobs:
                    run.queues.setdefault(secret.namespace, deque()).append(step)
            while (is_prompt := self._start_jobs(run, pool)) or self._should_wait(run):
                keep_share(is_prompt and self._is_distant)  # A silent cluster needs none.
                self._changed.wait(0.1)
            for job in self._jobs.values():
                if job.run is run and self.background:
                    job.late_guard = self.background.keep_guard()
            if run.error:
                raise run.error
            for step in steps:
                if (secret := step.change.id) not in run.outcomes:
                    if failure := self._failure_of(secret):
                        run.outcomes[secret] = step.ending(Action.FAILED, *failure[:2])
                    else:
                        self.is_behind = True
        return run.outcomes

    def _start_jobs(self, run: _Run, pool: Pool) -> bool:
        """Starts what may start now. Returns whether a job of this run is worth waiting for."""
        while job := self._take(run):
            work = partial(self._work, job)
            # `_take` keeps a distant cluster to its share, so that needs none of the pool's.
            if threads.try_start("request", work) if self._is_distant else pool.try_start(work):
                continue
            if any(it is not job and not it.is_slow for it in self._jobs.values()):
                run.next_job = self._jobs.pop(job.step.change.id)
                return True
            if not threads.try_start("request", work):  # A full pool must not stop a cluster.
                work()
        prompt = [job for job in self._jobs.values() if job.run is run and not job.is_slow]
        if self.background and self.background.has_other_work():
            return any(not job.is_retry for job in prompt)
        return bool(prompt)

    def _should_wait(self, run: _Run) -> bool:
        """Whether to go on waiting, when all that is left is slow or queued behind what is."""
        if not (run.queues or any(it.run is run and not it.is_retry for it in self._jobs.values())):
            return False
        return not self.background or not (
            self.background.has_other_work()
            or any(it and it.starts_restart for it in run.outcomes.values())
        )

    def _take(self, run: _Run) -> _Job | None:
        width = self._width()
        # Slow requests narrow the limit, and must not then fill what is left of it.
        self._widest = max(width, self._widest if self._jobs else 0)
        if not self._has_room() or self._load(with_slow=True) >= self._widest + _MOST_SLOW:
            return None
        job, run.next_job = run.next_job or self._first_try(run, width) or self._retry(run), None
        if job:
            job.began = time.monotonic()
            self._jobs[job.step.change.id] = job
        return job

    @property
    def _is_distant(self) -> bool:
        return self._width() > NARROW

    def _has_room(self) -> bool:
        width = self._width()
        return self._load() < (min(width, distant_clusters.each) if width > NARROW else width)

    def _load(self, *, with_slow: bool = False) -> int:
        since = -inf if with_slow else time.monotonic() - _SLOW_SECONDS
        return sum(it.weight for it in self._jobs.values() if it.began >= since)

    def _first_try(self, run: _Run, width: int) -> _Job | None:
        job, emptied = None, []
        parts = min(2, len(run.queues))  # Leaves room for other namespaces.
        for namespace, queue in run.queues.items():
            # Until a namespace has answered, a webhook may be hanging there.
            share = (width if run.answered[namespace] >= NARROW else NARROW) // parts
            while queue and self._failure_of(queue[0].change.id):
                run.failing.setdefault(namespace, []).append(queue.popleft())
            if queue and self._in_flight(namespace) < share:
                job = _Job(run, queue.popleft())
            if not queue:
                emptied.append(namespace)
            if job:
                break
        for namespace in emptied:
            del run.queues[namespace]
        return job

    def _retry(self, run: _Run) -> _Job | None:
        """Tries one Secret of a failing namespace, in turn. An answer lets the others follow."""
        if not self.background or len(self._jobs) >= NARROW:
            return None

        def last_failed(step: Step) -> float:
            secret = step.change.id
            failure = self._failures.get(secret.namespace, {}).get(secret)
            return failure.time if failure else 0.0

        untried = (steps for name, steps in run.failing.items() if name not in run.tried)
        for step in sorted((min(steps, key=last_failed) for steps in untried), key=last_failed):
            namespace = step.change.id.namespace
            run.tried.add(namespace)
            if not (last_failed(step) and self._in_flight(namespace)):
                run.failing[namespace].remove(step)
                return _Job(run, step, is_retry=True)
        return None

    def _work(self, first: _Job) -> None:
        job, run = first, first.run
        while True:
            self._thread.job, outcome = job, None
            try:
                outcome = run.act(job.step)
            except BaseException as error:
                run.error = run.error or error
            with self._changed:
                self._thread.job = None
                self._finish(job, outcome)
                if job.late_guard or not (following := self._take(run)):
                    self._changed.notify_all()
                    return
                if run.queues and self._has_room():  # For more threads.
                    self._changed.notify_all()
            job = following

    def _finish(self, job: _Job, outcome: Step | None) -> None:
        run, secret = job.run, job.step.change.id
        del self._jobs[secret]
        run.answered[secret.namespace] += not job.is_slow
        change = outcome.change if outcome and outcome.action is Action.FAILED else None
        has_failed = bool(change and job.is_slow and change.remedy != RUN_AGAIN)
        if change and has_failed:
            failure = _Failure(change.reason or "", change.remedy or "", time.monotonic())
            self._failures.setdefault(secret.namespace, {})[secret] = failure
            run.tried.add(secret.namespace)
        elif job.is_retry:
            self._failures.pop(secret.namespace, None)
            if others := run.failing.pop(secret.namespace, None):
                run.queues.setdefault(secret.namespace, deque()).extend(others)
        if run.error:
            run.queues, run.failing, run.next_job = {}, {}, None
        if not (job.late_guard and self.background):
            run.outcomes[secret] = outcome
        elif not (job.is_retry and has_failed):
            self.background.wake()
            if outcome:
                run.on_late(outcome)

    def _failure_of(self, secret: SecretId) -> _Failure | None:
        failures = self._failures.get(secret.namespace, {})
        if secret in failures:
            return failures[secret]
        unanswered = [it for it in failures.values() if it.remedy == CHECK_WEBHOOKS]
        if len(unanswered) < _MOST_UNANSWERED:
            return None
        reason = "it was not sent, as an admission webhook does not answer in its namespace"
        return unanswered[0]._replace(reason=reason)

    def _in_flight(self, namespace: str) -> int:
        return sum(job.weight for key, job in self._jobs.items() if key.namespace == namespace)
