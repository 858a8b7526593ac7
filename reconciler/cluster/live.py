"""A Secret as the server sends it, reduced to what the planner needs."""

import base64
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import TypeVar

from reconciler.cluster.access import normal_server
from reconciler.cluster.api import Object
from reconciler.cluster.managed_fields import is_ours, parts_of
from reconciler.model.identity import OwnerReference, SecretId
from reconciler.model.marks import LAST_APPLIED, RECORD
from reconciler.model.observed import Live
from reconciler.model.record import NewerRecord, Record
from reconciler.model.value import Value, digest
from reconciler.model.wanted import OPAQUE, CopySource

T = TypeVar("T")

_SERVER = re.compile(rb"""\bserver["']?\s*:\s*["']?(https?://[^\s"',}]+)""")
_NOTHING: dict[str, str] = {}
_NO_SERVERS = frozenset[str]()


def contents_of(secret: Object) -> dict[str, bytes]:
    data = secret.get("data") or _NOTHING
    return {sys.intern(key): base64.b64decode(text or "") for key, text in data.items()}


def copy_source(secret: Object) -> CopySource:
    data = {key: Value(content) for key, content in contents_of(secret).items()}
    return CopySource(secret.get("type") or OPAQUE, data)


def parse_live(secret: Object) -> Live:
    metadata = secret["metadata"]
    contents = contents_of(secret)
    annotations = dict(metadata.get("annotations") or _NOTHING)
    record, newer = None, False
    if text := annotations.pop(RECORD, None):
        try:
            record = Record.parse(text)
        except NewerRecord:
            newer = True
    if LAST_APPLIED in annotations:
        annotations[LAST_APPLIED] = ""
    entries = metadata.get("managedFields") or ()
    others = [entry for entry in entries if not is_ours(entry)]
    others.sort(key=lambda entry: entry.get("time", ""), reverse=True)
    labels = metadata.get("labels") or _NOTHING
    return Live(
        id=SecretId(sys.intern(metadata["namespace"]), sys.intern(metadata["name"])),
        uid=metadata["uid"],
        resource_version=metadata["resourceVersion"],
        type=sys.intern(secret.get("type") or OPAQUE),
        digests=_shared(*[(key, digest(content)) for key, content in contents.items()]),
        labels=_shared(*labels.items()),
        annotations=annotations or _NOTHING,
        record=record,
        newer_record=newer,
        immutable=bool(secret.get("immutable")),
        owners=tuple(map(_owner, metadata.get("ownerReferences") or ())),
        finalizers=tuple(metadata.get("finalizers") or ()),
        terminating="deletionTimestamp" in metadata,
        applied=parts_of(next(filter(is_ours, entries), {})),
        writers=tuple((entry.get("manager", "unknown"), parts_of(entry)) for entry in others),
        servers=_servers(contents),
    )


@lru_cache(maxsize=4096)
def _shared(*entries: tuple[str, T]) -> Mapping[str, T]:
    """The copies of a Secret, in every namespace and cluster, share their digests and labels."""
    return {sys.intern(key): it for key, it in entries}


def _owner(entry: Object) -> OwnerReference:
    return OwnerReference(
        entry["apiVersion"],
        entry["kind"],
        entry["name"],
        bool(entry.get("controller")),
        bool(entry.get("blockOwnerDeletion")),
        entry["uid"],
    )


def _servers(contents: dict[str, bytes]) -> frozenset[str]:
    found = set()
    for content in contents.values():
        for url in _SERVER.findall(content) if b"clusters" in content else ():
            with suppress(ValueError):
                found.add(normal_server(url.decode()))
    return frozenset(found) if found else _NO_SERVERS
