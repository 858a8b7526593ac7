"""Reads and conditional writes of single Secrets."""

import json
from contextlib import suppress

from reconciler.cluster import managed_fields
from reconciler.cluster.api import APPLY, MERGE, Api, Object, write_query
from reconciler.cluster.errors import ClusterError, Refused
from reconciler.cluster.live import contents_of, parse_live
from reconciler.model.identity import OwnerReference, SecretId
from reconciler.model.marks import LAST_APPLIED, RECORD
from reconciler.model.observed import Live, Part
from reconciler.model.write import Write

# No object has this version, and the server ignores it when it creates one.
_CREATE_ONLY = {"resourceVersion": "1"}
_WITHHELD = "its text is withheld, because it may quote a replaced value"
_SERVER_SET = ("uid", "resourceVersion", "creationTimestamp")


class Outdated(ClusterError):
    """The Secret has changed since the plan was made."""


def collection_path(namespace: str | None) -> str:
    return f"/api/v1/namespaces/{namespace}/secrets" if namespace else "/api/v1/secrets"


def fetch(api: Api, secret: SecretId) -> Object | None:
    return api.get(_path(secret))


def look_up(api: Api, secret: SecretId) -> Live | None:
    found = fetch(api, secret)
    return parse_live(found) if found else None


def fetch_as_planned(api: Api, live: Live) -> Object:
    found = fetch(api, live.id)
    if not found or _condition_of(found) != _condition(live):
        raise Outdated
    return found


def create(
    api: Api, secret: SecretId, write: Write, *, dry_run: bool, vital: bool = False
) -> Live | None:
    """Creates a Secret. Like every write here, returns the result, or None after a dry run."""
    body = _declaration(secret, write, _CREATE_ONLY)
    return _patch(api, secret, body, APPLY, dry_run=dry_run, vital=vital)


def update(api: Api, live: Live, write: Write, *, dry_run: bool) -> Live | None:
    if write.record is None:
        return _release(api, live, write, dry_run=dry_run)
    body = _declaration(live.id, write, _condition(live))
    declared = managed_fields.parts_in(body)
    if write.doomed or not live.applied <= declared:
        current = fetch_as_planned(api, live)
        same_result = _as_merge_patch(body, current, write.doomed)
        if dry_run:  # Ownership cannot be prepared in a dry run.
            return _patch(api, live.id, same_result, MERGE, dry_run=True)
        if entries := managed_fields.prepared(current, declared, write.doomed):
            patch = {"metadata": {**_condition(live), "managedFields": entries}}
            try:
                prepared = api.request(
                    "PATCH", _path(live.id), write_query(dry_run=False), patch, content_type=MERGE
                )
            except Refused as error:
                if not error.by_admission:
                    raise
                # A policy may refuse the Secret as it is, and admit it as it will be.
                return _patch(api, live.id, same_result, MERGE, dry_run=False)
            body["metadata"] |= _condition_of(prepared)
    return _patch(api, live.id, body, APPLY, dry_run=dry_run)


def remove_annotation(api: Api, live: Live, name: str) -> Live | None:
    patch = {"metadata": {**_condition(live), "annotations": {name: None}}}
    return _patch(api, live.id, patch, MERGE, dry_run=False)


def delete(api: Api, live: Live, *, dry_run: bool, vital: bool = False) -> None:
    options: Object = {
        "kind": "DeleteOptions",
        "apiVersion": "v1",
        "preconditions": _condition(live),
    }
    if dry_run:
        options["dryRun"] = ["All"]
    warnings: list[str] = []
    try:
        query = {"dryRun": "All"} if dry_run else None
        api.request("DELETE", _path(live.id), query, options, vital=vital, warnings=warnings)
    except Refused as error:
        if not (error.is_missing and error.resent and not dry_run):
            raise
    if warnings and dry_run:  # Every deletion has a dry run, after which its values can be read.
        _note_dry_run_warnings(api, live.id, warnings, [])


def prove_replacement(api: Api, secret: SecretId, write: Write) -> None:
    """Raises unless the server would accept the Secret once the current one is deleted."""
    body = _declaration(secret, write, {})
    try:
        api.request("POST", collection_path(secret.namespace), write_query(dry_run=True), body)
    except Refused as error:
        if not (error.is_conflict and error.reason == "AlreadyExists"):
            raise
    try:  # The real create is an apply, which needs one more verb.
        create(api, secret, write, dry_run=True)
    except Refused as error:
        if error.by_rbac or error.is_transient:
            raise


def put_back(api: Api, old: Object) -> Live:
    metadata = {key: it for key, it in old["metadata"].items() if key not in _SERVER_SET}
    path = collection_path(metadata["namespace"])
    return parse_live(
        api.request(
            "POST", path, write_query(dry_run=False), {**old, "metadata": metadata}, vital=True
        )
    )


def may_patch(api: Api, namespace: str) -> bool:
    attributes = {"verb": "patch", "resource": "secrets", "namespace": namespace}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    review = api.request("POST", path, body={"spec": {"resourceAttributes": attributes}})
    return bool(review.get("status", {}).get("allowed"))


def values_in(secret: Object) -> list[bytes]:
    """Returns the values to redact in any message about this Secret."""
    last_applied = (secret["metadata"].get("annotations") or {}).get(LAST_APPLIED)
    return [*contents_of(secret).values(), *_quoted_values(last_applied)]


def _quoted_values(last_applied: str | None) -> list[bytes]:
    try:
        manifest = json.loads(last_applied or "{}")
        texts = [str(it).encode() for it in (manifest.get("stringData") or {}).values()]
        return [*contents_of(manifest).values(), *texts]
    except (ValueError, AttributeError, TypeError):
        return [(last_applied or "").encode(errors="replace")]


def _release(api: Api, live: Live, write: Write, *, dry_run: bool) -> Live | None:
    current = fetch_as_planned(api, live)
    doomed = write.doomed | {Part("annotations", RECORD)}
    patch = _as_merge_patch({"metadata": _condition(live)}, current, doomed)
    if entries := managed_fields.prepared(current, frozenset(), frozenset()):
        patch["metadata"]["managedFields"] = entries
    return _patch(api, live.id, patch, MERGE, dry_run=dry_run)


def _patch(
    api: Api,
    secret: SecretId,
    body: Object,
    content_type: str,
    *,
    dry_run: bool,
    vital: bool = False,
) -> Live | None:
    query = write_query(dry_run) | ({"force": "true"} if content_type == APPLY else {})
    warnings: list[str] = []
    result = api.request(
        "PATCH",
        _path(secret),
        query,
        body,
        content_type=content_type,
        vital=vital,
        warnings=warnings,
    )
    if warnings:
        values = [*values_in(result), *contents_of(body).values()]
        if dry_run:
            _note_dry_run_warnings(api, secret, warnings, values)
        else:
            if "uid" in body["metadata"]:
                warnings = _ask_for_warnings_again(api, secret, result, warnings)
            api.warnings.add(str(secret), warnings, values)
    return None if dry_run else parse_live(result)


def _note_dry_run_warnings(
    api: Api, secret: SecretId, warnings: list[str], new_values: list[bytes]
) -> None:
    try:
        current = fetch(api, secret)
    except ClusterError:
        current, warnings = None, [_WITHHELD]
    api.warnings.add(str(secret), warnings, [*new_values, *(values_in(current) if current else ())])


def _ask_for_warnings_again(
    api: Api, secret: SecretId, written: Object, warnings: list[str]
) -> list[str]:
    """An update's warning may quote a value that is gone, which we could not scrub.

    The warnings about an empty dry run on the written Secret can quote only what it holds now.
    """
    again: list[str] = []
    with suppress(ClusterError):
        patch, query = {"metadata": _condition_of(written)}, write_query(dry_run=True)
        api.request("PATCH", _path(secret), query, patch, content_type=MERGE, warnings=again)
    return again + [_WITHHELD] * (len(again) < len(warnings))


def _declaration(secret: SecretId, write: Write, condition: Object) -> Object:
    annotations = {**write.annotations, RECORD: write.record.dump() if write.record else ""}
    metadata = {**secret._asdict(), **condition, "labels": write.labels, "annotations": annotations}
    if write.owners:
        metadata["ownerReferences"] = [_reference(owner) for owner in write.owners]
    body: Object = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
    if write.type:
        body["type"] = write.type
    if write.immutable is not None:
        body["immutable"] = write.immutable
    if write.data:
        body["data"] = {key: value.reveal_base64() for key, value in write.data.items()}
    return body


def _as_merge_patch(body: Object, current: Object, doomed: frozenset[Part]) -> Object:
    metadata = dict(body["metadata"])
    patch = {**body, "metadata": metadata}
    for section, name in doomed:
        if section != "ownerReferences":
            parent = patch if section == "data" else metadata
            parent[section] = {**parent.get(section, {}), name: None}
    # A merge patch replaces a list whole.
    owners = [*current["metadata"].get("ownerReferences", ()), *metadata.get("ownerReferences", ())]
    kept = {it["uid"]: it for it in owners if Part("ownerReferences", it["uid"]) not in doomed}
    metadata["ownerReferences"] = list(kept.values()) or None
    return patch


def _reference(owner: OwnerReference) -> Object:
    flags = {"controller": owner.controller, "blockOwnerDeletion": owner.block_owner_deletion}
    identity = {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name}
    return {**identity, "uid": owner.uid, **{flag: True for flag, is_on in flags.items() if is_on}}


def _path(secret: SecretId) -> str:
    return f"{collection_path(secret.namespace)}/{secret.name}"


def _condition(live: Live) -> Object:
    return {"uid": live.uid, "resourceVersion": live.resource_version}


def _condition_of(secret: Object) -> Object:
    return {field: secret["metadata"][field] for field in ("uid", "resourceVersion")}
