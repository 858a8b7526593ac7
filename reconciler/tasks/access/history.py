"""Follows values and data keys through a checkout's history."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from reconciler import sops
from reconciler.definitions import detect
from reconciler.engine.context import Meter
from reconciler.model.errors import Unreadable
from reconciler.model.snapshot import Snapshot
from reconciler.sops import rules
from reconciler.source.log import Commit, FileChange, Log
from reconciler.tasks.access.versions import Leaf, Version, version_of_file
from reconciler.tasks.check.recipients import as_encrypted
from reconciler.tasks.recipient_names import Names, Recipient

_BATCH = 500
_STAGE = "Reading history"

# A version's leaves, each with the commit that last changed its value. None: not yet committed.
Dated = list[tuple[Leaf, Commit | None]]


class _Groups:
    """Sets of marks that stand for one thing, joined as evidence comes in."""

    def __init__(self) -> None:
        self._parent: dict[object, object] = {}

    def find(self, mark: object) -> object:
        while (parent := self._parent.get(mark, mark)) != mark:
            self._parent[mark] = self._parent.get(parent, parent)
            mark = self._parent[mark]
        return mark

    def join(self, marks: Sequence[object]) -> None:
        for mark in marks[1:]:
            self._parent[self.find(mark)] = self.find(marks[0])


class ValueHistory:
    def __init__(
        self,
        log: Log,
        snapshot: Snapshot,
        decryptors: Sequence[sops.Decryptor],
        *,
        in_clear: Collection[str] = (),
        only: Collection[str] | None = None,
        meter: Meter | None = None,
    ) -> None:
        """Reads all encrypted files and those `in_clear`; or `only` some, by all their names."""
        self.names = Names()
        self.unopened = 0  # Versions that no key opened.
        self._snapshot, self._decryptors, self._in_clear = snapshot, decryptors, in_clear
        self._versions: dict[str, Version] = {}  # By blob.
        self._dated: dict[tuple[str, str], Dated] = {}  # By path and blob.
        self._latest: dict[tuple[str, str], Dated] = defaultdict(list)  # By Secret and key.
        steps: list[tuple[Commit | None, list[FileChange]]] = [*log.commits]
        steps.append((None, list(_uncommitted(log.tip or {}, snapshot))))
        self._committed = set((log.tip or {}).values())
        if only is not None:
            steps = _lineage(steps, set(only))
        self._load(log, steps, meter)
        for commit, changes in steps:
            self._date(commit, changes)
        self._values, self._data_keys = _Groups(), _Groups()
        self._holders: dict[object, set[Recipient]] = defaultdict(set)
        self._knowers: dict[object, set[Recipient]] = defaultdict(set)
        self._link()
        self._published = {
            (leaf.key, leaf.digest)
            for version in self._versions.values()
            for leaf in version.leaves
            if not leaf.ciphertext
        }

    def paths(self) -> list[str]:
        """The current files that were read, without links."""
        real = (it for it in self._snapshot.entries if self._snapshot.real_file(it) == it)
        return sorted(filter(self.current, real))

    def current(self, path: str) -> Version | None:
        entry = self._snapshot.entries.get(path)
        return self._versions.get(entry.blob) if entry else None

    def is_committed(self, path: str) -> bool:
        """Whether the last commit has this file's contents, under any name."""
        entry = self._snapshot.entries.get(path)
        return bool(entry and entry.blob in self._committed)

    def dated(self, path: str) -> Dated:
        """The leaves of a file as it is now. A link has those of its target."""
        blob = self._snapshot.entries[path].blob
        if (path, blob) in self._dated:
            return self._dated[path, blob]
        return next((it for (_, other), it in self._dated.items() if other == blob), [])

    def former_holders(self, path: str) -> set[Recipient]:
        """Those who have had the file's data key, and are no longer its recipients."""
        version = self.current(path)
        if not version or not version.key_marks:
            return set()
        return self._holders[self._data_keys.find(version.key_marks[0])] - version.recipients

    def knowers(self, leaf: Leaf) -> set[Recipient]:
        """Those who can open a version with this value, or have had that version's data key."""
        return self._knowers[self._values.find(leaf.marks[0])] if leaf.marks else set()

    def was_in_clear(self, leaf: Leaf) -> bool:
        """Whether some version of a file has this value in clear, under the same key."""
        return (leaf.key, leaf.digest) in self._published

    def sharers(self, path: str) -> list[Version]:
        """The current files that have this file's data key, as after `cp`. It is one of them."""
        version = self.current(path)
        return self._sharers[self._data_keys.find(version.key_marks[0])] if version else []

    @cached_property
    def _sharers(self) -> dict[object, list[Version]]:
        found = defaultdict(list)
        for version in map(self.current, self.paths()):
            if version and version.key_marks:
                found[self._data_keys.find(version.key_marks[0])].append(version)
        return found

    def recipients(self) -> set[Recipient]:
        return {it for version in self._versions.values() for it in version.recipients}

    def _load(
        self, log: Log, steps: list[tuple[Commit | None, list[FileChange]]], meter: Meter | None
    ) -> None:
        paths = {
            blob: it.path
            for commit, changes in steps
            for it in changes
            for blob in (*it.before, commit and it.after)
            if isinstance(blob, str)
        }
        blobs = list(paths)
        if meter:
            meter.add(_STAGE, len(blobs))
        for start in range(0, len(blobs), _BATCH):
            contents = log.read(batch := blobs[start : start + _BATCH])
            for blob in batch:
                self._add(paths[blob], blob, contents[blob])
            if meter:
                meter.advance(_STAGE, len(batch))
        edited = [it for it in steps[-1][1] if it.after]
        for change, raw in zip(
            edited, self._snapshot.read([it.path for it in edited]), strict=True
        ):
            self._add(change.path, change.after or "", raw)

    def _add(self, path: str, blob: str, raw: bytes | Unreadable) -> None:
        if isinstance(raw, Unreadable) or blob in self._versions:
            return
        if posixpath.basename(path) == rules.FILE_NAME:
            self.names.learn(raw)
            return
        file = as_encrypted(path, raw)
        if not file and (path in self._in_clear or (self._in_clear and _shows_secret(path, raw))):
            with suppress(Unreadable):
                file = sops.parse(path, raw)
        if file:
            version = self._versions[blob] = version_of_file(file, self._decryptors)
            self.unopened += not version.is_opened

    def _date(self, commit: Commit | None, changes: list[FileChange]) -> None:
        """A value keeps its date if it stays in its place, or leaves one place for another."""
        before = {it.path: self._before(it) for it in changes}
        after = {it.path: self._versions.get(it.after or "") for it in changes}
        left: dict[str, Dated] = defaultdict(list)  # By key.
        for path, leaves in before.items():
            stayed = (
                {(it.secret, it.key) for it in version.leaves} if (version := after[path]) else ()
            )
            for leaf, date in leaves:
                if (leaf.secret, leaf.key) not in stayed:
                    left[leaf.key].append((leaf, date))
        for change in changes:
            if not (change.after and (version := after[change.path])):
                continue
            own: dict[tuple[str, str], Dated] = defaultdict(list)
            for leaf, date in before[change.path]:
                own[leaf.secret, leaf.key].append((leaf, date))
            dated = self._dated[change.path, change.after] = []
            for leaf in version.leaves:
                place = leaf.secret, leaf.key
                # A move may take two commits, of which this is the first.
                earlier = [
                    *own[place],
                    *left[leaf.key],
                    *([] if own[place] else self._latest[place]),
                ]
                same = [pair for pair in earlier if leaf.has_value_of(pair[0])]
                dated.append(
                    (
                        leaf,
                        min(same, key=lambda it: it[0].secret != leaf.secret)[1]
                        if same
                        else commit,
                    )
                )
            for leaf, date in dated:
                self._latest[leaf.secret, leaf.key] = [(leaf, date)]

    def _before(self, change: FileChange) -> Dated:
        return [pair for blob in change.before for pair in self._dated.get((change.path, blob), ())]

    def _link(self) -> None:
        versions = [it for it in self._versions.values() if it.key_marks]
        for version in versions:
            self._data_keys.join(version.key_marks)
            for leaf in version.leaves:
                self._values.join(leaf.marks)
        for version in versions:
            self._holders[self._data_keys.find(version.key_marks[0])] |= version.recipients
        for version in versions:
            holders = self._holders[self._data_keys.find(version.key_marks[0])]
            for leaf in (it for it in version.leaves if it.marks):
                self._knowers[self._values.find(leaf.marks[0])] |= holders


def _shows_secret(path: str, raw: bytes) -> bool:
    """As a decrypted copy does that was committed by mistake."""
    return path.endswith(detect.EXTENSIONS) and detect.text_shows_secret(detect.loose_text(raw))


def _uncommitted(tip: Mapping[str, str], snapshot: Snapshot) -> Iterator[FileChange]:
    committed = set(tip.values())
    for path, entry in snapshot.entries.items():
        is_link = path in tip and entry.blob in committed
        if not entry.fault and tip.get(path) != entry.blob and not is_link:
            yield FileChange(path, (tip[path],) if path in tip else (), entry.blob)
    yield from (FileChange(it, (tip[it],), None) for it in tip.keys() - snapshot.entries.keys())


def _lineage(
    steps: Iterable[tuple[Commit | None, list[FileChange]]], paths: set[str]
) -> list[tuple[Commit | None, list[FileChange]]]:
    """Keeps the changes to these files, and to those that were deleted when one was added."""
    kept = []
    for commit, changes in reversed(list(steps)):
        if any(it.path in paths and not it.before for it in changes):
            paths.update(it.path for it in changes if not it.after)
        wanted = [it for it in changes if it.path in paths or it.path.endswith(rules.FILE_NAME)]
        kept.append((commit, wanted))
    return kept[::-1]
