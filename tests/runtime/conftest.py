import pytest

from tests.daemon.conftest import receiver  # noqa: F401
from tests.runtime.scenario import RunningScenario


@pytest.fixture
def scenario(project):
    return RunningScenario(project)
