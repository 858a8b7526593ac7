"""EKS, GKE and AKS logins, through the real libraries, to stand-ins on loopback.

The command runs in a process of its own, since the libraries read their settings on import.
"""

from contextlib import ExitStack

import pytest

from reconciler.cluster.access import Access, with_cloud_identity
from reconciler.cluster.errors import Unreachable
from reconciler.config.cloud import CloudAuthSettings
from sandbox.process import eventually
from sandbox.proxy import Answer, FaultProxy
from tests.fleet.helpers import Management, fan_out
from tests.support.clouds import CANARY, FLEET_ROLE, POD_ROLE, Clouds, new_rsa_key
from tests.support.daemon import Daemon, configure_daemon

AUTH = {
    "eks": {"eks": {"cluster": "eu-1", "region": "eu-west-1", "role_arn": FLEET_ROLE}},
    "gke": {"gke": {}},
    "aks": {"aks": {}},
}
# Reading this user would fail, and running its plugin too.
UNUSABLE = {"client-certificate": "missing", "exec": {"command": "no-such-plugin"}}


@pytest.fixture
def clouds(cluster, tmp_path):
    with Clouds(cluster.authority, tmp_path) as running:
        yield running


@pytest.fixture
def gateway(cluster, clouds):
    """`gateway()` stands for a cloud's authenticator in front of the real server."""
    with ExitStack() as stack:

        def start(eks_name="eu-1"):
            proxy = stack.enter_context(FaultProxy(cluster))
            proxy.users = {}

            def authenticate(request):
                token = request.headers.get("Authorization", "").removeprefix("Bearer ")
                if not (user := clouds.bearer_of(token, eks_name)):
                    return Answer(401)
                proxy.users[token] = user
                request.headers.replace_header("Authorization", f"Bearer {cluster.token}")
                return None

            proxy.rule = authenticate
            return proxy

        yield start


def use(project, cluster, gateway, auths):
    """Gives each cluster a gateway and a namespace of its own, and all of them one Secret."""
    proxies = {name: gateway() for name in auths}
    entries = [
        {
            "name": name,
            "auth": auth,
            "kubeconfig": cluster.kubeconfig_for(UNUSABLE, server=proxies[name].url),
            "namespaces": [cluster.create_namespace(f"{project.namespace}-{name}")],
        }
        for name, auth in auths.items()
    ]
    plain = project.cluster_entry("plain", namespaces=[project.namespace])
    project.configure(clusters=[*entries, plain])
    fan_out(project, "db", {"a": "1"}, namespaces="*")
    return proxies


def apply(project, env):
    project.commit()
    result = project.spawn(
        "--once", "--apply", "--output=json", "--log-level=debug", env=env
    ).wait()
    assert CANARY not in result.output
    assert "k8s-aws-v1" not in result.output
    return result


def test_the_daemon_logs_in_to_each_cloud_and_renews_before_expiry(
    project, cluster, clouds, gateway
):
    proxies = use(project, cluster, gateway, AUTH)
    clouds.lifetime = 3
    configure_daemon(project, resync_interval="1s")
    daemon = Daemon(project, "--apply", "--log-level=debug", env=clouds.env)
    eventually(lambda: all(len(it.users) >= 3 for it in proxies.values()), 60, "renewals")
    assert CANARY not in daemon.process.stop().output
    assert {name: set(it.users.values()) for name, it in proxies.items()} == {
        "eks": {f"{FLEET_ROLE} in eu-west-1"},
        "gke": {"gke robot@example.com"},
        "aks": {"aks client-7"},
    }
    for name, proxy in proxies.items():
        assert cluster.data(f"{project.namespace}-{name}", "db") == {"a": "1"}
        assert 401 not in [it.status for it in proxy.requests]


def test_a_pods_own_identity_is_used_and_a_rejected_one_is_named(project, cluster, clouds, gateway):
    auths = {"eu-1": {"eks": {}}, "misnamed": {"eks": {}}, "gke": AUTH["gke"]}
    proxies = use(project, cluster, gateway, auths)
    env = clouds.env | {"AWS_REGION": "eu-north-1"}
    del env["GOOGLE_APPLICATION_CREDENTIALS"]
    result = apply(project, env)
    assert set(proxies["eu-1"].users.values()) == {f"{POD_ROLE} in eu-north-1"}
    assert set(proxies["gke"].users.values()) == {"gke pod"}
    reason = result.cluster("misnamed")["reason"]
    assert (
        f"did not accept the EKS login as the role {POD_ROLE} for the EKS cluster misnamed"
        in reason
    )
    assert clouds.paths == ["/"]  # One exchange serves both.


def test_a_failed_login_names_identity_cause_and_remedy(
    project, cluster, clouds, gateway, tmp_path
):
    proxies = use(project, cluster, gateway, AUTH)
    clouds.pod_token.write_text(f"{CANARY}-wrong")
    clouds.google_key = new_rsa_key(tmp_path / "rotated.pem")
    result = apply(project, clouds.env)
    for name, words in {
        "eks": [FLEET_ROLE, POD_ROLE, "AccessDenied", "trust policy"],
        "gke": [str(clouds.google_file), "invalid_grant", "log in again"],
        "aks": ["client-7", "AADSTS700213", "federated credential"],
    }.items():
        assert all(word in result.cluster(name)["reason"] for word in words), result.stdout
        assert proxies[name].requests == []
    assert (result.exit_code, cluster.data(project.namespace, "db")) == (1, {"a": "1"})


def test_a_missing_extra_says_how_to_install_it(project, cluster, clouds, gateway, tmp_path):
    use(project, cluster, gateway, AUTH)
    blocked = "import sys; sys.modules.update(dict.fromkeys(['botocore', 'google.auth', 'azure']))"
    (tmp_path / "sitecustomize.py").write_text(blocked)
    result = apply(project, clouds.env | {"PYTHONPATH": str(tmp_path)})
    for name, library in {"eks": "botocore", "gke": "google-auth", "aks": "azure-identity"}.items():
        assert f"extra `{name}`, or run `pip install {library}" in result.cluster(name)["reason"]
    assert result.cluster("plain")["state"] == "ok"


def test_discovered_clusters_log_in_as_their_objects_say(project, cluster, clouds, gateway):
    mgmt, argo, capi = Management(project, cluster), gateway("prod"), gateway()
    places = [cluster.create_namespace() for _ in range(2)]
    data = {"name": "arn:aws:eks:eu-west-2:111122223333:cluster/prod", "server": argo.url}
    aws = {"AWSAuthConfig": {"clusterName": "prod", "roleArn": FLEET_ROLE}}  # Go ignores case.
    mgmt.register("prod", cluster, aws, data=data)
    mgmt.add("edge", cluster.kubeconfig_for(UNUSABLE, server=capi.url))
    mgmt.discover(auth=AUTH["aks"], namespaces=places[:1])
    (entry,) = project.settings["discovery"]
    second = {"kind": "argocd", "auth": {"eks": {}}, "namespaces": places[1:]}
    project.configure(discovery=[entry, entry | second])
    fan_out(project, "db", {"a": "1"}, namespaces="*")
    result = apply(project, clouds.env)
    assert result.cluster("prod.eu-west-2.111122223333")["state"] == "ok"
    assert set(argo.users.values()) == {f"{FLEET_ROLE} in eu-west-2"}
    assert set(capi.users.values()) == {"aks client-7"}
    assert [cluster.data(it, "db") for it in places] == [{"a": "1"}] * 2


def test_the_region_comes_from_an_eks_address_and_no_token_goes_without_tls():
    auth = CloudAuthSettings(eks={})
    access = Access("https://0a1b.gr7.ap-south-1.eks.amazonaws.com:443")
    assert with_cloud_identity(access, auth, "a").cloud.region == "ap-south-1"
    with pytest.raises(Unreachable, match="without TLS"):
        with_cloud_identity(Access("http://localhost:80"), auth, "a")


@pytest.mark.parametrize("auth", [{}, AUTH["gke"] | AUTH["aks"]])
def test_auth_names_one_cloud(project, auth):
    project.configure(clusters=[{"name": "a", "auth": auth}])
    assert "exactly one of eks, gke and aks" in project.run("check").output
