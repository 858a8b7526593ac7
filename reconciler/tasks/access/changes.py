"""Changes of who can read a file: between two commits, and against its data key's past."""

from collections.abc import Iterator
from functools import cache

from reconciler.model.errors import Problem
from reconciler.model.report import AccessChange
from reconciler.model.snapshot import Snapshot
from reconciler.report.wording import some
from reconciler.sops.wording import argument
from reconciler.source.log import Log
from reconciler.tasks.access.history import ValueHistory
from reconciler.tasks.access.versions import Version, version_of_file
from reconciler.tasks.check.recipients import as_encrypted
from reconciler.tasks.recipient_names import Names, Recipient


def access_changes(old: Snapshot, new: Snapshot) -> tuple[AccessChange, ...]:
    """A file that is renamed or split off is compared with the one that had its values."""
    differing = {path for path, _ in old.entries.items() ^ new.entries.items()}
    before, after = _versions(old, differing), _versions(new, differing)
    by_mark = {mark: it for it in before.values() for leaf in it.leaves for mark in leaf.marks}
    names, changes = Names(), []

    @cache
    def known() -> frozenset[Recipient]:
        return frozenset().union(
            *(it.recipients for it in _versions(old, set(old.entries)).values())
        )

    for snapshot in (old, new) if after else ():
        names.learn_from(snapshot)
    for path, version in sorted(after.items()):
        origins = (
            by_mark.get(mark) for leaf in version.leaves if leaf.ciphertext for mark in leaf.marks
        )
        if earlier := before.get(path) or next(filter(None, origins), None):
            added = version.recipients - earlier.recipients
            removed = earlier.recipients - version.recipients
        else:  # A new file matters only if it brings in someone new.
            added, removed = version.recipients - (known() or version.recipients), frozenset()
        if added or removed:
            changes.append(AccessChange(path, tuple(names.of(added)), tuple(names.of(removed))))
    return tuple(changes)


def outlived_recipients(log: Log, snapshot: Snapshot, paths: list[str]) -> Iterator[Problem]:
    history = ValueHistory(log, snapshot, (), only=paths)
    for path in paths:
        if former := history.former_holders(path):
            yield Problem(
                path,
                f"{some(history.names.of(former), 5)} is no longer a recipient, but "
                "has had its data key from git's history and can read its future values; run "
                f"`reconcile rekey {argument(path)}`",
            )


def _versions(snapshot: Snapshot, paths: set[str]) -> dict[str, Version]:
    present = sorted(paths & snapshot.entries.keys())
    contents = zip(present, snapshot.read(present), strict=True)
    files = (as_encrypted(path, raw) for path, raw in contents if isinstance(raw, bytes))
    return {file.path: version_of_file(file, ()) for file in files if file}
