"""Reads what uses the Secrets that one pass would delete or remove keys from, and reports it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from reconciler.cluster.consumers import Consumers
from reconciler.model.change import WRITES, Action, Change, Hold
from reconciler.model.errors import Problem
from reconciler.model.identity import SecretId
from reconciler.model.usage import Usage
from reconciler.plan import in_use
from reconciler.plan.deletions import gate_update
from reconciler.plan.policy import Policy
from reconciler.plan.step import Step


class UsageCheck:
    def __init__(self, consumers: Consumers, policy: Policy, *, applying: bool) -> None:
        self.usage = Usage()
        self._consumers, self._policy, self._applying = consumers, policy, applying
        self._removals: dict[SecretId, Step] = {}  # As planned.
        self._held: dict[SecretId, Change] = {}

    def read(self, steps: Iterable[Step]) -> None:
        """Reads the namespaces in which `steps` remove data. If none does, nothing is read."""
        removals = {step.change.id: step for step in steps if in_use.removes_data(step)}
        self._removals |= removals
        self._read({it.namespace for it in removals} - self.usage.consumers.keys())

    def confirm(self, steps: Iterable[Step]) -> None:
        """Asks the server again before a removal goes ahead, because a watch can lag."""
        if self._applying and self._policy.target.hold_in_use and self._consumers.is_watched:
            namespaces = {
                step.change.id.namespace
                for step in filter(in_use.removes_data, steps)
                if not self._is_held(step)
            }
            for namespace in namespaces:
                self._consumers.invalidate(namespace)
            self._read(namespaces)

    def gate_update(self, step: Step) -> Step:
        """Returns the part of a write that may go ahead, and remembers the hold on the rest."""
        self._held.pop(step.change.id, None)
        if step.action is Action.UPDATE:
            step, held = gate_update(step, self.usage, self._policy)
            if held:
                self._held[step.change.id] = held
        return step

    def held_updates(self, steps: Mapping[SecretId, Step]) -> Iterator[Step]:
        """Yields as `held` each update whose keys had to stay, unless the rest of it failed."""
        for secret, held in self._held.items():
            step = steps.get(secret)
            if step and step.action is Action.UNCHANGED:
                yield replace(step, change=replace(held, restarts=step.change.restarts))
            elif step and step.action is Action.UPDATE:
                reason = f"{held.reason}; its other changes go ahead"
                change = replace(held, reason=reason, restarts=step.change.restarts)
                yield replace(step, change=replace(change, written=step.change))

    def finish(self, steps: Mapping[SecretId, Step]) -> list[Problem]:
        """Returns the warnings, and stops reading the namespaces whose removals are all done."""
        cluster, warnings, unfinished = self._policy.target.name, [], set()
        for secret, planned in self._removals.items():
            if (step := steps.get(secret)) is None:
                continue
            if not (self._applying and step.action in WRITES):
                unfinished.add(secret.namespace)
            if step.change.hold is Hold.IN_USE:
                continue
            if reason := in_use.still_required(planned, self.usage):
                what = "it" if planned.action is Action.DELETE else "a key"
                message = f"{cluster}/{secret}: git drops {what}, but {reason}"
                warnings.append(Problem(None, message, secret=secret.name))
            elif error := self.usage.error_in(secret.namespace):
                message = f"{cluster}: removals are not checked for use, because {error}"
                warnings.append(Problem(None, message))
        for namespace in self.usage.consumers.keys() - unfinished:
            self._consumers.invalidate(namespace)
        return list(dict.fromkeys(warnings))

    def _is_held(self, step: Step) -> bool:
        if step.action is Action.UPDATE:
            return gate_update(step, self.usage, self._policy)[1] is not None
        objections = in_use.to_removal(step, self.usage, self._policy)
        return self._policy.judge(step, objections).action is Action.HELD

    def _read(self, namespaces: set[str]) -> None:
        if namespaces:
            old, new = self.usage, self._consumers.read(namespaces)
            errors = {key: it for key, it in old.errors.items() if key not in namespaces}
            self.usage = Usage({**old.consumers, **new.consumers}, {**errors, **new.errors})
