"""Files that do not mean what they seem to."""

import pytest
import yaml

GATEWAY = """\
kind: Gateway
metadata:
  name: {{ .Values.name }}
spec:
  refs:
  - kind: Secret
    name: tls
"""


def with_values(project, text):
    return yaml.dump(project.secret("db"), sort_keys=False) + f"stringData:\n  version: {text}\n"


@pytest.mark.parametrize(
    "text",
    [
        *("2024-02-01", "2024-2-1", "2024-02-01 10:00:00", "2024-02-01t10:00:00.50+00:00"),
        *("010", "0x1F", "1_000", "1.10", "1e3", "+1", ".5", "True", "~"),
    ],
)
def test_a_value_that_sops_respells_is_refused_by_name(project, cluster, text):
    project.write_plain("db.yaml", project.encrypt("db.yaml", with_values(project, f"'{text}'")))
    assert project.apply().exit_code == 0
    project.write_plain("db.yaml", project.encrypt("db.yaml", with_values(project, text)))
    result = project.apply()
    assert (result.exit_code, cluster.data(project.namespace, "db")) == (1, {"version": text})
    assert "stringData.version" in result.change("db")["reason"]


@pytest.mark.parametrize("rule", ["^(data|stringData)$", "^type$"])
def test_a_date_is_refused_where_sops_respells_it_without_encrypting_it(project, cluster, rule):
    project.configure(allow_plaintext=True)
    text = with_values(project, "2024-02-01") + "type: Opaque\n"
    annotated = text.replace("2024-02-01", "a").replace(
        "  name: db", "  name: noted\n  annotations: {since: 2024-02-01}"
    )
    for name, content in (("db.yaml", text), ("noted.yaml", annotated)):
        project.write_plain(name, project.encrypt(name, content, "--encrypted-regex", rule))
    assert project.apply().actions() == {"db": "failed", "noted": "failed"}
    assert cluster.secrets(project.namespace) == {}


def test_a_template_that_only_refers_to_a_secret_holds_nothing(project, cluster):
    project.configure(prune={"secrets": "delete"})
    for name in ("db", "old"):
        project.write(f"{name}.yaml", project.secret(name, {"a": "1"}))
    project.write_plain("gateway.yaml", GATEWAY)
    assert project.apply().exit_code == 0
    project.remove("old.yaml")
    project.write_plain("gateway.yaml", GATEWAY + "---\nkind: Secret\nmetadata: {{ x }}\n")
    assert project.apply().change("old")["action"] == "held"
    project.write_plain("gateway.yaml", GATEWAY)
    assert (project.apply().exit_code, list(cluster.secrets(project.namespace))) == (0, ["db"])


def test_a_layer_that_overrules_a_files_namespace_says_so(project, cluster):
    project.configure(layers=[{"path": "a", "namespace": project.namespace}])
    project.write("a/db.yaml", project.secret("db", {"a": "1"}, namespace="team-b"))
    project.write("a/own.yaml", project.secret("own", {"a": "1"}))
    result = project.apply()
    assert (result.exit_code, cluster.data(project.namespace, "db")) == (0, {"a": "1"})
    assert [it["file"] for it in result.report["warnings"]] == ["a/db.yaml"]
    assert f"team-b, but the layer a puts it in {project.namespace}" in result.stdout


def test_secrets_whose_names_and_metadata_are_encrypted_arrive_as_written(project, cluster):
    secret = project.secret("db", {"a": "1"}, labels={"tier": "x"}, annotations={"note": "y"})
    text = yaml.dump(secret)
    project.write_plain("db.yaml", project.encrypt("db.yaml", text, "--encrypted-regex", ".*"))
    patch = {"target": {"labelSelector": "tier=x"}, "patch": "[{op: add, path: /type, value: a/b}]"}
    kustomization = {"resources": ["db.yaml"], "namePrefix": "p-", "patches": [patch]}
    project.write_plain("kustomization.yaml", yaml.dump(kustomization))
    assert project.apply().exit_code == 0
    live = cluster.secrets(project.namespace)["p-db"]
    assert (live["type"], live["metadata"]["annotations"]["note"]) == ("a/b", "y")


def test_diff_names_the_file_that_overrides_an_edited_key_on_every_cluster(project, cluster2):
    project.configure(layers=[{"path": "base"}, {"path": "{cluster}", "optional": True}])
    project.write("base/db.yaml", project.secret("db", {"password": "a", "user": "u"}))
    project.write("one/db.yaml", project.secret("db", {"password": "b"}))
    base = project.commit()
    project.write("base/db.yaml", project.secret("db", {"password": "c", "user": "u"}))

    def diff():
        return project.run("diff", "--base", base, "--output", "json").stdout

    assert "password reaches no cluster, because one/db.yaml overrides it" in diff()
    assert "user reaches no cluster" not in diff()
    project.use(one=project.cluster, two=cluster2)
    base = project.commit()
    project.write("base/db.yaml", project.secret("db", {"password": "d", "user": "u"}))
    assert "reaches no cluster" not in diff()


def test_a_mac_mismatch_is_printed_once_with_its_remedy(project):
    project.write("db.yaml", project.secret("db", {"a": "1"}, labels={"tier": "x"}))
    project.write_plain("db.yaml", project.read("db.yaml").replace("tier: x", "tier: z"))
    result = project.preview()
    (problem,) = result.report["problems"]
    cause, _, remedy = problem["message"].partition("; ")
    assert "sops" in remedy
    assert remedy in result.change("db")["remedy"]
    assert " ".join(project.run("--once").stdout.split()).count(cause) == 1
