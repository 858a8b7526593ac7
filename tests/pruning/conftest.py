import pytest

from tests.pruning.scenario import Scenario


@pytest.fixture
def scenario(project):
    return Scenario(project)
