"""Lists what uses a Secret, and tells whether each user has been rolled since the value changed.

No digest of a value is stored, so the evidence is the times of writes and starts, and our restarts.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from reconciler.cluster.api import Object
from reconciler.cluster.managed_fields import parts_of
from reconciler.cluster.references import restart_annotation
from reconciler.model.identity import SecretId
from reconciler.model.marks import RESTART_TOKEN
from reconciler.model.usage import Consumer, Usage


@dataclass(frozen=True, slots=True)
class User:
    kind: str
    name: str
    via: list[str]
    keys: list[str]  # Those that it names.
    optional: bool
    rolled: bool | None  # None: that cannot be told.
    reason: str


def users_of(secret: SecretId, found: Object | None, usage: Usage) -> list[User]:
    """`found` is the live Secret, if it exists."""
    users = []
    for title, consumers in usage.users_of(secret).items():
        kind, _, name = title.partition("/")
        uses = [use for consumer in consumers for use in consumer.uses_of(secret.name)]
        rolled: bool | None = None
        if kind in ("Ingress", "ServiceAccount"):
            reason = "it has no Pods of its own to judge by"
        elif usage.error_in(secret.namespace):
            reason = "not all of the namespace could be read"
        elif found is None:
            reason = "the Secret does not exist"
        else:
            rolled, reason = _has_rolled(found["metadata"], consumers)
        via, keys = {use.via for use in uses}, {key for use in uses for key in use.keys}
        optional = all(use.optional for use in uses)
        users.append(User(kind, name, sorted(via), sorted(keys), optional, rolled, reason))
    return users


def _has_rolled(metadata: Object, consumers: Sequence[Consumer]) -> tuple[bool | None, str]:
    running = [it for it in consumers if it.started is not None]
    if not running:
        return True, "none of its Pods is running, and the next gets the current value"
    written = _last_write(metadata)
    annotation = restart_annotation(metadata["name"])
    pending = (metadata.get("annotations") or {}).get(RESTART_TOKEN)
    on_template = next((it.restart_marks.get(annotation) for it in consumers if it.manifest), None)
    token = pending or on_template

    def is_newer(pod: Consumer) -> bool:
        # Times are in whole seconds. Within the same one, only our restart gives the order.
        has_token = bool(token) and pod.restart_marks.get(annotation) == token
        started = pod.started or ""
        return bool(written) and (started > written or (started == written and has_token))

    older = [pod for pod in running if not is_newer(pod)]
    if not older:
        return True, f"its Pods started after the Secret was last written, at {written}"
    missed = [pod for pod in older if token and pod.restart_marks.get(annotation) != token]
    if missed:
        return False, f"{len(missed)} of its {len(running)} running Pods predate the last change"
    if not written:
        return None, "the Secret does not say when it was last written"
    return None, (
        f"{len(older)} of its {len(running)} running Pods started before the Secret was last "
        f"written, at {written}, which may or may not have changed a value"
    )


def _last_write(metadata: Object) -> str:
    """No value is newer than this. It also moves when a writer of data changes only metadata."""
    times = (
        entry.get("time", "")
        for entry in metadata.get("managedFields") or ()
        if any(part.section == "data" for part in parts_of(entry))
    )
    return max(times, default="")
