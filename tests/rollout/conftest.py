import pytest

from tests.rollout.scenario import Scenario


@pytest.fixture
def fleet(project):
    """Three waves with no workloads."""
    return Scenario(project)


@pytest.fixture
def apps(new_project, workload_cluster, kubelet):
    """Three waves, each with a Deployment that is restarted when its password changes."""
    return Scenario(new_project(workload_cluster), kubelet)
