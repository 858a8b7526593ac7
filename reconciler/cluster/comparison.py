"""Tells two clusters apart by what namespaced Roles can read, where kube-system is hidden."""

from reconciler.cluster.api import METADATA_LIST, Api
from reconciler.cluster.secrets import collection_path


def hold_different_secrets(first: Api, second: Api, namespace: str) -> bool:
    """Whether one has a Secret throughout, and the other has none of its Secrets meanwhile."""
    a1, b1, a2, b2 = (_secret_uids(api, namespace) for api in (first, second) * 2)
    return not (a1 | a2) & (b1 | b2) and bool(a1 & a2 or b1 & b2)


def _secret_uids(api: Api, namespace: str) -> set[str]:
    items = api.items(collection_path(namespace), {}, METADATA_LIST)
    return {item["metadata"]["uid"] for item in items}
