"""Restarts the workloads that use a Secret whose data has changed.

The write that changes the data leaves a random token on the Secret. Each workload gets that
token, and then it is removed from the Secret. So each restarts exactly once, even after a crash.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from reconciler.cluster import secrets, workloads
from reconciler.cluster.errors import ClusterError, Refused, Unreachable, explain
from reconciler.engine.cluster_state import ClusterCache
from reconciler.model.change import Action
from reconciler.model.marks import RESTART_TOKEN, SUSPEND
from reconciler.plan.ownership import is_set
from reconciler.plan.step import Step

_SETTLED = (Action.UNCHANGED, Action.UPDATE, Action.RECREATE)
_DRY_RUN_TOKEN = "preview"


def is_due(step: Step) -> bool:
    return bool(
        step.wanted
        and step.wanted.steering.restart
        and step.live
        and step.action in _SETTLED
        and (step.starts_restart or RESTART_TOKEN in step.live.annotations)
        and not is_set(step.live, SUSPEND)
    )


def restart(cache: ClusterCache, due: Sequence[Step], *, dry_run: bool) -> Iterator[Step]:
    ordered = sorted(due, key=lambda step: step.change.id)
    for namespace, steps in groupby(ordered, key=lambda step: step.change.id.namespace):
        yield from _restart_in(cache, namespace, {it.change.id.name: it for it in steps}, dry_run)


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
    on_secret = step.live.annotations.get(RESTART_TOKEN, "") if step.live else ""
    return _DRY_RUN_TOKEN if dry_run and step.starts_restart else on_secret


def _concluded(cache: ClusterCache, step: Step, error: ClusterError | None, dry_run: bool) -> Step:
    if error and dry_run and isinstance(error, Refused) and error.by_rbac and step.change.unchecked:
        return step
    if error:
        written = "it can be written" if dry_run else "it is written"
        reason = f"{written}, but not all its workloads can be restarted: {explain(error)}"
        return step.ending(
            Action.FAILED, reason, "Fix that error; the next pass restarts the rest."
        )
    if step.live and not dry_run:
        with suppress(ClusterError):  # The next pass removes a leftover token, without a restart.
            cleared = secrets.remove_annotation(cache.api, step.live, RESTART_TOKEN)
            cache.inventory.note(step.live, cleared)
    return step
