"""The commands that a report prints for a whole cluster's holds, and its void approvals."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from reconciler.model.change import Action, Change, Hold
from reconciler.model.errors import Problem
from reconciler.plan.approvals import plans
from reconciler.plan.policy import Policy
from reconciler.plan.step import Step


def with_commands(changes: tuple[Change, ...], policy: Policy) -> tuple[Change, ...]:
    """Gives each liftable hold the command that lifts it for the Secrets of this report only."""
    if not (held := [it for it in changes if it.hold_ids and it.action is Action.HELD]):
        return changes
    tokens, counts = plans(held), Counter(it.hold for it in held)
    # A hold that this run lifted must be lifted again in the next.
    needed: dict[Hold | None, set[Hold]] = {}
    for change in held:
        needed.setdefault(change.hold, set()).update(hold for hold, _ in change.hold_ids)

    def command(holds: list[Hold]) -> tuple[str, str]:
        words = [*policy.rerun, *(word for it in holds for word in ("--plan", tokens[it][0]))]
        words += ["--cluster", policy.target.name]
        words += (word for it in holds for word in ("--allow", it))
        count = sum(counts[it] for it in holds)
        whom = f"all {count:,} Secrets that are held for that"
        if count == 1:
            whom = f"{next(it.id for it in held if it.hold in holds)} only"
        run = "run the release" if policy.releasing else "apply all pending changes"
        lift = f"lift {' and '.join(holds)} for {whom}"
        return shlex.join(words), f"To {run} on {policy.target.name}, and {lift}"

    commands = {hold: command(sorted(holds)) for hold, holds in needed.items()}
    return tuple(
        replace(
            it,
            commands=(commands[it.hold][0], *it.commands),
            command_labels=(commands[it.hold][1], *it.command_labels),
        )
        if it.hold_ids and it.action is Action.HELD
        else it
        for it in changes
    )


def void_approvals(steps: Iterable[Step], cluster: str) -> Iterator[Problem]:
    for step in steps:
        if step.void_approval:
            yield Problem(
                None,
                f"the approval on {cluster}/{step.change.id} is void, because "
                f"{step.void_approval}; check the change, and run the command now printed",
                secret=step.change.id.name,
            )
