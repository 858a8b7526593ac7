from sandbox.client import unique
from tests.tasks.repos import DELETE, offline, said, steer

VALUE = "canary-7f3a91"


def explain(project, name, *flags, namespace=None, output="json"):
    project.commit()
    subject = f"{namespace or project.namespace}/{name}"
    result = project.run("explain", subject, "--output", output, *flags)
    assert result.exit_code == 0, result
    assert VALUE not in result.output
    return result


def test_each_key_is_traced_to_its_file_and_each_selector_to_its_labels(project, cluster):
    project.configure(
        layers=[{"path": "base"}, {"path": "prod", "clusters": "env=prod"}],
        clusters=[
            project.cluster_entry("one", labels={"env": "prod"}, prune=DELETE),
            offline("dead", env="test"),
            offline("resting", env="prod") | {"paused": True},
        ],
        prune={"max_deletions": 3},
    )
    project.write("base/db.yaml", project.secret("db", {"user": "u", "password": VALUE}))
    own = steer(prune_keys="unknown")
    project.write("prod/db.yaml", project.secret("db", {"password": VALUE}, annotations=own))
    result = explain(project, "db")
    one, dead, resting = result.report["clusters"]

    base, prod = ({"file": f"{it}/db.yaml", "layer": it} for it in ("base", "prod"))
    assert (
        one["keys"]
        == resting["keys"]
        == [
            {"key": "password", "given_by": prod, "overrides": [base]},
            {"key": "user", "given_by": base, "overrides": []},
        ]
    )
    assert [tuple(rule.values()) for rule in one["prune"]] == [
        ("keys", "unknown", "prod/db.yaml"),
        ("secrets", "delete", "`prune` of the cluster one"),
        ("max_deletions", "3", "the config's `prune`"),
        ("in_use", "warn", "the default"),
    ]
    assert (one["change"]["action"], one["live"]["exists"]) == ("create", False)
    assert (dead["state"], resting["state"]) == ("unreachable", "paused")
    assert (dead["wanted"], dead["live"], dead["change"]) == (True, None, None)
    assert [it["used"] for it in dead["definitions"]] == [True, False]
    assert cluster.secrets(project.namespace) == {}
    text = explain(project, "db", output="text").stdout
    assert 'layer "env=prod" does not match env=test,name=dead' in text
    assert "password from prod/db.yaml (layer prod), over base/db.yaml" in text
    assert "**Plan** `create`" in explain(project, "db", output="markdown").stdout


def test_a_fan_out_shows_the_labels_that_it_met_and_where_it_lands(project, cluster):
    label = unique("tls")
    chosen = cluster.create_namespace(labels={label: "yes"})
    fanning = steer(namespace_selector=f"{label}=yes")
    project.write("a.yaml", project.secret("a", {"k": VALUE}, namespace=None, annotations=fanning))
    missed = explain(project, "a").cluster()
    assert (missed["wanted"], missed["other_namespaces"]) == (False, [chosen])
    (selector,) = missed["definitions"][0]["selectors"]
    assert selector["matched"] is False
    assert selector["against"] == f"kubernetes.io/metadata.name={project.namespace}"
    assert "by fan-out" in explain(project, "a", namespace=chosen, output="text").stdout


def test_a_layer_s_namespace_and_a_cluster_s_namespaces_are_named_as_causes(project):
    project.configure(
        layers=[{"path": "team", "namespace": "elsewhere"}],
        clusters=[project.cluster_entry("one", namespaces=[project.namespace])],
    )
    project.write("team/a.yaml", project.secret("a", {"k": VALUE}))
    (definition,) = explain(project, "a").cluster()["definitions"]
    assert definition["namespace_reason"] == f"the layer's `namespace`, over {project.namespace}"
    assert "outside" in definition["outcome"]
    assert "outside" in explain(project, "a", namespace="elsewhere").cluster()["verdict"]


def test_a_copy_shows_its_source_its_hold_with_the_command_and_the_move_label(project, cluster):
    at = project.namespace
    project.configure(copy_sources=["*/*/source"])
    cluster.create_secret(at, "source", {"token": VALUE})
    cluster.create_secret(at, "copy", {"a": "b"}, labels={"app.kubernetes.io/managed-by": "Helm"})
    labels = {"clusterctl.cluster.x-k8s.io/move": ""}
    copying = steer(copy_from="{cluster}/{namespace}/source")
    project.write("copy.yaml", project.secret("copy", labels=labels, annotations=copying))
    one = explain(project, "copy").cluster()
    assert one["copy_from"] == f"one/{at}/source"
    assert (one["change"]["hold"], one["live"]["managers"]) == ("other-owner", ["Helm"])
    assert "--allow other-owner" in one["change"]["commands"][0]
    assert "reaches no workload cluster" in said(one["warnings"])


def test_an_undefined_name_gets_near_names_stray_files_and_broken_ones(project, cluster):
    project.configure(layers=[{"path": "base"}])
    project.write("base/db.yaml", project.secret("database", {"k": VALUE}))
    project.write("attic/db.yaml", project.secret("databse", {"k": VALUE}))
    cluster.create_secret(project.namespace, "databse", {"k": VALUE})
    result = explain(project, "databse")
    assert result.report["similar"] == [f"{project.namespace}/database"]
    assert result.report["unreached_files"] == ["attic/db.yaml"]
    assert result.cluster()["wanted"] is False
    assert result.cluster()["live"] == {"exists": True, "ours": False, "managers": []}

    project.write_plain("base/torn.yaml", "kind: Secret\nmetadata: {")
    one = explain(project, "databse").cluster()
    assert one["wanted"] is None
    assert "base/torn.yaml" in said(one["problems"])


def test_keys_that_a_replace_drops_are_shown_as_not_applied(project):
    project.configure(layers=[{"path": "a"}, {"path": "b"}])
    project.write("a/s.yaml", project.secret("s", {"old": VALUE}))
    project.write("b/s.yaml", project.secret("s", {"new": "n"}, annotations=steer(layer="replace")))
    text = explain(project, "s", output="text").stdout
    assert "old of a/s.yaml is not applied" in text
    assert "is replaced by b/s.yaml" in text


def test_a_name_without_a_namespace_is_bad_usage(repo):
    result = repo.run("explain", "db")
    assert result.exit_code == 2
    assert "NAMESPACE/NAME" in result.stderr


def test_a_discovered_cluster_that_is_pending_is_explained_from_git(project, cluster):
    kind = cluster.install_crd("cluster.x-k8s.io", "Cluster", "v1beta1")
    kind.create(project.namespace, "w1", metadata={"labels": {"env": "prod"}})
    entry = {"kind": "cluster-api", "from": "one", "from_namespaces": [project.namespace]}
    project.configure(discovery=[entry | {"prune": DELETE}])
    project.write(
        "a.yaml", project.secret("a", {"k": VALUE}, annotations=steer(clusters="env=prod"))
    )
    fanning = steer(namespace_selector="tls=yes")
    project.write("b.yaml", project.secret("b", {"k": VALUE}, namespace=None, annotations=fanning))
    result = explain(project, "a")
    pending = result.cluster("w1")
    assert (pending["state"], pending["wanted"]) == ("pending", True)
    assert pending["prune"][1]["source"] == "`prune` of the discovery from one"
    assert "does not select" in result.cluster("one")["definitions"][0]["outcome"]
    pending = explain(project, "b").cluster("w1")
    assert (pending["wanted"], pending["definitions"][0]["selectors"][0]["matched"]) == (None, None)


def test_a_namespace_from_a_kustomization_is_not_put_down_to_the_file(repo):
    repo.write_plain("kustomization.yaml", "{namespace: moved, resources: [db.yaml]}")
    repo.write("db.yaml", repo.secret("db", {"k": VALUE}))
    repo.configure(keys={"age_files": [str(repo.age_key)]})
    text = explain(repo, "db", namespace="moved", output="text").stdout
    assert "Namespace: moved: the result of its kustomizations" in text
    assert "Shaped by: kustomization.yaml" in text
