import pytest

from sandbox.distance import Distance
from tests.runtime.scenario import RunningScenario


@pytest.fixture
def far(proxy):
    """100 ms away, in front of `proxy`."""
    with Distance(proxy, 0.1) as distance:
        yield distance


@pytest.fixture
def scenario(project, proxy):
    project.use(one=proxy)
    project.configure(request_timeout="2m")  # Tests hold requests until others have arrived.
    return RunningScenario(project)
