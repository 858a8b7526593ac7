"""Each cluster's report, posted on its Lease, so that any replica can show the whole fleet.

So replicas need no connection to each other. Like every report, it holds no values.
"""

import base64
import json
import zlib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace

from reconciler.cluster.errors import ClusterError
from reconciler.cluster.leases import Lease, Leases
from reconciler.daemon.loop import Loop
from reconciler.model import limits
from reconciler.model.change import NEEDS_ATTENTION
from reconciler.model.errors import Problem, ReconcilerError
from reconciler.model.report import ClusterReport, ClusterState
from reconciler.report.document import change_to_document, cluster_to_document
from reconciler.report.reader import cluster_from_document

_GATHER_SECONDS = 0.5
_ROOM = limits.ANNOTATION_BYTES - 4096
_LARGEST_UNPACKED = 64 * limits.MIB
_LONGEST_REASON = 2000
_UNSERVED = "waiting for a replica to take it over"


class SharedStatus:
    def __init__(
        self, leases: Leases, holds: Callable[[Lease], bool], on_change: Callable[[], None]
    ) -> None:
        self._leases, self._holds, self._on_change = leases, holds, on_change
        self._unposted: dict[str, ClusterReport] = {}
        self._posted: dict[str, str] = {}
        self._served: Collection[str] = ()
        self._unpacked: dict[str, tuple[str, ClusterReport | None]] = {}
        self.loop = Loop("shared status", self._post_all)

    def post(self, report: ClusterReport) -> None:
        self._unposted[report.name] = report
        self.loop.wake()

    def update(self, claims: Mapping[str, Lease], served: Collection[str]) -> None:
        before = self._posted, self._served
        self._posted, self._served = {name: it.status for name, it in claims.items()}, served
        if before != (self._posted, served):
            self._unpacked = {
                name: it for name, it in self._unpacked.copy().items() if name in claims
            }
            self._on_change()

    def read(self, cluster: str) -> ClusterReport | None:
        packed, known = self._posted.get(cluster, ""), self._unpacked.get(cluster)
        if not known or known[0] != packed:
            known = self._unpacked[cluster] = (packed, unpack(packed))
        if known[1] and cluster not in self._served:  # Its last report is stale.
            return replace(known[1], state=ClusterState.PENDING, reason=_UNSERVED)
        return known[1]

    def _post_all(self) -> float | None:
        if not self._unposted or self.loop.stopping.wait(_GATHER_SECONDS):
            return None
        leases = {it.cluster: it for it in self._leases.all()}
        for name in list(self._unposted):
            report, lease = self._unposted.pop(name), leases.get(name)
            if lease and self._holds(lease) and (packed := pack(report)) != lease.status:
                try:
                    self._leases.set_status(lease, packed)
                except ClusterError:
                    self._unposted.setdefault(name, report)
                    return 1
        return None


def pack(report: ClusterReport) -> str:
    """Encodes a report for an annotation. If it is too large, healthy Secrets are cut first."""
    shown = report
    while True:
        document = cluster_to_document(shown)
        document["written"] = [change_to_document(it) for it in shown.written]
        packed = base64.b64encode(zlib.compress(json.dumps(document).encode()))
        if len(packed) <= _ROOM:
            return packed.decode()
        if shown.written:
            shown = replace(shown, written=())
            continue
        kept = sorted(shown.secrets, key=lambda it: it.action not in NEEDS_ATTENTION)[
            : len(shown.secrets) // 2
        ]
        note = f"only {len(kept)} Secrets of {report.name} are shown; its own replica shows all"
        shown = replace(
            report,
            secrets=tuple(sorted(kept, key=lambda it: it.id)),
            reason=report.reason and report.reason[:_LONGEST_REASON],
            problems=shown.problems[: len(shown.problems) // 2 if len(kept) < 20 else 20],
            new_namespaces=(),
            warnings=(Problem(None, note),),
        )


def unpack(packed: str) -> ClusterReport | None:
    with suppress(ValueError, zlib.error, RecursionError, ReconcilerError):
        content = zlib.decompressobj().decompress(base64.b64decode(packed), _LARGEST_UNPACKED)
        return cluster_from_document(json.loads(content))
    return None
