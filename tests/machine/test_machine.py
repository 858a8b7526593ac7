"""Random histories of commits, damage, hand edits, restores and passes, held against a model."""

from collections import Counter
from random import Random

import pytest
import yaml
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test
from pyrage import x25519

from fuzz.seeds import KEY_FILE, encrypt
from sandbox.proxy import FaultProxy
from tests.machine.machine import RULES, Machine
from tests.machine.pure import PureBackend
from tests.machine.real import RealBackend

ACTIONS = {"create", "update", "recreate", "delete", "unchanged", "orphaned", "waiting", "failed"}
HOLDS = {"unreadable", "suspended", "lost-layer", "other-owner", "immutable", "foreign-keys"}
HOLDS |= {"deletion-limit", "still-needed"}


@pytest.fixture(scope="module")
def spoilt():
    """Values and a sops block for any manifest: of a key that we lack, or with another's MAC."""
    text, flags = "data: {x: eA==}\n", ["--encrypted-regex", "^data$"]
    stranger = str(x25519.Identity.generate().to_public())
    files = {"key": encrypt("a.yaml", text, *flags, recipient=stranger)}
    files["mac"] = encrypt("a.yaml", text, *flags)
    return {damage: yaml.load(it, yaml.BaseLoader) for damage, it in files.items()}


def test_the_planner_keeps_its_promises_through_any_history(spoilt):
    seen = Counter()
    run_state_machine_as_test(
        seed(1)(lambda: Machine(PureBackend(spoilt, KEY_FILE), seen)),
        settings=settings(
            max_examples=60,
            stateful_step_count=40,
            suppress_health_check=list(HealthCheck),
            phases=[Phase.generate],  # Leaving out a step would change all those after it.
        ),
    )
    print(seen)
    assert set(seen) == ACTIONS | HOLDS | {"let go", "approved", "accident"}


@pytest.mark.parametrize("number", [2, 3, 4])
def test_the_command_keeps_them_on_real_servers(spoilt, project, proxy, cluster2, number):
    """There is time for few steps here, so each history runs every rule, in a seeded order."""
    seen, dice = Counter(), Random(number)
    with FaultProxy(cluster2) as second:
        proxies = {"one": proxy, "two": second}
        project.use(**proxies)
        project.configure(keys={"age_files": [project.age_key, KEY_FILE]})
        machine = Machine(RealBackend(spoilt, project, proxies), seen)
        machine.start(dice)
        for name in dice.sample(RULES, len(RULES)):
            getattr(machine, name)()
    print(seen)
    assert set(seen) >= {"create", "update", "unchanged"}
