"""What the chart renders, what it refuses, and that it agrees with the kustomize manifests."""

import json

import pytest
import yaml

from reconciler import __version__
from reconciler.config.load import load_config
from reconciler.rollout.store import config_map_name
from sandbox.chart import generated_files
from tests.deploy.chart import (
    CHART,
    EVERY_OPTION,
    NAME,
    SOURCE,
    HelmError,
    helm,
    permissions,
    rendered,
)
from tests.deploy.manifests import (
    COMPONENTS,
    CONFIG,
    DAEMON_VARIANTS,
    config_of,
    container_of,
    objects,
    of_kind,
    pod_of,
)
from tests.manual.pages import fenced

HOME = {"name": "home", "in_cluster": True}
OWNERS = {"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["get", "list", "watch"]}
# The values that stand for each kustomize component.
COMPONENT_VALUES = {
    "argocd": {"config": {"discovery": [{"kind": "argocd", "from": "home"}]}},
    "cluster-api": {
        "config": {
            "discovery": [{"kind": "cluster-api", "from": "home", "from_namespaces": ["clusters"]}]
        }
    },
    "copy-from": {"config": {"copy_sources": ["home/vault/vault-token"]}},
    "create-namespaces": {"config": {"create_namespaces": True}},
    "deletion": {"config": {"prune": {"secrets": "delete"}}},
    "owners": {"rbac": {"extraRules": [OWNERS]}},
    "preview": {"apply": False},
    "restart": {"config": {"restart_workloads": True}},
    "rollout": {"config": {"rollout": {}}},
    "variables": {"rbac": {"configMaps": ["flux-system/cluster-settings"]}},
}


def like(manifests, config=(), **values):
    return rendered(config=yaml.safe_load(config_of(manifests)) | dict(config), **values)


def without_names(value):
    """Helm adds labels and a checksum, and states the pull policy and the tag."""
    if isinstance(value, dict):
        ignored = ("metadata", "app.kubernetes.io/instance", "image", "imagePullPolicy")
        return {key: without_names(it) for key, it in value.items() if key not in ignored}
    return [without_names(it) for it in value] if isinstance(value, list) else value


@pytest.mark.parametrize("values", [{}, EVERY_OPTION], ids=["defaults", "every option"])
def test_it_passes_a_strict_lint(values):
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, values=values)


def test_its_schema_alerts_and_version_are_current():
    stale = [path.name for path, text in generated_files().items() if path.read_text() != text]
    assert not stale, "run `python -m sandbox.chart`"
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__
    (rules,) = of_kind(rendered(prometheusRule={"enabled": True}), "PrometheusRule")
    assert rules["spec"] == yaml.safe_load((CONFIG / "monitoring/alerts.yaml").read_text())


@pytest.mark.parametrize("variant", DAEMON_VARIANTS)
def test_it_gives_what_each_kustomize_variant_gives(variant):
    manifests = objects(variant)
    chart = like(manifests, replicas=of_kind(manifests, "Deployment")[0]["spec"]["replicas"])

    def specs(found):
        return {
            (it["kind"], it["metadata"]["name"]): without_names(it["spec"])
            for it in found
            if "spec" in it
        }

    assert specs(chart) == specs(manifests)
    assert permissions(chart) == permissions(manifests)
    assert yaml.safe_load(config_of(chart)) == yaml.safe_load(config_of(manifests))


@pytest.mark.parametrize("component", COMPONENTS)
@pytest.mark.parametrize("variant", ["cluster-wide", "namespaced"])
def test_each_feature_is_granted_what_its_component_grants(variant, component):
    manifests = objects(variant, component)
    chart = like(manifests, **COMPONENT_VALUES[component])
    assert permissions(chart) == permissions(manifests)
    assert container_of(chart)["args"] == container_of(manifests)["args"]


def test_a_minimal_config_gets_what_a_pod_needs(tmp_path):
    chart = rendered(config={"source": SOURCE})
    (file := tmp_path / "reconciler.yaml").write_text(config_of(chart))
    settings = load_config(file).settings
    assert (settings.server.listen.host, settings.prune.in_use) == ("0.0.0.0", "hold")
    assert [(it.name, it.in_cluster) for it in settings.clusters] == [("home", True)]
    assert container_of(chart)["ports"] == [{"name": "status", "containerPort": 8080}]
    assert container_of(chart)["env"][0]["value"] == "/etc/secret-reconciler/age.key"


def test_a_full_config_is_passed_on_unchanged():
    config = yaml.safe_load((CONFIG / "example.yaml").read_text())
    config["server"]["listen"], config["prune"]["in_use"] = "0.0.0.0:81", "warn"
    config["prune"]["max_deletions"] = 12345678  # Helm is known to write this as 1.2345678e+07.
    chart = rendered(config=config)
    passed_on = yaml.safe_load(config_of(chart))
    assert {key: passed_on.get(key) for key in config} == config
    assert isinstance(passed_on["prune"]["max_deletions"], int)
    assert container_of(chart)["ports"][0]["containerPort"] == 81


@pytest.mark.parametrize("owner", ["prod", "Prod_EU.1"])
def test_the_rollouts_config_map_is_named_as_the_daemon_names_it(owner):
    granted = permissions(rendered(config={"name": owner, "rollout": {}}))
    assert (NAME, "", "configmaps", config_map_name(owner), "patch") in granted


def test_the_manuals_values_give_a_valid_config(tmp_path):
    (text,) = (
        it for it in fenced("docs/reference/deploying.md", "yaml") if it.startswith("# values.yaml")
    )
    chart = [it for it in rendered(**yaml.safe_load(text)) if it["metadata"]["name"] == NAME]
    (file := tmp_path / "reconciler.yaml").write_text(config_of(chart))
    assert load_config(file).settings.high_availability.namespace == NAME


def test_with_no_repo_it_does_not_apply_and_so_cannot_prune():
    chart = rendered(config={"name": "prod", "prune": {"secrets": "delete"}})
    assert "--apply" not in container_of(chart)["args"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"replicas": 2}, "several daemons without Leases"),
        ({"config": {"server": {"listen": "127.0.0.1:8080"}}}, "config.server.listen: probes"),
        ({"ingress": {"enabled": True, "host": "a"}}, "set config.webhook.secret_file"),
        ({"serviceAccount": {"create": False}}, "serviceAccount.name: is required"),
        (
            {"config": {"clusters": [{"name": "eu", "context": "eu"}], "high_availability": {}}},
            "config.high_availability.cluster: is required",
        ),
        ({"extraEnv": [{"name": "KUBECONFIG", "value": "eu"}]}, "unclear which cluster"),
        ({"config": {"source": {"url": "https://token@example.com/a"}}}, "not contain credentials"),
        ({"config": {"clusters": [HOME | {"namespaces": ["*"]}]}}, "not a namespace's name"),
        ({"replicaCount": 2}, "'replicaCount' not allowed"),
        ({"config": {"clusters": [HOME | {"namespace": "app"}]}}, "'namespace' not allowed"),
    ],
)
def test_it_refuses(values, message):
    with pytest.raises(HelmError, match=message):
        rendered(**values)


def test_only_a_target_in_this_cluster_gets_a_role_to_write():
    remote = {"name": "eu", "kubeconfig": "kubeconfig"}
    for clusters in ([remote], [HOME | {"target": False}, remote], [{"name": "a"}, {"name": "b"}]):
        config = {"clusters": clusters, "prune": {"secrets": "delete"}, "restart_workloads": True}
        assert permissions(rendered(config=config)) == set()


def test_a_clusters_own_prune_setting_decides_on_the_right_to_delete():
    def may_delete(top, own, **values):
        config = {"prune": {"secrets": top}, "clusters": [HOME | {"prune": {"secrets": own}}]}
        granted = permissions(rendered(config=config, **values))
        return (None, "", "secrets", None, "delete") in granted

    assert may_delete("orphan", "delete")
    assert not may_delete("delete", "orphan")
    assert may_delete("orphan", "orphan", rbac={"recreate": True})


def test_globs_of_copy_sources_never_widen_a_namespaced_install():
    home = HOME | {"target": False, "namespaces": ["team-a", "web"]}
    config = {"clusters": [home], "copy_sources": ["h*/team-*/ca", "*/vault/*", "other/db/*"]}
    readable = {(it[0], it[3]) for it in permissions(rendered(config=config))}
    assert readable == {("team-a", "ca"), ("vault", None)}


def test_the_options_point_at_the_pod_and_its_ports():
    chart = rendered(**EVERY_OPTION)
    labels = pod_of(chart)["metadata"]["labels"]
    assert labels["azure.workload.identity/use"] == "true"
    (account,) = of_kind(chart, "ServiceAccount")
    assert account["metadata"]["annotations"] == EVERY_OPTION["serviceAccount"]["annotations"]

    services = {it["metadata"]["name"]: it for it in of_kind(chart, "Service")}
    (monitor,) = (it["spec"] for it in of_kind(chart, "ServiceMonitor"))
    scraped = [
        (name, it["metadata"]["labels"][monitor["jobLabel"]], it["spec"]["ports"][0]["name"])
        for name, it in services.items()
        if monitor["selector"]["matchLabels"].items() <= it["metadata"]["labels"].items()
    ]
    assert scraped == [(f"{NAME}-status", NAME, monitor["endpoints"][0]["port"])]

    (path,) = of_kind(chart, "Ingress")[0]["spec"]["rules"][0]["http"]["paths"]
    exposed = services[path["backend"]["service"]["name"]]["spec"]["ports"]
    assert (path["path"], [it["targetPort"] for it in exposed]) == ("/webhook", ["webhook"])

    (dashboard,) = (it for it in chart if it["metadata"]["name"].endswith("-dashboard"))
    assert json.loads(dashboard["data"][f"{NAME}.json"])["title"] == NAME


def test_a_network_policy_with_no_peers_allows_nobody():
    def allowed_ports(**policy):
        chart = rendered(networkPolicy={"enabled": True, **policy}, config=EVERY_OPTION["config"])
        rules = of_kind(chart, "NetworkPolicy")[0]["spec"]["ingress"] or []
        return [rule["ports"][0]["port"] for rule in rules]

    assert allowed_ports() == ["status", "webhook"]
    assert allowed_ports(statusFrom=[]) == ["webhook"]
    assert allowed_ports(statusFrom=[], webhookFrom=[]) == []
