"""Finds, decrypts, caches and counts the files of one build."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple, TypeVar

from reconciler import sops
from reconciler.definitions import detect
from reconciler.definitions.batches import Batch, batches
from reconciler.definitions.contents import KUSTOMIZATION_NAMES, Fault
from reconciler.definitions.files import Files, join
from reconciler.definitions.kustomize import budget
from reconciler.definitions.kustomize.fields import Broken, Field
from reconciler.definitions.kustomize.kustomization import Kustomization, parse_kustomization
from reconciler.definitions.kustomize.options import BuildOptions
from reconciler.definitions.kustomize.resources import SECRET, Body, Kind, ResourceSet
from reconciler.definitions.kustomize.stores import (
    decrypt_manifests,
    is_wrapped,
    parse_manifest,
)
from reconciler.definitions.kustomize.trace import Trace
from reconciler.definitions.versions import Versions
from reconciler.formats.yaml import load_documents
from reconciler.model.errors import Code, Problem, Unreadable
from reconciler.model.snapshot import Entry
from reconciler.model.value import Ciphertext, Unresolved

T = TypeVar("T")

_KIND = re.compile(r"""^[ \t{]*["']?kind["']?\s*:\s*["']?([A-Z]\w+)""", re.MULTILINE)
_ANY_KIND = re.compile(r"""kind["']?[ \t]*+:\s*+(?:&\S{1,200}+\s++)?+["']?([A-Z]\w*+)""")
# A group and a field of `spec`, which show a followed object even if its `kind` is misspelled.
_IMPLIED = {
    "Kustomization": ("kustomize.toolkit.fluxcd.io/v", "sourceRef"),
    "Application": ("argoproj.io/v", "destination"),
    "ApplicationSet": ("argoproj.io/v", "generators"),
}
# What `sops encrypt FILE > FILE` leaves. Read as it is, it would drop Secrets or keys, or let a
# base's values through.
_BLANK = "is empty; restore it, or take it off the list"


class Manifests(NamedTuple):
    """The objects of one kind in a file. With a fault, only their readable parts."""

    bodies: Sequence[Body] = ()
    fault: Fault | None = None
    sealed: bool = False
    empty: bool = False
    kinds: frozenset[str] = frozenset()  # Those that its text names, which spares parsing it again.


def kinds_in(text: str) -> frozenset[str]:
    """Returns every kind that the text may hold. "ENC" stands for an encrypted one."""
    implied = (kind for kind, signs in _IMPLIED.items() if all(it in text for it in signs))
    return frozenset((*_ANY_KIND.findall(text), *implied))


def _resembles(kind: Kind, body: Body) -> bool:
    """Whether only its kind or only its group is wrong, which could pass for a removal."""
    spec, group = body.get("spec"), str(body.get("apiVersion")).rpartition("/")[0]
    has_field = kind.name in _IMPLIED and isinstance(spec, dict) and _IMPLIED[kind.name][1] in spec
    return has_field and (body.get("kind") == kind.name) != (group == kind.group)


def shows_other_kind(text: str) -> bool:
    """Whether a file is plainly about something else, and may be skipped even if it is broken."""
    kind = _KIND.search(text)
    # A file that is cut short may end in the middle of the word.
    if not kind or "Secret".startswith(kind[1]):
        return False
    return not (detect.text_shows_secret(text) and detect.unparsed_text_shows_secret(text))


def _kindless(path: str, documents: list[object]) -> Fault | None:
    """Returns a fault if a document has no `kind`: it may be a truncated Secret."""
    if all(isinstance(each, dict | list) for each in documents) and all(
        isinstance(kind := each.get("kind"), str) and not "Secret".startswith(kind)
        for each in detect.manifests(documents)
    ):
        return None
    return detect.fault_of(path, Unreadable("has a document with no valid `kind`; add it"))


class _Undecrypted(Exception):
    def __init__(self, message: str, bodies: list[Body]) -> None:
        super().__init__(message)
        self.bodies = bodies


def _unresolved(node: Any, reason: str) -> Any:
    """Marks the encrypted fields as unresolved. The others may be all that is needed."""
    if isinstance(node, dict):
        return {key: _unresolved(value, reason) for key, value in node.items()}
    if isinstance(node, list):
        return [_unresolved(item, reason) for item in node]
    return Unresolved("", reason, invalid=False) if isinstance(node, Ciphertext) else node


class Reader:
    def __init__(self, files: Files, options: BuildOptions, trace: Trace | None = None) -> None:
        self.files, self.options = files, options
        self.kind = SECRET
        self.trace = trace or Trace()
        self.reached: set[str] = set()
        self.kinds: set[str] = set()  # Those that the reached files may hold.
        self.skipped: dict[str, None] = {}  # The files that list charts or remote bases.
        # All that the build depends on: each path that it asked for, and each folder's real place.
        self.entries: dict[str, Entry | None] = {}
        self.folders: dict[str, str] = {}
        self.kustomizations: dict[str, Kustomization] = {}
        self.warnings: dict[Problem, None] = {}
        self.steps, self.visits = budget.steps(), budget.visits()
        self.value_bytes, self.output_bytes = budget.value_bytes(), budget.value_bytes()
        self.budgets = self.steps, self.visits, self.value_bytes, self.output_bytes
        self._manifests: dict[str, Manifests] = {}
        self._failures: dict[tuple[str, Hashable], str] = {}

    def of_kind(self, kind: Kind) -> "Reader":
        """Returns a reader of other objects, which shares this one's budgets and notes."""
        other = copy(self)
        other.kind = kind
        return other

    def warn(self, file: str, message: str) -> None:
        if self.kind == SECRET:
            self.add_warning(Problem(file, message))

    def add_warning(self, warning: Problem) -> None:
        self.warnings[warning] = None
        self.trace.note(warning)

    def note_blank(self, file: str, resources: ResourceSet) -> None:
        """Notes a patch or plugin with no documents, which may once have changed any object."""
        self.trace.is_divisible = False
        for resource in resources:
            resource.other_files[file] = None

    def is_file(self, path: str) -> bool:
        entry = self.entries[path] = self.files.snapshot.entries.get(path)
        return entry is not None and not self.options.hides(path)

    def locate(self, entry: Field, folder: str) -> str:
        """Returns the path of a listed file, which must exist."""
        path = entry.path(folder)
        if not self.is_file(path):
            raise self._absence(entry, path, "is a folder, which is not supported; list its files")
        self.reached.add(path)
        return path

    def kustomization_in(self, folder: str, entry: Field) -> Kustomization:
        # As in kustomize, `..` in a linked folder starts from where the folder really is.
        real = self.folders[folder] = self.files.snapshot.real_folder(folder)
        self.reached.update(self._kustomizations_in(folder))
        paths = self._kustomizations_in(real) or self._kustomizations_in(folder)
        self.reached.update(paths)
        if not paths:
            raise self._absence(entry, folder, "has no kustomization.yaml; add one")
        if len(paths) > 1:
            raise Broken(paths[0], f"{paths[1]} is a kustomization too; keep one of them")
        return self.kustomization_at(paths[0])

    def kustomization_at(self, path: str) -> Kustomization:
        found = self._once(path, "kustomization", lambda raw: parse_kustomization(path, raw))
        self.kustomizations[path] = found
        return found

    def _kustomizations_in(self, folder: str) -> list[str]:
        return [path for name in KUSTOMIZATION_NAMES if self.is_file(path := join(folder, name))]

    def load(self, path: str, purpose: Hashable, compute: Callable[[bytes], T]) -> T:
        """Returns `compute` of a file's bytes, cached until the file changes."""
        self.steps.spend()
        self.trace.read(path)
        return self._once(path, purpose, compute)

    def configuration(self, entry: Field, folder: str) -> list[Field]:
        """Returns the unencrypted documents that an entry holds or names."""
        self.visits.spend()
        if entry.is_inline():
            try:
                found = load_documents(entry.text().encode())
            except Unreadable as error:
                raise entry.error(f"cannot be read: {error}") from None
            return [Field(entry.file, entry.name, each) for each in found if each]
        path = self.locate(entry, folder)
        self.trace.read_configuration(path)
        return [Field(path, "", each) for each in self._once(path, "plain", load_documents) if each]

    def manifests(self, path: str) -> Manifests:
        self.prefetch([path])
        found = self._manifests[path]
        self.reached.add(path)
        self.kinds |= found.kinds
        self.trace.read(path)
        self.trace.note(found.kinds)
        if self.kind != SECRET:
            found = self._other_objects(path, found)
        self.steps.spend(len(found.bodies) or 1)
        if found.sealed:
            self.files.sealed.add(path)
        return found

    def prefetch(self, paths: Iterable[str]) -> None:
        """Decrypts manifests in batches, so that slow key services are asked in parallel."""
        purpose = ("kustomize", "manifests", self.files.keys_optional)
        unread = []
        for path in dict.fromkeys(path for path in paths if path not in self._manifests):
            if isinstance(known := self.files.recall(path, purpose), Manifests):
                self._manifests[path] = known
            else:
                unread.append(path)
        for batch in batches(self.files, unread):
            for path, found in self._read_manifests(batch):
                raw = batch.contents[path]
                kinds = kinds_in(detect.loose_text(raw)) if isinstance(raw, bytes) else frozenset()
                self._manifests[path] = found._replace(kinds=kinds)
                if not found.fault:
                    self.files.remember(path, purpose, self._manifests[path])

    def _other_objects(self, path: str, secrets: Manifests) -> Manifests:
        def read(raw: bytes) -> list[Body]:
            file = parse_manifest(path, raw)
            visible = list(detect.manifests(file.visible()))
            if not file.encrypted and any(_resembles(self.kind, it) for it in visible):
                raise Unreadable(
                    f"an object looks like one of kind {self.kind.name} in {self.kind.group}; "
                    "correct its `apiVersion` and `kind`"
                )
            bodies = list(filter(self.kind.matches, visible))
            if not file.encrypted or not (bodies or "ENC" in secrets.kinds):
                return bodies
            (documents,) = decrypt_manifests(self.files, [file])
            if isinstance(documents, Unreadable):
                raise _Undecrypted(str(documents), bodies)
            return list(filter(self.kind.matches, detect.manifests(documents)))

        if secrets.kinds.isdisjoint({self.kind.name, "ENC"}):
            # A file that cannot be read at all may hold any kind.
            return Manifests(fault=None if secrets.kinds else secrets.fault)
        try:
            return Manifests(self._once(path, self.kind, read))
        except _Undecrypted as error:
            reason = f"is encrypted, and {path} cannot be decrypted: {error}"
            if error.bodies:
                return Manifests([_unresolved(body, reason) for body in error.bodies])
            return Manifests(fault=secrets.fault)
        except Broken as error:
            return Manifests(fault=Fault(error.problem, opaque=True))

    def _read_manifests(self, batch: Batch) -> Iterator[tuple[str, Manifests]]:
        parsed: list[tuple[sops.SopsFile, str]] = []
        for path, raw in batch.contents.items():
            if isinstance(raw, Unreadable):
                yield path, Manifests(fault=detect.fault_of(path, raw))
                continue
            if not raw.strip():
                blank = Fault(Problem(path, _BLANK, Code.EMPTY), opaque=True)
                yield path, Manifests(fault=None if self._was_always_blank(path) else blank)
                continue
            text = detect.loose_text(raw)
            if not detect.may_hold_secrets(text) and shows_other_kind(text):
                yield path, Manifests()
                continue
            try:
                file = batch.parsed.get(path) or parse_manifest(path, raw)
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
            # An empty value is refused even in a new file: it would become an empty password.
            is_value = isinstance(purpose, tuple) and purpose[0] == "value"
            is_blank = not raw.strip() and purpose != "kustomization"
            if is_blank and (is_value or not self._was_always_blank(path)):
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

    def _was_always_blank(self, path: str) -> bool:
        return Versions(self.files).was_always_blank(path)

    def _absence(self, entry: Field, path: str, if_folder: str) -> Broken:
        if obstacle := self.files.obstacle(path):
            return Broken(path, obstacle)
        missing = "does not exist or is ignored; add it, or correct the path"
        cause = if_folder if self.files.below(path) else missing
        return entry.error(f"({entry.shown(path)}) {cause}")
