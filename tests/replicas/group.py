"""Real replicas, each with its own way to the API server and to git, and the checks on them."""

import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import yaml

from sandbox.client import unique
from sandbox.process import eventually
from sandbox.proxy import FaultProxy, Hang
from tests.support.daemon import Daemon, configure_daemon

CLUSTER = "secret-reconciler/cluster"
SHORT = 4  # Seconds: the shortest Lease that a loaded machine keeps.


class Replica(Daemon):
    def __init__(self, group, proxy, *args):
        self.proxy = proxy
        self.project = project = group.project
        self._repo, self._link = group.repo, project.folder / unique("git")
        self.restore_git()
        direct = str(proxy.server.kubeconfig)
        clusters = [
            it | {"kubeconfig": str(proxy.kubeconfig)} if it["kubeconfig"] == direct else it
            for it in project.settings["clusters"]
        ]
        source = project.settings["source"] | {"url": str(self._link)}
        self._config = project.folder / f"{unique('replica')}.yaml"
        self._settings = project.settings | {"clusters": clusters, "source": source}
        self.configure()
        super().__init__(project, "--config", self._config, *args)
        self.pid = self.process.pid

    def configure(self, **fields):
        """Its config as it was at the start, but for these fields."""
        self._config.write_text(yaml.safe_dump(self._settings | fields))

    def cut_git(self):
        self._link.unlink()

    def restore_git(self):
        self._link.symlink_to(self._repo)

    def cut_leases(self):
        """It still reaches its clusters, so only its own restraint keeps it from writing."""
        self.proxy.rule = lambda request: Hang() if request.resource == "leases" else None
        self.proxy.cut_watches()

    def freeze(self):
        self.process.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.process.send_signal(signal.SIGCONT)

    def problems(self):
        return " ".join(it["message"] for it in self.status().report["problems"])


class ReplicaGroup(ExitStack):
    """Targets c0, c1, … are namespaces of one server. Each gets `db`, whose version only rises."""

    def __init__(self, project, targets, **high_availability):
        super().__init__()
        self.project, self.cluster = project, project.cluster
        self.namespaces = {f"c{i}": self.cluster.create_namespace() for i in range(targets)}
        self.version, self.replicas = 0, []
        self.repo = project.repo  # What the next replicas fetch.
        self.leases_path = f"/apis/coordination.k8s.io/v1/namespaces/{project.namespace}/leases"
        self._mark = self.cluster.audit.mark()
        self._watchers = [
            self.enter_context(self.cluster.watch(it)) for it in self.namespaces.values()
        ]
        access = {"kubeconfig": str(self.cluster.kubeconfig)}
        targets = self.namespaces.items()
        configure_daemon(
            project,
            clusters=[
                {"name": "leases", "target": False, **access},
                *({"name": name, "namespaces": [it], **access} for name, it in targets),
            ],
            layers=[
                *({"path": "all", "clusters": f"name={n}", "namespace": it} for n, it in targets),
                {"path": "only/{cluster}", "optional": True},
            ],
            high_availability={"cluster": "leases", "namespace": project.namespace}
            | high_availability,
        )
        self.rotate()

    def launch(self, count=1, args=("--apply",), prepare=lambda proxy: None):
        self.project.commit()
        proxies = [self.enter_context(FaultProxy(self.cluster)) for _ in range(count)]
        for proxy in proxies:
            prepare(proxy)
        with ThreadPoolExecutor(count) as pool:
            started = list(pool.map(lambda proxy: Replica(self, proxy, *args), proxies))
        self.replicas += started
        return started

    def start(self, count=3):
        """Returns the new replicas once the shares are even and the clusters up to date."""
        started = self.launch(count)
        self.await_shares(*(it for it in self.replicas if it.process.process.poll() is None))
        self.await_version()
        return started

    def rotate(self, *notified):
        self.version += 1
        data = {"version": str(self.version), "password": f"canary-{self.version}"}
        self.project.write("all/db.yaml", self.project.secret("db", data, namespace=None))
        commit = self.project.commit()
        for replica in notified:
            assert replica.hook() == 202
        return commit

    def rotate_until(self, condition, *notified):
        """Keeps every replica wanting to write, so that a second writer would show."""

        def rotated():
            self.rotate(*notified)
            time.sleep(0.4)
            return condition()

        eventually(rotated, what="the fault to be overcome")

    def leases(self):
        return self.cluster.list(self.leases_path)

    def cluster_leases(self):
        named = ((it["metadata"]["annotations"].get(CLUSTER), it) for it in self.leases())
        return {name: lease for name, lease in named if name}

    def holders(self):
        """Cluster name → the pid that its Lease names."""
        return {
            name: int(holder.removesuffix("-stopping").split("-")[-2])
            for name, lease in self.cluster_leases().items()
            if (holder := lease["spec"].get("holderIdentity"))
        }

    def share_of(self, replica):
        return sorted(name for name, pid in self.holders().items() if pid == replica.pid)

    def is_shared_by(self, *replicas):
        counts = Counter(self.holders().values())
        shares = [counts[it.pid] for it in replicas]
        return sum(shares) == len(self.namespaces) and max(shares) - min(shares) <= 1

    def await_shares(self, *replicas):
        eventually(lambda: self.is_shared_by(*replicas), what="even shares")

    def version_on(self, name):
        return (self.cluster.data(self.namespaces[name], "db") or {}).get("version")

    def await_version(self, *names):
        eventually(
            lambda: {self.version_on(it) for it in names or self.namespaces} == {str(self.version)},
            what=f"version {self.version} to arrive",
        )

    def deface(self, *names):
        for name in names or self.namespaces:
            self.cluster.edit_secret(self.namespaces[name], "db", {"password": "by hand"})

    def is_repaired(self, *names):
        found = (self.cluster.data(self.namespaces[it], "db") for it in names or self.namespaces)
        return all(it["password"] == f"canary-{it['version']}" for it in found)

    def writes(self, resource):
        """The replicas' writes that the server carried out."""
        ours = {self.project.namespace, *self.namespaces.values()}
        return [
            it
            for it in self.cluster.audit.since(self._mark)
            if it.is_write and it.status < 300 and it.resource == resource and it.namespace in ours
        ]

    def secret_writes(self, name):
        return [it for it in self.writes("secrets") if it.namespace == self.namespaces[name]]

    def judge(self):
        """Converged, never rolled back, and written by one replica at a time."""
        self.await_version()
        eventually(self.is_repaired, what="hand edits to be undone")
        for watcher in self._watchers:
            versions = [int(data["version"]) for data in watcher.history("db")]
            assert versions == sorted(versions)
        lease_writes, secret_writes = self.writes("leases"), self.writes("secrets")
        for name, lease in self.cluster_leases().items():
            claims = [it for it in lease_writes if it.name == lease["metadata"]["name"]]
            writes = [it for it in secret_writes if it.namespace == self.namespaces[name]]
            assert writes
            for write in writes:
                # Only its holder and whoever takes it over change a cluster's Lease.
                last = [it for it in claims if it.received < write.answered][-1]
                assert pid_of(last) == pid_of(write), f"two writers on {name}: {last}, {write}"


def pid_of(request):
    return int(request.user_agent.rpartition("-")[2])
