"""`--plan`: a run that lifts holds only for the Secrets that an earlier report showed."""

import threading
from collections.abc import Collection, Sequence
from dataclasses import replace

from reconciler.engine.context import ReconcileContext
from reconciler.engine.fleet import Cluster
from reconciler.engine.once import reconcile_once
from reconciler.model.errors import Problem
from reconciler.model.report import ClusterState, Report
from reconciler.plan.approvals import plans


def reconcile_as_shown(
    context: ReconcileContext, clusters: Sequence[Cluster], tokens: Collection[str]
) -> Report:
    """Previews until it has met the holds of every token. If it meets none, nothing is written.

    The pass itself lifts holds by id, so whatever changes after the previews is held again.
    """
    unmet, granted = set(tokens), frozenset[str]()
    interrupted = threading.Event()

    def run(*, apply: bool) -> Report:
        options = replace(context.options, apply=apply, granted=granted)
        return reconcile_once(replace(context, options=options), clusters, interrupted)

    while unmet:
        preview = run(apply=False)
        if interrupted.is_set():
            raise KeyboardInterrupt
        found = dict(it for each in preview.clusters for it in plans(each.secrets).values())
        if not (met := unmet & found.keys()):
            message = (
                f"--plan {min(unmet)} is void: the held changes are no longer those that were "
                "shown, so nothing was written; check this report, and run the command in it"
            )
            if any(it.state is not ClusterState.OK for it in preview.clusters):
                message = (
                    "nothing was written, because --plan needs its cluster; run it again later"
                )
            return replace(preview, problems=(Problem(None, message), *preview.problems))
        granted = granted.union(*(found[it] for it in met))
        unmet -= met
    return run(apply=context.options.apply)
