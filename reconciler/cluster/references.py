"""Finds the references to Secrets in workloads, Pods, Ingresses and ServiceAccounts."""

import hashlib
from collections.abc import Iterator

from reconciler.cluster.api import Object
from reconciler.model.usage import Consumer, Use

ROLLING_KINDS = ("Deployment", "StatefulSet", "DaemonSet")

_RESTART_PREFIX = "restart.secret-reconciler/"
_PULL_KEYS = (".dockercfg", ".dockerconfigjson")
_TLS_KEYS = ("tls.crt", "tls.key")


def parse_consumer(kind: str, found: Object) -> Consumer | None:
    """Returns None for an object that uses no Secret, and for a finished Pod or Job."""
    metadata, spec, status = found["metadata"], found.get("spec", {}), found.get("status", {})
    pod = spec.get("jobTemplate", found).get("spec", {}).get("template", found)
    if kind == "Ingress":
        uses = [Use(it.get("secretName", ""), "tls", _TLS_KEYS) for it in spec.get("tls") or ()]
    elif kind == "ServiceAccount":
        uses = [Use(it.get("name", ""), "secrets") for it in found.get("secrets") or ()]
        uses += _pull_secrets(found)
    else:
        uses = list(pod_uses(pod["spec"]))
    uses = [use for use in uses if use.secret]
    if not uses or _has_finished(kind, status):
        return None
    annotations = (pod.get("metadata") or {}).get("annotations") or {}
    running = (it.get("state", {}).get("running") for it in _container_statuses(status))
    return Consumer(
        f"{kind}/{metadata['name']}",
        tuple(dict.fromkeys(uses)),
        owner=_controller(metadata) if kind in ("Pod", "Job") else None,
        terminating="deletionTimestamp" in metadata,
        restart_marks={k: it for k, it in annotations.items() if k.startswith(_RESTART_PREFIX)},
        started=min((it.get("startedAt") or "" for it in running if it is not None), default=None),
        manifest=_without_template(found) if kind in ROLLING_KINDS else None,
    )


def restart_annotation(secret: str) -> str:
    """The annotation on a Pod template that restarts it for this Secret."""
    if len(secret) > 63:  # The longest name that an annotation may have.
        secret = f"{secret[:54]}-{hashlib.sha256(secret.encode()).hexdigest()[:8]}"
    return _RESTART_PREFIX + secret


def pod_uses(spec: Object) -> Iterator[Use]:
    # Ephemeral containers are left out: they never start again.
    for container in (*(spec.get("containers") or ()), *spec.get("initContainers", ())):
        for variable in container.get("env", ()):
            if source := variable.get("valueFrom", {}).get("secretKeyRef"):
                yield _use(source, "env", [source])
        for entry in container.get("envFrom", ()):
            if source := entry.get("secretRef"):
                yield _use(source, "envFrom", [])
    for volume in spec.get("volumes", ()):
        for entry in (volume, *(volume.get("projected", {}).get("sources") or ())):
            if source := entry.get("secret"):
                yield _use(source, "volume", source.get("items", []))
        yield from _driver_secrets(volume)
    yield from _pull_secrets(spec)


def _use(source: Object, via: str, items: list[Object]) -> Use:
    name = source.get("secretName") or source.get("name", "")
    return Use(name, via, tuple(it["key"] for it in items), bool(source.get("optional")))


def _driver_secrets(volume: Object) -> Iterator[Use]:
    """The credentials with which a CSI driver, or an older one, mounts a volume."""
    for driver, options in volume.items():
        if driver == "azureFile":
            yield Use(options.get("secretName", ""), "volume driver")
        elif driver != "name" and (
            source := options.get("nodePublishSecretRef") or options.get("secretRef")
        ):
            yield Use(source.get("name", ""), "volume driver")


def _pull_secrets(holder: Object) -> Iterator[Use]:
    for source in holder.get("imagePullSecrets") or ():
        yield Use(source.get("name", ""), "imagePullSecrets", _PULL_KEYS)


def _container_statuses(status: Object) -> list[Object]:
    return [*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ())]


def _has_finished(kind: str, status: Object) -> bool:
    if kind == "Job":
        met = {it["type"] for it in status.get("conditions", ()) if it["status"] == "True"}
        return not met.isdisjoint({"Complete", "Failed"})
    return status.get("phase") in ("Succeeded", "Failed")


def _controller(metadata: Object) -> str | None:
    for owner in metadata.get("ownerReferences", ()):
        if owner.get("controller"):
            # A Deployment names each ReplicaSet after itself and this label.
            suffix = f"-{metadata.get('labels', {}).get('pod-template-hash')}"
            if owner["kind"] == "ReplicaSet" and owner["name"].endswith(suffix):
                return f"Deployment/{owner['name'].removesuffix(suffix)}"
            return f"{owner['kind']}/{owner['name']}"
    return None


def _without_template(workload: Object) -> Object:
    """A template is large, and its environment may hold values in clear."""
    return {
        "metadata": {"generation": workload["metadata"]["generation"]},
        "spec": {**workload["spec"], "template": {}, "volumeClaimTemplates": None},
        "status": workload.get("status", {}),
    }
