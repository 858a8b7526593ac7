"""Patches, read from a file or from the kustomization. One is decrypted only if it is needed."""

from typing import Any, NamedTuple

from reconciler import sops
from reconciler.definitions import detect
from reconciler.definitions.kustomize.fields import Broken, Field
from reconciler.definitions.kustomize.reader import Reader, kinds_in, shows_other_kind
from reconciler.definitions.kustomize.resources import SECRET, Body, Kind, PendingFault
from reconciler.definitions.kustomize.stores import (
    as_secret,
    decrypt_manifests,
    is_wrapped,
    parse_manifest,
)
from reconciler.model.errors import Unreadable
from reconciler.model.value import Ciphertext, SecretText, Unresolved
from reconciler.sops.datakeys import ValuesUnknown

_DECRYPTED = ("kustomize", "decrypted patch")


class _Parsed(NamedTuple):
    file: sops.SopsFile | None  # None: it does not parse.
    visible: list[Any]
    about_other_kinds: bool
    error: str = ""


class PatchFile:
    def __init__(self, given: Field, folder: str, reader: Reader, *, inline: bool) -> None:
        self._files = reader.files
        self._inline = inline
        if inline:
            reader.steps.spend()
            self.place = given
            # With a variable missing, its text still shows which kinds it is about.
            text = given.value if isinstance(given.value, Unresolved | Ciphertext) else given.text()
            self._parsed = _parse_inline(given.file, text, reader.kind)
        else:
            path = reader.locate(given, folder)
            self.place = Field(path, "", None)
            self._parsed = reader.load(
                path, ("patch", reader.kind), lambda raw: _parse(path, raw, reader.kind)
            )
        self.visible = self._parsed.visible
        self.about_other_kinds = self._parsed.about_other_kinds

    def decrypt(self) -> tuple[list[Any], PendingFault | None]:
        """Returns its documents. If the key is missing: the encrypted documents, and a fault."""
        file, files = self._parsed.file, self._files
        if self._inline:
            self.place.text()  # Raises if a variable in it is missing.
        if not file:
            raise self._failure(self._parsed.error)
        if not file.encrypted:
            return self.visible, None
        known = None if self._inline else files.recall(file.path, _DECRYPTED)
        documents = known if isinstance(known, list) else next(decrypt_manifests(files, [file]))
        if not isinstance(documents, Unreadable):
            if not self._inline and file.path not in files.sealed:
                files.remember(file.path, _DECRYPTED, documents)
            return documents, None
        error = self._failure(str(documents))
        hidden = is_wrapped(file) or any(
            map(detect.has_sealed_identity, detect.manifests(self.visible))
        )
        if hidden or not isinstance(documents, ValuesUnknown):
            raise error
        return self.visible, PendingFault(error.problem)

    def _failure(self, message: str) -> Broken:
        return self.place.error(f"cannot be read: {message}" if self._inline else message)


def _parse_inline(path: str, text: str, kind: Kind) -> _Parsed:
    parsed = _parse(path, text.encode(errors="surrogateescape"), kind)
    if isinstance(text, SecretText):
        return parsed._replace(visible=[as_secret(it) for it in parsed.visible])
    return parsed


def _parse(path: str, raw: bytes, kind: Kind) -> _Parsed:
    try:
        file = parse_manifest(path, raw)
        visible = file.visible()
    except Unreadable as error:
        text = detect.loose_text(raw)
        others = shows_other_kind(text) if kind == SECRET else kind.name not in kinds_in(text)
        return _Parsed(None, [], others, str(error))
    others = all(isinstance(each, dict) for each in visible) and all(
        is_other_kind(each, kind) for each in detect.manifests(visible)
    )
    return _Parsed(file, visible, bool(visible) and others)


def is_other_kind(patch: Body, kind: Kind) -> bool:
    is_ours = detect.is_secret(patch) if kind == SECRET else kind.matches(patch)
    return bool(patch.get("kind")) and not is_ours
