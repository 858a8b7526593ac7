import pytest

from tests.pruning.scenario import NEW, Scenario


@pytest.fixture
def scenario(project):
    return Scenario(project)


@pytest.fixture
def overlaid(scenario):
    """The layer `prod` overrides `a` and `b` of the layer `base`, and adds `c`."""
    scenario.drop("anchor")
    for name in "ab":
        scenario.define(name, folder="base")
    for name in "abc":
        scenario.define(name, NEW, folder="prod")
    scenario.configure(layers=[{"path": "base"}, {"path": "prod"}])
    scenario.settle()
    return scenario
