"""A push reads nothing again that it does not need, and no write rests on a stale answer."""

import pytest

from reconciler.cluster.consumers import ALL_KINDS
from sandbox.client import unique
from sandbox.process import eventually
from tests.follow.repos import flux_object, follow_flux, write
from tests.pruning.scenario import NEW, OLD, PREFIX, owned_by, reference_to
from tests.support.daemon import Daemon, configure_daemon


class Tenants:
    """`fanned` goes to the one of two namespaces that has a label, and `owned` has an owner."""

    def __init__(self, scenario, proxy):
        self.scenario, self.proxy, self.cluster = scenario, proxy, scenario.cluster
        self.tenant = self.cluster.create_namespace(labels={"role": "old"})
        scope = [scenario.namespace, self.tenant]
        scenario.configure(
            clusters=[scenario.project.cluster_entry("one", proxy, namespaces=scope)]
        )
        self.owners = f"/api/v1/namespaces/{scenario.namespace}/configmaps"
        self.owner = self.cluster.create(self.owners, {"metadata": {"name": "owner"}})
        self.fan_out("role=old", OLD)
        scenario.define("owned", metadata=owned_by(self.owner))

    def start(self):
        """Returns once a push has needed no read. From then on, no watch reports anything."""
        self.daemon = self.scenario.start()
        self.daemon.settle()
        eventually(lambda: self.proxy.open_watches >= 5)
        eventually(lambda: self.requests_of_a_push() == [("PATCH", "anchor")])
        self.proxy.stall_watches()

    def fan_out(self, selector, data):
        annotations = {f"{PREFIX}namespace-selector": selector}
        self.scenario.define("fanned", data, namespace=None, annotations=annotations)

    def push(self):
        self.daemon.push()
        return self.daemon.settle()

    def requests_of_a_push(self):
        self.scenario.define("anchor", {"key": unique("value")})
        start = len(self.proxy.requests)
        self.push()
        requests = (it for it in self.proxy.requests[start:] if not it.is_watch)
        return [(it.method, it.name) for it in requests if it.resource != "events"]


@pytest.fixture
def tenants(scenario, proxy):
    return Tenants(scenario, proxy)


def test_a_write_names_the_owner_that_exists_now(tenants, scenario, cluster):
    tenants.start()
    cluster.delete(f"{tenants.owners}/owner")
    owner = cluster.create(tenants.owners, {"metadata": {"name": "owner"}})
    scenario.define("owned", NEW, metadata=owned_by(owner))
    tenants.push()
    assert scenario.metadata("owned")["ownerReferences"] == [reference_to(owner)]


def test_a_namespace_that_has_lost_its_label_gets_no_new_value(tenants, cluster):
    tenants.start()
    cluster.create_namespace(tenants.tenant, {"role": "none"})
    tenants.fan_out("role=old", NEW)
    tenants.push()
    assert cluster.data(tenants.tenant, "fanned") != NEW


def test_nothing_is_deleted_for_a_label_that_has_changed_since(tenants, cluster):
    tenants.start()
    before = cluster.secret(tenants.tenant, "fanned")
    cluster.create_namespace(tenants.tenant, {"role": "new"})
    tenants.fan_out("role=new", OLD)
    tenants.push()
    assert cluster.secret(tenants.tenant, "fanned") == before


def test_a_deletion_that_was_held_looks_for_dependents_again(tenants, scenario):
    scenario.configure(prune={"in_use": "hold"})
    scenario.abandon("used")
    path = f"/api/v1/namespaces/{scenario.namespace}/serviceaccounts"
    user = {"metadata": {"name": "user"}, "imagePullSecrets": [{"name": "used"}]}
    scenario.cluster.create(path, user)
    scenario.start().settle()
    scenario.await_change("used", hold="in-use")
    owner = scenario.live("used")
    scenario.create("theirs", metadata={"ownerReferences": [reference_to(owner)]})
    scenario.cluster.delete(f"{path}/user")
    scenario.await_change("used", hold="still-needed")
    assert scenario.live("used") == owner


def test_a_user_that_no_watch_has_reported_yet_holds_a_deletion(scenario, proxy):
    scenario.configure(prune={"in_use": "hold"})
    scenario.define("later")
    scenario.abandon("used")
    path = f"/api/v1/namespaces/{scenario.namespace}/serviceaccounts"

    def add_user(name):
        account = {"metadata": {"name": name}, "imagePullSecrets": [{"name": name}]}
        scenario.cluster.create(path, account)

    add_user("used")
    daemon = scenario.start()
    scenario.await_change("used", hold="in-use")
    eventually(lambda: proxy.open_watches >= 2 + len(ALL_KINDS))
    proxy.stall_watches()
    add_user("later")
    scenario.drop("later")
    daemon.push()
    scenario.await_change("later", hold="in-use")
    assert scenario.names() == {"used", "later"}


def test_a_rollout_writes_its_state_for_a_push_and_does_not_read_it(scenario, proxy):
    scenario.configure(rollout={"state": {"cluster": "one", "namespace": scenario.namespace}})
    daemon = scenario.start()
    daemon.settle()

    def requests_for_the_state():
        scenario.define("anchor", {"key": unique("value")})
        start = len(proxy.requests)
        daemon.push()
        daemon.settle()
        requests = (it for it in proxy.requests[start:] if not it.is_watch)
        return {it.method for it in requests if it.resource == "configmaps"}

    # The reads of the daemon's start can fall into the first pushes.
    eventually(lambda: requests_for_the_state() == {"PATCH"})


def test_a_write_goes_where_a_live_variable_points_now(project, proxy, cluster):
    old, new, home = cluster.create_namespace(), cluster.create_namespace(), project.namespace
    cluster.create_secret(home, "vars", {"TENANT": old})
    sources = {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}
    follow_flux(project, flux_object("a", namespace=home, postBuild=sources))
    project.use(one=proxy)
    configure_daemon(project, allow_plaintext=True)

    def define(data):
        write(project, "apps/a/db.yaml", project.secret("db", data, namespace="${TENANT}"))

    def reuses_the_variable():
        project.write_plain("README.md", unique("text"))
        start = len(proxy.requests)
        daemon.push()
        daemon.settle()
        return not any(it.name == "vars" for it in proxy.requests[start:])

    define(OLD)
    daemon = Daemon(project, "--apply")
    daemon.settle()
    eventually(lambda: proxy.open_watches >= 3)
    eventually(reuses_the_variable)
    proxy.stall_watches()
    cluster.edit_secret(home, "vars", {"TENANT": new})
    define(NEW)
    daemon.push()
    daemon.settle()
    assert (cluster.data(old, "db"), cluster.data(new, "db")) == (OLD, NEW)
