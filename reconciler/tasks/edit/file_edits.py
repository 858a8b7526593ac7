"""Turns a change of one key into writes: to its file, or without a private key to an amendment."""

import base64
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from reconciler import sops
from reconciler.definitions.amendments import format as amendment_format
from reconciler.definitions.amendments.change import Slot, secrets_in
from reconciler.definitions.amendments.format import IN_CLEAR, new_path, number_of, version
from reconciler.definitions.amendments.index import as_written
from reconciler.definitions.catalog import Catalog
from reconciler.definitions.contents import Definition
from reconciler.definitions.detect import ENVELOPE, SECTIONS
from reconciler.definitions.kustomize.dotenv import Dialect
from reconciler.definitions.kustomize.stores import parse_encrypted
from reconciler.formats import json, yaml, yaml_edit
from reconciler.formats.text import decode
from reconciler.model import limits
from reconciler.model.errors import Unreadable
from reconciler.sops import external, rules, wrapping
from reconciler.sops.editor import Editor
from reconciler.sops.leaves import Encrypted
from reconciler.sops.metadata import Lock, WrappedKey
from reconciler.sops.process import Failed
from reconciler.sops.selection import Selection
from reconciler.sops.wording import argument
from reconciler.tasks.coverage import files_for
from reconciler.tasks.edit.writes import Write, read_file

# Text that every YAML library prints and reads back unchanged.
_SIMPLE_TEXT = re.compile(r"(?!\s)[\n -~\xa1-\u2027\u202a-\ud7ff]*+")


class Change(NamedTuple):
    key: str
    content: bytes | None  # None: remove the key.


@dataclass(slots=True)
class Edit:
    file: str
    writes: list[Write]
    amendment: str | None = None
    folded: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    is_exact: bool = True  # False: sops prints the value in a layout of its own.


def section_for(
    change: Change, body: Any, encrypts: Callable[[str], bool], *, is_followed: bool
) -> str:
    """A key stays in its section, and a new one joins the others, if the value and rule allow."""
    text = (change.content or b"").decode(errors="surrogateescape")
    is_text = not re.search("[\ud800-\udfff]", text)
    has = [it for it in SECTIONS if change.key in (body.get(it) or ())]
    has = has or [it for it in SECTIONS if body.get(it)] or ["stringData"]
    # Flux fills in variables in stringData, and cannot see them in base64.
    is_simple = _SIMPLE_TEXT.fullmatch(text) and not (is_followed and "$" in text)
    wanted = [has[-1] if is_simple else "data", "data", *["stringData"] * is_text]
    return next(filter(encrypts, wanted), wanted[0])


def encrypts_below(selection: Selection, *keys: str) -> bool:
    at_root, matches = selection
    return at_root is None or at_root != any(map(matches, keys))


class FileEditor:
    """Edits one encrypted file. Its methods raise `Unreadable`."""

    def __init__(self, catalog: Catalog, top: Path, path: str) -> None:
        self._catalog, self._top, self._files = catalog, top, files_for(catalog, path)
        self.file = parse_encrypted(path, read_file(catalog.snapshot, path))
        self._folded: sops.SopsFile | None = None  # None: there is no private key.
        self._no_key = ""
        try:
            folded = self._files.amendments.folded(self.file, self._files.decryptor)
            self._files.decryptor.unlock(folded)
            self._folded = folded
        except sops.NoKey as error:
            self._no_key = str(error)

    def fold(self) -> Edit:
        """The amendments go last: one that is left after a crash is recognised as folded."""
        path, pending = self.file.path, list(self._files.amendments.of(self.file.path))
        if not self._folded:
            raise sops.NoKey(self._no_key)
        if not pending:
            return Edit(path, [])
        writes = [Write(path, self._folded.raw), *(Write(it, None) for it in pending)]
        return Edit(path, writes, folded=pending)

    def in_manifest(self, change: Change, definition: Definition) -> Iterator[Edit]:
        """Yields an edit for each Secret of the file that may be meant, the likeliest first."""
        if self.file.store == "binary":
            yield from self._in_wrapped(change, definition)
            return
        documents = self._editor().documents if self._folded else self._sealed()
        selection = self.file.parts[0].metadata.selection
        for name, body, above in _likeliest(documents, definition):
            if ENVELOPE in name:
                raise self._needs_key("has encrypted names")
            section = section_for(
                change,
                body,
                lambda it: encrypts_below(selection, *above, it, change.key),  # noqa: B023
                is_followed=bool(definition.objects),
            )
            slot = Slot(change.key, name, section)
            if change.content is not None or slot.read(documents) is not None:
                yield self._change(slot, change.content)

    def in_dotenv(self, change: Change, dialect: Dialect) -> Edit | None:
        """Returns None if a dotenv file cannot hold the value."""
        if self.file.store != "dotenv":
            raise self._by_hand("is encrypted as one piece")
        names = [it for it in self._sealed()[0] if it.lstrip("\ufeff").split()[-1:] == [change.key]]
        slot = Slot(names[-1] if names else change.key)
        if change.content is None:
            return self._change(slot, None)
        written = _dotenv_form(change.key, change.content, dialect)
        return None if written is None else self._change(slot, written)

    def as_whole(self, content: bytes) -> Edit:
        """Replaces a file that is one value."""
        if self.file.store == "binary":
            return self._change(Slot("data"), content)
        if self.file.store != "json":
            raise self._by_hand("is one value, which sops encrypts field by field")
        editor = self._editor("is encrypted field by field")
        try:
            document = json.load(decode(content))
        except Unreadable:  # The parser's message tells of the value.
            document = None
        if not isinstance(document, dict) or "sops" in document:
            raise Unreadable("holds a JSON object, and the value is none; check the value")
        editor.documents = [_all_encrypted(document)]
        edit = self._saved(editor)
        edit.is_exact = False
        edit.warnings.append("sops stores this value as JSON, and prints it in its own layout")
        return edit

    def _in_wrapped(self, change: Change, definition: Definition) -> Iterator[Edit]:
        """Edits YAML that was encrypted as one piece, as a list of patch operations must be."""
        text = decode(self._editor("is encrypted as one piece").documents[0]["data"].content)
        text = text.replace("\r\n", "\n")
        secrets = [(name, body) for name, body, _ in _likeliest(yaml.compose(text), definition)]
        for name, body in secrets or [("", {})]:
            documents = yaml.compose(text)
            if name:
                section = section_for(change, body, bool, is_followed=bool(definition.objects))
                Slot(change.key, name, section).write(documents, _spelt(change.content, section))
            else:
                _change_operations(documents[0], change)
            yield self._change(Slot("data"), yaml_edit.rewrite(text, documents).encode())

    def _change(self, slot: Slot, content: bytes | None) -> Edit:
        if self._folded:
            editor = self._editor()
            slot.write(editor.documents, None if content is None else slot.encrypted(content))
            return self._saved(editor)
        path, metadata = self.file.path, self.file.parts[0].metadata
        replaces = version(slot.read(self._sealed()))
        if replaces == IN_CLEAR or len({it.metadata.lock.recipients for it in self.file.parts}) > 1:
            raise self._needs_key("has this key in clear, or has several sets of recipients")
        names = [slot.section, slot.key] if slot.section else [slot.key]
        if content and not encrypts_below(metadata.selection, *names):
            raise Unreadable(f"its sops rule would leave {'.'.join(names)} in clear")
        if content and len(content) + slot.size_of_others(self._sealed()) > limits.SECRET_BYTES:
            raise Unreadable("its data would exceed Kubernetes' limit of 1 MiB; split the Secret")
        numbers = map(number_of, self._files.amendments.of(path))
        amendment = new_path(self._catalog.snapshot.real_file(path), max(numbers, default=0) + 1)
        written = amendment_format.write(
            self.file,
            slot,
            replaces,
            content,
            keys=self._trusted(metadata.lock),
            gnupg_home=self._catalog.files.decryptor.gnupg_home,
        )
        return Edit(path, [Write(amendment, written)], amendment, warnings=self._warnings())

    def _saved(self, editor: Editor) -> Edit:
        edit = self.fold()
        edit.writes.append(Write(edit.file, editor.save()))
        edit.warnings += self._warnings()
        return edit

    def _editor(self, why: str = "") -> Editor:
        if not self._folded:
            raise self._needs_key(why)
        return Editor.open(self._folded, self._files.decryptor)

    def _sealed(self) -> list[Any]:
        return as_written(self._files.amendments.sealed(self.file))

    def _rule_keys(self) -> Lock | None:
        with suppress(Unreadable):  # An existing file states its own keys and rule.
            return rules.find(self._top / self.file.path)[1].keys
        return None

    def _trusted(self, lock: Lock) -> Lock:
        """A file's sops block is not authenticated, so it may not name any service to contact."""
        wanted = self._rule_keys()
        listed = {
            (it.kind, it.id): it for group in (wanted.groups if wanted else ()) for it in group
        }

        def trusted(key: WrappedKey) -> WrappedKey:
            if not wrapping.needs_sops(key):
                return key
            try:
                allowed = self._catalog.settings.keys.external
                return listed.get((key.kind, key.id)) or external.permit(key, allowed)
            except Failed as failure:
                raise Unreadable(
                    f"has a {key.kind} key that .sops.yaml lacks ({failure}); add it there"
                ) from None

        return lock._replace(groups=tuple(tuple(map(trusted, group)) for group in lock.groups))

    def _warnings(self) -> list[str]:
        wanted = self._rule_keys()
        if not wanted or set(wanted.recipients) == set(self.file.recipients):
            return []
        warning = (
            f"{self.file.path} is encrypted for other recipients than .sops.yaml lists, and they "
            "can read the new value; `reconcile check` names them"
        )
        return [warning]

    def _needs_key(self, why: str) -> Unreadable:
        return Unreadable(f"{why}, so it cannot be amended; run this with its private key")

    def _by_hand(self, why: str) -> Unreadable:
        return Unreadable(f"{why}; change it with `sops edit {argument(self.file.path)}`")


def _likeliest(documents: list[Any], definition: Definition) -> list[tuple[str, Any, Any]]:
    """Kustomize may have changed the name and the namespace."""

    def likeness(found: tuple[str, Any, Any]) -> tuple[bool, int, bool]:
        namespace, _, name = found[0].partition(" ")[0].partition("/")
        is_part = name in definition.name
        return is_part, len(name) * is_part, namespace == (definition.namespace or "")

    return sorted(secrets_in(documents), key=likeness, reverse=True)


def _spelt(content: bytes | None, section: str) -> str | None:
    if content is None:
        return None
    return (base64.b64encode(content) if section == "data" else content).decode()


def _change_operations(operations: Any, change: Change) -> None:
    own = [it for it in operations if isinstance(it, dict) and "value" in it]
    for operation in reversed(own):
        _, section, key = [*str(operation.get("path")).split("/", 2), "", ""][:3]
        if section in SECTIONS and key in (change.key, "") and operation.get("op") != "test":
            if section_for(change, {}, section.__eq__, is_followed=False) != section:
                raise Unreadable("sets the key under stringData, and the value is not text")
            value = _spelt(change.content, section)
            if not key:
                Slot(change.key).write([operation["value"]], value)
            elif value is None:
                operations.remove(operation)
            else:
                operation["value"] = value
            return
    if change.content is not None and own:
        section = "stringData" if str(own[-1].get("path")).startswith("/stringData/") else "data"
        if section_for(change, {}, section.__eq__, is_followed=False) == section:
            value = _spelt(change.content, section)
            operations.append({"op": "add", "path": f"/{section}/{change.key}", "value": value})


def _dotenv_form(key: str, content: bytes, dialect: Dialect) -> bytes | None:
    """Returns what must follow `KEY=` for the dialect to read `content`."""
    with suppress(UnicodeError):
        text = content.decode()
        escaped = re.sub(r'["\\$]', r"\\\g<0>", text).replace("\n", r"\n").replace("\r", r"\r")
        for form in (text, f"'{text}'", f'"{escaped}"'):
            with suppress(Unreadable):
                fits = "\n" not in form and not key.startswith("sops_")
                if fits and dialect(f"{key}={form}\n").values == {key: text}:
                    return form.encode()
    return None


def _all_encrypted(node: object) -> object:
    if isinstance(node, dict):
        return {key: _all_encrypted(value) for key, value in node.items()}
    if isinstance(node, list):
        return [_all_encrypted(item) for item in node]
    return Encrypted.of(node) if node is not None else None
