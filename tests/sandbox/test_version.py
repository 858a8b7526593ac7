import os

from sandbox.tools import CORE, KUBERNETES_VARIABLE


def test_the_server_is_of_the_version_that_was_asked_for(cluster):
    version = cluster.get("/version")["gitVersion"].removeprefix("v").split("-")[0].split("+")[0]
    if asked := os.environ.get(KUBERNETES_VARIABLE):
        assert version == asked
    else:
        assert f"kubernetes-server=={version}" in CORE
