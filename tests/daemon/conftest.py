from contextlib import ExitStack, closing

import pytest

from tests.daemon.receiver import Receiver
from tests.daemon.scenario import Scenario
from tests.support.git_servers import HttpsGit


@pytest.fixture
def scenario(project):
    return Scenario(project)


@pytest.fixture
def receiver(project):
    """`receiver()` starts one more."""
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(Receiver(project.folder)))


@pytest.fixture
def git_host(scenario, project):
    """Serves the project's repo over HTTPS, and is its source."""
    with closing(HttpsGit(project.folder)) as host:
        host.token = None
        project.configure(source={"url": f"{host.url}/repo", "auth": {"ca_file": host.ca_file}})
        yield host
