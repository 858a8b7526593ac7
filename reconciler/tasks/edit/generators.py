"""Finds and changes the lists of files in kustomizations and KSOPS generators."""

import posixpath
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from reconciler.definitions.contents import KUSTOMIZATION_NAMES, Definition
from reconciler.definitions.detect import ENVELOPE, loose_text
from reconciler.definitions.files import join
from reconciler.formats import yaml, yaml_edit
from reconciler.formats.text import decode
from reconciler.model.errors import Unreadable
from reconciler.model.snapshot import Snapshot
from reconciler.tasks.edit.writes import Write, about, read_file

_FILE_LISTS = ("files", "binaryFiles")


class Generator(NamedTuple):
    """An entry of `secretGenerator`, or of a KSOPS generator's `secretFrom`."""

    file: str
    document: int
    field: str
    position: int
    name: str
    envs: tuple[str, ...]  # The paths of its dotenv files.
    files: tuple[str, ...]  # The paths of its files that are one value each.

    @property
    def is_ksops(self) -> bool:
        return self.field == "secretFrom"

    def with_file(self, snapshot: Snapshot, key: str, path: str) -> Write:
        listed = f"{key}={posixpath.relpath(path, posixpath.dirname(self.file) or '.')}"
        name = "binaryFiles" if self.is_ksops else "files"
        return _edited(snapshot, self.file, lambda it: _append(self._entry(it), name, listed))

    def without_file(self, snapshot: Snapshot, key: str) -> Write:
        def remove(documents: list[Any]) -> None:
            entry = self._entry(documents)
            for name in filter(entry.get, _FILE_LISTS):
                entry[name] = [it for it in entry[name] if _key_of(it) != key]

        return _edited(snapshot, self.file, remove)

    def _entry(self, documents: list[Any]) -> Any:
        return documents[self.document][self.field][self.position]


def generator_in(snapshot: Snapshot, path: str, definition: Definition) -> Generator | None:
    """Returns the entry of this file that gives the definition its data, if there is one."""
    found = []
    for at, document in enumerate(_documents(snapshot, path)):
        for field in ("secretGenerator", "secretFrom"):
            for position, entry in enumerate(_listed(document, field)):
                metadata = entry.get("metadata") or entry
                envs = [*_listed(entry, "envs"), *filter(None, [entry.get("env")])]
                files = [it for name in _FILE_LISTS for it in _listed(entry, name)]
                paths = [
                    tuple(_path_of(it, path, definition) for it in each) for each in (envs, files)
                ]
                name = str(metadata.get("name"))
                if all(map(all, paths)) and (envs or files or name in definition.name):
                    fit = name in definition.name, metadata.get("namespace") == definition.namespace
                    generator = Generator(path, at, field, position, name, *paths)
                    found.append(((*fit, len(name)), generator))
    return max(found, key=lambda it: it[0])[1] if found else None


def with_manifest(snapshot: Snapshot, kustomization: str, path: str) -> Write:
    """Lists an encrypted manifest in the kustomization's KSOPS generator, or else as a resource."""
    folder = posixpath.dirname(kustomization)
    listed = posixpath.relpath(path, folder or ".")
    for file, at in _ksops_generators(snapshot, kustomization):
        return _edited(snapshot, file, lambda it: _append(it[at], "files", listed))  # noqa: B023
    return _edited(
        snapshot, kustomization, lambda it: _append(next(filter(None, it)), "resources", listed)
    )


def kustomization_in(snapshot: Snapshot, folder: str) -> str | None:
    paths = (join(folder, name) for name in KUSTOMIZATION_NAMES)
    return next((path for path in paths if path in snapshot.entries), None)


def _ksops_generators(snapshot: Snapshot, kustomization: str) -> Iterator[tuple[str, int]]:
    for top in _documents(snapshot, kustomization):
        for entry in _listed(top, "generators"):
            path = posixpath.normpath(join(posixpath.dirname(kustomization), str(entry)))
            for at, document in enumerate(_documents(snapshot, path)):
                if isinstance(document, dict) and str(document.get("kind")).startswith("ksops"):
                    yield path, at


def _documents(snapshot: Snapshot, path: str) -> list[Any]:
    """Those of a YAML file that is not encrypted. Any other file has none."""
    (raw,) = snapshot.read([path])
    with suppress(Unreadable):
        if isinstance(raw, bytes) and f"mac: {ENVELOPE}" not in loose_text(raw):
            return yaml.load_documents(raw)
    return []


def _listed(mapping: Any, name: str) -> list[Any]:
    items = mapping.get(name) if isinstance(mapping, dict) else None
    return items if isinstance(items, list) else []


def _key_of(item: object) -> str:
    key, sign, _ = str(item).partition("=")
    return key if sign else posixpath.basename(key)


def _path_of(item: object, listing: str, definition: Definition) -> str:
    """Returns which of the definition's files a list item means, or ""."""
    written = str(item).rpartition("=")[2]
    path = posixpath.normpath(join(posixpath.dirname(listing), written))
    if path in definition.other_files:
        return path
    # KSOPS's paths start at the kustomization, which may be in another folder than the generator.
    end = "/" + posixpath.normpath(f"/{written}").lstrip("/")
    return next((it for it in definition.other_files if f"/{it}".endswith(end)), "")


def _append(mapping: dict[str, Any], name: str, item: str) -> None:
    if item not in (items := _listed(mapping, name)):
        mapping[name] = [*items, item]


def _edited(snapshot: Snapshot, path: str, change: Callable[[list[Any]], None]) -> Write:
    with about(path):
        written = decode(read_file(snapshot, path))
        text = written.replace("\r\n", "\n")
        documents = yaml.compose(text)
        change(documents)
        new = yaml_edit.rewrite(text, documents)
    return Write(path, (new if text == written else new.replace("\n", "\r\n")).encode())
