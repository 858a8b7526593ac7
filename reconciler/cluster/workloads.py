"""The Deployments, StatefulSets and DaemonSets that use a Secret, and how they are rolled."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from reconciler.cluster.api import MERGE, METADATA, Api, Object, write_query
from reconciler.cluster.errors import Refused

_KINDS = ("Deployment", "StatefulSet", "DaemonSet")


@dataclass(frozen=True, slots=True)
class Workload:
    title: str  # Kind/name.
    path: str
    secrets: frozenset[str]
    annotations: Mapping[str, str]  # Of its Pod template.

    def has_rolled(self, secret: str, token: str) -> bool:
        return self.annotations.get(_annotation(secret)) == token


def in_namespace(api: Api, namespace: str) -> Iterator[Workload]:
    for kind in _KINDS:
        path = f"/apis/apps/v1/namespaces/{namespace}/{kind.lower()}s"
        for item in api.items(path, {}):
            name, template = item["metadata"]["name"], item["spec"]["template"]
            annotations = (template.get("metadata") or {}).get("annotations") or {}
            used = frozenset(filter(None, _secrets_used(template["spec"])))
            yield Workload(f"{kind}/{name}", f"{path}/{name}", used, annotations)


def roll(api: Api, workload: Workload, tokens: Mapping[str, str], *, dry_run: bool) -> None:
    """Restarts a workload by annotating its Pod template. A retry causes no second restart."""
    annotations = {_annotation(secret): token for secret, token in tokens.items()}
    patch = {"spec": {"template": {"metadata": {"annotations": annotations}}}}
    try:
        api.request(
            "PATCH", workload.path, write_query(dry_run), patch, content_type=MERGE, accept=METADATA
        )
    except Refused as error:
        if not error.is_missing:
            raise


def _annotation(secret: str) -> str:
    if len(secret) > 63:  # The longest name that an annotation may have.
        secret = f"{secret[:54]}-{hashlib.sha256(secret.encode()).hexdigest()[:8]}"
    return f"restart.secret-reconciler/{secret}"


def _secrets_used(pod: Object) -> Iterator[str | None]:
    for container in (*pod.get("containers", ()), *pod.get("initContainers", ())):
        for variable in container.get("env", ()):
            yield variable.get("valueFrom", {}).get("secretKeyRef", {}).get("name")
        for source in container.get("envFrom", ()):
            yield source.get("secretRef", {}).get("name")
    for volume in pod.get("volumes", ()):
        yield volume.get("secret", {}).get("secretName")
        for source in volume.get("projected", {}).get("sources") or ():
            yield source.get("secret", {}).get("name")
