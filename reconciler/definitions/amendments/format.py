"""The file format of an amendment, which docs/reference/editing.md describes.

It is a SOPS file in the INI store, because sops knows that extension and Flux, Argo CD and
kustomize read no such file. It holds no digest of a value: a version is part of a random nonce.
"""

import base64
import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from reconciler import sops
from reconciler.definitions.amendments.change import Slot
from reconciler.definitions.detect import SECTIONS
from reconciler.model.errors import Unreadable
from reconciler.sops import flat
from reconciler.sops.editor import Editor
from reconciler.sops.leaves import Encrypted, encrypted_leaves, version_of
from reconciler.sops.metadata import Lock
from reconciler.sops.rules import Rule
from reconciler.sops.values import mac_bytes
from reconciler.source.ignoring import AMENDMENT_SUFFIX

SUFFIX = AMENDMENT_SUFFIX
ABSENT, EMPTY, IN_CLEAR = "absent", "empty", "clear"

_FORMAT = "1"
_NAME = re.compile(r"(.+)\.(\d{1,9})-[0-9a-f]{8}\.amend\.ini", re.S)
_PLAIN_VALUE = re.compile(rb"[\w+/=@%.-]*")  # What INI needs no quotes for.
_VALUE_FIELDS = ("value", "base64")
_MARKS = 16


class Amendment(NamedTuple):
    file: sops.SopsFile
    slot: Slot
    replaces: str  # The version of the value that its author saw.
    file_marks: frozenset[str]  # Some of `marks_of` the file that it was written for.
    ciphertext: str | None  # None: it removes the key.

    @property
    def version(self) -> str:
        return version(self.ciphertext)

    def content(self, decryptor: sops.Decryptor) -> bytes | None:
        """Returns the verified value. Raises `Unreadable`."""
        documents: Any = decryptor.documents([self.file])[0]
        if isinstance(documents, Unreadable):
            raise documents
        fields = documents[0]["amendment"]
        if "value" in fields:
            return mac_bytes(fields["value"])
        try:
            return base64.b64decode(fields["base64"], validate=True) if "base64" in fields else None
        except ValueError:
            raise Unreadable("its field base64 is not base64") from None


def amended_path(path: str) -> str | None:
    """Returns the path of the file that an amendment changes. None if `path` is no amendment's."""
    return match[1] if path.endswith(SUFFIX) and (match := _NAME.fullmatch(path)) else None


def number_of(path: str) -> int:
    return int(match[2]) if (match := _NAME.fullmatch(path)) else 0


def new_path(amended: str, number: int) -> str:
    """The random part lets two branches use the same number."""
    return f"{amended}.{number:04}-{os.urandom(4).hex()}{SUFFIX}"


def version(written: object) -> str:
    """Identifies a value as a file holds it. It changes whenever the value does."""
    if written in (None, ""):
        return ABSENT if written is None else EMPTY
    return version_of(str(written)) or IN_CLEAR


def marks_of(file: sops.SopsFile) -> Iterator[str]:
    """Identify a file under any name. An edit keeps its wrapped keys, and a rekey its versions."""
    for part in file.parts:
        for key in (key for group in part.metadata.lock.groups for key in group[:2]):
            yield hashlib.sha256("".join(key.enc.split()).encode()).hexdigest()[:20]
    yield from (version(leaf) for leaf, _ in encrypted_leaves(list(file.trees)))


def read(path: str, raw: bytes) -> Amendment:
    """Parses an amendment without keys. Raises `Unreadable`."""
    file = sops.parse(path, raw, "ini")
    fields = flat.fold(file.trees[0]).get("amendment") if file.encrypted else None
    if not fields:
        raise Unreadable("it is empty, or is not a SOPS file with an [amendment] section")
    if fields.get("format") != _FORMAT:
        raise Unreadable("this release does not know its format; a newer one may")
    given = [fields[name] for name in _VALUE_FIELDS if name in fields]
    slot = Slot(*(unquote(fields.get(name, "")) for name in Slot._fields))
    is_complete = (
        all(fields.get(name) for name in ("key", "replaces", "file"))
        and (fields.get("action"), len(given)) in (("set", 1), ("unset", 0))
        and slot.section in (SECTIONS if slot.secret else ("",))
    )
    if not is_complete:
        raise Unreadable("a field is missing or is not valid")
    if given and version(given[0]) == IN_CLEAR:
        raise Unreadable("its value is not encrypted; treat that value as exposed")
    marks = frozenset(fields["file"].split(","))
    return Amendment(file, slot, fields["replaces"], marks, given[0] if given else None)


def write(
    amended: sops.SopsFile,
    slot: Slot,
    replaces: str,
    content: bytes | None,
    *,
    keys: Lock,
    gnupg_home: Path | None,
) -> bytes:
    """Returns a new amendment, encrypted for `keys`. Without `content`, it removes the key."""
    fields: Mapping[str, object] = {
        "format": _FORMAT,
        "action": "unset" if content is None else "set",
        **{name: quote(text) for name, text in slot._asdict().items() if text},
        "replaces": replaces,
        "file": ",".join(list(dict.fromkeys(marks_of(amended)))[:_MARKS]),
    }
    if content is not None and _PLAIN_VALUE.fullmatch(content):
        fields = {**fields, "value": Encrypted(content)}
    elif content is not None:
        fields = {**fields, "base64": Encrypted(base64.b64encode(content))}
    rule = Rule(keys, {"encrypted_regex": f"^({'|'.join(_VALUE_FIELDS)})$"})
    editor = Editor.create(SUFFIX, "ini", rule, gnupg_home)
    editor.documents = [{"amendment": fields}]
    return editor.save()
