import pytest

from tests.fleet.helpers import Management


@pytest.fixture
def mgmt(project, cluster, cluster2):
    """`cluster` as a management cluster. The project's namespace exists on `cluster2` too."""
    cluster2.create_namespace(project.namespace)
    return Management(project, cluster)
