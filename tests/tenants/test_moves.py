"""A Secret that moves to another team is kept until it is there. A namesake keeps nothing."""

import pytest

from sandbox.proxy import FaultProxy
from tests.tenants.test_tenants import Tenants

DATA = {"user": "app", "password": "only-b-knows"}


@pytest.fixture
def teams(project):
    teams = Tenants(project)
    teams.write("b", "api", teams.secret("api", teams.b, DATA))
    assert project.apply().exit_code == 0
    return teams


def assert_kept(teams, *flags):
    change = teams.project.apply(*flags).change("api", "one", namespace=teams.b)
    assert (change["hold"], teams.cluster.data(teams.b, "api")) == ("still-needed", DATA)


def assert_moved(teams, cluster, data=DATA):
    teams.project.apply()
    assert (teams.cluster.data(teams.b, "api"), cluster.data(teams.a, "api")) == (None, data)


def test_the_old_copy_stays_until_the_other_team_has_its_values(teams, project, cluster):
    more = DATA | {"port": "5432"}
    teams.write("a", "new", teams.secret("api", data=more))
    project.commit()
    project.remove("b/api.yaml")
    with cluster.deny(teams.a, "CREATE"):
        assert_kept(teams)
    assert_moved(teams, cluster, more)


def test_it_stays_if_the_commit_that_moves_it_rotates_one_of_its_values(teams, project, cluster):
    project.remove("b/api.yaml")
    teams.write("a", "api", teams.secret("api", data=(rotated := DATA | {"password": "new"})))
    with cluster.deny(teams.a, "CREATE"):
        assert_kept(teams)
    assert_moved(teams, cluster, rotated)


def test_it_stays_while_a_moved_file_has_the_old_key_or_namespace(teams, project, cluster):
    project.git("mv", "b/api.yaml", "a/api.yaml")
    assert_kept(teams)
    teams.write("a", "api", teams.secret("api", teams.b, DATA))
    assert_kept(teams)
    teams.write("a", "api", teams.secret("api", data=DATA))
    assert_moved(teams, cluster)


def test_it_stays_while_a_file_that_was_renamed_on_the_way_has_the_old_key(teams, project):
    project.git("mv", "b/api.yaml", "a/from-b.yaml")
    assert_kept(teams)


@pytest.mark.parametrize("field", ["namespace", "namespaces"])
def test_it_stays_while_the_other_teams_cluster_is_unreachable(teams, project, cluster2, field):
    b, a = project.settings["layers"]
    a = a | {"clusters": "name=two"}
    if field == "namespace":
        a |= {"namespace": a.pop("namespaces")[0]}
    project.remove("b/api.yaml")
    teams.write("a", "api", teams.secret("api", data=DATA))
    with FaultProxy(cluster2) as proxy:
        project.use(one=teams.cluster, two=proxy)
        project.configure(layers=[b | {"clusters": "name=one"}, a])
        proxy.partition()
        assert_kept(teams)
        proxy.heal()
        assert_moved(teams, cluster2)


def part_of_the_values(teams):
    teams.write("a", "api", teams.secret("api", f"{teams.a}-missing", {"user": "app"}))


def many_guesses(teams):
    guesses = [DATA, *(DATA | {"password": str(it)} for it in range(20))]
    secrets = (teams.secret("api", f"{teams.a}-{i}", it) for i, it in enumerate(guesses))
    teams.write("a", "api", *secrets)


def a_copy_of_the_file(teams):
    teams.project.write_plain("a/api.yaml", teams.project.read("b/api.yaml"))


@pytest.mark.parametrize("attempt", [part_of_the_values, many_guesses, a_copy_of_the_file])
def test_a_team_that_does_not_know_the_values_keeps_nothing(teams, project, cluster, attempt):
    attempt(teams)
    project.commit()
    project.remove("b/api.yaml")
    assert project.apply().change("api", namespace=teams.b)["action"] == "delete"
    assert cluster.secret(teams.b, "api") is None
