"""Asks one cluster what it shows of a commit: whether its data is there, and healthy.

It reads the cluster itself, and trusts no report of success. So it does not matter which process
wrote the Secrets, or whether that process is still alive.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass

from reconciler.cluster.errors import ClusterError, Refused, explain
from reconciler.cluster.references import ROLLING_KINDS
from reconciler.config.settings import Settings
from reconciler.definitions.catalog import Catalog
from reconciler.definitions.desired import DesiredState, Sources
from reconciler.engine.cluster_state import ClusterCache
from reconciler.engine.context import ReconcileContext, ReconcileOptions
from reconciler.engine.copy_sources import SourceReader
from reconciler.engine.desired_state import desired_state
from reconciler.engine.fleet import Cluster, Fleet
from reconciler.engine.health import workload_health
from reconciler.engine.observe import observe
from reconciler.engine.pool import Pool
from reconciler.model.change import NEEDS_ATTENTION, Action, Change, Hold
from reconciler.model.errors import describe
from reconciler.model.identity import SecretAddress, SecretId
from reconciler.model.observed import Live
from reconciler.model.report import ClusterReport, ClusterState
from reconciler.model.usage import Health, HealthState
from reconciler.model.wanted import OPAQUE, Blocked, Desired, Wanted
from reconciler.plan.step import Step
from reconciler.rollout.changes import changes_between, data_of, hidden_change
from reconciler.rollout.facts import Evidence, Question, overlap, worst
from reconciler.rollout.state import Verdict

_NOT_NEEDED = Blocked("its source was not read", "")
_LONGEST_REASON = 1000


@dataclass(frozen=True, slots=True)
class Inquiry:
    """All that is needed to answer one cluster's questions."""

    cluster: Cluster
    questions: tuple[Question, ...]
    catalogs: Mapping[str, Catalog]  # By commit.
    fleet: Fleet

    @property
    def settings(self) -> Settings:
        return next(iter(self.catalogs.values())).settings

    def unanswerable(self, error: Exception | None = None) -> dict[Question, Evidence]:
        """Returns the answers of a cluster that is not active, or that failed with `error`."""
        name, verdict = self.cluster.name, Verdict.UNREACHABLE
        if error is None:
            reason = f"the cluster {name} is {self.cluster.state}: {self.cluster.reason}"
        elif isinstance(error, ClusterError) and not (
            isinstance(error, Refused) and error.code == 403
        ):
            reason = f"the cluster {name} is unreachable: {explain(error)}"
        else:
            cause = explain(error) if isinstance(error, ClusterError) else describe(error)
            verdict, reason = Verdict.UNKNOWN, f"the cluster {name} cannot be read: {cause}"
        return dict.fromkeys(self.questions, Evidence(verdict, reason))

    def answer(
        self,
        cache: ClusterCache,
        pool: Pool,
        report: ClusterReport | None,
        *,
        preview: bool = False,
    ) -> dict[Question, Evidence]:
        """`report` only explains why a write is missing. A preview takes writes to succeed."""
        answers = {}
        for question in self.questions:
            is_current = report and report.revision == question.revision
            changes = report.secrets if report and is_current else ()
            stuck = {it.id: it for it in changes if it.action in NEEDS_ATTENTION}
            verdict, reason = _Answer(self, question, cache, pool, stuck, preview).find()
            reason = reason and f"on {question.cluster}, {reason[:_LONGEST_REASON]}"
            answers[question] = Evidence(verdict, reason)
        return answers

    def answer_once(
        self, pool: Pool, report: ClusterReport | None, *, preview: bool
    ) -> dict[Question, Evidence]:
        if self.cluster.state is not ClusterState.OK:
            return self.unanswerable()
        if report and report.state is ClusterState.UNREACHABLE:  # Do not wait for it twice.
            return self.unanswerable(ClusterError(report.reason))
        try:
            with closing(self.connect()) as cache:
                cache.inventory.relist()
                return self.answer(cache, pool, report, preview=preview)
        except Exception as error:  # One cluster's failure must not stop the others.
            return self.unanswerable(error)

    def connect(self, agent: str = "") -> ClusterCache:
        return ClusterCache(self.cluster, self.settings, lambda: False, agent)


@dataclass(frozen=True, slots=True)
class _Answer:
    inquiry: Inquiry
    question: Question
    cache: ClusterCache
    pool: Pool
    stuck: Mapping[SecretId, Change]  # What the last pass could not write.
    preview: bool

    def find(self) -> Evidence:
        base, commit, revision = self.question.base, self.question.commit, self.question.revision
        before = self._desired(base).desired if base else Desired({}, frozenset())
        state = self._desired(commit)
        changed = _differing(before, state.desired)
        newer = set[SecretId]()
        if revision != commit:
            newer = _differing(state.desired, self._desired(revision).desired)
        if changed & newer:
            return Evidence(Verdict.REPLACED)
        changed, newer = self._with_copies(changed, state), self._with_copies(newer, state)
        found, written = list(self._unreadable(state.desired)), []
        steps = self._plan(changed, state) if changed else {}
        for secret, step in steps.items():
            evidence = self._of_write(step, is_new=bool(base) and secret not in before.secrets)
            found.append(evidence)
            if evidence.verdict is Verdict.HEALTHY:
                written.append(secret)
        restarted = {k for k, it in steps.items() if it.wanted and it.wanted.steering.restart}
        health = workload_health(self.cache, written, restarted)
        return worst([self._of_health(health, newer), *found] if written else found)

    def _context(self, commit: str) -> ReconcileContext:
        catalog = self.inquiry.catalogs[commit]
        return ReconcileContext(catalog, self.inquiry.fleet, ReconcileOptions(), self.pool)

    def _desired(self, commit: str) -> DesiredState:
        return desired_state(self.cache, self._context(commit), None)[0]

    def _with_copies(self, secrets: set[SecretId], state: DesiredState) -> set[SecretId]:
        """Adds their copies on this cluster, through which their values reach workloads too."""
        sources = {
            copy: it.id
            for copy, it in state.copies.items()
            if isinstance(it, SecretAddress) and it.cluster == self.question.cluster
        }
        while more := {copy for copy, it in sources.items() if it in secrets} - secrets:
            secrets = secrets | more
        return secrets

    def _unreadable(self, desired: Desired) -> Iterator[Evidence]:
        catalogs, target = self.inquiry.catalogs, self.inquiry.cluster.target
        old, new = catalogs.get(self.question.base or ""), catalogs[self.question.commit]
        if problem := hidden_change(old, new, target):
            yield Evidence(Verdict.UNKNOWN, f"a file cannot be used: {problem}")
        blocked = {SecretId("", name): it for name, it in desired.unknown_names.items()}
        blocked |= {key: it for key, it in desired.secrets.items() if isinstance(it, Blocked)}
        edited = changes_between(old, new, target).data if blocked else ()
        for secret, it in sorted(blocked.items(), key=lambda pair: pair[0]):
            if not it.left_alone and overlap([secret], edited):
                yield Evidence(Verdict.UNKNOWN, f"the Secret {secret.name} is held: {it.reason}")
                return

    def _plan(self, changed: Collection[SecretId], state: DesiredState) -> dict[SecretId, Step]:
        context = self._context(self.question.commit)
        needed = {state.copies.get(secret) for secret in changed}

        def read_sources(addresses: Collection[SecretAddress]) -> Sources:
            found = reader.read([it for it in addresses if it in needed], context)
            return {it: found.get(it, _NOT_NEEDED) for it in addresses}

        with closing(SourceReader()) as reader:
            planner = observe(self.cache, context, read_sources)
        live = planner.observed.secrets
        deleted = (
            Action.UNCHANGED if self.inquiry.cluster.target.delete_secrets else Action.ORPHANED
        )
        return {
            secret: planner.plan(secret, live.get(secret)) or Step(Change(secret, deleted))
            for secret in sorted(changed)
        }

    def _of_write(self, step: Step, *, is_new: bool) -> Evidence:
        secret, wanted, live = step.change.id, step.wanted, step.live
        change = step.change if step.action in NEEDS_ATTENTION else self.stuck.get(secret)
        said = f"the Secret {secret} is {change.action}: {change.reason}" if change else ""
        if step.action is Action.ORPHANED or (wanted and wanted.steering.metadata_only):
            return Evidence(Verdict.UNCHANGED)
        if wanted is None and step.action in (Action.HELD, Action.FAILED) and not step.change.keys:
            return Evidence(Verdict.UNKNOWN, said)
        if wanted is None:  # A deletion. One that is held does not stop a wave.
            if step.action is not Action.DELETE or (change and change.action is Action.HELD):
                return Evidence(Verdict.HEALTHY)
        elif live and not step.change.keys and _has_type(live, wanted):
            # With the data in place, only the restart of its workloads can have failed.
            has_failed = change and change.action is Action.FAILED
            return Evidence(Verdict.REFUSED, said) if has_failed else Evidence(Verdict.HEALTHY)
        elif change and change.hold is Hold.IN_USE and _only_removes_keys(step):
            return Evidence(Verdict.HEALTHY)  # Nor does a held removal of keys.
        if change is None:
            unwritten = Evidence(Verdict.UNWRITTEN, f"the Secret {secret} is not written yet")
            return Evidence(Verdict.HEALTHY) if self.preview else unwritten
        if change.action is Action.WAITING and not is_new and live is None:
            return Evidence(Verdict.UNCHANGED)
        return Evidence(
            Verdict.UNKNOWN if change.hold is Hold.UNREADABLE else Verdict.REFUSED, said
        )

    def _of_health(self, health: Health, newer: Collection[SecretId]) -> Evidence:
        if health.state is HealthState.HEALTHY:
            return Evidence(Verdict.HEALTHY, next(iter(health.untested), ""))
        verdict = Verdict(health.state.value)
        # A failure too is left to the later commit, which has both changes.
        if verdict in (Verdict.PROGRESSING, Verdict.FAILED) and health.secret and newer:
            namespace = health.secret.namespace
            consumers = self.cache.consumers.read([namespace], ROLLING_KINDS).consumers[namespace]
            uses = (use for it in consumers if it.title == health.workload for use in it.uses)
            if any(SecretId(namespace, use.secret) in newer for use in uses):
                verdict = Verdict.RESTARTING
        return Evidence(verdict, str(health))


def _only_removes_keys(step: Step) -> bool:
    keys = step.change.keys
    return step.action is Action.UPDATE and not (keys.added or keys.changed)


def _has_type(live: Live, wanted: Wanted) -> bool:
    return bool(wanted.steering.create_only) or live.type == (wanted.type or OPAQUE)


def _differing(old: Desired, new: Desired) -> set[SecretId]:
    """Returns the Secrets whose data differs. One that is unknown in both does not count."""

    def data(secret: Wanted | Blocked | None) -> object:
        return data_of(secret) if isinstance(secret, Wanted) else type(secret)

    return {
        key
        for key in old.secrets.keys() | new.secrets.keys()
        if (one := old.secrets.get(key)) is not (other := new.secrets.get(key))
        and data(one) != data(other)
    }
