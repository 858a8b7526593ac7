import copy
import subprocess

import pytest

from reconciler.config.load import load_config
from sandbox.client import ApiError
from tests.deploy.manifests import (
    COMPONENTS,
    DAEMON_VARIANTS,
    ROOT,
    built,
    config_of,
    container_of,
    grants,
    objects,
    of_kind,
    pod_of,
)

FEATURES = tuple(it for it in COMPONENTS if it != "preview")
PODS = "/api/v1/namespaces/secret-reconciler/pods"


@pytest.fixture(scope="module")
def accept(cluster):
    """Has the server judge manifests. Only the namespace and the account are really made."""

    def apply(manifests, *flags):
        command = ["kubectl", "--kubeconfig", cluster.kubeconfig, "--warnings-as-errors", "apply"]
        command += ["--server-side", "--validate=strict", *flags, "--filename=-"]
        done = subprocess.run(command, input=manifests, capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stderr) == (0, "")

    for name in ("app", "argocd", "clusters", "vault", "flux-system"):
        cluster.create_namespace(name)
    apply(built("account"))
    return lambda manifests: apply(manifests, "--dry-run=server")


@pytest.mark.parametrize("variant", [*DAEMON_VARIANTS, "target"])
def test_the_server_accepts_each_variant_with_every_feature(accept, variant):
    accept(built(variant, *FEATURES))


@pytest.mark.usefixtures("accept")
def test_the_pods_meet_the_restricted_standard_which_their_namespace_enforces(cluster):
    for variant in DAEMON_VARIANTS:
        pod = pod_of(objects(variant))
        pod["metadata"]["name"] = variant
        assert cluster.create(PODS, pod, dryRun="All")["status"]["phase"] == "Pending"
    lax = copy.deepcopy(pod)
    del lax["spec"]["securityContext"]
    with pytest.raises(ApiError, match='violates PodSecurity "restricted'):
        cluster.create(PODS, lax, dryRun="All")


@pytest.mark.parametrize("variant", DAEMON_VARIANTS)
def test_the_config_is_valid_and_agrees_with_the_pod_and_the_manual(tmp_path, variant):
    found, file = objects(variant), tmp_path / "reconciler.yaml"
    file.write_text(config_of(found))
    settings, container = load_config(file).settings, container_of(found)

    ports = {it["name"]: it["containerPort"] for it in container["ports"]}
    assert ports == {"status": settings.server.listen.port, "webhook": settings.webhook.listen.port}
    for service in of_kind(found, "Service"):
        assert service["spec"]["selector"] == pod_of(found)["metadata"]["labels"]
        assert [it["targetPort"] in ports for it in service["spec"]["ports"]] == [True]

    folder = container["volumeMounts"][0]["mountPath"]
    assert f"RECONCILE_CONFIG={folder}/{file.name}" in (ROOT / "Dockerfile").read_text()
    auth, manual = settings.source.auth, (ROOT / "docs/reference/deploying.md").read_text()
    keys = [*settings.keys.age_files, auth.ssh_key_file, auth.known_hosts_file]
    for key in (*keys, settings.server.token_file, settings.webhook.secret_file):
        assert f"--from-file={key.name}" in manual

    (deployment,) = of_kind(found, "Deployment")
    is_alone = (deployment["spec"]["replicas"], deployment["spec"]["strategy"]["type"]) == (
        1,
        "Recreate",
    )
    assert is_alone != bool(settings.high_availability)


def test_the_namespaced_variant_has_no_cluster_role_whatever_is_added():
    assert of_kind(objects("namespaced", *FEATURES), "ClusterRole", "ClusterRoleBinding") == []


@pytest.mark.parametrize("variant", ["namespaced", "target"])
def test_components_change_a_role_as_they_change_the_daemons_cluster_role(variant):
    features = grants(objects(variant, *FEATURES))
    assert {("delete", "secrets"), ("patch", "daemonsets"), ("watch", "deployments")} <= features
    assert {verb for verb, _ in grants(objects(variant, "preview"))} == {"get", "list", "watch"}
