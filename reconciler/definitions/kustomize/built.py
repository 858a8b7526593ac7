"""A finished build, kept so that the next commit repeats only what its changed files affect."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from reconciler.definitions.files import Files
from reconciler.definitions.kustomize.budget import Budget
from reconciler.definitions.kustomize.fields import Broken, Field
from reconciler.definitions.kustomize.kustomization import Kustomization, kustomization_of
from reconciler.definitions.kustomize.options import BuildOptions, Edit
from reconciler.definitions.kustomize.output import Output, run_build
from reconciler.definitions.kustomize.reader import Reader
from reconciler.definitions.kustomize.resources import SECRET, Key, Kind, Resource
from reconciler.definitions.kustomize.trace import Trace
from reconciler.model.errors import Problem
from reconciler.model.snapshot import Entry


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
    kustomizations: Mapping[str, Kustomization] = field(default_factory=dict)
    trace: Trace | None = None  # None: it can only be repeated whole.
    budgets: tuple[Budget, ...] = ()  # What is left of each.


def build(
    kind: Kind, request: Request, files: Files, hashes: bool | None, earlier: Built | None = None
) -> Built:
    """Builds one kind of object. `earlier` had the same arguments, in another snapshot."""
    built = (earlier and _updated(earlier, files, hashes)) or _whole(kind, request, files, hashes)
    files.sealed |= built.sealed
    return built


def _whole(kind: Kind, request: Request, files: Files, hashes: bool | None) -> Built:
    reader = Reader(files, request.options).of_kind(kind)
    steps = reader.steps.left
    output = _run(request, reader, hashes)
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
        reader.kustomizations,
        reader.trace if kind == SECRET and not files.keys_optional else None,
        reader.budgets,
    )


def _updated(old: Built, files: Files, hashes: bool | None) -> Built | None:
    """Returns what a whole build would, or None if only a whole build can tell."""
    snapshot = files.snapshot
    # A fault may pass without a commit, as when a key service comes back.
    if old.output.faults or any(snapshot.real_folder(k) != it for k, it in old.folders.items()):
        return None
    changed = {
        path: entry
        for path, it in old.entries.items()
        if (entry := snapshot.entries.get(path)) is not it and entry != it
    }
    if not changed:
        return old
    if not (old.trace and all(changed.values())):
        return None
    edited = _edited_kustomizations(old, changed, files)
    if edited is None:
        return None
    harmless = {
        path
        for path, it in edited.items()
        if it.secret_settings() == old.kustomizations[path].secret_settings()
    }
    if not (part := old.trace.part_reading(set(changed), harmless)):
        return None
    reader = Reader(files, old.request.options, old.trace.for_part(part))
    # The part is counted on top of the last count, so no tree grows past a limit unnoticed.
    for budget, last in zip(reader.budgets, old.budgets, strict=True):
        budget.left = last.left
    new = _run(old.request, reader, hashes)
    if new.faults or not old.trace.is_repeated_by(reader.trace, part):
        return None
    resources = _spliced(old.output.resources, new.resources, part.keys)
    left_alone = _spliced(old.output.left_alone, new.left_alone, part.keys)
    if resources is None or left_alone is None:
        return None
    output = Output(resources, (), left_alone) if part.keys else old.output
    return replace(
        old,
        output=output,
        entries={**old.entries, **changed},
        kustomizations={**old.kustomizations, **edited},
        budgets=reader.budgets,
    )


def _edited_kustomizations(
    old: Built, changed: Iterable[str], files: Files
) -> dict[str, Kustomization] | None:
    """Returns their new versions. None if one is broken, or has other steps or names."""
    reader = Reader(files, old.request.options)
    try:
        edited = {it: reader.kustomization_at(it) for it in changed if it in old.kustomizations}
    except Broken:
        return None
    same = all(it.outline() == old.kustomizations[path].outline() for path, it in edited.items())
    return edited if same else None


def _spliced(
    old: Sequence[Resource], new: Sequence[Resource], keys: set[Key]
) -> tuple[Resource, ...] | None:
    """Returns `old` with those of these keys replaced. None if one has come or gone."""
    by_key = {it.key: it for it in new}
    if by_key.keys() != {it.key for it in old if it.key in keys}:
        return None
    return tuple(by_key.get(it.key, it) for it in old)


def _run(request: Request, reader: Reader, hashes: bool | None) -> Output:
    return run_build(
        lambda: request.edit.applied_to(_top(request, reader)), request.entry, reader, hashes
    )


def _top(request: Request, reader: Reader) -> Kustomization:
    entry, folder = request.entry, request.folder
    if request.listing is None:
        return reader.kustomization_in(folder, entry)
    top = kustomization_of(Field(entry.file, "", {"resources": []}))
    start = len(folder) + 1 if folder else 0
    listed = tuple(replace(entry, value=f"./{path[start:]}") for path in request.listing)
    return replace(top, folder=folder, lists=top.lists | {"resources": listed})
