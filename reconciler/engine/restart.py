"""Restarts the workloads that use a Secret whose data has changed.

The write that changes the data leaves a random token on the Secret. Each workload gets that
token, and then it is removed from the Secret. So each restarts exactly once, even after a crash.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from reconciler.cluster import secrets, workloads
from reconciler.cluster.errors import ClusterError, Refused, Unreachable, explain
from reconciler.engine.cluster_state import ClusterCache
from reconciler.engine.dispatch import CHECK_WEBHOOKS
from reconciler.engine.pool import Pool
from reconciler.model.change import WRITES, Action
from reconciler.model.marks import RESTART_TOKEN, SUSPEND
from reconciler.model.write import Write
from reconciler.plan.ownership import is_set
from reconciler.plan.step import Step

_SETTLED = (Action.UNCHANGED, Action.CREATE, Action.UPDATE, Action.RECREATE)
_DRY_RUN_TOKEN = "preview"


def only_restores(earlier: Step | None, write: Write) -> bool:
    """Whether a create brings back the data that the last pass saw, with no restart pending."""
    live = earlier.live if earlier else None
    digests = {key: value.digest for key, value in write.data.items()}
    return bool(live and live.digests == digests and RESTART_TOKEN not in live.annotations)


def is_due(step: Step, cache: ClusterCache) -> bool:
    wanted, live = step.wanted, step.live
    if not (wanted and wanted.steering.restart) or (live and is_set(live, SUSPEND)):
        return False
    token = live.annotations.get(RESTART_TOKEN) if live else None
    if not step.starts_restart and token in (None, cache.stuck_tokens.get(step.change.id)):
        return False
    if step.action is Action.FAILED and live:  # Admission may have changed only its metadata.
        return live.digests.keys().isdisjoint(step.change.keys.removed) and all(
            live.digests.get(key) == value.digest for key, value in wanted.data.items()
        )
    return step.action in _SETTLED


def restart(
    cache: ClusterCache, due: Sequence[Step], pool: Pool, *, dry_run: bool
) -> Iterator[Step]:
    """Yields the outcomes, less those in a slow namespace that the pass does not wait for."""
    groups: dict[str, dict[str, Step]] = {}
    for step in sorted(due, key=lambda it: it.change.id):
        groups.setdefault(step.change.id.namespace, {})[step.change.id.name] = step
    done: dict[str, list[Step]] = {}

    def restart_namespace(first: Step) -> Step:
        namespace = first.change.id.namespace
        done[namespace] = steps = list(_restart_in(cache, namespace, groups[namespace], dry_run))
        return next((it for it in steps if it.action is Action.FAILED), steps[0])

    firsts = [next(iter(steps.values())) for steps in groups.values()]
    for secret, outcome in cache.dispatcher.run(restart_namespace, firsts, pool).items():
        yield from done.get(secret.namespace) or filter(None, [outcome])


def _restart_in(
    cache: ClusterCache, namespace: str, steps: dict[str, Step], dry_run: bool
) -> Iterator[Step]:
    tokens = {name: _token(step, dry_run) for name, step in steps.items()}
    rolled: dict[str, list[str]] = {name: [] for name in steps}
    errors: dict[str, ClusterError] = {}
    try:
        found = list(workloads.in_namespace(cache.api, namespace))
    except ClusterError as error:
        found, errors = [], dict.fromkeys(steps, error)
    outage: ClusterError | None = None
    for workload in found:
        owed = {
            name: token
            for name, token in tokens.items()
            if name in workload.secrets and not workload.has_rolled(name, token)
        }
        failure = outage
        try:
            if owed and not outage:
                workloads.roll(cache.api, workload, owed, dry_run=dry_run)
        except Unreachable as error:  # The rest would each wait as long.
            failure = outage = error
        except ClusterError as error:
            failure = error
        for name in owed:
            if failure:
                errors.setdefault(name, failure)
            if dry_run or not failure:
                rolled[name].append(workload.title)
    for name, step in steps.items():
        reported = replace(step, change=replace(step.change, restarts=tuple(sorted(rolled[name]))))
        yield _concluded(cache, reported, errors.get(name), dry_run)


def _token(step: Step, dry_run: bool) -> str:
    if dry_run and step.starts_restart:
        return _DRY_RUN_TOKEN
    # Admission may have removed or changed the one on the Secret.
    places = (it.annotations for it in (step.write, step.live) if it)
    return next((it[RESTART_TOKEN] for it in places if RESTART_TOKEN in it), "")


def _concluded(cache: ClusterCache, step: Step, error: ClusterError | None, dry_run: bool) -> Step:
    if error and dry_run and isinstance(error, Refused) and error.by_rbac and step.change.unchecked:
        return step
    if error:
        written = "it can be written" if dry_run else "it is written"
        reason = f"{written}, but not all its workloads can be restarted: {explain(error)}"
        if step.action in WRITES and not dry_run:  # So that the write is still announced.
            step = replace(step, change=replace(step.change, written=step.change))
        return step.ending(
            Action.FAILED, reason, "Fix that error; the next pass restarts the rest."
        )
    return step if dry_run else _without_token(cache, step)


def _without_token(cache: ClusterCache, step: Step) -> Step:
    """If this fails, the next pass removes the token, without a restart."""
    if not (step.live and RESTART_TOKEN in step.live.annotations):
        return step
    try:
        cleared = secrets.remove_annotation(cache.api, step.live, RESTART_TOKEN)
    except ClusterError as error:
        by_webhook = isinstance(error, Refused) and error.mentions("failed calling webhook")
        if not (by_webhook or isinstance(error, Unreachable)):
            return step
        reason = f"its workloads are restarted, but {RESTART_TOKEN} could not be removed: {error}"
        return step.ending(Action.FAILED, reason, CHECK_WEBHOOKS)
    cache.inventory.note(step.live, cleared)
    if cleared and (stuck := cleared.annotations.get(RESTART_TOKEN)):
        cache.stuck_tokens[cleared.id] = stuck
    return replace(step, live=cleared)
