"""Lists, reads and decrypts a snapshot's files, and caches results until a file changes."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TypeVar, cast

from reconciler import sops
from reconciler.config.fleet import LayerSettings
from reconciler.definitions.amendments.index import Amendments
from reconciler.definitions.dates import with_dates_marked
from reconciler.definitions.read_ahead import ReadAhead
from reconciler.model.errors import Unreadable
from reconciler.model.snapshot import Snapshot

T = TypeVar("T")
Memory = dict[str, tuple[str, dict[Hashable, object]]]  # Path → its blob, and results by purpose.

_BATCH = 200


def join(*parts: str) -> str:
    return "/".join(part for part in parts if part)


class Files:
    def __init__(
        self,
        snapshot: Snapshot,
        decryptor: sops.Decryptor,
        memory: Memory,
        *,
        keys_optional: bool,
        layers: Sequence[LayerSettings] = (),
    ) -> None:
        """With `keys_optional`, only the unencrypted part of a file without a key is read."""
        self.amendments = Amendments(snapshot, layers)
        self.snapshot = snapshot = self.amendments.snapshot
        self.decryptor = decryptor
        self.keys_optional = keys_optional
        self.sealed: set[str] = set()  # The files that were read that way.
        self._memory = memory
        self._source: Snapshot | ReadAhead = snapshot
        for path in memory.keys() - snapshot.entries.keys():
            memory.pop(path, None)

    def of(self, snapshot: Snapshot) -> "Files":
        """Returns the files of a similar snapshot, with a copy of this one's cache."""
        memory, layers = self._memory.copy(), self.amendments.layers
        return Files(
            snapshot, self.decryptor, memory, keys_optional=self.keys_optional, layers=layers
        )

    @cached_property
    def _paths(self) -> list[str]:
        return sorted(self.snapshot.entries)

    def share_listing(self, other: "Files") -> None:
        """For the same snapshot under other keys. It shares nothing that was decrypted."""
        self._paths, self.sealed = other._paths, other.sealed

    def below(self, folder: str) -> list[str]:
        if not folder:
            return self._paths
        # "0" is the character after "/".
        return self._paths[
            bisect_left(self._paths, folder + "/") : bisect_left(self._paths, folder + "0")
        ]

    def obstacle(self, path: str) -> str | None:
        """Returns the error if `path` is, or is inside, a submodule or a broken link."""
        while path:
            entry = self.snapshot.entries.get(path)
            if entry and entry.fault:
                return entry.fault
            path = path.rpartition("/")[0]
        return None

    def read(self, paths: Sequence[str]) -> list[bytes | Unreadable]:
        entries = self.snapshot.entries
        sound = [path for path in paths if path in entries and not entries[path].fault]
        contents = dict(zip(sound, self._source.read(sound), strict=True))
        contents |= self.amendments.unencrypted(contents)
        return [
            contents[path]
            if path in contents
            else Unreadable(self.obstacle(path) or "does not exist; add it, or correct the path")
            for path in paths
        ]

    @contextmanager
    def reading_ahead(self) -> Iterator[None]:
        """For many small reads. If two threads overlap, one is slower, and no result changes."""
        self._source = ReadAhead(self.snapshot, self._paths)
        try:
            yield
        finally:
            self._source = self.snapshot

    def each(self, paths: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """Yields the readable files. Use it for warnings only: a pass must hold on the others."""
        for start in range(0, len(paths), _BATCH):
            batch = paths[start : start + _BATCH]
            for path, raw in zip(batch, self.read(batch), strict=True):
                if isinstance(raw, bytes):
                    yield path, raw

    def decrypt(self, files: Sequence[sops.SopsFile]) -> list[list[object] | Unreadable]:
        """Returns the verified documents of each file, with its amendments, or its error."""
        folded = [self._folded(file) for file in files]
        decrypted = iter(
            self.decryptor.documents([it for it in folded if isinstance(it, sops.SopsFile)])
        )
        results = [it if isinstance(it, Unreadable) else next(decrypted) for it in folded]
        for index, file in enumerate(files):
            if self.keys_optional and isinstance(results[index], sops.NoKey):
                self.sealed.add(file.path)
                results[index] = self.amendments.sealed(file).visible()
            if isinstance(documents := results[index], list):
                results[index] = with_dates_marked(documents, file)
        return results

    def content(self, file: sops.SopsFile) -> bytes:
        """Returns what `sops decrypt` prints once the file's amendments are folded into it."""
        return self.decryptor.content(self.amendments.folded(file, self.decryptor))

    def _folded(self, file: sops.SopsFile) -> sops.SopsFile | Unreadable:
        try:
            return self.amendments.folded(file, self.decryptor)
        except Unreadable as error:
            return type(error)(*error.args)  # The traceback would keep plaintext alive.

    def recall(self, path: str, purpose: Hashable) -> object | None:
        blob, results = self._memory.get(path) or ("", {})
        entry = self.snapshot.entries.get(path)
        return results.get(purpose) if entry and entry.blob == blob and not entry.fault else None

    def remember(self, path: str, purpose: Hashable, result: object) -> None:
        """Caches a result that depends on this file alone. It is shared: never change it."""
        blob = self.snapshot.entries[path].blob
        known = self._memory.get(path)
        if not known or known[0] != blob:
            known = self._memory[path] = (blob, {})
        known[1][purpose] = result

    def once(self, path: str, purpose: Hashable, compute: Callable[[], T]) -> T:
        """Returns the cached result, or computes and caches it. Errors are not cached."""
        if (result := self.recall(path, purpose)) is None:
            result = compute()
            self.remember(path, purpose, result)
        return cast(T, result)
