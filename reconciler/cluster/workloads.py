"""The Deployments, StatefulSets and DaemonSets that use a Secret, and how they are rolled."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from reconciler.cluster.api import MERGE, METADATA, Api, write_query
from reconciler.cluster.errors import Refused
from reconciler.cluster.references import ROLLING_KINDS, pod_uses, restart_annotation

_IN_CONTAINERS = ("env", "envFrom", "volume")  # A restart does nothing for the other uses.


@dataclass(frozen=True, slots=True)
class Workload:
    title: str  # Kind/name.
    path: str
    secrets: frozenset[str]
    annotations: Mapping[str, str]  # Of its Pod template.

    def has_rolled(self, secret: str, token: str) -> bool:
        return self.annotations.get(restart_annotation(secret)) == token


def in_namespace(api: Api, namespace: str) -> Iterator[Workload]:
    for kind in ROLLING_KINDS:
        path = f"/apis/apps/v1/namespaces/{namespace}/{kind.lower()}s"
        for item in api.items(path, {}):
            name, template = item["metadata"]["name"], item["spec"]["template"]
            annotations = (template.get("metadata") or {}).get("annotations") or {}
            used = frozenset(
                it.secret for it in pod_uses(template["spec"]) if it.via in _IN_CONTAINERS
            )
            yield Workload(f"{kind}/{name}", f"{path}/{name}", used, annotations)


def roll(api: Api, workload: Workload, tokens: Mapping[str, str], *, dry_run: bool) -> None:
    """Restarts a workload by annotating its Pod template. A retry causes no second restart."""
    annotations = {restart_annotation(secret): token for secret, token in tokens.items()}
    patch = {"spec": {"template": {"metadata": {"annotations": annotations}}}}
    try:
        api.request(
            "PATCH", workload.path, write_query(dry_run), patch, content_type=MERGE, accept=METADATA
        )
    except Refused as error:
        if not error.is_missing:
            raise
