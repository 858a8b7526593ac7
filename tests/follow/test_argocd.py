"""Which Secrets a tree of Argo CD Applications gives to each cluster."""

import pytest
import yaml

from tests.follow.repos import (
    IN_CLUSTER,
    URL,
    add_ksops,
    add_secret,
    application,
    follow_argocd,
    messages,
    write,
)


def application_set(generator, destination, path="{{path}}"):
    source = {"repoURL": URL, "path": path}
    template = {
        "metadata": {"name": "{{path.basename}}{{name}}"},
        "spec": {"source": source, "destination": destination},
    }
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "ApplicationSet",
        "metadata": {"name": "all", "namespace": "argocd"},
        "spec": {"generators": [generator], "template": template},
    }


def test_the_destination_fills_gaps_and_kustomize_options_win(project, cluster):
    ns, other = project.namespace, cluster.create_namespace()
    add_secret(project, "apps/a", "bare", namespace=None)
    add_secret(project, "apps/a", "named", namespace=other)
    add_ksops(project, "apps/a", "bare", "named")
    add_secret(project, "apps/b", "moved", namespace="default")
    add_ksops(project, "apps/b", "moved")
    options = {"namespace": other, "nameSuffix": "-x", "commonLabels": {"app": "$ARGOCD_APP_NAME"}}
    write(project, "apps/root/b.yaml", application("b", ns, kustomize=options))
    write(project, "apps/root/root.yaml", application("root", "argocd"))
    follow_argocd(project, application("a", ns), application("root", "argocd"))

    assert project.apply().exit_code == 0
    assert list(cluster.secrets(ns)) == ["bare"]
    assert sorted(cluster.secrets(other)) == ["moved-x", "named"]
    assert cluster.secret(other, "moved-x")["metadata"]["labels"]["app"] == "b"
    assert set(project.apply().actions().values()) == {"unchanged"}
    chain = "layer argocd -> Application argocd/root -> Application argocd/b"
    assert chain in project.run("explain", f"{other}/moved-x").output
    assert project.run("check", "--strict").exit_code == 0


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, ["top"]),
        ({"recurse": True}, ["deep", "draft", "top"]),
        ({"recurse": True, "include": "{top*,sub/*}", "exclude": "*draft*"}, ["deep", "top"]),
    ],
)
def test_a_directory_source_obeys_its_options(project, options, names):
    add_secret(project, "apps/a", "top")
    add_secret(project, "apps/a/sub", "deep")
    add_secret(project, "apps/a/sub", "draft")
    add_secret(project, "apps/a", "hidden")
    hidden = "# +argocd:skip-file-rendering\n" + project.read("apps/a/hidden.sops.yaml")
    project.write_plain("apps/a/hidden.sops.yaml", hidden)
    project.write_plain("apps/a/values.yaml", "replicas: 2\n")
    follow_argocd(project, application("a", project.namespace, directory=options))

    result = project.preview()
    assert (result.exit_code, sorted(result.actions())) == (0, names)


def test_a_set_gives_each_folder_its_namespace_and_the_layer_may_be_a_glob(project, cluster):
    homes = [project.namespace, cluster.create_namespace()]
    for home in homes:
        add_secret(project, f"apps/{home}", "db", {"of": home}, namespace=None)
        add_ksops(project, f"apps/{home}", "db")
    generator = {"git": {"repoURL": URL, "directories": [{"path": "apps/*"}]}}
    destination = {"server": IN_CLUSTER, "namespace": "{{path.basename}}"}
    write(project, "argocd/appset-all.yaml", application_set(generator, destination))
    follow_argocd(project, application("unlisted"), path="argocd/appset-*.yaml")

    assert project.apply().exit_code == 0
    assert [cluster.data(it, "db") for it in homes] == [{"of": it} for it in homes]


def test_each_cluster_gets_the_applications_that_are_aimed_at_it(project, cluster, cluster2):
    ns = project.namespace
    for name in ("local", "named", "addressed", "edge", "stranger"):
        add_secret(project, f"apps/{name}", name)
    selector = {"clusters": {"selector": {"matchLabels": {"env": "edge"}}}}
    kubeconfig = yaml.safe_load(cluster2.kubeconfig.read_text())
    clusters = [project.cluster_entry("one"), project.cluster_entry("two", cluster2)]
    clusters[1]["labels"] = {"env": "edge"}
    project.configure(clusters=clusters)
    follow_argocd(
        project,
        application("local", ns),
        application("named", ns, {"name": "two"}),
        application("addressed", ns, {"server": kubeconfig["clusters"][0]["cluster"]["server"]}),
        application("stranger", ns, {"server": "https://other.example.com"}),
        application_set(selector, {"server": "{{server}}", "namespace": ns}, "apps/edge"),
    )
    assert "layers[0].home: is required" in project.apply().stderr

    project.configure(layers=[project.settings["layers"][0] | {"home": "one"}])
    result = project.apply()
    assert result.exit_code == 0
    assert list(cluster.secrets(ns)) == ["local"]
    assert sorted(cluster2.secrets(ns)) == ["addressed", "edge", "named"]
    assert "Application argocd/stranger" in messages(result, "warnings")


@pytest.mark.parametrize("is_followed", [True, False])
def test_a_merge_into_a_charts_secret_stays_with_the_old_tool(project, cluster, is_followed):
    merge = {"kustomize.config.k8s.io/behavior": "merge"}
    add_secret(project, "apps/a", "db")
    add_secret(project, "apps/a", "admin", annotations=merge)
    add_ksops(project, "apps/a", "db", "admin", helmCharts=[{"name": "ledger"}])
    if is_followed:
        follow_argocd(project, application("a"), application("chart", chart="redis"))
    else:
        project.configure(layers=[{"path": "apps/a"}], kustomize={"remote": "skip"})

    result = project.apply()
    assert result.exit_code == 0
    assert "admin: it merges into a Secret of a chart" in messages(result, "warnings")
    assert list(cluster.secrets(project.namespace)) == ["db"]


@pytest.mark.parametrize(
    "broken",
    [
        application_set({"pullRequest": {"github": {}}}, {"server": IN_CLUSTER}),
        application("a", path="apps/typo"),
        application("a", destination={"name": ""}),
    ],
)
def test_a_broken_object_is_named_and_deletes_nothing(project, cluster, broken):
    project.configure(prune={"secrets": "delete"})
    for name in "ab":
        add_secret(project, f"apps/{name}", name)
    follow_argocd(project, application("a"), application("b"))
    project.apply()
    add_secret(project, "apps/b", "b", {"password": "new"})
    follow_argocd(project, broken, application("b"))

    result = project.apply()
    assert f"{broken['kind']} argocd/{broken['metadata']['name']}" in messages(result, "problems")
    assert result.actions() == {"a": "held", "b": "update"}
    assert sorted(cluster.secrets(project.namespace)) == ["a", "b"]
