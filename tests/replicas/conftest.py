from contextlib import ExitStack

import pytest

from tests.replicas.group import SHORT, ReplicaGroup


@pytest.fixture
def new_group(project):
    """`new_group(6)` has six targets and no replica yet. A duration of None is the default."""
    with ExitStack() as stack:
        yield lambda targets, lease_duration=f"{SHORT}s": stack.enter_context(
            ReplicaGroup(project, targets, lease_duration=lease_duration)
        )
