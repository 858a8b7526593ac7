"""Kubernetes Events about a Secret."""

import time

from reconciler.cluster.api import Api
from reconciler.model.identity import SecretId
from reconciler.model.marks import FIELD_MANAGER

LONGEST_MESSAGE = 1024


def record(
    api: Api,
    secret: SecretId,
    uid: str,
    reason: str,
    message: str,
    *,
    warning: bool,
    vital: bool = False,
) -> None:
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    event = {
        # A name of our own, so that a request that is sent again makes no second Event.
        "metadata": {"name": f"{secret.name[:200].rstrip('.-')}.{time.time_ns():x}"},
        "involvedObject": {"apiVersion": "v1", "kind": "Secret", "uid": uid, **secret._asdict()},
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:LONGEST_MESSAGE],
        "source": {"component": FIELD_MANAGER},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    api.request("POST", f"/api/v1/namespaces/{secret.namespace}/events", body=event, vital=vital)
