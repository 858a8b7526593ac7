"""The fixtures that every test may use.

API servers start when first needed, once in each xdist worker, and are shared from then on.
A test stays apart from the others through an owner name and namespaces of its own.
"""

import signal
from contextlib import ExitStack, closing

import pytest
from hypothesis import HealthCheck, settings

from sandbox.kubelet import Kubelet
from sandbox.proxy import FaultProxy
from sandbox.servers import running_etcd
from tests.support.cluster import Cluster
from tests.support.environment import empty_home, hermetic
from tests.support.project import Project

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_configure(config):
    stack = ExitStack()
    config.add_cleanup(stack.close)
    stack.enter_context(hermetic())
    # The workers keep every core busy, and sops takes a quarter less CPU on one thread.
    stack.enter_context(pytest.MonkeyPatch.context()).setenv("GOMAXPROCS", "1")
    # A shell starts a background job with SIGINT ignored, which our children would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def home():
    """Each test's own empty HOME, which also holds its XDG folders and GNUPGHOME."""
    with empty_home() as path:
        yield path


@pytest.fixture(scope="session")
def etcd():
    with running_etcd() as store:
        yield store


def _shared(etcd, name, **options):
    with closing(Cluster(etcd, name, audit=True, **options)) as server:
        server.start()
        yield server


@pytest.fixture(scope="session")
def cluster(etcd):
    """A real API server with an audit log. It has no controllers, and must not be stopped."""
    yield from _shared(etcd, "cluster")


@pytest.fixture(scope="session")
def cluster2(etcd):
    """A second one."""
    yield from _shared(etcd, "cluster2")


@pytest.fixture(scope="session")
def gc_cluster(etcd):
    """A third, with the real garbage collector, namespace controller and token controller."""
    yield from _shared(etcd, "gc-cluster", controllers=True)


@pytest.fixture(scope="session")
def workload_cluster(etcd):
    """A fourth, with the real workload controllers too. Its Pods start only with `kubelet`."""
    yield from _shared(etcd, "workload-cluster", workloads=True)


@pytest.fixture
def kubelet(workload_cluster):
    """Runs the Pods of `workload_cluster`. One that gets a value like "bad..." crashes."""
    with Kubelet(workload_cluster) as running:
        yield running


@pytest.fixture
def private_cluster(etcd):
    """`private_cluster()` starts a server that this test may stop and restart. It takes seconds."""
    with ExitStack() as stack:

        def start(name="private", **options):
            server = stack.enter_context(closing(Cluster(etcd, name, audit=True, **options)))
            server.start()
            return server

        yield start


@pytest.fixture
def namespace(cluster):
    """A new namespace on `cluster`, for tests that need no `project`."""
    return cluster.create_namespace()


@pytest.fixture
def proxy(cluster):
    """A FaultProxy in front of `cluster`. `project.use(one=proxy)` sends a project through it."""
    with FaultProxy(cluster) as running:
        yield running


@pytest.fixture
def new_project(tmp_path_factory, cluster):
    """`new_project()` makes one more Project, on `cluster` or on the server that is given."""
    with ExitStack() as stack:
        yield lambda on=cluster: stack.enter_context(
            closing(Project(tmp_path_factory.mktemp("project"), on))
        )


@pytest.fixture
def project(new_project):
    """An empty encrypted repo, configured for a new namespace on `cluster`."""
    return new_project()
