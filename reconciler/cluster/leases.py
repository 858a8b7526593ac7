"""The Leases of one reconciler: one for each replica, and one for each cluster."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from math import ceil
from typing import NamedTuple

from reconciler.cluster.api import MERGE, Api, Object
from reconciler.cluster.collection import Collection
from reconciler.cluster.errors import Refused
from reconciler.cluster.watch import Watcher
from reconciler.model.identity import SecretId
from reconciler.model.marks import OWNER_LABEL, PREFIX

_CLUSTER = PREFIX + "cluster"
_REPLICA = PREFIX + "replica"
_STATUS = PREFIX + "status"
_BEAT = PREFIX + "beat"
_PUSHES = PREFIX + "pushes"
_REVISION = PREFIX + "revision"
_COMMITTED = PREFIX + "committed"
_SOURCE = PREFIX + "source"


class Notice(NamedTuple):
    """What a replica tells the others with each renewal."""

    pushes: int = 0
    revision: str = ""
    can_fetch: bool = True
    committed: int = 0  # When `revision` was committed, in Unix seconds.


@dataclass(frozen=True, slots=True)
class Lease:
    name: str
    version: str
    holder: str  # Empty: it has been given up, or has been ended by another.
    cluster: str  # Whose it is: a cluster's,
    replica: str  # or else a replica's own.
    seconds: int
    acquired: str
    beat: int  # When the renewal was begun, in milliseconds of its replica's own clock.
    notice: Notice
    status: str = field(repr=False)


class Leases:
    def __init__(self, api: Api, namespace: str, owner: str, seconds: float) -> None:
        self._api, self._namespace, self._owner = api, namespace, owner
        self._seconds = ceil(seconds)
        self._path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._collection = self._new_collection()
        self._watcher: Watcher | None = None

    def all(self) -> list[Lease]:
        return list(self._collection.items().values())

    def watch_afresh(self, on_change: Callable[[], None], resync_interval: float) -> None:
        """Restarts the watch with a new cache, so that late events of the old one do no harm."""
        collection = self._new_collection()
        collection.relist()
        if collection.error:
            raise collection.error
        if self._watcher:
            self._watcher.stop()
        self._collection = collection
        self._watcher = Watcher(collection, on_change, resync_interval)

    def join(self, replica: str, beat: int, notice: Notice) -> Lease:
        name, spec = self._name("replica", replica), {**self._held_by(replica), "renewTime": _now()}
        try:
            return self._create(
                name, {_REPLICA: replica, _BEAT: str(beat), **_notice_annotations(notice)}, spec
            )
        except Refused as error:
            if not error.is_conflict:
                raise
        return self.renew(name, beat, notice)  # We made it, and the reply was lost.

    def renew(self, name: str, beat: int, notice: Notice) -> Lease:
        """Renews a Lease without changing its holder. `all` shows it only through the watch."""
        annotations = {_BEAT: str(beat), **_notice_annotations(notice)}
        return self._patch(name, {"annotations": annotations}, {"renewTime": _now()})

    def resign(self, lease: Lease, notice: Notice) -> None:
        self._patch(
            lease.name, {"annotations": _notice_annotations(notice)}, {"holderIdentity": ""}
        )

    def end(self, lease: Lease) -> None:
        """Clears the holder. Like the methods below, fails with 409 if the Lease has changed."""
        self._note(
            self._patch(lease.name, {"resourceVersion": lease.version}, {"holderIdentity": ""})
        )

    def hand(self, cluster: str, lease: Lease | None, holder: str) -> None:
        spec = self._held_by(holder)
        self._note(
            self._patch(lease.name, {"resourceVersion": lease.version}, spec)
            if lease
            else self._create(self._name("cluster", cluster), {_CLUSTER: cluster}, spec)
        )

    def set_status(self, lease: Lease, status: str) -> None:
        metadata = {"resourceVersion": lease.version, "annotations": {_STATUS: status}}
        self._note(self._patch(lease.name, metadata, {}))

    def delete(self, lease: Lease) -> None:
        options = {"preconditions": {"resourceVersion": lease.version}}
        self._api.request("DELETE", f"{self._path}/{lease.name}", body=options)
        self._collection.forget(SecretId(self._namespace, lease.name), lease.version)

    def _new_collection(self) -> Collection[Lease]:
        query = {"labelSelector": f"{OWNER_LABEL}={self._owner}"}
        return Collection(self._api, self._path, query, _parse)

    def _held_by(self, holder: str) -> Object:
        return {
            "holderIdentity": holder,
            "acquireTime": _now(),
            "leaseDurationSeconds": self._seconds,
        }

    def _name(self, kind: str, subject: str) -> str:
        text = f"{self._owner}-{kind}-{subject}"
        suffix = hashlib.sha256(f"{self._owner}/{kind}/{subject}".encode()).hexdigest()[:8]
        return f"{re.sub('[^a-z0-9]+', '-', text.lower())[:200].strip('-')}-{suffix}"

    def _create(self, name: str, annotations: Object, spec: Object) -> Lease:
        metadata = {"name": name, "labels": {OWNER_LABEL: self._owner}, "annotations": annotations}
        body = {"metadata": metadata, "spec": spec}
        return _parse(self._api.request("POST", self._path, body=body))

    def _patch(self, name: str, metadata: Object, spec: Object) -> Lease:
        body = {"metadata": metadata, "spec": spec}
        path = f"{self._path}/{name}"
        return _parse(self._api.request("PATCH", path, body=body, content_type=MERGE))

    def _note(self, lease: Lease) -> None:
        self._collection.note(SecretId(self._namespace, lease.name), lease, lease.version)


def _notice_annotations(notice: Notice) -> Object:
    return {
        _PUSHES: str(notice.pushes),
        _REVISION: notice.revision,
        _COMMITTED: str(notice.committed),
        _SOURCE: "up" if notice.can_fetch else "down",
    }


def _parse(found: Object) -> Lease:
    metadata, spec = found["metadata"], found.get("spec") or {}
    annotations = metadata.get("annotations") or {}

    def number(name: str) -> int:
        text = annotations.get(name, "")
        return int(text) if re.fullmatch("[0-9]{1,18}", text) else 0

    return Lease(
        name=metadata["name"],
        version=metadata["resourceVersion"],
        holder=spec.get("holderIdentity") or "",
        cluster=annotations.get(_CLUSTER, ""),
        replica=annotations.get(_REPLICA, ""),
        seconds=spec.get("leaseDurationSeconds") or 0,
        acquired=spec.get("acquireTime") or "",
        beat=number(_BEAT),
        notice=Notice(
            number(_PUSHES),
            annotations.get(_REVISION, ""),
            annotations.get(_SOURCE) != "down",
            number(_COMMITTED),
        ),
        status=annotations.get(_STATUS, ""),
    )


def _now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}Z"
