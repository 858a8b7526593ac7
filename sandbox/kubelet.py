"""A stand-in for the scheduler and the kubelet: it runs no container, but reports on each Pod.

A Pod reads its Secrets when it starts, and is ready or crashing by the values that it got. As on
a real node, a ready Pod keeps its values, and a crashing one reads them again at each restart.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime

import urllib3

from sandbox.client import ApiError, Client, Object

NODE = "sandbox"
_POLL_SECONDS = 0.1
_RESTART_SECONDS = 1.0


def is_good(value: str) -> bool:
    return not value.startswith(("bad", "wrong"))


class Kubelet:
    """Serves all Pods of a cluster inside a `with` block. `accepts` judges each Secret value."""

    def __init__(self, cluster: Client, accepts: Callable[[str], bool] = is_good) -> None:
        self.accepts = accepts
        self._cluster = cluster
        self._given: dict[str, dict[str, str]] = {}  # By the Pod's UID.
        self._restart_at: dict[str, float] = {}
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="kubelet", daemon=True)

    def __enter__(self) -> "Kubelet":
        node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}}
        self._cluster.apply(f"/api/v1/nodes/{NODE}", node)
        # Admission taints a new Node as not ready, which would keep DaemonSets off it.
        self._cluster.patch(f"/api/v1/nodes/{NODE}", {"spec": {"taints": None}})
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()

    def running(self, namespace: str) -> dict[str, dict[str, str]]:
        """For each ready Pod, the values that it started with, by "secret/key"."""
        return {
            pod["metadata"]["name"]: self._given.get(pod["metadata"]["uid"], {})
            for pod in self._cluster.list(f"/api/v1/namespaces/{namespace}/pods")
            if _is_ready(pod)
        }

    def _run(self) -> None:
        while not self._stopped.wait(_POLL_SECONDS):
            with suppress(ApiError, urllib3.exceptions.HTTPError):  # The server may be down.
                for pod in self._cluster.list("/api/v1/pods"):
                    with suppress(ApiError):  # The Pod has changed. The next round sees how.
                        self._serve(pod)

    def _serve(self, pod: Object) -> None:
        metadata = pod["metadata"]
        uid = metadata["uid"]
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
        if "deletionTimestamp" in metadata:
            self._cluster.delete(path, {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})
            return
        if _is_ready(pod) or pod["status"]["phase"] in ("Succeeded", "Failed"):
            return
        if not pod["spec"].get("nodeName"):
            binding = {"metadata": {"name": metadata["name"]}, "target": {"name": NODE}}
            self._cluster.create(f"{path}/binding", binding)
        if time.monotonic() >= self._restart_at.get(uid, 0):
            self._restart_at[uid] = time.monotonic() + _RESTART_SECONDS
            status = _status(pod, self._start(pod))
            self._cluster.patch(f"{path}/status", {"metadata": {"uid": uid}, "status": status})

    def _start(self, pod: Object) -> str | None:
        """Returns why the Pod does not run, or None if it does."""
        given = {}
        for name, keys, optional in _references(pod["spec"]):
            data = self._cluster.data(pod["metadata"]["namespace"], name)
            if not optional and (data is None or not data.keys() >= set(keys)):
                return "CreateContainerConfigError"
            given |= {f"{name}/{k}": it for k, it in (data or {}).items() if k in keys or not keys}
        self._given[pod["metadata"]["uid"]] = given
        return None if all(map(self.accepts, given.values())) else "CrashLoopBackOff"


def _references(spec: Object) -> Iterator[tuple[str, list[str], bool]]:
    for container in spec["containers"]:
        for variable in container.get("env", ()):
            if ref := variable.get("valueFrom", {}).get("secretKeyRef"):
                yield ref["name"], [ref["key"]], ref.get("optional", False)
        for source in container.get("envFrom", ()):
            if ref := source.get("secretRef"):
                yield ref["name"], [], ref.get("optional", False)
    for volume in spec.get("volumes", ()):
        for source in (volume, *volume.get("projected", {}).get("sources", ())):
            if ref := source.get("secret"):
                keys = [item["key"] for item in ref.get("items", ())]
                yield ref.get("secretName") or ref["name"], keys, ref.get("optional", False)


def _is_ready(pod: Object) -> bool:
    conditions = pod["status"].get("conditions", ())
    return any(it["type"] == "Ready" and it["status"] == "True" for it in conditions)


def _status(pod: Object, failure: str | None) -> Object:
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    state = {"waiting": {"reason": failure}} if failure else {"running": {"startedAt": now}}
    since = pod["metadata"]["creationTimestamp"] if failure else now
    return {
        "phase": "Pending" if failure == "CreateContainerConfigError" else "Running",
        "conditions": [{"type": "Ready", "status": str(not failure), "lastTransitionTime": since}],
        "containerStatuses": [
            {"name": it["name"], "image": it["image"], "ready": not failure, "state": state}
            for it in pod["spec"]["containers"]
        ],
    }


def workload_path(namespace: str, name: str, kind: str = "Deployment") -> str:
    return f"/apis/apps/v1/namespaces/{namespace}/{kind.lower()}s/{name}"


def create_workload(
    cluster: Client,
    namespace: str,
    name: str,
    secret: str,
    kind: str = "Deployment",
    **spec: object,
) -> Object:
    """Creates a workload with all keys of `secret` in its environment. `spec` adds fields."""
    container = {"name": "app", "image": "app", "envFrom": [{"secretRef": {"name": secret}}]}
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    body = {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": template, **spec},
    }
    return cluster.apply(workload_path(namespace, name, kind), body)
