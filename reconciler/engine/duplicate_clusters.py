"""Tells when two targets are one cluster, which would make them undo each other's work."""

import threading
import time
from contextlib import closing, suppress
from typing import NamedTuple

from reconciler.cluster import namespaces
from reconciler.cluster.errors import ClusterError
from reconciler.engine.fleet import Cluster, Fleet
from reconciler.model.report import ClusterState

# How long a first write waits for other clusters to show whether they are the same one.
_ROLL_CALL_SECONDS = 3.0


class Roll(NamedTuple):
    """The targets that are up, by what may show two of them to be one."""

    fleet: Fleet
    by_server: dict[str, list[Cluster]]
    by_uid: dict[str, list[Cluster]]
    unheard: list[Cluster]


class DuplicateDetector:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._awaited: dict[str, float] = {}
        self._uids: dict[str, tuple[str, str]] = {}  # With the server that it was read from.
        self._roll: Roll | None = None

    def expect(self, name: str) -> None:
        with self._changed:
            self._awaited[name] = time.monotonic() + _ROLL_CALL_SECONDS
            self._uids.pop(name, None)
            self._roll = None

    def answer(self, member: Cluster, uid: str | None) -> None:
        """None: it cannot be reached. Empty: its UID may not be read."""
        with self._changed:
            self._awaited.pop(member.name, None)
            if uid is not None and member.access:
                self._uids[member.name] = (member.access.server, uid)
                self._roll = None
            self._changed.notify_all()

    def ask(self, member: Cluster, timeout: float) -> None:
        uid = None
        with suppress(ClusterError), closing(member.connect(timeout, lambda: False)) as api:
            uid = namespaces.cluster_uid(api)
        self.answer(member, uid)

    def twin_of(self, member: Cluster, fleet: Fleet, timeout: float) -> str | None:
        with self._changed:
            while (left := max(self._awaited.values(), default=0) - time.monotonic()) > 0:
                self._changed.wait(left)
        ours, roll = self._uid(member), self._roll_of(fleet)
        at_its_address = roll.by_server.get(member.access.server, []) if member.access else []
        for other in [*at_its_address, *roll.by_uid.get(ours or "", ())]:
            if other.name == member.name or not member.target.overlaps(other.target):
                continue
            if self._uid(other) is None:
                self.ask(other, timeout)
            # One address can lead to many clusters, so UIDs decide where both are known.
            if not ours or not (theirs := self._uid(other)) or theirs == ours:
                return other.name
        return None

    def _roll_of(self, fleet: Fleet) -> Roll:
        """Kept, or each pass on each cluster would go through all the others."""
        with self._changed:
            if self._roll is None or self._roll.fleet is not fleet:
                self._roll = roll = Roll(fleet, {}, {}, [])
                for member in fleet.members.values():
                    if not (member.is_target and member.state is ClusterState.OK):
                        continue
                    if member.access:
                        roll.by_server.setdefault(member.access.server, []).append(member)
                    if uid := self._uid(member):
                        roll.by_uid.setdefault(uid, []).append(member)
                    elif uid is None:
                        roll.unheard.append(member)
            return self._roll

    def _uid(self, member: Cluster) -> str | None:
        server, uid = self._uids.get(member.name, ("", ""))
        return uid if member.access and member.access.server == server else None
