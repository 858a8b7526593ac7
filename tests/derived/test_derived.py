"""substitute-from."""

import base64
import json

import pytest
import yaml

from tests.support.daemon import Daemon, configure_daemon
from tests.support.project import eventually

PASSWORD = 'canary "p@ss/ü" ${not} $$'
FROM = "secret-reconciler/substitute-from"


def derived(project, name, data, sources="db", **fields):
    return project.secret(name, data, annotations={FROM: sources}, **fields)


@pytest.fixture
def ready(project):
    project.write("db.yaml", project.secret("db", {"user": "app", "password": PASSWORD}))
    return project


def test_references_are_filled_in_and_encoded(ready, cluster):
    other = cluster.create_namespace()
    ready.write("ca.yaml", ready.secret("ca", {"ca.crt": "CA", "user": "later"}, namespace=other))
    data = {
        "url": "pg://${user}:${password|url}@db",
        "json": '{"a": ${password|json}, "b": "\\"${password|json}"}',
        "base64": "${password|base64}",
        "plain": "${password} ${ca.crt} $${user} $user $$ ${not a key} ${url}",
    }
    ready.write("app.yaml", derived(ready, "app", data, f"db, {other}/ca, app"))

    assert ready.apply().exit_code == 0
    live = cluster.data(ready.namespace, "app")
    url = "pg://later:canary%20%22p%40ss%2F%C3%BC%22%20%24%7Bnot%7D%20%24%24@db"
    assert live["url"] == url
    assert json.loads(live["json"]) == {"a": PASSWORD, "b": f'"{PASSWORD}'}
    assert base64.b64decode(live["base64"]).decode() == PASSWORD
    assert live["plain"] == PASSWORD + " CA ${user} $user $$ ${not a key} " + url
    assert FROM not in cluster.secret(ready.namespace, "app")["metadata"]["annotations"]
    assert set(ready.apply().actions().values()) == {"unchanged"}


def test_sources_count_after_all_layers_and_other_layers_values_are_not_templates(project, cluster):
    project.configure(layers=[{"path": "base"}, {"path": "prod"}])
    data = {"password": "dev", "url": "pg://${password}", "note": "${password}"}
    project.write("base/db.yaml", derived(project, "db", data))
    project.write(
        "prod/db.yaml", project.secret("db", {"password": "p${x}", "note": "${password}"})
    )

    assert project.apply().exit_code == 0
    wanted = {"password": "p${x}", "url": "pg://p${x}", "note": "${password}"}
    assert cluster.data(project.namespace, "db") == wanted
    assert f"url from base/db.yaml (layer base), filled in from {project.namespace}/db" in (
        project.run("explain", f"{project.namespace}/db").output
    )


def test_only_values_with_a_reference_may_stand_in_clear(ready, cluster):
    config = {".dockerconfigjson": '{"auths": {"r": {"password": ${password|json}}}}'}
    registry = derived(ready, "registry", config, type="kubernetes.io/dockerconfigjson")
    leaky = derived(ready, "leaky", {"url": "${user}", "token": "in-clear"})
    ready.write_plain("templates.yaml", yaml.safe_dump_all([registry, leaky]))

    assert ready.apply().actions() == {"db": "create", "registry": "create", "leaky": "failed"}
    live = json.loads(cluster.data(ready.namespace, "registry")[".dockerconfigjson"])
    assert live["auths"]["r"]["password"] == PASSWORD


@pytest.mark.parametrize(
    ("data", "sources", "cause"),
    [
        ({"a": "${user}${canary}"}, "db", "reference 2 in the key a is not a key of"),
        ({"a": "${user|canary}"}, "db", "unknown encoding"),
        ({"a": "${user}"}, "db, typo", "does not define its source"),
        ({"a": "${b}", "b": "${a}"}, "app", "circle"),
        ({f"k{i}": f"${{k{i + 1}}}" * 10 for i in range(9)} | {"k9": "x"}, "app", "1 MiB"),
        ({f"k{i}": f"${{k{i + 1}}}" for i in range(99)} | {"k99": "x"}, "app", "more than 20"),
        ({"a": "x"}, "a/b/c", "must list Secrets"),
    ],
)
def test_a_bad_reference_fails_that_secret_alone(ready, cluster, data, sources, cause):
    ready.write("app.yaml", derived(ready, "app", data, sources))

    result = ready.apply()
    assert result.actions() == {"app": "failed", "db": "create"}
    assert cause in result.change("app")["reason"]
    assert "canary" not in result.output
    assert list(cluster.secrets(ready.namespace)) == ["db"]
    assert ready.run("check").exit_code == 1


@pytest.mark.parametrize(
    "damage", [lambda text: text.replace("name: db", "name:  db2"), lambda text: text[:-300]]
)
def test_an_unreadable_source_holds_its_dependants(ready, cluster, damage):
    ready.write("old.yaml", ready.secret("old", {"password": "old"}))
    ready.write("app.yaml", derived(ready, "app", {"url": "${password}"}, "old, db"))
    ready.apply()
    ready.write_plain("db.yaml", damage(ready.read("db.yaml")))

    assert ready.apply().change("app")["action"] == "held"
    assert cluster.data(ready.namespace, "app") == {"url": PASSWORD}


def test_a_sources_change_reaches_its_dependants_in_the_same_pass(ready, cluster):
    ready.write("app.yaml", derived(ready, "app", {"url": "pg://${password}"}))
    configure_daemon(ready)
    daemon = Daemon(ready, "--apply")
    daemon.settle()
    ready.write("db.yaml", ready.secret("db", {"password": "new"}))
    commit = daemon.push()

    eventually(lambda: daemon.status().cluster()["revision"] == commit)
    assert cluster.data(ready.namespace, "app") == {"url": "pg://new"}


@pytest.mark.parametrize("has_key", [True, False])
def test_diff_shows_the_dependants_of_a_changed_source(ready, has_key):
    ready.write("app.yaml", derived(ready, "app", {"url": "pg://${password}"}))
    ready.write("far.yaml", derived(ready, "far", {"dsn": "${url}"}, "app"))
    ready.write("other.yaml", ready.secret("other", {"a": "1"}))
    base = ready.commit()
    ready.write("db.yaml", ready.secret("db", {"user": "app", "password": "new"}))
    if not has_key:
        ready.age_key.write_text("")

    result = ready.run("diff", "--base", base, "--output", "json")
    assert result.actions() == {"app": "update", "db": "update", "far": "update"}
    assert result.change("app")["keys"]["changed" if has_key else "possibly_changed"] == ["url"]
