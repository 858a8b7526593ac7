"""Namespaces: their labels, their creation, and the one that identifies a cluster."""

from reconciler.cluster.api import METADATA, Api, Object, write_query
from reconciler.cluster.collection import Collection
from reconciler.cluster.errors import Refused
from reconciler.model.target import Namespace

PATH = "/api/v1/namespaces"


def collection(api: Api) -> Collection[Namespace]:
    return Collection(api, PATH, {}, _parse, metadata_only=True)


def look_up(api: Api, name: str) -> Namespace | None:
    """Returns None if the namespace does not exist. If reading is forbidden, assumes it does."""
    try:
        found = api.get(f"{PATH}/{name}", METADATA)
    except Refused as error:
        if error.code != 403:
            raise
        return Namespace(labels=None)
    return _parse(found) if found else None


def cluster_uid(api: Api) -> str:
    """Returns the UID of kube-system, or "" if reading it is forbidden."""
    namespace = look_up(api, "kube-system")
    return namespace.uid if namespace else ""


def create(api: Api, name: str, *, dry_run: bool) -> None:
    try:
        api.request("POST", PATH, write_query(dry_run), {"metadata": {"name": name}})
    except Refused as error:
        if not error.is_conflict:
            raise


def _parse(found: Object) -> Namespace:
    metadata = found["metadata"]
    return Namespace(metadata.get("labels") or {}, "deletionTimestamp" in metadata, metadata["uid"])
