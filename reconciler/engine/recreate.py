"""Deletes a Secret and creates its replacement. If the create fails, it restores the old one."""

import threading
from contextlib import suppress

from reconciler.cluster import secrets
from reconciler.cluster.api import Api, Object
from reconciler.cluster.errors import ClusterError, Refused, Unreachable
from reconciler.engine import saved_metadata
from reconciler.engine.cluster_state import ClusterCache
from reconciler.model.observed import Live
from reconciler.model.write import Write

_begun: list[Live] = []  # The recreates under way in this process.
_changed = threading.Condition()


class RecreateFailed(ClusterError):
    def __init__(self, message: str, live: Live | None) -> None:
        super().__init__(message)
        self.live = live  # What is there now, as far as is known.


def in_progress() -> bool:
    return bool(_begun)


def await_all() -> None:
    """Returns once no Secret is between its delete and its create. Stop the writes first."""
    with _changed:
        _changed.wait_for(lambda: not _begun)


def recreate(cache: ClusterCache, live: Live, write: Write) -> Live | None:
    """Once the delete has been sent, the rest is sent even if writing has been stopped."""
    api, saved = cache.api, None
    old = secrets.fetch_as_planned(api, live)
    with _changed:
        _begun.append(live)
    try:
        if saved := saved_metadata.save(api, live.id, write):
            cache.inventory.note(None, saved)
            secrets.prove_replacement(api, live.id, write)  # It may have filled a quota.
        api.check_may_write()  # Only now, so that whoever stops us after it finds us listed.
        return _replace(api, live, old, write)
    except RecreateFailed as failure:
        saved = failure.live and saved  # With the Secret gone, the next pass needs it.
        raise
    finally:
        if saved:
            with suppress(ClusterError):  # The next pass removes it.
                secrets.delete(api, saved, dry_run=False, vital=True)
                cache.inventory.note(saved, None)
        with _changed:
            _begun.remove(live)
            _changed.notify_all()


def _replace(api: Api, live: Live, old: Object, write: Write) -> Live | None:
    _delete(api, live)
    try:
        return secrets.create(api, live.id, write, dry_run=False, vital=True)
    except Refused as error:
        values = [*secrets.values_in(old), *(value.reveal() for value in write.data.values())]
        cause = error.explain(values)
    except ClusterError as error:
        cause = str(error)
    try:
        restored = secrets.put_back(api, old)
    except ClusterError:
        current = None
        with suppress(ClusterError):
            current = secrets.look_up(api, live.id)
        if (
            current
            and (current.type, current.record) == (write.type, write.record)
            and _has_data(current, write)
        ):
            return current  # The create did go through, and only its reply was lost.
        state = "a Secret of that name exists" if current else "the old one could not be put back"
        raise RecreateFailed(
            f"its replacement was not created ({cause}), and {state}", current
        ) from None
    message = f"its replacement was not created ({cause}), so the old one was put back"
    raise RecreateFailed(message, restored)


def _delete(api: Api, live: Live) -> None:
    """Raises only if the old Secret is known to be there, or someone else has changed it."""
    for is_first in (True, False):
        try:
            return secrets.delete(api, live, dry_run=False, vital=True)
        except ClusterError as error:
            refused = isinstance(error, Refused) and not (error.is_transient or error.resent)
            if refused and is_first:
                raise
            # Without a clear answer the old one may be gone, so go on to create the new one.
            if not _is_still_there(api, live):
                break
            # An unanswered delete could take effect after we give up, so send it again now.
            if not (is_first and isinstance(error, Unreachable)):
                raise
    return None


def _is_still_there(api: Api, live: Live) -> bool:
    with suppress(ClusterError):
        return secrets.look_up(api, live.id) is not None
    return False  # The create that follows cannot overwrite it.


def _has_data(live: Live, write: Write) -> bool:
    return all(live.digests.get(key) == value.digest for key, value in write.data.items())
