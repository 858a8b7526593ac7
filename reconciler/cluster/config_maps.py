"""One ConfigMap with one text in it. Every write names the version that it replaces."""

from typing import NamedTuple

from reconciler.cluster.api import MERGE, Api, Object, write_query
from reconciler.cluster.collection import Collection, by_name
from reconciler.cluster.errors import Refused
from reconciler.model.marks import OWNER_LABEL


class StoredText(NamedTuple):
    text: str
    version: str | None  # None: the ConfigMap does not exist.


class ConfigMapText:
    def __init__(self, api: Api, namespace: str, name: str, key: str, owner: str) -> None:
        self.api, self._name, self._key, self._owner = api, name, key, owner
        self._path = f"/api/v1/namespaces/{namespace}/configmaps"

    def read(self) -> StoredText:
        found = self.api.get(f"{self._path}/{self._name}")
        return self._parse(found) if found else StoredText("", None)

    def write(self, text: str, replaces: str | None) -> StoredText | None:
        """Returns None if someone has created, changed or deleted it since that version."""
        metadata: Object = {"name": self._name, "labels": {OWNER_LABEL: self._owner}}
        body = {"metadata": metadata, "data": {self._key: text}}
        query = write_query(dry_run=False)
        try:
            if replaces is None:
                return self._parse(self.api.request("POST", self._path, query, body))
            metadata["resourceVersion"] = replaces
            path = f"{self._path}/{self._name}"
            return self._parse(self.api.request("PATCH", path, query, body, content_type=MERGE))
        except Refused as error:
            if error.is_conflict or (error.is_missing and replaces):
                return None
            raise

    def versions(self) -> Collection[str]:
        """Returns a collection to watch, which changes whenever the ConfigMap does."""
        query = by_name(self._name)
        return Collection(self.api, self._path, query, _version, metadata_only=True)

    def _parse(self, found: Object) -> StoredText:
        return StoredText((found.get("data") or {}).get(self._key, ""), _version(found))


def _version(found: Object) -> str:
    return str(found["metadata"]["resourceVersion"])
