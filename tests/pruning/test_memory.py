"""A plan that builds on the last one."""

from random import Random

import pytest

from reconciler.definitions.compose import Composer
from reconciler.model.change import Action
from reconciler.model.identity import SecretId
from reconciler.model.observed import Live, Observed
from reconciler.model.target import Namespace, Target
from reconciler.plan.memory import Plan
from reconciler.plan.planner import Planner
from reconciler.plan.policy import Policy
from tests.definitions.repos import new_loader, secret, snapshot

TARGET = Target("one", delete_secrets=True)


def written(step):
    write = step.write
    digests = {key: value.digest for key, value in write.data.items()}
    return Live(step.change.id, "uid", "1", "Opaque", digests, write.labels, {}, write.record)


@pytest.mark.parametrize("seed", range(5))
def test_it_equals_a_fresh_plan_after_any_history(seed):
    random, kept, composer = Random(seed), new_loader(), Composer()
    files, live, namespaces, plan, seen = {}, {}, {"app": Namespace({})}, Plan(), set()
    for _ in range(200):
        name, roll = random.choice("abcdef"), random.random()
        if roll < 0.3:
            files[f"{name}.yaml"] = [secret(name, {"key": random.choice("12")})]
        elif roll < 0.4:
            files.pop(f"{name}.yaml", None)
        elif roll < 0.5:
            live.pop(SecretId("app", name), None)
        elif roll < 0.55:
            namespaces = {"app": Namespace({}, terminating=random.random() < 0.5)}
        else:
            live |= {key: written(it) for key, it in plan.steps.items() if it.write}
        desired = composer.compose(kept.catalog(snapshot(files)), TARGET, namespaces)
        planner = Planner(desired, Observed(dict(live), namespaces), Policy("us", TARGET, None))
        plan, fresh = planner.plan_all(plan), planner.plan_all(Plan())
        assert list(plan.steps.items()) == list(fresh.steps.items())
        assert list(plan.steps) == sorted(plan.steps)
        seen.update(step.action for step in plan.steps.values())
    assert seen >= {Action.CREATE, Action.UPDATE, Action.DELETE, Action.UNCHANGED}
