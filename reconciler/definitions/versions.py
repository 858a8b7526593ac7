"""Asks git's history what a file held before it was emptied or cut short."""

import posixpath
import re
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from reconciler.definitions.contents import KUSTOMIZATION_NAMES
from reconciler.definitions.detect import EXTENSIONS, loose_text, text_shows_secret
from reconciler.definitions.files import Files, join
from reconciler.definitions.renames import Renames, is_manifest, is_new, stem
from reconciler.definitions.truncation import (
    Shape,
    defines_secrets,
    has_lost_content,
    has_objects,
    lost_overrides,
    shape_of,
)
from reconciler.model.errors import Unreadable
from reconciler.model.snapshot import UNKNOWN_BLOB, Changes, HistoryEnds
from reconciler.source.listing import too_large

HISTORY_FAILED = "its history could not be read"
_SHAPE, _PAST, _ADDED_ALONE = "shape", "past", "added alone"
_HAS_OBJECTS = "has objects"
_MOST_VERSIONS = 20  # Of a file that stayed damaged through several edits.
_BATCH = 200
_NAME_FIELD = re.compile(r"""\bname["']?+: *+["']?+([a-z0-9.-]++)""")


class Deleted(NamedTuple):
    path: str
    blob: str
    age: int  # In commits.
    successor: str = ""  # The blob that the file which took its place had at first.


class Past(NamedTuple):
    """What history says about one file. The default means that it has lost nothing."""

    intact: str | None = None  # The blob of its last version before the damage.
    is_unknown: bool = False
    error: str | None = None  # Why git could not be asked. That may be temporary.
    # History has only added files since it created this one, so it explains no loss. That is
    # what a squash or an amended commit leaves.
    may_be_rewritten: bool = False


@dataclass(slots=True)
class _Trail:
    path: str
    wanted: int  # How many versions to collect.
    blobs: list[str] = field(default_factory=list)  # Earlier versions, the newest first.
    commits: list[Changes] = field(default_factory=list)  # The one that replaced each of those.
    reaches_creation: bool = False
    only_additions_since: bool = False


class Versions:
    """Thread-safe. An answer is kept for as long as its file is unchanged."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._lock = threading.Lock()
        self._unknown: dict[str, Past] = {}  # The next snapshot may know more.
        self._removed: list[frozenset[str]] = []  # The names that each commit removed.

    def shapes(self, paths: Collection[str]) -> dict[str, Shape]:
        """Leaves out the files that cannot be read, which have faults of their own."""
        files = self._files
        known = {path: files.recall(path, _SHAPE) for path in paths}
        for path, raw in files.each([path for path, shape in known.items() if shape is None]):
            known[path] = shape_of(text := loose_text(raw))
            files.remember(path, _SHAPE, known[path])
            files.remember(path, _HAS_OBJECTS, has_objects(text))  # Spares reading it again.
        return {path: shape for path, shape in known.items() if isinstance(shape, Shape)}

    def pasts(self, shapes: Mapping[str, Shape]) -> dict[str, Past]:
        def known(path: str) -> Past | None:
            return cast(Past | None, self._files.recall(path, _PAST)) or self._unknown.get(path)

        found = {path: known(path) for path in shapes}
        if None in found.values():
            with self._lock:
                found |= self._look_up({it: shapes[it] for it in shapes if known(it) is None})
        return {path: past or known(path) or Past() for path, past in found.items()}

    def was_always_blank(self, path: str) -> bool:
        past = self.pasts({path: Shape.BLANK})[path]
        return past.may_be_rewritten or past == Past()

    def replaced_by(self, paths: Collection[str]) -> dict[str, bytes]:
        """Returns the content of each file's predecessor."""
        blobs = {path: it.blob for path, it in self.predecessors(paths).items()}
        read = self._files.snapshot.read_blobs(set(blobs.values()))
        return {path: raw for path, it in blobs.items() if isinstance(raw := read[it], bytes)}

    def predecessors(self, paths: Collection[str]) -> dict[str, Deleted]:
        """For each of these paths, the deleted manifest that had its folder and its stem."""
        snapshot, deleted = self._files.snapshot, dict[str, Deleted]()
        waiting: dict[tuple[str, str], list[str]] = {}
        for path in paths:
            folder = snapshot.real_folder(posixpath.dirname(path))
            waiting.setdefault((folder, stem(path)), []).append(path)
        with self._lock, suppress(HistoryEnds):
            for age, changes in enumerate(snapshot.changes(False) if waiting else ()):
                for path, (old, new) in changes.items():
                    is_gone = new is None and path not in snapshot.entries
                    if old and old != UNKNOWN_BLOB and is_gone and path.endswith(EXTENSIONS):
                        folder, name = posixpath.split(path)
                        for it in waiting.pop((folder, stem(path)), ()):
                            deleted[it] = Deleted(join(posixpath.dirname(it), name), old, age)
                if not waiting:
                    break
        return deleted

    def deleted_for(
        self, paths: Collection[str], *, through_renames: bool = False
    ) -> dict[str, list[Deleted]]:
        """For each of these paths, the manifests that were deleted by the commit that added it."""
        files, snapshot = self._files, self._files.snapshot
        # By the path that the file had at this point.
        waiting = {it: it for it in paths if files.recall(it, _ADDED_ALONE) is None}
        found, has_failed = dict[str, list[Deleted]](), False
        with self._lock:
            try:
                for age, changes in enumerate(snapshot.changes(False) if waiting else ()):
                    added = {it for it in changes if it in waiting and is_new(changes[it][0])}
                    deleted = [
                        Deleted(path, old, age)
                        for path, (old, new) in (changes.items() if added else ())
                        if old and old != UNKNOWN_BLOB and new is None
                        if is_manifest(path) and path not in snapshot.entries
                    ]
                    for then in sorted(added):
                        path, blob = waiting.pop(then), changes[then][1] or ""
                        for it in deleted:
                            found.setdefault(path, []).append(it._replace(successor=blob))
                            if through_renames and it.blob == blob:
                                waiting.setdefault(it.path, path)
                    if not waiting:
                        break
            except HistoryEnds as end:
                has_failed = bool(str(end))
        for path in () if has_failed or not snapshot.revision else set(paths) - found.keys():
            files.remember(path, _ADDED_ALONE, True)
        return found

    def overwritten_names(self, paths: Collection[str]) -> dict[str, list[str]]:
        """For each of these files, the names of the Secrets that it had before its last change."""
        snapshot, blobs = self._files.snapshot, dict[str, str | None]()
        with self._lock, suppress(HistoryEnds):
            for changes in snapshot.changes(False) if paths else ():
                blobs = {it: changes[it][0] for it in paths if it in changes} | blobs
                if len(blobs) == len(paths):
                    break
        old = {path: it for path, it in blobs.items() if it and it != UNKNOWN_BLOB}
        read = snapshot.read_blobs(set(old.values())) if old else {}
        return {
            path: secret_names(raw)
            for path, it in old.items()
            if isinstance(raw := read[it], bytes)
        }

    def removals(self, names: Collection[str], commits: Sequence[Changes]) -> dict[str, int]:
        """In which of the newest `commits` each name last left a `name:` field, if in any."""
        found: dict[str, int] = {}
        with self._lock:
            for age, changes in enumerate(commits):
                if age == len(self._removed):
                    self._removed.append(self._names_removed_by(changes))
                found = dict.fromkeys(self._removed[age].intersection(names), age) | found
                if len(found) == len(names):
                    break
        return found

    def _names_removed_by(self, changes: Changes) -> frozenset[str]:
        pairs = {path: it for path, it in changes.items() if any(end in path for end in EXTENSIONS)}
        if all(is_new(old) for old, _ in pairs.values()):
            return frozenset()
        blobs = {it for pair in pairs.values() for it in pair if it and it != UNKNOWN_BLOB}
        read = self._files.snapshot.read_blobs(blobs)
        for path, (old, _) in pairs.items():
            raw = read.get(old or "")
            if isinstance(raw, Unreadable) and raw.args != too_large().args:
                raise HistoryEnds(f"an earlier version of {path} {raw}")
        names: dict[str | None, list[str]] = {
            blob: secret_names(raw) for blob, raw in read.items() if isinstance(raw, bytes)
        }
        before = Counter(name for old, _ in pairs.values() for name in names.get(old, ()))
        after = Counter(name for _, new in pairs.values() for name in names.get(new, ()))
        uncommitted = [path for path, (_, new) in pairs.items() if new and new not in names]
        for _, raw in self._files.each(uncommitted):
            after.update(secret_names(raw))
        return frozenset(before - after)

    def _look_up(self, shapes: Mapping[str, Shape]) -> dict[str, Past]:
        doubtful = (path for path in shapes if not self._files.recall(path, _HAS_OBJECTS))
        manifests = self._files.each(list(filter(is_manifest, doubtful)))
        no_objects = {path for path, raw in manifests if not has_objects(loose_text(raw))}
        trails = [
            _Trail(path, _MOST_VERSIONS if shape >= Shape.STUB or path in no_objects else 1)
            for path, shape in shapes.items()
        ]
        error = None
        try:
            self._follow(trails, far=any(it >= Shape.STUB for it in shapes.values()))
        except HistoryEnds as end:
            error = str(end) or None
        found: dict[str, Past] = {}
        trails.sort(key=lambda it: not it.blobs)  # Only batches with earlier versions start git.
        for start in range(0, len(trails), _BATCH):
            found |= self._judge(trails[start : start + _BATCH], error)
        for path, past in found.items():
            if past.intact and path.endswith(KUSTOMIZATION_NAMES):
                self._unknown[path] = past  # It depends on other files too.
            elif not past.is_unknown or (shapes[path] is Shape.COMPLETE and not past.error):
                self._files.remember(path, _PAST, past)
            elif not past.error:
                self._unknown[path] = past
        return found

    def _follow(self, trails: list[_Trail], *, far: bool) -> None:
        snapshot = self._files.snapshot
        waiting: dict[str, list[_Trail]] = {}  # By the path that the file had at this point.
        for trail in trails:
            folder, _, name = trail.path.rpartition("/")
            waiting.setdefault(join(snapshot.real_folder(folder), name), []).append(trail)
        only_additions = True
        for changes in snapshot.changes(far) if waiting else ():
            only_additions &= all(is_new(old) for old, _ in changes.values())
            renames = Renames(changes, snapshot)
            for path, group in [(it, waiting.pop(it)) for it in changes if it in waiting]:
                before = renames.origin_of(path, is_stub=group[0].wanted > 1)
                old, new = changes[before][0], changes[path][1]
                for trail in group:
                    trail.reaches_creation = old is None and new != UNKNOWN_BLOB
                    trail.only_additions_since = only_additions
                    if old and old != UNKNOWN_BLOB:
                        if old != new:
                            trail.blobs.append(old)
                            trail.commits.append(changes)
                        if len(trail.blobs) < trail.wanted:
                            waiting.setdefault(before, []).append(trail)
            if not waiting:
                return

    def _judge(self, trails: list[_Trail], error: str | None) -> Iterator[tuple[str, Past]]:
        read_blobs = self._files.snapshot.read_blobs
        previous = read_blobs({trail.blobs[0] for trail in trails if trail.blobs})
        current = dict(self._files.each([trail.path for trail in trails if trail.blobs]))
        for trail in trails:
            text, intact = loose_text(current.get(trail.path, b"")), None
            past = Past() if trail.reaches_creation else Past(None, True, error)
            if trail.reaches_creation and trail.only_additions_since:
                past = Past(is_unknown=True, may_be_rewritten=True)
            for index, blob in enumerate(trail.blobs):
                raw = previous[blob] if blob in previous else read_blobs([blob])[blob]
                if not isinstance(raw, bytes):
                    past = Past(is_unknown=True)
                    break
                older = loose_text(raw)
                lost_patch = self._lost_patch(trail.path, text, older, trail.commits[index])
                if not (lost_patch or has_lost_content(text, older)):
                    is_garbled = is_manifest(trail.path) and not has_objects(text + older)
                    if is_garbled:
                        intact = self._last_with_secrets(trail.blobs[index + 1 :]) or intact
                    past = past if is_garbled and past.error else Past()
                    break
                text = older
                if shape_of(older) is not Shape.BLANK:
                    intact = blob
            yield trail.path, Past(intact) if intact else past

    def _last_with_secrets(self, blobs: list[str]) -> str | None:
        """Looks past the versions with no object, such as one error message after another."""
        for blob in blobs:
            raw = self._files.snapshot.read_blobs([blob])[blob]
            if isinstance(raw, bytes) and has_objects(text := loose_text(raw)):
                return blob if defines_secrets(text) else None
        return None

    def _lost_patch(self, path: str, text: str, older: str, commit: Changes) -> bool:
        """Whether a kustomization stops short of a patch. Who removes one deletes its file too."""
        folder, _, name = path.rpartition("/")
        if name not in KUSTOMIZATION_NAMES:
            return False
        named = [posixpath.normpath(join(folder, it)) for it in lost_overrides(text, older)]
        if any(it in commit and commit[it][1] is None for it in named):
            return False
        return any(it in self._files.snapshot.entries or self._files.below(it) for it in named)


def secret_names(raw: bytes) -> list[str]:
    text = loose_text(raw)
    return _NAME_FIELD.findall(text) if text_shows_secret(text) or "secretGenerator" in text else []
