"""Looks up the current UID of an owner that a definition names."""

from urllib.parse import quote

from reconciler.cluster.api import METADATA, Api
from reconciler.cluster.errors import Refused
from reconciler.model.identity import OwnerReference
from reconciler.model.observed import OwnerState


class Owners:
    """Caches API paths, but never a UID: a stale one would get a Secret garbage-collected."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._resources: dict[tuple[str, str], tuple[str, bool]] = {}

    def look_up(self, namespace: str, owner: OwnerReference) -> OwnerState:
        try:
            if (owner.api_version, owner.kind) not in self._resources:
                self._discover(owner.api_version)
            path = self.collection_path(namespace, owner)
            found = path and self._api.get(f"{path}/{quote(owner.name, safe='')}", METADATA)
        except Refused as error:
            return OwnerState(unreadable=f"its owner {owner.id} cannot be read: {error.explain()}")
        if not path:
            return OwnerState(
                absent=f"this cluster has no kind {owner.kind} in {owner.api_version}"
            )
        if not found:
            return OwnerState(absent=f"its owner {owner.id} does not exist")
        if "deletionTimestamp" in found["metadata"]:
            return OwnerState(absent=f"its owner {owner.id} is being deleted")
        return OwnerState(uid=found["metadata"]["uid"])

    def collection_path(self, namespace: str, owner: OwnerReference) -> str | None:
        if not (resource := self._resources.get((owner.api_version, owner.kind))):
            return None
        plural, is_namespaced = resource
        scope = f"/namespaces/{namespace}" if is_namespaced else ""
        return f"{_group_path(owner.api_version)}{scope}/{plural}"

    def _discover(self, api_version: str) -> None:
        for entry in (self._api.get(_group_path(api_version)) or {}).get("resources") or ():
            if "/" not in entry["name"]:
                self._resources[api_version, entry["kind"]] = (entry["name"], entry["namespaced"])


def _group_path(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
