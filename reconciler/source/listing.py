"""The rules that a commit and a working tree share: names, limits, links, root and `ignore`."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from reconciler.model import limits
from reconciler.model.errors import SourceError, Unreadable
from reconciler.model.snapshot import Entry, Snapshot
from reconciler.source.ignoring import Ignore
from reconciler.source.links import DANGLING, Links, fault, is_hidden

Contents = dict[str, bytes | Unreadable]  # By blob.
BlobReader = Callable[[Collection[str]], Contents]

LINK_MODE = b"120000"
SUBMODULE_MODE = b"160000"
SUBMODULE = fault("is a submodule, which is not read; commit its files here, or ignore it")
_BATCH = 200
_LFS_POINTERS = (b"version https://git-lfs.github.com/spec/", b"version https://hawser.github.com/")


def path_text(raw: bytes) -> str:
    """A file name as valid text. Bytes that are not UTF-8 become \\xNN; no two names collide."""
    return raw.replace(b"\\x", b"\\x5cx").decode(errors="backslashreplace")


def blob_id(content: bytes, algorithm: str) -> str:
    """The id that git gives this content."""
    digest = hashlib.new(algorithm, b"blob %d\0" % len(content), usedforsecurity=False)
    digest.update(content)
    return digest.hexdigest()


def algorithm_of(object_id: str) -> str:
    return "sha256" if len(object_id) == 64 else "sha1"


def too_large() -> Unreadable:
    return Unreadable(f"is larger than {limits.FILE_BYTES // limits.MIB} MiB; split or ignore it")


def check_count(files: int) -> None:
    if files > limits.FILES:
        raise SourceError(
            f"the source has more than {limits.FILES:,} files; "
            "keep the definitions in a smaller repo or folder"
        )


@dataclass(slots=True)
class Listing:
    """Files as they are stored, before links are followed."""

    root: str
    ignore: Ignore
    _files: dict[str, Entry] = field(default_factory=dict)  # Ignored too: links may lead to them.
    _shown: dict[str, Entry] = field(default_factory=dict)
    _targets: dict[str, str] = field(default_factory=dict)

    def copy(self) -> "Listing":
        return Listing(
            self.root, self.ignore, self._files.copy(), self._shown.copy(), self._targets.copy()
        )

    @property
    def files(self) -> Mapping[str, Entry]:
        """All but the links, whether or not they are ignored."""
        return self._files

    def add(self, path: str, entry: Entry) -> None:
        self._files[path] = entry
        if not is_hidden(path, entry, self.ignore):
            self._shown[path] = entry

    def add_link(self, path: str, target: bytes) -> None:
        if 0 < len(target) <= 4096:
            self._targets[path] = path_text(target)
        else:
            self.add(path, DANGLING)

    def remove(self, path: str) -> None:
        for paths in (self._files, self._shown, self._targets):
            paths.pop(path, None)

    def snapshot(
        self, revision: str | None, read_blobs: BlobReader, *, missing_ok: bool = False
    ) -> Snapshot:
        """Returns the listing as a snapshot. The listing must not be changed afterwards."""
        check_count(len(self._files) + len(self._targets))
        entries = self._shown
        snapshot = Snapshot(
            revision,
            entries,
            lambda paths: _read(paths, entries, read_blobs),
            self.root,
            read_blobs=read_blobs,
            read_ignored=lambda prefixes: self._read_ignored(prefixes, read_blobs),
        )
        if self._targets or not self._root_has_files():
            links = Links(self._files, self._targets)
            self._check_root(links.resolve(self.root), revision, missing_ok=missing_ok)
            entries = entries | links.entries(self.ignore)
            return replace(
                snapshot, entries=entries, real_folder=links.real_folder, real_file=links.real_file
            )
        return snapshot

    def _read_ignored(
        self, prefixes: tuple[str, ...], read_blobs: BlobReader
    ) -> Iterator[tuple[str, bytes]]:
        paths = sorted(it for it in self._files.keys() - self._shown if it.startswith(prefixes))
        for start in range(0, len(paths), _BATCH):
            batch = paths[start : start + _BATCH]
            for path, raw in zip(batch, _read(batch, self._files, read_blobs), strict=True):
                if isinstance(raw, bytes):
                    yield path, raw

    def _root_has_files(self) -> bool:
        prefix = f"{self.root}/"
        return not self.root or any(path.startswith(prefix) for path in self._files)

    def _check_root(self, found: Entry | str, revision: str | None, *, missing_ok: bool) -> None:
        if isinstance(found, str) or (missing_ok and found is DANGLING):
            return
        where = f"commit {revision[:12]}" if revision else "the working tree"
        if found.fault and found is not DANGLING:
            raise SourceError(f"source.path: {self.root!r} in {where} {found.fault}")
        raise SourceError(
            f"source.path: {where} has no folder {self.root!r} with files in it; "
            "correct source.path, or add a file there"
        )


def _read(
    paths: Sequence[str], entries: Mapping[str, Entry], read_blobs: BlobReader
) -> list[bytes | Unreadable]:
    asked = [entries.get(path) for path in paths]
    contents = read_blobs({entry.blob: None for entry in asked if entry and not entry.fault})

    def content_of(entry: Entry | None) -> bytes | Unreadable:
        if entry is None:
            return Unreadable("is not in the repo, or is ignored")
        if entry.fault:
            return Unreadable(entry.fault)
        content = contents[entry.blob]
        if isinstance(content, bytes) and content.startswith(_LFS_POINTERS):
            return Unreadable("is a Git LFS pointer; commit the file itself, outside LFS")
        return content

    return [content_of(entry) for entry in asked]
