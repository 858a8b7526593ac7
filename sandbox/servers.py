"""Real etcd, kube-apiserver and kube-controller-manager on loopback."""

import base64
import json
import os
import secrets
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import urllib3
import yaml

from sandbox.audit import POLICY, AuditLog
from sandbox.client import ApiError, Client, Object, unique
from sandbox.pki import Authority
from sandbox.process import LOOPBACK, Port, Service
from sandbox.tools import CORE, KUBERNETES_VARIABLE, ensure_tools, kubernetes_servers

_CONTROLLERS = ("garbagecollector", "namespace", "serviceaccount-token")
# A Pod is refused until its namespace has the ServiceAccount `default`.
_WORKLOAD_CONTROLLERS = ("deployment", "replicaset", "statefulset", "daemonset", "serviceaccount")


def _serve(program: str, folder: Path, flags: Mapping[str, object]) -> Service:
    tools = ensure_tools(CORE) if program == "etcd" else kubernetes_servers()
    command = [tools / program, *(f"--{key}={value}" for key, value in flags.items())]
    # Proxy settings and ETCD_* variables must not reach it. GOGC trades memory for CPU.
    env = {"GOGC": "200", "GOMAXPROCS": os.environ.get("GOMAXPROCS", "")}
    return Service(command, folder / f"{program}.log", env=env)


def _inline(file: Path) -> str:
    return base64.b64encode(file.read_bytes()).decode()


def write_kubeconfig(file: Path, contexts: Mapping[str, tuple[Object, Object]]) -> Path:
    """Writes one context for each (cluster, user) pair. The first is the current one."""
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": next(iter(contexts)),
        "clusters": [{"name": name, "cluster": pair[0]} for name, pair in contexts.items()],
        "users": [{"name": name, "user": pair[1]} for name, pair in contexts.items()],
        "contexts": [{"name": n, "context": {"cluster": n, "user": n}} for n in contexts],
    }
    file.touch(mode=0o600)
    file.write_text(yaml.safe_dump(document, sort_keys=False))
    return file


class Etcd:
    """One store for any number of API servers. Its `folder` holds their files too."""

    def __init__(self, folder: Path, url: str) -> None:
        self.folder, self.url = folder, url

    def is_ready(self) -> bool:
        try:
            return urllib3.request("GET", f"{self.url}/health", retries=False).status == 200
        except urllib3.exceptions.HTTPError:
            return False


@contextmanager
def running_etcd(parent: Path | None = None) -> Iterator[Etcd]:
    """Runs etcd in a temporary folder, below `parent` if one is given."""
    with (
        tempfile.TemporaryDirectory(prefix="clusters-", dir=parent) as folder,
        Port() as clients,
        Port() as peers,
    ):
        etcd, peer_url = Etcd(Path(folder), f"http://{clients.address}"), f"http://{peers.address}"
        flags = {
            "data-dir": etcd.folder / "etcd",
            "listen-client-urls": etcd.url,
            "advertise-client-urls": etcd.url,
            "listen-peer-urls": peer_url,
            "initial-advertise-peer-urls": peer_url,
            "initial-cluster": f"default={peer_url}",
            "unsafe-no-fsync": "true",
            # A lone member still waits out an election before it serves.
            "heartbeat-interval": 20,
            "election-timeout": 100,
        }
        with _serve("etcd", etcd.folder, flags) as service:
            service.wait_until(etcd.is_ready)
            yield etcd


class ApiServer(Client):
    """A cluster, and its admin client. It keeps its port, keys and contents over a restart.

    `kubeconfig` is the admin's, with a token; its one context is called `name`.
    `audit` is an AuditLog if asked for. `controllers` adds garbage collection, namespace deletion
    and service-account tokens. `workloads` adds those, and the controllers that make the Pods of
    workloads; `sandbox.kubelet` starts them. `flags` are further ones for kube-apiserver, without
    the dashes.
    """

    def __init__(
        self,
        etcd: Etcd,
        name: str,
        *,
        audit: bool = False,
        controllers: bool = False,
        workloads: bool = False,
        flags: Mapping[str, object] | None = None,
    ) -> None:
        self.name, self.controllers, self.workloads = name, controllers or workloads, workloads
        self.folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=etcd.folder))
        self.port = Port()
        self.authority = Authority(self.folder)
        super().__init__(f"https://{self.port.address}", self.authority.file, secrets.token_hex(16))
        self.kubeconfig = self.kubeconfig_for({"token": self.token})
        self.audit = AuditLog(self.folder / "audit.log") if audit else None
        self.process: Service | None = None
        self._controller_manager: Service | None = None
        self._signer = self.authority.issue("service-accounts")
        self._flags = self._prepare(etcd) | dict(flags or {})

    @property
    def endpoint(self) -> Object:
        """The `cluster` section of a kubeconfig."""
        return {"server": self.url, "certificate-authority-data": _inline(self.ca_file)}

    def kubeconfig_for(self, user: Object, **endpoint: object) -> Path:
        """A new kubeconfig with this `user` section. `endpoint` overrides such as `server`."""
        file = self.folder / unique("kubeconfig")
        return write_kubeconfig(file, {self.name: (self.endpoint | endpoint, user)})

    def certificate_user(self, user: str = "admin", group: str = "system:masters") -> Object:
        """The `user` section of a kubeconfig that logs in with a new client certificate."""
        certificate, key = map(_inline, self.authority.issue(user, group))
        return {"client-certificate-data": certificate, "client-key-data": key}

    def launch(self) -> None:
        """Starts without waiting, so that several servers can start side by side."""
        self.process = self.process or _serve("kube-apiserver", self.folder, self._flags)

    def start(self) -> None:
        """Returns when the server is ready."""
        self.launch()
        self.process.wait_until(self._is_ready)
        if self.controllers:
            self.restart_controllers()

    def stop(self) -> None:
        """Kills the server, as in a crash. Connections are refused until `start()`."""
        for service in filter(None, (self._controller_manager, self.process)):
            service.close()
        self.process = self._controller_manager = None
        self._pool.clear()

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        self.stop()
        self.port.close()

    def restart_controllers(self) -> None:
        """Returns when garbage is being collected, for every kind that exists by now."""
        if self._controller_manager:
            self._controller_manager.close()
        flags = {
            "kubeconfig": self.kubeconfig,
            "controllers": ",".join(
                _CONTROLLERS + (_WORKLOAD_CONTROLLERS if self.workloads else ())
            ),
            "leader-elect": "false",
            "secure-port": 0,
            "kube-api-qps": 500,
            "kube-api-burst": 500,
            "service-account-private-key-file": self._signer.key,
            "root-ca-file": self.ca_file,
            "flex-volume-plugin-dir": self.folder / "volume-plugins",
        }
        self._controller_manager = _serve("kube-controller-manager", self.folder, flags)
        gone = {"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": str(uuid.uuid4())}
        path, name = "/api/v1/namespaces/kube-system/configmaps", unique("garbage")
        self.create(path, {"metadata": {"name": name, "ownerReferences": [gone]}})
        self._controller_manager.wait_until(lambda: not self.find(f"{path}/{name}"))

    def _is_ready(self) -> bool:
        try:
            self.open("GET", "/readyz").drain_conn()
            return all(self.find(f"/api/v1/namespaces/{n}") for n in ("default", "kube-system"))
        except (ApiError, urllib3.exceptions.HTTPError):
            return False

    def _prepare(self, etcd: Etcd) -> dict[str, object]:
        serving, tokens = self.authority.issue(), self.folder / "tokens.csv"
        tokens.write_text(f"{self.token},admin,admin,system:masters\n")
        flags = {
            "etcd-servers": etcd.url,
            "etcd-prefix": f"/{self.folder.name}",
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "secure-port": self.port.number,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "10.0.0.0/24",
            "tls-cert-file": serving.certificate,
            "tls-private-key-file": serving.key,
            "client-ca-file": self.ca_file,
            "token-auth-file": tokens,
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": self._signer.key,
            "service-account-signing-key-file": self._signer.key,
        }
        # WatchList needs progress reports, which this etcd cannot give: a watch with no
        # resourceVersion would fail after three seconds. Servers before 1.27 refuse the gate.
        if os.environ.get(KUBERNETES_VARIABLE, "1.27") >= "1.27":
            flags["feature-gates"] = "WatchList=false"
        if self.audit:
            policy = self.folder / "audit-policy.json"
            policy.write_text(json.dumps(POLICY))
            flags |= {
                "audit-policy-file": policy,
                "audit-log-path": self.audit.file,
                "audit-log-maxsize": 1_000_000,  # MiB. Rotation would move the marks.
            }
        return flags


@contextmanager
def running_clusters(
    *names: str, parent: Path | None = None, **options: object
) -> Iterator[list[ApiServer]]:
    """Runs one API server for each name, on one etcd. `options` are ApiServer's."""
    with running_etcd(parent) as etcd, ExitStack() as stack:
        servers = [stack.enter_context(closing(ApiServer(etcd, n, **options))) for n in names]
        for server in servers:
            server.launch()
        for server in servers:
            server.start()
        yield servers
