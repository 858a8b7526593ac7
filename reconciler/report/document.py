"""Writes a report as a JSON document. `reader` reads it back."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from reconciler.model.change import Change, NameChanges
from reconciler.model.errors import Problem
from reconciler.model.report import AccessChange, ClusterReport, Report
from reconciler.report.waves import rollout_to_document
from reconciler.report.wording import timestamp

VERSION = 1

Document = dict[str, Any]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECOND = timedelta(seconds=1)
_CHUNK_BYTES = 1 << 18


def to_json(report: Report) -> str:
    """One line of ASCII, with no newline at its end."""
    return "".join(json_chunks(report, {}))


def json_chunks(report: Report, extra: Document) -> Iterator[str]:
    """Yields the document with the `extra` fields at its end, a few clusters at a time.

    The whole document of a large fleet would take hundreds of MiB.
    """
    chunk = _dumps(to_document(replace(report, clusters=()))).removesuffix("]}")
    for index, cluster in enumerate(report.clusters):
        if len(chunk) >= _CHUNK_BYTES:
            yield chunk
            chunk = ""
        chunk += ("," if index else "") + _dumps(cluster_to_document(cluster))
    yield chunk + ("]," + _dumps(extra).removeprefix("{") if extra else "]}")


def _dumps(document: Document) -> str:
    return json.dumps(document, separators=(",", ":"))


def to_document(report: Report) -> Document:
    return {
        "version": VERSION,
        "revision": report.revision,
        **_unless_empty(base=report.base),
        "applied": report.applied,
        "problems": problems_to_document(report.problems),
        "warnings": problems_to_document(report.warnings),
        **_unless_empty(rollout=report.rollout and rollout_to_document(report.rollout)),
        **_unless_empty(access=[_write_access(change) for change in report.access]),
        "clusters": [cluster_to_document(cluster) for cluster in report.clusters],
    }


def cluster_to_document(cluster: ClusterReport) -> Document:
    return {
        "name": cluster.name,
        "state": cluster.state.value,
        "revision": cluster.revision,
        "last_success": cluster.last_success and timestamp(cluster.last_success),
        **_unless_empty(
            reason=cluster.reason,
            problems=problems_to_document(cluster.problems),
            warnings=problems_to_document(cluster.warnings),
            new_namespaces=list(cluster.new_namespaces),
        ),
        "secrets": [change_to_document(change) for change in cluster.secrets],
    }


def _unless_empty(**fields: object) -> Document:
    return {name: value for name, value in fields.items() if value}


def problems_to_document(problems: Iterable[Problem]) -> list[Document]:
    return [{"file": problem.file, "message": problem.message} for problem in problems]


def _write_access(change: AccessChange) -> Document:
    return {"file": change.file, "added": list(change.added), "removed": list(change.removed)}


def _write_names(names: NameChanges) -> Document:
    document = {
        "added": list(names.added),
        "changed": list(names.changed),
        "removed": list(names.removed),
        "foreign": list(names.foreign),
    }
    if names.possibly_changed:
        document["possibly_changed"] = list(names.possibly_changed)
    return document


def change_to_document(change: Change) -> Document:
    return {
        "namespace": change.id.namespace,
        "name": change.id.name,
        "action": change.action.value,
        "adopted": change.adopted,
        "hold": change.hold and change.hold.value,
        "reason": change.reason,
        "keys": _write_names(change.keys),
        **_unless_empty(
            remedy=change.remedy,
            commands=list(change.commands),
            command_labels=list(change.command_labels),
            labels=_write_metadata(change.labels),
            annotations=_write_metadata(change.annotations),
            owners=_write_metadata(change.owners),
            writers=[{"key": key, "manager": manager} for key, manager in change.writers],
            restarts=list(change.restarts),
            unchecked=change.unchecked,
            reverted=change.reverted,
            expires=change.expires is not None and timestamp(_EPOCH + change.expires * _SECOND),
        ),
    }


def _write_metadata(names: NameChanges) -> Document | None:
    return _write_names(names) if names or names.foreign else None
