"""Turns a live Secret into a definition, without the metadata that tools added to it."""

import base64
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from reconciler.cluster.api import Object
from reconciler.cluster.live import contents_of, parse_live
from reconciler.model import marks
from reconciler.model.observed import Part
from reconciler.model.wanted import SERVICE_ACCOUNT_TOKEN
from reconciler.plan.difference import TOKEN_CONTROLLER_KEYS
from reconciler.plan.ownership import rivals

_ACCOUNT_NAME = "kubernetes.io/service-account.name"
_KEPT = ("kustomize.toolkit.fluxcd.io/prune",)  # It means `protect`.
# Bookkeeping, by prefix. Some of it holds the values again, or a digest of them.
_BOOKKEEPING = (
    marks.PREFIX,
    marks.LAST_APPLIED,
    marks.DELETE_FOR_MOVE,
    "kubernetes.io/service-account.uid",
    "kubernetes.io/legacy-token-",
    "applyset.kubernetes.io/",
    "kustomize.config.k8s.io/",
    "kustomize.toolkit.fluxcd.io/",
    "config.k8s.io/owning-inventory",
    "kapp.k14s.io/",
    "objectset.rio.cattle.io/",
    "reconcile.external-secrets.io/",
    "banzaicloud.com/last-applied",
    "velero.io/",
)
_SHORTEST_CHECKED_VALUE = 8


class Export(NamedTuple):
    header: dict[str, Any]
    contents: Mapping[str, bytes]
    remarks: list[str]

    def manifest(self, *, readable: bool) -> dict[str, Any]:
        """`readable` puts plain text under stringData, where it is easier to edit."""
        text = {key: it.decode() for key, it in self.contents.items() if readable and _is_plain(it)}
        data = {
            key: base64.b64encode(it).decode()
            for key, it in self.contents.items()
            if key not in text
        }
        return self.header | _unless_empty({"data": data, "stringData": text})


def export(found: Object, owner: str, annotations: Mapping[str, str]) -> Export:
    """`annotations` are added to the Secret's own."""
    live, contents = parse_live(found), contents_of(found)
    if live.type == SERVICE_ACCOUNT_TOKEN:
        contents = {key: it for key, it in contents.items() if key not in TOKEN_CONTROLLER_KEYS}
    others = rivals(live, None, owner)
    remarks = []
    if others.names:
        managers = " and ".join(others.names)
        remarks.append(f"it is managed by {managers}, so a pass will hold it as other-owner")
    own = _without_marks("annotations", live.annotations, others.marks)
    for key in [key for key, text in own.items() if _repeats(text, contents.values())]:
        if key != _ACCOUNT_NAME:
            del own[key]
            remarks.append(f"the annotation {key} repeats one of its values, and is left out")
    metadata = {
        "name": live.id.name,
        "namespace": live.id.namespace,
        "labels": _without_marks("labels", live.labels, others.marks),
        "annotations": {**own, **annotations},
    }
    header = {"apiVersion": "v1", "kind": "Secret", "metadata": _unless_empty(metadata)}
    rest = _unless_empty({"type": live.type, "immutable": live.immutable})
    return Export(header | rest, contents, remarks)


def _without_marks(
    section: str, entries: Mapping[str, str], foreign: Collection[Part]
) -> dict[str, str]:
    return {
        key: text
        for key, text in entries.items()
        if key in _KEPT or not (key.startswith(_BOOKKEEPING) or Part(section, key) in foreign)
    }


def _repeats(text: str, values: Collection[bytes]) -> bool:
    raw = text.encode(errors="replace")
    return any(
        value.strip() in raw or base64.b64encode(value) in raw
        for value in values
        if len(value.strip()) >= _SHORTEST_CHECKED_VALUE
    )


def _is_plain(content: bytes) -> bool:
    """Whether it is text that YAML and editors keep unchanged."""
    try:
        text = content.decode()
    except UnicodeError:
        return False
    lines = text.split("\n")
    tidy = all(line.isprintable() and not line.endswith(" ") for line in lines)
    return tidy and not text.startswith((" ", "\n")) and not text.endswith("\n\n")


def _unless_empty(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
