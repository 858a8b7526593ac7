"""The build of one object's folder, kept until a file that it reached changes."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from reconciler.definitions.files import Files
from reconciler.definitions.kustomize.fields import Field
from reconciler.definitions.kustomize.kustomization import Kustomization, kustomization_of
from reconciler.definitions.kustomize.options import BuildOptions, Edit
from reconciler.definitions.kustomize.output import Output, run_build
from reconciler.definitions.kustomize.reader import Reader
from reconciler.definitions.kustomize.resources import SECRET, Kind
from reconciler.model.errors import Problem
from reconciler.model.snapshot import Entry

_VARIANTS = 4  # Of one object, whose spec can differ until its parent's variables are known.


@dataclass(frozen=True, slots=True)
class Request:
    folder: str
    entry: Field  # The field that names the folder.
    options: BuildOptions
    edit: Edit = field(default_factory=Edit)
    listing: tuple[str, ...] | None = None  # What to read, if the folder has no kustomization.


@dataclass(frozen=True, slots=True, eq=False)
class Built:
    """An output, with what its reader noted on the way."""

    request: Request
    output: Output
    steps: int = 0
    kinds: frozenset[str] = frozenset()
    reached: frozenset[str] = frozenset()
    sealed: frozenset[str] = frozenset()
    skipped: tuple[str, ...] = ()
    warnings: tuple[Problem, ...] = ()
    entries: Mapping[str, Entry | None] = field(default_factory=dict)
    folders: Mapping[str, str] = field(default_factory=dict)

    def is_current(self, files: Files) -> bool:
        snapshot = files.snapshot
        return all(snapshot.entries.get(path) == it for path, it in self.entries.items()) and all(
            snapshot.real_folder(folder) == real for folder, real in self.folders.items()
        )


class Builds:
    """Those of one snapshot, which takes over what is unchanged. Safe to share among threads."""

    _earlier: dict[object, list[Built]]

    def __init__(self, files: Files, name_hash: bool | None, earlier: "Builds | None") -> None:
        self._files, self._hashes = files, name_hash is not False
        self._lock = threading.Lock()
        self._current: dict[object, list[Built]] = {}
        self._earlier = (earlier._current or earlier._earlier) if earlier else {}

    def secrets(self, key: object, request: Request) -> Built:
        return self._built(key, SECRET, request)

    def others(self, key: object, kind: Kind, secrets: Built) -> Built:
        """The objects of another kind in the same folder. Most folders have none."""
        if secrets.kinds.isdisjoint({kind.name, "ENC"}):
            return Built(secrets.request, Output())
        return self._built(key, kind, secrets.request)

    def _built(self, key: object, kind: Kind, request: Request) -> Built:
        files = self._files
        with self._lock:
            if (variants := self._current.get((key, kind))) is None:
                # A fault may pass without a commit, as when a key service comes back.
                variants = self._current[key, kind] = [
                    it
                    for it in self._earlier.get((key, kind), ())
                    if not it.output.faults and it.is_current(files)
                ]
            built = next((it for it in variants if it.request == request), None)
            if built is None:
                built = self._build(kind, request, files)
                variants[:] = [built, *variants[: _VARIANTS - 1]]
            files.sealed |= built.sealed
            return built

    def _build(self, kind: Kind, request: Request, files: Files) -> Built:
        reader = Reader(files, request.options).of_kind(kind)
        steps = reader.steps.left
        output = run_build(
            lambda: request.edit.applied_to(_top(request, reader)),
            request.entry,
            reader,
            self._hashes,
        )
        return Built(
            request,
            output,
            steps - reader.steps.left,
            frozenset(reader.kinds),
            frozenset(reader.reached),
            frozenset(reader.reached & files.sealed),
            tuple(reader.skipped),
            tuple(reader.warnings),
            reader.entries,
            reader.folders,
        )


def _top(request: Request, reader: Reader) -> Kustomization:
    entry, folder = request.entry, request.folder
    if request.listing is None:
        return reader.kustomization_in(folder, entry)
    top = kustomization_of(Field(entry.file, "", {"resources": []}))
    start = len(folder) + 1 if folder else 0
    listed = tuple(replace(entry, value=f"./{path[start:]}") for path in request.listing)
    return replace(top, folder=folder, lists=top.lists | {"resources": listed})
