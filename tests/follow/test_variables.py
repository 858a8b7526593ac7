"""`postBuild`: where variables come from, and what a missing one does."""

import pytest

from reconciler.config.load import load_config
from reconciler.definitions.catalog import CatalogLoader
from reconciler.model.target import Target
from reconciler.source.worktree import read_worktree
from tests.follow.repos import add_secret, config_map, flux_object, follow_flux, messages, write
from tests.support.daemon import Daemon, configure_daemon
from tests.support.project import eventually

CANARY = "canary-7c1e"


def using(project, *sources, name="a", **inline):
    """An object in the project's namespace, with sources given as `Kind/name` or `Kind/name?`."""
    references = [
        {"kind": kind, "name": rest.rstrip("?"), "optional": rest.endswith("?")}
        for kind, rest in (it.split("/") for it in sources)
    ]
    post_build = {"substitute": inline, "substituteFrom": references}
    return flux_object(name, namespace=project.namespace, postBuild=post_build)


def template(project, name="smtp", folder="apps/a", **data):
    write(project, f"{folder}/template.yaml", project.secret(name, data))


def config_maps(project):
    return f"/api/v1/namespaces/{project.namespace}/configmaps"


def test_a_template_in_clear_takes_its_values_from_the_tree(project, cluster):
    ns = project.namespace
    add_secret(project, "apps/z", "vars", {"PASSWORD": CANARY, "HOST": "loses"})
    write(project, "apps/z/settings.yaml", config_map("settings", ns, HOST="mail", SITE="loses"))
    template(project, "${SITE}-smtp", url="${HOST}:${PORT:=587}", password="${PASSWORD}", user="me")
    user = using(project, "Secret/vars", "ConfigMap/settings", "Secret/none?", SITE="north")
    follow_flux(project, user, flux_object("z"))

    result = project.apply()
    assert result.exit_code == 0
    assert cluster.data(ns, "north-smtp") == {"url": "mail:587", "password": CANARY, "user": "me"}

    explained = project.run("explain", f"{ns}/north-smtp")
    assert f"layer cluster -> Kustomization {ns}/a" in explained.output
    assert f"PASSWORD from Secret {ns}/vars in Kustomization flux-system/z" in explained.output
    assert "SITE from postBuild.substitute" in explained.output
    assert "PORT from its default" in explained.output
    assert CANARY not in result.output + explained.output


def test_an_object_may_deliver_its_own_variables(project, cluster):
    add_secret(project, "apps/a", "vars", {"A": "pa$$word", "B": "${A}!"})
    template(project, password="${B}")
    follow_flux(project, using(project, "Secret/vars"))

    assert project.apply().exit_code == 0
    assert cluster.data(project.namespace, "smtp") == {"password": "pa$word!"}


@pytest.mark.parametrize(
    ("sources", "inline", "cause"),
    [
        ([], {"OTHER": "1"}, "uses the variable PASSWORD, which is not defined"),
        (["Secret/none"], {"PASSWORD": "1"}, "/none, which does not exist"),
        (["Secret/none?"], {}, "none of its optional sources"),
        ([], {"PASSWORD": "1", "not-a-name": "1"}, "invalid name"),
        ([], {"PASSWORD": f"*{CANARY}"}, "no longer one YAML text"),
    ],
)
def test_a_missing_variable_fails_that_secret_alone(project, cluster, sources, inline, cause):
    add_secret(project, "apps/a", "db")
    template(project, password="${PASSWORD}")
    follow_flux(project, using(project, *sources, **inline))
    project.configure(allow_plaintext=True)

    result = project.apply()
    assert result.actions() == {"db": "create", "smtp": "failed"}
    assert cause in result.change("smtp")["reason"]
    assert list(cluster.secrets(project.namespace)) == ["db"]
    assert CANARY not in result.output


def test_encrypted_text_stays_out_of_messages(project):
    add_secret(project, "cluster", "vars", {"BAD": CANARY.upper(), "FOLDER": CANARY})
    add_secret(project, "apps/a", "db", {"password": "pa${canary_7c1e}ss"})
    template(project, "${BAD}", password="${BAD}")
    write(project, "apps/a/child.yaml", flux_object("child", "./apps/${FOLDER}"))
    follow_flux(project, using(project, "Secret/vars"))

    result = project.preview()
    assert len(result.report["problems"]) == 3
    assert "canary" not in result.output.lower()


def test_a_broken_source_in_the_tree_holds_its_users(project, cluster):
    add_secret(project, "cluster", "vars", {"PASSWORD": "real"})
    template(project, password="${PASSWORD:=default}")
    follow_flux(project, using(project, "Secret/vars?", OTHER="1"))
    project.apply()
    project.write_plain("cluster/vars.sops.yaml", project.read("cluster/vars.sops.yaml")[:-300])
    cluster.delete_secret(project.namespace, "vars")

    assert project.apply().change("smtp")["action"] == "held"
    assert cluster.data(project.namespace, "smtp") == {"password": "real"}


def test_a_live_source_outside_the_allowed_namespaces_is_not_read(project, cluster):
    other = cluster.create_namespace()
    cluster.create_secret(other, "vars", {"PASSWORD": CANARY})
    template(project, password="${PASSWORD}")
    user = using(project, "Secret/vars")
    user["metadata"]["namespace"] = other
    follow_flux(project, user, namespace=project.namespace)

    assert "may not be read" in project.apply().change("smtp")["reason"]
    assert cluster.secrets(project.namespace) == {}


def test_the_daemon_follows_live_sources_and_pushes(project, cluster):
    ns = project.namespace
    cluster.create_secret(ns, "vars", {"PASSWORD": "one"})
    template(project, password="${PASSWORD}", host="${HOST:=none}")
    follow_flux(project, using(project, "Secret/vars", "ConfigMap/settings?"))
    configure_daemon(project)
    daemon = Daemon(project, "--apply")

    def holds(password, host):
        wanted = {"password": password, "host": host}
        eventually(lambda: cluster.data(ns, "smtp") == wanted, 60, str(wanted))

    holds("one", "none")
    cluster.edit_secret(ns, "vars", {"PASSWORD": "two"})
    holds("two", "none")
    cluster.create(config_maps(project), config_map("settings", ns, HOST="a"))
    holds("two", "a")
    cluster.replace(f"{config_maps(project)}/settings", config_map("settings", ns, HOST="b"))
    holds("two", "b")
    add_secret(project, "apps/a", "db")
    daemon.push()
    eventually(lambda: cluster.data(ns, "db"), 60, "the pushed Secret")


def test_check_and_diff_need_no_key_and_no_cluster(project):
    add_secret(project, "cluster", "vars", {"PASSWORD": "one"})
    template(project, password="${PASSWORD}")
    template(project, "live", "apps/b", password="${ONLY_LIVE}")
    follow_flux(project, using(project, "Secret/vars"), using(project, "Secret/other", name="b"))
    base = project.commit()
    add_secret(project, "cluster", "vars", {"PASSWORD": "two"})
    project.age_key.write_text("")

    checked = project.run("check", "--output", "json")
    assert (checked.exit_code, checked.report["definitions"]) == (0, 3), checked
    changed = project.run("diff", "--base", base, "--output", "json")
    assert changed.actions() == {"vars": "update", "smtp": "update"}
    assert not messages(changed, "problems")


def test_a_push_rebuilds_only_the_objects_that_reach_its_file(project):
    for name in "abc":
        add_secret(project, f"apps/{name}", name)
    follow_flux(project, *map(flux_object, "abc"))
    settings = load_config(project.config).settings
    loader = CatalogLoader(settings)

    def definitions():
        catalog = loader.catalog(read_worktree(project.repo, settings.source))
        return set(catalog.layers_for(Target("one"))[0].contents.definitions)

    before = definitions()
    add_secret(project, "apps/a", "a", {"password": "new"})
    add_secret(project, "apps/b", "added")
    assert sorted(it.name for it in definitions() - before) == ["a", "added", "b"]
