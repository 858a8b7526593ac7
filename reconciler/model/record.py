"""The record: the annotation that says which parts of a live Secret are ours.

Every later release must read every version that a release has written.
"""

import json
import sys
from dataclasses import dataclass
from functools import lru_cache

from reconciler.model.identity import OwnerId, SecretId

VERSION = 1
_FULL, _METADATA_ONLY = "full", "metadata-only"


class NewerRecord(Exception):
    """The record was written in a format that this release does not know."""


@dataclass(frozen=True, slots=True)
class Record:
    owner: str
    cluster: str
    id: SecretId
    metadata_only: bool
    layers: tuple[str, ...]
    keys: tuple[str, ...]
    labels: tuple[str, ...]
    annotations: tuple[str, ...]
    owners: tuple[OwnerId, ...]
    immutable: bool = False  # Git declared it.
    # The definition's own prune rules, which are needed after the definition is gone.
    prune_unknown_keys: bool | None = None
    keep_keys: tuple[str, ...] = ()
    objects: tuple[str, ...] = ()  # The chain of Flux or Argo CD objects that led to it.
    # It was approved while the other records here named this other cluster.
    former_cluster: str | None = None
    rolled_back_to: str | None = None  # The commit of the pin or revert that set its data.

    def dump(self) -> str:
        fields: dict[str, object] = {
            "version": VERSION,
            "owner": self.owner,
            "cluster": self.cluster,
            "namespace": self.id.namespace,
            "name": self.id.name,
            "mode": _METADATA_ONLY if self.metadata_only else _FULL,
            "layers": self.layers,
            "keys": self.keys,
            "labels": self.labels,
            "annotations": self.annotations,
            "owners": [owner._asdict() for owner in self.owners],
        }
        if self.immutable:
            fields["immutable"] = True
        if self.prune_unknown_keys is not None:
            fields["pruneKeys"] = "unknown" if self.prune_unknown_keys else "owned"
        if self.keep_keys:
            fields["keepKeys"] = self.keep_keys
        if self.objects:
            fields["objects"] = self.objects
        if self.former_cluster:
            fields["formerCluster"] = self.former_cluster
        if self.rolled_back_to:
            fields["rolledBackTo"] = self.rolled_back_to
        return json.dumps(fields, separators=(",", ":"))

    @classmethod
    def parse(cls, text: str) -> "Record | None":
        """Parses a record. Returns None if it is damaged, which leaves the Secret unmanaged."""
        try:
            fields = json.loads(text)
            if fields["version"] > VERSION:
                raise NewerRecord
            owner, cluster, namespace, name = map(
                sys.intern,
                (fields["owner"], fields["cluster"], fields["namespace"], fields["name"]),
            )
            return cls(
                owner=owner,
                cluster=cluster,
                id=SecretId(namespace, name),
                metadata_only={_FULL: False, _METADATA_ONLY: True}[fields["mode"]],
                layers=_names(fields["layers"]),
                keys=_names(fields["keys"]),
                labels=_names(fields["labels"]),
                annotations=_names(fields["annotations"]),
                owners=tuple(
                    OwnerId(*_names([entry["group"], entry["kind"], entry["name"]]))
                    for entry in fields["owners"]
                ),
                immutable=fields.get("immutable") is True,
                prune_unknown_keys={"unknown": True, "owned": False}.get(fields.get("pruneKeys")),
                keep_keys=_names(fields.get("keepKeys", [])),
                objects=_names(fields.get("objects", [])),
                former_cluster=_names([fields.get("formerCluster", "")])[0] or None,
                rolled_back_to=_names([fields.get("rolledBackTo", "")])[0] or None,
            )
        except (ValueError, TypeError, KeyError, RecursionError):
            return None


def _names(given: object) -> tuple[str, ...]:
    if not isinstance(given, list):
        raise TypeError
    return _shared(*given)


@lru_cache(maxsize=4096)  # Thousands of records have the same keys and layers.
def _shared(*names: str) -> tuple[str, ...]:
    return tuple(map(sys.intern, names))  # Interning refuses what is not text.
