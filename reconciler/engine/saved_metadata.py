"""Keeps other people's labels, annotations and owners while a Secret is being recreated.

They go into a second Secret, which holds none of the first one's data. If the process is killed
between the delete and the create, the next pass takes them from there.
"""

import base64
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from reconciler.cluster import secrets
from reconciler.cluster.api import Api, write_query
from reconciler.cluster.errors import ClusterError, Refused
from reconciler.cluster.live import contents_of, parse_live
from reconciler.engine.cluster_state import ClusterCache
from reconciler.model.change import Action, Change
from reconciler.model.identity import OwnerReference, SecretId
from reconciler.model.marks import OWNER_LABEL, PREFIX
from reconciler.model.observed import Live
from reconciler.model.write import Write
from reconciler.plan.planner import Planner
from reconciler.plan.step import Step

_TYPE = PREFIX + "saved-metadata"
_SAVED_FOR = PREFIX + "saved-for"
_KEY = "metadata.json"  # Under `data`, since someone's annotation may quote a value.


def place_of(secret: SecretId) -> SecretId:
    return SecretId(secret.namespace, f"{secret.name[:230].rstrip('.-')}.saved-metadata")


def saved_for(live: Live) -> SecretId | None:
    """Returns the Secret whose metadata `live` holds, or None if it is an ordinary Secret."""
    secret = SecretId(live.id.namespace, live.annotations.get(_SAVED_FOR, ""))
    is_ours = live.type == _TYPE and not live.record and place_of(secret) == live.id
    return secret if is_ours else None


def save(api: Api, secret: SecretId, write: Write) -> Live | None:
    """Returns None if there is nothing to save, or if the cluster does not accept it."""
    record = write.record
    assert record
    theirs = {
        section: {
            key: text
            for key, text in getattr(write, section).items()
            if key not in getattr(record, section) and not key.startswith(PREFIX)
        }
        for section in ("labels", "annotations")
    }
    owners = [it for it in write.owners if it.id not in record.owners]
    if not (owners or any(theirs.values())):
        return None
    content = json.dumps({**theirs, "owners": owners}).encode()
    marks = {"labels": {OWNER_LABEL: record.owner}, "annotations": {_SAVED_FOR: secret.name}}
    body = {
        "metadata": {**place_of(secret)._asdict(), **marks},
        "type": _TYPE,
        "data": {_KEY: base64.b64encode(content).decode()},
    }
    with suppress(Refused):
        path = secrets.collection_path(secret.namespace)
        return parse_live(api.request("POST", path, write_query(dry_run=False), body))
    return None


def leftovers(
    planner: Planner, unsettled: Iterable[SecretId], steps: Mapping[SecretId, Step]
) -> Iterator[Step]:
    """Yields the deletion of each that a killed recreate left, once its Secret needs it no more."""
    for key in unsettled:
        live = planner.observed.secrets.get(key)
        if live and key not in steps and (secret := saved_for(live)):
            is_dropped = secret not in planner.desired.secrets and not planner.desired.broken
            step = steps.get(secret)
            if is_dropped or (step and step.live):
                yield Step(Change(key, Action.DELETE), None, live)


def discard(cache: ClusterCache, step: Step) -> Step | None:
    assert step.live
    try:
        secrets.delete(cache.api, step.live, dry_run=False)
    except ClusterError as error:
        return step.ending(Action.FAILED, str(error), "The next pass tries again.")
    cache.inventory.note(step.live, None)
    return None


def restore(api: Api, secret: SecretId, write: Write) -> Write:
    """Returns `write` with what was saved for the Secret. What git declares wins."""
    found = secrets.fetch(api, place_of(secret))
    if not found or saved_for(parse_live(found)) != secret:
        return write
    with suppress(ValueError, TypeError, KeyError):
        saved = json.loads(contents_of(found)[_KEY])
        owners = [*(OwnerReference(*it) for it in saved["owners"]), *write.owners]
        return replace(
            write,
            labels={**saved["labels"], **write.labels},
            annotations={**saved["annotations"], **write.annotations},
            owners=tuple({it.id: it for it in owners}.values()),
        )
    return write
