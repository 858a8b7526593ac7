"""The thread that runs the gate, and tells the manager which commit each cluster should have.

Every replica follows the stored state. Only the leader judges the waves and writes it.
"""

import importlib
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from reconciler import threads
from reconciler.backoff import Backoff
from reconciler.daemon.loop import Loop
from reconciler.daemon.rollout.probe import Probe, ProbeServices
from reconciler.daemon.rollout.stored_state import WatchedState
from reconciler.daemon.state import DaemonState, Staging, has_changed_a_cluster
from reconciler.daemon.watchers.git import FetchedRevisions, Fetcher
from reconciler.definitions.catalog import CatalogLoader
from reconciler.engine.context import ReconcileOptions
from reconciler.engine.pool import Pool
from reconciler.model.errors import Problem
from reconciler.model.report import ClusterReport
from reconciler.rollout.assignment import Assignment, inquiries
from reconciler.rollout.commits import CommitCatalogs
from reconciler.rollout.describe import Description
from reconciler.rollout.evidence import Inquiry
from reconciler.rollout.gate import Gate
from reconciler.rollout.state import RolloutState
from reconciler.rollout.store import StateError
from reconciler.rollout.waves import Strategy, strategy_for
from reconciler.source.history import Revisions

_GATHER_SECONDS_PER_PROBE = 0.0002


class RolloutInputs(NamedTuple):
    state: DaemonState
    loader: CatalogLoader
    fetcher: Fetcher


class RolloutHooks(NamedTuple):
    on_change: Callable[[], None]
    is_leader: Callable[[], bool]
    last_report: Callable[[str], ClusterReport | None]
    replicas_commits: Callable[[], Collection[str]]


class RolloutController:
    def __init__(
        self,
        inputs: RolloutInputs,
        options: ReconcileOptions,
        pool: Pool,
        agent: str,
        hooks: RolloutHooks,
    ) -> None:
        self.latest: Staging | None = None
        self.loop = Loop("rollout", self._step, self._close, self._gather_answers)
        self._inputs, self._options, self._hooks = inputs, options, hooks
        self._services = ProbeServices(pool, agent, hooks.last_report, self.loop.wake)
        self._stored = WatchedState(agent, lambda: not self.loop.stopping.is_set(), self.loop.wake)
        self._probes: dict[str, Probe] = {}
        self._commits: tuple[CommitCatalogs, RolloutInputs, int] | None = (
            None  # With the fetch attempt.
        )
        self._asked_to_fetch: object = None
        self._tip: object = None
        self._backoff = Backoff(0.5, 15)
        self.loop.start()
        # Loading the kubernetes library takes about a second, which no wave should wait for.
        threads.start(
            "import", partial(importlib.import_module, "reconciler.cluster.rollout_status")
        )

    def follow(self, inputs: RolloutInputs) -> None:
        self._inputs = inputs
        self.loop.wake()

    def note_report(self, cluster: str) -> None:
        if probe := self._probes.get(cluster):
            probe.loop.wake()

    def _gather_answers(self) -> None:
        """A step goes over the whole fleet, so in a large one it must not follow each answer."""
        self.loop.stopping.wait(_GATHER_SECONDS_PER_PROBE * len(self._probes))

    def _step(self) -> float | None:
        inputs, stored = self._inputs, self._stored
        daemon, fetcher = inputs.state, inputs.fetcher
        assert daemon.settings.rollout
        fleet, read = daemon.fleet, fetcher.revisions
        strategy = strategy_for(
            daemon.settings.rollout, fleet.targets, daemon.chosen, is_whole=fleet.is_whole
        )
        # A replica that takes a cluster over waits for a fetch, and so for this read too.
        not_before = read.began if read else float("-inf")
        # A new commit changes the state, and that conditional write proves as much as a read.
        tip, last_tip = read and read.revisions.history.tip, self._tip
        self._tip = tip
        may_write = tip != last_tip and self._options.apply and self._hooks.is_leader()
        stored.refresh(daemon.settings, fleet, float("-inf") if may_write else not_before)
        if stored.state is None:
            self._ask([])
            self._publish(daemon, Assignment.unknown(strategy, stored.problem or ""), None)
            return self._backoff.take()
        wanted = fetcher.wanted = stored.state.commits()
        if read is None or not read.revisions.covers(wanted):
            self._fetch(fetcher, wanted)
            return None
        commits = self._catalogs(inputs, read.revisions)
        state, problem = stored.state, stored.problem
        is_judge = not problem and (self._hooks.is_leader() or not self._options.apply)
        # Whoever wrote the state may have seen a newer head, and ours must not undo it.
        unknown = frozenset(self._hooks.replicas_commits()) - read.known
        is_informed = (read.began >= stored.changed_at and not unknown) or not self._options.apply
        if is_judge and is_informed:
            state, problem = self._advance(strategy, commits, state)
            fetcher.wanted = state.commits()
        elif is_judge:
            self._fetch(fetcher, (stored.changed_at, unknown))
        if may_write and stored.read_at < not_before:
            return 0
        gate = Gate(strategy, commits, time.time())
        questions = gate.questions(state) if is_judge and self._options.apply else []
        self._ask(inquiries(questions, commits, fleet))
        assignment = Assignment.of(Description(gate, state), commits)
        if problem:
            assignment = replace(
                assignment, problems=(Problem(None, problem), *assignment.problems)
            )
        # After a start, the first pass waits for the first wave to take the newest commit.
        if self.latest or is_informed or not is_judge or fetcher.failure:
            self._publish(daemon, assignment, read)
        if problem:
            return self._backoff.take()
        self._backoff.reset()
        return min((end - gate.now for end in gate.deadlines(state)), default=None)

    def _advance(
        self, strategy: Strategy, commits: CommitCatalogs, state: RolloutState
    ) -> tuple[RolloutState, str | None]:
        answers = {key: it for probe in self._probes.values() for key, it in probe.answers.items()}
        gate = Gate(strategy, commits, time.time())
        advanced = gate.advance(state, answers)
        if not self._options.apply:
            return advanced, None
        try:
            self._stored.save(advanced)
        except StateError as error:
            return state, str(error)
        if advanced != state:
            self.loop.wake()
        return self._stored.state or state, None

    def _fetch(self, fetcher: Fetcher, cause: object) -> None:
        """Asks for one fetch for each cause. After a failure, the fetcher retries by itself."""
        if self._asked_to_fetch != (fetcher, cause):
            self._asked_to_fetch = fetcher, cause
            fetcher.loop.wake()

    def _catalogs(self, inputs: RolloutInputs, revisions: Revisions) -> CommitCatalogs:
        fleet, attempts = inputs.state.fleet, inputs.fetcher.attempts
        if self._commits and self._commits[1][1:] == inputs[1:]:
            commits, before, attempts_before = self._commits
            commits.follow(revisions, fleet.targets)
            has_changed = has_changed_a_cluster(before.state.fleet, fleet)
            if has_changed or attempts != attempts_before:
                commits.reread(everything=has_changed)
        else:
            commits = CommitCatalogs(inputs.loader, revisions, fleet.targets)
        self._commits = commits, inputs, attempts
        return commits

    def _ask(self, asked: Sequence[Inquiry]) -> None:
        by_cluster: Mapping[str, Inquiry] = {it.cluster.name: it for it in asked}
        for name in self._probes.keys() - by_cluster.keys():
            self._probes.pop(name).loop.stop()
        for name, inquiry in by_cluster.items():
            if name in self._probes:
                self._probes[name].ask(inquiry)
            else:
                self._probes[name] = Probe(inquiry, self._services)

    def _publish(
        self, daemon: DaemonState, assignment: Assignment, read: FetchedRevisions | None
    ) -> None:
        head, began = (read.revisions.history.tip, read.began) if read else (None, float("-inf"))
        staging = Staging(assignment, daemon.settings, daemon.fleet.targets, head, began)
        if staging != self.latest:
            self.latest = staging
            self._hooks.on_change()

    def _close(self) -> None:
        self._ask([])
        self._stored.close()
