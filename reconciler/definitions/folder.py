"""Reads a layer that has no kustomization: every manifest below its folder."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from operator import attrgetter
from typing import cast

from reconciler import sops
from reconciler.config.settings import Settings
from reconciler.definitions import detect
from reconciler.definitions.amendments.index import HASHED
from reconciler.definitions.batches import Batch, batches
from reconciler.definitions.contents import NEEDS_HASH, Contents, Document, Fault, sealed_contents
from reconciler.definitions.files import Files
from reconciler.definitions.ignored import is_kustomization, with_unfollowed
from reconciler.definitions.manifest import define
from reconciler.model.errors import Problem, Unreadable
from reconciler.model.snapshot import Entry

_PURPOSE = "definitions"
_NOTHING = Contents()


@dataclass(frozen=True, slots=True, repr=False)
class Reading:
    """A folder as read from one snapshot. For the next, only changed files are read again."""

    entries: Mapping[str, Entry] = field(default_factory=dict)
    parts: Mapping[str, Contents] = field(default_factory=dict)  # Of each manifest, in order.
    others: frozenset[str] = frozenset()
    contents: Contents = _NOTHING


def read_folder(folder: str, files: Files, settings: Settings, last: Reading) -> Reading:
    entries, prefix = files.snapshot.entries, f"{folder}/" if folder else ""
    if 2 * len(paths := files.below(folder)) < len(entries):
        # Or a layer for each cluster would go through the whole repo once for each.
        entries = {path: entries[path] for path in paths}
    if last.entries:
        differing = {path for path, _ in last.entries.items() ^ entries.items()}
        stale = {path for path in differing if path.startswith(prefix)}
        stale.update(filter(None, (fault.problem.file for fault in last.contents.faults)))
        if not stale:
            return replace(last, entries=entries)
    else:
        stale = set(paths)
    present = stale & entries.keys()
    manifests = {path for path in present if _is_manifest(path, entries[path])}
    parts = {**last.parts, **_parts_of(sorted(manifests), files, settings)}
    if last.parts and len(parts) > len(last.parts):
        parts = {path: parts[path] for path in sorted(parts)}
    for path in stale - manifests:
        parts.pop(path, None)
    others = (last.others - stale) | (present - manifests)
    contents = with_unfollowed(_joined(parts), prefix, sorted(others), files)
    contents = replace(contents, folders=(folder,), unread=tuple(sorted(others)))
    return Reading(entries, parts, others, contents)


def read_manifests(paths: Sequence[str], files: Files, settings: Settings) -> Contents:
    return _joined(_parts_of(paths, files, settings))


def _is_manifest(path: str, entry: Entry) -> bool:
    is_read = path.lower().endswith(detect.EXTENSIONS) or entry.may_be_folder
    return is_read and not is_kustomization(path)


def _parts_of(paths: Sequence[str], files: Files, settings: Settings) -> dict[str, Contents]:
    found = {path: cast(Contents | None, files.recall(path, _PURPOSE)) for path in paths}
    unread = [path for path, contents in found.items() if contents is None]
    for batch in batches(files, unread):
        for path, outcome in _read_batch(batch, files, settings):
            if isinstance(outcome, Fault):
                found[path] = Contents(faults=(outcome,))
            else:
                found[path] = outcome
                files.remember(path, _PURPOSE, outcome)
    return cast(dict[str, Contents], found)


def _joined(parts: Mapping[str, Contents]) -> Contents:
    definitions, faults, warnings = (
        tuple(chain.from_iterable(filter(None, map(attrgetter(name), parts.values()))))
        for name in ("definitions", "faults", "warnings")
    )
    return Contents(definitions, faults, warnings, frozenset(parts))


def _read_batch(
    batch: Batch, files: Files, settings: Settings
) -> Iterator[tuple[str, Contents | Fault]]:
    parsed: list[tuple[sops.SopsFile, str]] = []
    for path, raw in batch.contents.items():
        if isinstance(raw, Unreadable):
            yield path, detect.fault_of(path, raw)
            continue
        text = detect.loose_text(raw)
        if not detect.may_hold_secrets(text):
            yield path, _NOTHING
        else:
            try:
                # Going by the extension, db.YAML would be read as bytes, and pass for a removal.
                file = batch.parsed.get(path) or sops.parse(
                    path, raw, "json" if path.lower().endswith(".json") else "yaml"
                )
            except Unreadable as error:
                shows = detect.unparsed_text_shows_secret(text)
                yield path, detect.fault_of(path, error, text) if shows else _NOTHING
                continue
            if detect.text_shows_secret(text) or detect.secrets_among(file.visible()):
                parsed.append((file, text))
            else:
                yield path, _NOTHING
    decrypted = files.decrypt([file for file, _ in parsed])
    for (file, text), documents in zip(parsed, decrypted, strict=True):
        if not isinstance(documents, Unreadable):
            yield file.path, _contents(file.path, documents, files, settings)
        elif isinstance(documents, sops.NoKey) and not detect.secrets_among(file.visible()):
            yield file.path, _NOTHING
        else:
            yield file.path, detect.fault_of(file.path, documents, text, file)


def _contents(
    path: str, documents: list[object], files: Files, settings: Settings
) -> Contents | Fault:
    bodies = detect.secrets_among(documents)
    if path in files.sealed and any(detect.has_sealed_identity(body) for body in bodies):
        return sealed_contents(path)
    try:
        is_amended = bool(files.amendments.of(path))
        named = [_with_final_name(body, settings, is_amended=is_amended) for body in bodies]
    except Unreadable as error:
        return Fault(Problem(path, str(error)), opaque=True)
    return define(
        (Document(path, body) for body in named), allow_plaintext=settings.allow_plaintext
    )


def _with_final_name(
    body: Mapping[str, object], settings: Settings, *, is_amended: bool
) -> Mapping[str, object]:
    metadata = body.get("metadata")
    annotations = metadata.get("annotations") if isinstance(metadata, dict) else None
    if not isinstance(annotations, dict) or NEEDS_HASH not in annotations:
        return body
    from reconciler.definitions.kustomize.name_hash import apply_name_hash, take_request

    if is_amended and settings.kustomize.name_hash and take_request(body)[1]:
        raise Unreadable(f"a Secret in it is amended, but {HASHED}")
    return apply_name_hash(body, settings.kustomize.name_hash)
