"""Finds the amendments of a snapshot's files, and applies them: in memory, as `fold` would."""

import hashlib
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from reconciler import sops
from reconciler.config.fleet import LayerSettings
from reconciler.definitions.amendments import format as amendment_format
from reconciler.definitions.amendments.change import Slot, secrets_in
from reconciler.definitions.amendments.format import (
    ABSENT,
    EMPTY,
    SUFFIX,
    Amendment,
    amended_path,
    marks_of,
    number_of,
    version,
)
from reconciler.definitions.detect import ENVELOPE, loose_text
from reconciler.definitions.team_folders import scope_at
from reconciler.model.errors import Unreadable
from reconciler.model.scope import EVERYWHERE
from reconciler.model.snapshot import Snapshot
from reconciler.sops import flat
from reconciler.sops.datakeys import ValuesUnknown
from reconciler.sops.editor import Editor
from reconciler.sops.wording import argument, shown

HASHED = (
    "its name has a hash of its data, and the tool that writes that name into workloads does not "
    "read amendments; have someone with a private key run `reconcile fold`, or `reconcile set`"
)


class Amendments:
    """`snapshot` is the one given, except that a file's blob changes with its amendments.

    So every cache that goes by blobs notices an amendment.
    """

    def __init__(self, snapshot: Snapshot, layers: Sequence[LayerSettings] = ()) -> None:
        self.snapshot, self.layers = snapshot, layers
        self.orphans: list[str] = []  # Those whose file is missing, or has become a link.
        self._by_file: dict[str, list[str]] = {}
        self._parsed: dict[str, Amendment] = {}
        paths = [path for path in snapshot.entries if path.endswith(SUFFIX)]
        for path in sorted(paths, key=lambda it: (number_of(it), it)):
            amended, real = amended_path(path) or "", amended_path(snapshot.real_file(path))
            if amended in snapshot.entries and snapshot.real_file(amended) == real:
                self._by_file.setdefault(amended, []).append(path)
            else:
                self.orphans.append(path)
        if paths:
            self._add_links()
            self.snapshot = self._with_new_blobs()

    def of(self, path: str) -> Sequence[str]:
        """Returns the paths of a file's amendments, in order."""
        return self._by_file.get(path, ())

    def own_blob(self, path: str) -> str:
        return self.snapshot.entries[path].blob.partition("+")[0]

    @property
    def amended(self) -> list[str]:
        return sorted(it for it in self._by_file if self.snapshot.real_file(it) == it)

    def load(self, path: str) -> Amendment:
        if path not in self._parsed:
            (raw,) = self.snapshot.read([path])
            if isinstance(raw, Unreadable):
                raise Unreadable(f"it {raw}")
            self._parsed[path] = amendment_format.read(path, raw)
        return self._parsed[path]

    def unencrypted(self, contents: Mapping[str, bytes | Unreadable]) -> dict[str, Unreadable]:
        """Returns an error for each amended file that would be read without being decrypted."""
        return {
            path: Unreadable(
                f"is not encrypted, but has the amendment {found[0]}; restore the file"
            )
            for path, raw in contents.items()
            if (found := self.of(path))
            and isinstance(raw, bytes)
            and ENVELOPE not in loose_text(raw)
        }

    def sealed(self, file: sops.SopsFile) -> sops.SopsFile:
        """Returns the file with its amendments' ciphertexts in place. It cannot be decrypted."""
        if not (pending := self._pending(file)):
            return file
        documents = as_written(file)
        for amendment in pending:
            amendment.slot.write(documents, amendment.ciphertext)
        if file.store == "dotenv":
            documents = [[{key: value} for key, value in documents[0].items()]]
        return replace(file, trees=documents)

    def folded(self, file: sops.SopsFile, decryptor: sops.Decryptor) -> sops.SopsFile:
        """Returns a valid SOPS file that has the amendments' values. Raises `Unreadable`."""
        if not (pending := self._pending(file)):
            return file
        editor = Editor.open(file, decryptor)
        for amendment in pending:
            slot, ciphertext = amendment.slot, amendment.ciphertext or ""
            with _about(amendment.file.path):
                content = amendment.content(decryptor)
            value = None if content is None else slot.encrypted(content, ciphertext)
            slot.write(editor.documents, value)
        return sops.parse(file.path, editor.save(), file.store)

    def _pending(self, file: sops.SopsFile) -> list[Amendment]:
        """Returns the amendments to apply. Raises unless each replaces the value that it meets."""
        self._refuse_if_renamed(file)
        if not self.of(file.path):
            return []
        documents, chains = as_written(file), dict[Slot, list[Amendment]]()
        for path in self.of(file.path):
            with _about(path):
                amendment = self.load(path)
                if file.store == "ini" or bool(amendment.slot.secret) != _is_manifest(file):
                    raise Unreadable("it was written for another kind of file")
                amendment.slot.read(documents)
            chains.setdefault(amendment.slot._replace(section=""), []).append(amendment)
        pending = [it for chain in chains.values() for it in _unfolded(chain, file, documents)]
        return sorted(pending, key=lambda it: (number_of(it.file.path), it.file.path))

    def _refuse_if_renamed(self, file: sops.SopsFile) -> None:
        marks = set(marks_of(file)) if self._readable_orphans else set()
        for orphan in self._readable_orphans:
            if marks & orphan.file_marks and self._may_hold(orphan.file.path, file):
                path, real = orphan.file.path, self.snapshot.real_file(file.path)
                moved = real + path.removeprefix(amended_path(path) or path.removesuffix(SUFFIX))
                if not amended_path(moved):
                    moved = f"{real}.0001-00000000{SUFFIX}"
                raise ValuesUnknown(
                    f"the amendment {path} was written for it under another name; run "
                    f"`mv {argument(path)} {argument(moved)}`, or delete the amendment"
                )
            if _is_successor(file, orphan) and self._may_hold(orphan.file.path, file):
                raise ValuesUnknown(
                    f"the amendment {orphan.file.path} changes its Secret, but was written for a "
                    "file that is gone; delete the amendment, and run `reconcile set` again if "
                    "its value is still wanted"
                )

    def _may_hold(self, orphan: str, file: sops.SopsFile) -> bool:
        """Anyone can copy a file's marks, so an orphan in a team's folder holds only its files."""
        scope, own = (scope_at(it, self.snapshot.root, self.layers) for it in (orphan, file.path))
        namespaces = [name.partition("/")[0] for name, _, _ in secrets_in(list(file.trees))]
        is_within = own == EVERYWHERE and all(map(scope.covers, namespaces or [""]))
        return scope in (EVERYWHERE, own) or is_within

    @cached_property
    def _readable_orphans(self) -> list[Amendment]:
        found = []
        for path in self.orphans:
            with suppress(Unreadable):  # It names no file, so only `check` can report it.
                found.append(self.load(path))
        return found

    def _add_links(self) -> None:
        entries = self.snapshot.entries
        blobs = {entries[path].blob for path in self._by_file}
        for path in [path for path, entry in entries.items() if entry.blob in blobs]:
            if found := self._by_file.get(self.snapshot.real_file(path)):
                self._by_file[path] = found

    def _with_new_blobs(self) -> Snapshot:
        entries = self.snapshot.entries

        def digest(paths: Sequence[str]) -> str:
            named = [(path, entries[path].blob) for path in paths]
            return hashlib.sha256(ascii(named).encode()).hexdigest()

        # An orphan may belong to any file.
        changed, orphans = dict(entries), digest(self.orphans)
        for path in entries if self.orphans else self._by_file:
            own = digest(self.of(path)) if self.of(path) else ""
            changed[path] = replace(entries[path], blob=f"{entries[path].blob}+{own}+{orphans}")
        return replace(self.snapshot, entries=changed)


def as_written(file: sops.SopsFile) -> list[Any]:
    """A copy of the file's documents that a `Slot` can read and change, without keys."""
    return [flat.as_mapping(it) if file.store == "dotenv" else _copy(it) for it in file.trees]


def _copy(node: object) -> object:
    if isinstance(node, dict):
        return {key: _copy(value) for key, value in node.items()}
    return [_copy(item) for item in node] if isinstance(node, list) else node


def _is_successor(file: sops.SopsFile, orphan: Amendment) -> bool:
    """Whether it may be the orphan's file, encrypted from scratch under a new name."""
    is_beside = posixpath.dirname(file.path) == posixpath.dirname(orphan.file.path)
    return is_beside and any(it == orphan.slot.secret for it, _, _ in secrets_in(list(file.trees)))


def _is_manifest(file: sops.SopsFile) -> bool:
    return file.store in {"yaml", "json"}


def _unfolded(chain: list[Amendment], file: sops.SopsFile, documents: list[Any]) -> list[Amendment]:
    """Checks the amendments of one key, and drops those whose value the file has already."""
    current, earlier = version(chain[0].slot.read(documents)), None
    if chain[0].replaces != current:  # As after a fold that was interrupted.
        # Any edit can remove or empty a key, so that is no sign of a fold in mid-chain.
        start = len(chain) - 1 if current in (ABSENT, EMPTY) else 0
        folded = [at for at in range(start, len(chain)) if chain[at].version == current]
        chain = chain[max(folded, default=-1) + 1 :]
    for amendment in chain:
        path, key = amendment.file.path, shown(amendment.slot.key)
        if earlier and amendment.version == current:  # Two branches removed the same key.
            continue
        if amendment.replaces != current and earlier:
            raise ValuesUnknown(
                f"its amendments {earlier} and {path} both change {key}, and neither was written "
                "on top of the other; delete the one that you do not want"
            )
        if amendment.replaces != current:
            raise ValuesUnknown(
                f"{key} has changed since the amendment {path} was written; delete the amendment, "
                "and run `reconcile set` again if its value is still wanted"
            )
        is_vague = current in (ABSENT, EMPTY) and not earlier
        if is_vague and amendment.file_marks.isdisjoint(marks_of(file)):
            raise ValuesUnknown(
                f"the amendment {path} was written for an earlier file of this name; delete it"
            )
        current, earlier = amendment.version, path
    return chain


@contextmanager
def _about(path: str) -> Iterator[None]:
    try:
        yield
    except sops.NoKey as error:
        raise sops.NoKey(f"its amendment {path}: {error}") from None
    except Unreadable as error:
        raise ValuesUnknown(
            f"its amendment {path} cannot be used ({error}); restore it from git's history, or "
            "delete it"
        ) from None
