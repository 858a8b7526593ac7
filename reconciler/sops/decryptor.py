"""Decrypts files and verifies their MACs."""

import os
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from reconciler.formats.text import decode
from reconciler.model.errors import Unreadable
from reconciler.sops import age, pgp
from reconciler.sops.datakeys import DataKeys, NoKey
from reconciler.sops.file import Part, SopsFile, parse, store_for
from reconciler.sops.metadata import Lock
from reconciler.sops.tree import DecryptingWalk, MacMismatch
from reconciler.sops.values import Cipher
from reconciler.sops.wording import argument

if TYPE_CHECKING:
    from reconciler.config.source import KeySettings

_Keys = Mapping[Lock, bytes | Unreadable]


class Decryptor:
    """Decrypts SOPS files. Loads no key until a file needs one. Thread-safe."""

    def __init__(self, keys: "KeySettings") -> None:
        self._settings = keys
        self._data_keys = DataKeys(keys)
        self._of_layers: dict[KeySettings, Decryptor] = {}

    def for_layer(self, keys: "KeySettings") -> "Decryptor":
        """Returns one that has only these keys, not the user's GnuPG, and its own data keys."""
        own = keys.model_copy(update={"gnupg_home": keys.gnupg_home or Path(os.devnull)})
        return self._of_layers.setdefault(keys, Decryptor(own))

    def documents(self, files: Sequence[SopsFile]) -> list[list[object] | Unreadable]:
        """Returns, for each file, its verified documents or an error.

        Strings that were encrypted are `SecretText`; those that were in clear are plain `str`.
        """
        keys = self._data_keys.recover(part.metadata.lock for file in files for part in file.parts)
        results: list[list[object] | Unreadable] = []
        for file in files:
            try:
                results.append(file.assemble(_open_parts(file, keys)[1]))
            except Unreadable as error:
                results.append(_detached(error))
        return results

    @contextmanager
    def parsing_ahead(
        self, contents: Mapping[str, bytes]
    ) -> Iterator[Callable[[], Mapping[str, SopsFile]]]:
        """Prepares files on another core. Yields a function that waits for those that parsed."""
        from reconciler.sops.parse_ahead import parsing_ahead

        def collect() -> Mapping[str, SopsFile]:
            files, data_keys = result()
            self._data_keys.add(data_keys)
            return files

        with parsing_ahead(contents, self._settings.age_files) as result:
            yield collect

    def content(self, file: SopsFile) -> bytes:
        """The bytes that `sops decrypt` prints, or those of a plain file. Raises `Unreadable`."""
        from reconciler.sops.printing import print_plain  # Manifests are never printed.

        if not file.encrypted:
            return file.raw
        whole = _whole(file)
        data_key = _data_key(whole, self._data_keys.recover([whole.metadata.lock]))
        try:
            copies = _open(file, whole, data_key)
        except Unreadable:
            if unmarked := _without_bom(file):
                return self.content(unmarked)
            if not _is_joined(file):
                raise
            raise Unreadable(
                "its documents were not encrypted together, or were changed since, so sops cannot "
                "print it; encrypt it again as one file"
            ) from None
        return print_plain(file, copies[0], data_key)

    def unlock(self, file: SopsFile) -> tuple[SopsFile, list[bytes]]:
        """Returns the file as it could be verified, and the data key of each of its parts."""
        keys = self._data_keys.recover(part.metadata.lock for part in file.parts)
        try:
            verified, _ = _open_parts(file, keys)
        except Unreadable as error:
            raise _detached(error) from None
        return verified, [_data_key(part, keys) for part in verified.parts]

    @property
    def gnupg_home(self) -> Path | None:
        return self._settings.gnupg_home

    def watched_paths(self) -> list[Path]:
        """Returns the key files and folders that decryption reads. Some may not exist."""
        paths = [
            *age.key_files(self._settings.age_files),
            *pgp.key_paths(self._settings.gnupg_home),
        ]
        for keys in list(self._of_layers):
            paths += keys.age_files or ()
            paths += pgp.key_paths(keys.gnupg_home) if keys.gnupg_home else ()
        return paths


def _open_parts(file: SopsFile, keys: _Keys) -> tuple[SopsFile, dict[int, object]]:
    copies: dict[int, object] = {}
    errors = []
    for part in file.parts:
        try:
            copies |= _open(file, part, _data_key(part, keys))
        except Unreadable as error:
            errors.append(error)
    if not errors:
        return file, copies
    if unmarked := _without_bom(file):
        return _open_parts(unmarked, keys)
    if _is_joined(file):  # Perhaps only in looks: sops reads no sops block but the first.
        with suppress(Unreadable):
            copies = _open(file, _whole(file), _data_key(file.parts[0], keys))
            return replace(file, parts=[_whole(file)]), copies
    # A part that cannot be trusted matters more than one that cannot be opened.
    raise min(errors, key=lambda error: isinstance(error, NoKey))


def _open(file: SopsFile, part: Part, data_key: bytes) -> dict[int, object]:
    walk = DecryptingWalk(part.metadata, Cipher(data_key))
    copies = {position: walk.copy(file.trees[position]) for position in part.positions}
    try:
        walk.verify()
    except MacMismatch:
        raise _mismatch(file, part) from None
    return copies


def _data_key(part: Part, keys: _Keys) -> bytes:
    found = keys[part.metadata.lock]
    if isinstance(found, Unreadable):
        raise _detached(found)
    return found


def _detached(error: Unreadable) -> Unreadable:
    """A copy without the traceback, whose frames would keep plaintext alive."""
    return type(error)(*error.args)


def _whole(file: SopsFile) -> Part:
    return Part(file.parts[0].metadata, list(range(len(file.trees))))


def _without_bom(file: SopsFile) -> SopsFile | None:
    """Parses a dotenv file without its BOM, which may have been added after encryption."""
    if file.store == "dotenv" and file.raw.startswith(BOM_UTF8):
        unmarked = parse(file.path, decode(file.raw).lstrip("\ufeff").encode(), file.store)
        if unmarked.encrypted and unmarked.parts[0].metadata.lock == file.parts[0].metadata.lock:
            return unmarked
    return None


def _is_joined(file: SopsFile) -> bool:
    own = set(file.parts[0].positions)
    return any(tree is not None for at, tree in enumerate(file.trees) if at not in own)


def _mismatch(file: SopsFile, part: Part) -> Unreadable:
    path = argument(file.path)
    if _is_joined(file):
        repair = (
            f"move the documents that share the sops block of document {part.positions[0] + 1} "
            "to a file of their own, and run `sops --ignore-mac --rotate --in-place` on that"
        )
    else:
        named = file.store == store_for(file.path)
        types = "" if named else f"--input-type {file.store} --output-type {file.store} "
        repair = f"run `sops --ignore-mac --rotate --in-place {types}{path}`"
    return Unreadable(
        "MAC mismatch: it was edited or merged without sops. Look at the change first "
        f"(`git log -p -- {path}`); if it is what you want, {repair}"
    )
