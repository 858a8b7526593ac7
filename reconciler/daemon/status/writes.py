"""Remembers what each commit changed on a cluster, after later passes have found nothing to do."""

from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import takewhile

from reconciler.model.change import NEEDS_ATTENTION, Change
from reconciler.model.identity import SecretId
from reconciler.model.report import ClusterReport

_COMMITS = 20


class WriteLog:
    """One cluster's writes, by commit. A commit that the cluster returns to starts afresh."""

    def __init__(self) -> None:
        self._commits: deque[tuple[str | None, dict[SecretId, Change]]] = deque(maxlen=_COMMITS)

    def note(self, revision: str | None, changes: Iterable[Change] = ()) -> None:
        """Repairs of drift do not count as a commit's writes."""
        if not self._commits or self._commits[-1][0] != revision:
            self._commits.append((revision, {}))
        written = self._commits[-1][1]
        for change in changes:
            if not change.reverted:
                written.setdefault(change.id, change)

    def saw_arrival(self, revisions: Collection[str]) -> bool:
        """Whether the log reaches back to before the cluster was at one of `revisions`."""
        return any(revision not in revisions for revision, _ in self._commits)

    def first_of(self, revisions: Collection[str]) -> tuple[Change, ...]:
        """Returns the writes that brought the cluster to one of `revisions`."""
        since = list(takewhile(lambda it: it[0] in revisions, reversed(self._commits)))
        return tuple(since[-1][1].values()) if since else ()


def with_writes(report: ClusterReport, written: Iterable[Change]) -> ClusterReport:
    """Adds earlier writes to a report. What needs attention now is still shown."""
    secrets = {it.id: it for it in written}
    for change in report.secrets:
        if change.id not in secrets or change.action in NEEDS_ATTENTION:
            secrets[change.id] = change
    return replace(report, secrets=tuple(secrets[it] for it in sorted(secrets)))
