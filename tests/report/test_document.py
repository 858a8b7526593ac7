import json
from dataclasses import replace
from datetime import timedelta, timezone

import pytest

from reconciler.model.errors import ReconcilerError
from reconciler.report.document import cluster_to_document, to_document, to_json
from reconciler.report.reader import cluster_from_document, from_document
from tests.report.samples import (
    AWKWARD,
    COMMIT,
    NOON,
    OLDER,
    change,
    cluster,
    report,
    saying,
    varied,
)


def test_a_quiet_report_has_the_documented_fields_and_no_others():
    assert to_document(report(cluster("eu-1", change("app/db")))) == {
        "version": 1,
        "revision": COMMIT,
        "applied": False,
        "problems": [],
        "warnings": [],
        "clusters": [
            {
                "name": "eu-1",
                "state": "ok",
                "revision": COMMIT,
                "last_success": None,
                "secrets": [
                    {
                        "namespace": "app",
                        "name": "db",
                        "action": "unchanged",
                        "adopted": False,
                        "hold": None,
                        "reason": None,
                        "keys": {"added": [], "changed": [], "removed": [], "foreign": []},
                    }
                ],
            }
        ],
    }


@pytest.mark.parametrize("original", [varied(), varied(applied=True, base=OLDER), saying(AWKWARD)])
def test_a_report_survives_json(original):
    text = to_json(original)
    assert text.isascii()
    assert text.isprintable()
    assert from_document(json.loads(text)) == original
    assert cluster_from_document(cluster_to_document(original.clusters[0])) == original.clusters[0]


def test_times_are_utc_in_whole_seconds():
    local = NOON.astimezone(timezone(timedelta(hours=2))).replace(microsecond=5)
    certificates = [change("a/b", expires=seconds) for seconds in (0, 253_402_300_799)]
    document = cluster_to_document(replace(cluster("eu-1", *certificates), last_success=local))
    assert document["last_success"] == "2026-03-01T12:00:00Z"
    ends = [secret["expires"] for secret in document["secrets"]]
    assert ends == ["1970-01-01T00:00:00Z", "9999-12-31T23:59:59Z"]


def test_unknown_fields_are_ignored():
    document = json.loads(to_json(varied()), object_hook=lambda fields: fields | {"later": [1]})
    assert from_document(document) == varied()


def places(node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(value, dict | list):
            yield from places(value)


def test_a_wrong_type_anywhere_is_refused():
    document = to_document(varied(base=OLDER))
    for node, key in places(document):
        original, node[key] = node[key], 1.5
        with pytest.raises(ReconcilerError, match="malformed"):
            from_document(document)
        node[key] = original


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        ('"version":1', '"version":2', "version"),
        ('"clusters"', '"other"', "clusters"),
        ('"action":"delete"', '"action":"canary"', "clusters.secrets.action"),
        ("12:00:00Z", "12:00:00", "clusters.last_success"),
    ],
)
def test_a_refusal_names_the_field_but_not_its_content(old, new, place):
    with pytest.raises(ReconcilerError, match=f"malformed at {place};") as refusal:
        from_document(json.loads(to_json(varied()).replace(old, new)))
    assert "canary" not in str(refusal.value)


@pytest.mark.parametrize("document", [None, [], "ok"])
def test_only_an_object_is_a_report(document):
    with pytest.raises(ReconcilerError, match="top level"):
        from_document(document)
