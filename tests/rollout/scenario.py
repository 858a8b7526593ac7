"""A project with the waves staging, canary and prod. Each is one namespace of one API server."""

import json
import shlex

from reconciler.rollout.store import KEY, config_map_name
from sandbox.kubelet import create_workload
from sandbox.process import eventually
from tests.support.daemon import Daemon, configure_daemon

WAVES = ("staging", "canary", "prod")


class Scenario:
    """At first git defines one Secret, `db`, for every cluster. Its password is "one"."""

    def __init__(self, project, kubelet=None):
        self.project, self.cluster, self.kubelet = project, project.cluster, kubelet
        self.namespaces = {name: self.cluster.create_namespace() for name in WAVES}
        self.daemon = None
        maps = f"/api/v1/namespaces/{project.namespace}/configmaps"
        self.state_path = f"{maps}/{config_map_name(project.owner)}"
        configure_daemon(
            project,
            restart_workloads=bool(kubelet),
            layers=[
                {"path": path, "clusters": f"name={name}", "namespace": namespace, "optional": True}
                for name, namespace in self.namespaces.items()
                for path in ("base", name)
            ],
            rollout={"state": {"cluster": "home", "namespace": project.namespace}},
        )
        self.connect()
        self.waves()
        self.define("one")
        self.first = project.commit()

    def connect(self, home=None, **via):
        """Sends some clusters, or the state, through proxies."""
        entries = [
            self.project.cluster_entry(name, via.get(name), namespaces=[namespace])
            for name, namespace in self.namespaces.items()
        ]
        home = self.project.cluster_entry("home", home, target=False)
        self.project.configure(clusters=[*entries, home])

    def waves(self, **fields):
        """`waves(staging={"soak": "1h"}, timeout="2s")`"""
        waves = [{"name": it, "clusters": f"name={it}", **fields.pop(it, {})} for it in WAVES]
        self.project.configure(rollout={"waves": waves, **fields})

    def define(self, password, name="db", layer="base", **fields):
        restarts = {"secret-reconciler/restart": "true"} if self.kubelet else None
        fields = {"namespace": None, "annotations": restarts} | fields
        manifest = self.project.secret(name, {"password": password}, **fields)
        self.project.write(f"{layer}/{name}.yaml", manifest)

    def commit(self, password, name="db", layer="base", **fields):
        self.define(password, name, layer, **fields)
        return self.project.commit()

    def push(self, password, name="db", layer="base", **fields):
        self.define(password, name, layer, **fields)
        return self.daemon.push()

    def start(self):
        self.daemon = Daemon(self.project, "--apply")
        return self.daemon

    def deploy(self, **spec):
        """Gives every wave the first commit, and a running Deployment named `web`."""
        assert self.project.apply().exit_code == 0
        for namespace in self.namespaces.values():
            create_workload(self.cluster, namespace, "web", "db", **spec)
        for wave in WAVES:
            self.await_running(wave, "one")

    def passwords(self, name="db"):
        found = (self.cluster.data(it, name) for it in self.namespaces.values())
        return [it and it["password"] for it in found]

    def await_passwords(self, *passwords, name="db"):
        eventually(lambda: self.passwords(name) == list(passwords), 60, f"{name}: {passwords}")

    def await_running(self, wave, password):
        def is_running():
            pods = self.cluster.list(f"/api/v1/namespaces/{self.namespaces[wave]}/pods")
            ready = self.kubelet.running(self.namespaces[wave])
            return len(pods) == 1 and list(ready.values()) == [{"db/password": password}]

        eventually(is_running, 60, f"{wave} to run with {password}")

    def await_wave(self, name, state, daemon=None, **facts):
        def found():
            entry = wave(status := (daemon or self.daemon).status(), name)
            assert (facts | {"state": state}).items() <= entry.items(), status.report["rollout"]
            return entry

        return eventually(found, 60, f"the wave {name} to be {state}")

    def rollout(self, *words):
        return self.project.run("rollout", *words, "--output", "json")

    def run_printed(self, entry, purpose):
        (command,) = (it["command"] for it in entry["commands"] if it["purpose"] == purpose)
        result = self.project.run(*shlex.split(command)[1:])
        assert result.exit_code == 0, result

    def stored(self):
        return json.loads(self.cluster.get(self.state_path)["data"][KEY])

    def overwrite_state(self, text):
        self.cluster.patch(self.state_path, {"data": {KEY: text}})


def wave(result, name):
    (entry,) = (it for it in result.report["rollout"]["waves"] if it["name"] == name)
    return entry


def states(result):
    return [it["state"] for it in result.report["rollout"]["waves"]]


def problems(result):
    return " ".join(it["message"] for it in result.report["problems"])
