"""Tells which deleted file a new file of the same commit continues."""

from functools import cached_property

from reconciler.definitions.contents import KUSTOMIZATION_NAMES
from reconciler.definitions.detect import EXTENSIONS, loose_text
from reconciler.definitions.truncation import Shape, shape_of
from reconciler.model.snapshot import UNKNOWN_BLOB, Changes, Snapshot


class Renames:
    """The files that one commit deleted, any of which it may have added under another name."""

    def __init__(self, changes: Changes, snapshot: Snapshot) -> None:
        self._deleted = [(path, old) for path, (old, new) in changes.items() if new is None]
        self._changes, self._snapshot = changes, snapshot
        self._by_stem = {stem(path): path for path, _ in self._deleted if stem(path)}
        self._by_blob = {old: path for path, old in self._deleted}
        self._by_both = {(old, stem(path)): path for path, old in self._deleted}

    def origin_of(self, path: str, *, is_stub: bool) -> str:
        old, new = self._changes[path]
        if not is_new(old):
            return path
        origin = self._by_both.get((new, stem(path))) or self._by_blob.get(new)
        origin = origin or self._by_stem.get(stem(path))
        # An emptied file that gains a comment has nothing left in common with its old self.
        return origin or (self._deleted_stub if is_stub and is_manifest(path) else None) or path

    @cached_property
    def _deleted_stub(self) -> str | None:
        manifests = ((path, old) for path, old in self._deleted if is_manifest(path))
        blobs = {path: old for path, old in manifests if old and old != UNKNOWN_BLOB}
        read = self._snapshot.read_blobs(set(blobs.values())) if blobs else {}
        for path, blob in sorted(blobs.items()):
            if isinstance(raw := read[blob], bytes) and shape_of(loose_text(raw)) >= Shape.STUB:
                return path
        return None


def is_manifest(path: str) -> bool:
    return path.endswith(EXTENSIONS) and not path.endswith(KUSTOMIZATION_NAMES)


def is_new(old: str | None) -> bool:
    return old in (None, UNKNOWN_BLOB)


def stem(path: str) -> str:
    return path.rpartition("/")[2].partition(".")[0]
