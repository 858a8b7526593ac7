"""The files of one build: found, decrypted, cached and counted."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from reconciler import sops
from reconciler.definitions import detect
from reconciler.definitions.contents import KUSTOMIZATION_NAMES, Fault
from reconciler.definitions.files import Files, join
from reconciler.definitions.kustomize import budget
from reconciler.definitions.kustomize.fields import Broken, Field
from reconciler.definitions.kustomize.kustomization import Kustomization, parse_kustomization
from reconciler.definitions.kustomize.resources import Body
from reconciler.definitions.kustomize.stores import (
    BATCH,
    decrypt_manifests,
    is_wrapped,
    parse_manifest,
)
from reconciler.formats.yaml import load_documents
from reconciler.model.errors import Problem, Unreadable

T = TypeVar("T")

_KIND = re.compile(r"""^[ \t{]*["']?kind["']?\s*:\s*["']?([A-Z]\w+)""", re.MULTILINE)
# What `sops encrypt FILE > FILE` leaves. Read as it is, it would drop Secrets or keys, or let a
# base's values through.
_BLANK = "is empty; restore it, or take it off the list"


class Manifests(NamedTuple):
    """The Secrets in a file. With a fault, they are what could be seen of them."""

    bodies: Sequence[Body] = ()
    fault: Fault | None = None
    sealed: bool = False
    empty: bool = False


def shows_other_kind(text: str) -> bool:
    """Whether a file is plainly about something else, and may be skipped even if it is broken."""
    kind = _KIND.search(text)
    # A file that is cut short may end in the middle of the word.
    return bool(kind and not "Secret".startswith(kind[1]) and not detect.text_shows_secret(text))


def _kindless(path: str, documents: list[object]) -> Fault | None:
    """Kustomize refuses such a file, and it may be what is left of a Secret."""
    if all(isinstance(each, dict | list) for each in documents) and all(
        isinstance(kind := each.get("kind"), str) and not "Secret".startswith(kind)
        for each in detect.manifests(documents)
    ):
        return None
    return detect.fault_of(path, Unreadable("has a document with no valid `kind`; add it"))


class Reader:
    def __init__(self, files: Files) -> None:
        self.files = files
        self.reached: set[str] = set()
        self.warnings: dict[Problem, None] = {}
        self.steps, self.visits = budget.steps(), budget.visits()
        self.value_bytes = budget.value_bytes()
        self._manifests: dict[str, Manifests] = {}
        self._failures: dict[tuple[str, Hashable], str] = {}

    def warn(self, file: str, message: str) -> None:
        self.warnings[Problem(file, message)] = None

    def is_file(self, path: str) -> bool:
        return path in self.files.snapshot.entries

    def locate(self, entry: Field, folder: str) -> str:
        """The path of a listed file, which must exist."""
        path = entry.path(folder)
        if not self.is_file(path):
            raise self._absence(entry, path, "is a folder, which is not supported; list its files")
        self.reached.add(path)
        return path

    def kustomization_in(self, folder: str, entry: Field) -> Kustomization:
        # As in kustomize, `..` in a linked folder starts from where the folder really is.
        real = self.files.snapshot.real_folder(folder)
        self.reached.update(self._kustomizations_in(folder))
        paths = self._kustomizations_in(real) or self._kustomizations_in(folder)
        self.reached.update(paths)
        if not paths:
            raise self._absence(entry, folder, "has no kustomization.yaml; add one")
        if len(paths) > 1:
            raise Broken(paths[0], f"{paths[1]} is a kustomization too; keep one of them")
        return self._once(paths[0], "kustomization", lambda raw: parse_kustomization(paths[0], raw))

    def _kustomizations_in(self, folder: str) -> list[str]:
        return [path for name in KUSTOMIZATION_NAMES if self.is_file(path := join(folder, name))]

    def load(self, path: str, purpose: Hashable, compute: Callable[[bytes], T]) -> T:
        """What `compute` makes of a file, for as long as the file is unchanged."""
        self.steps.spend()
        return self._once(path, purpose, compute)

    def configuration(self, entry: Field, folder: str) -> list[Field]:
        """The documents, never encrypted, that an entry holds or names."""
        self.visits.spend()
        if entry.is_inline():
            try:
                found = load_documents(entry.text().encode())
            except Unreadable as error:
                raise entry.error(f"cannot be read: {error}") from None
            return [Field(entry.file, entry.name, each) for each in found if each]
        path = self.locate(entry, folder)
        return [Field(path, "", each) for each in self._once(path, "plain", load_documents) if each]

    def manifests(self, path: str) -> Manifests:
        self.prefetch([path])
        found = self._manifests[path]
        self.reached.add(path)
        self.steps.spend(len(found.bodies) or 1)
        if found.sealed:
            self.files.sealed.add(path)
        return found

    def prefetch(self, paths: Iterable[str]) -> None:
        """Decrypt manifests in batches, so that slow key services are asked in parallel."""
        purpose = ("kustomize", "manifests", self.files.keys_optional)
        unread = []
        for path in dict.fromkeys(path for path in paths if path not in self._manifests):
            if isinstance(known := self.files.recall(path, purpose), Manifests):
                self._manifests[path] = known
            else:
                unread.append(path)
        for start in range(0, len(unread), BATCH):
            for path, found in self._read_manifests(unread[start : start + BATCH]):
                self._manifests[path] = found
                if not found.fault:
                    self.files.remember(path, purpose, found)

    def _read_manifests(self, paths: Sequence[str]) -> Iterator[tuple[str, Manifests]]:
        parsed: list[tuple[sops.SopsFile, str]] = []
        for path, raw in zip(paths, self.files.read(paths), strict=True):
            if isinstance(raw, Unreadable):
                yield path, Manifests(fault=detect.fault_of(path, raw))
                continue
            if not raw.strip():
                yield path, Manifests(fault=detect.fault_of(path, Unreadable(_BLANK)))
                continue
            text = detect.loose_text(raw)
            if not detect.may_hold_secrets(text) and shows_other_kind(text):
                yield path, Manifests()
                continue
            try:
                file = parse_manifest(path, raw)
            except Unreadable as error:
                fault = None if shows_other_kind(text) else detect.fault_of(path, error, text)
                yield path, Manifests(fault=fault)
                continue
            shows_secret = is_wrapped(file) or detect.text_shows_secret(text)
            if shows_secret or detect.secrets_among(visible := file.visible()):
                parsed.append((file, text))
            else:
                yield path, Manifests(fault=_kindless(path, visible), empty=not visible)
        for (file, text), documents in zip(
            parsed, decrypt_manifests(self.files, [file for file, _ in parsed]), strict=True
        ):
            yield file.path, self._outcome(file, text, documents)

    def _outcome(
        self, file: sops.SopsFile, text: str, documents: list[object] | Unreadable
    ) -> Manifests:
        if not isinstance(documents, Unreadable):
            sealed = file.path in self.files.sealed
            return Manifests(detect.secrets_among(documents), sealed=sealed, empty=not documents)
        if is_wrapped(file):
            return Manifests(fault=detect.fault_of(file.path, documents))
        bodies = detect.secrets_among(file.visible())
        if isinstance(documents, sops.NoKey) and not bodies:
            return Manifests()
        return Manifests(bodies, detect.fault_of(file.path, documents, text, file))

    def _once(self, path: str, purpose: Hashable, compute: Callable[[bytes], T]) -> T:
        def read() -> tuple[T, bool]:
            (raw,) = self.files.read([path])
            if isinstance(raw, Unreadable):
                raise raw
            if not raw.strip() and purpose != "kustomization":
                raise Unreadable(_BLANK)
            return compute(raw), path in self.files.sealed

        if known := self._failures.get((path, purpose)):
            raise Broken(path, known)
        key = ("kustomize", purpose, self.files.keys_optional)
        try:
            result, sealed = self.files.once(path, key, read)
        except Unreadable as error:
            self._failures[path, purpose] = str(error)
            raise Broken(path, str(error)) from None
        if sealed:
            self.files.sealed.add(path)
        return result

    def _absence(self, entry: Field, path: str, if_folder: str) -> Broken:
        if obstacle := self.files.obstacle(path):
            return Broken(path, obstacle)
        missing = "does not exist or is ignored; add it, or correct the path"
        return entry.error(f"({path}) {if_folder if self.files.below(path) else missing}")
