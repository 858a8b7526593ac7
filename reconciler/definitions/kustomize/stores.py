"""Finds a listed file's SOPS format, and decrypts it as a manifest or as a value."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from reconciler import sops
from reconciler.definitions.detect import ENVELOPE, loose_text
from reconciler.definitions.files import Files
from reconciler.formats.yaml import load_documents
from reconciler.model.errors import Unreadable
from reconciler.model.value import Ciphertext, SecretText
from reconciler.sops.file import Store, store_for
from reconciler.sops.wording import not_encrypted

BATCH = 200  # Files parsed at a time.

_UNLOCKED = ("kustomize", "unlocked")
_EXTENSIONS = {"yaml": "yaml", "json": "json", "dotenv": "env", "ini": "ini", "binary": "bin"}
_WRAPPED = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"data"\s*:\s*"[^"]*"\s*,\s*"sops"\s*:')


def parse_as(store: Store, path: str, raw: bytes) -> sops.SopsFile:
    return replace(sops.parse(f"{path}.{_EXTENSIONS[store]}", raw), path=path)


def parse_manifest(path: str, raw: bytes) -> sops.SopsFile:
    """Kustomize reads a listed file as YAML, whatever its name."""
    if _WRAPPED.match(raw):
        return parse_as("binary", path, raw)
    is_json = path.endswith(".json") and loose_text(raw).lstrip().startswith("{")
    return parse_as("json" if is_json else "yaml", path, raw)


def parse_encrypted(path: str, raw: bytes) -> sops.SopsFile:
    """Parses a SOPS file in whichever store it is, which a listed file's name need not tell."""
    store = store_for(path)
    if ENVELOPE not in loose_text(raw):
        raise not_encrypted(path)
    for flat in ("dotenv", "ini") if store not in ("yaml", "json") else ():
        if (file := parse_as(flat, path, raw)).encrypted:
            return file
    is_json = loose_text(raw).lstrip().startswith("{") and store != "yaml"
    file = (
        parse_as("json", path, raw)
        if is_json and not _WRAPPED.match(raw)
        else parse_manifest(path, raw)
    )
    if not file.encrypted:
        raise Unreadable("has no sops block; restore it from git's history")
    return file


def is_wrapped(file: sops.SopsFile) -> bool:
    """Whether it was encrypted as one piece, which is the only way for a list of operations."""
    return file.store == "binary"


def decrypt_manifests(
    files: Files, parsed: Sequence[sops.SopsFile]
) -> Iterator[list[object] | Unreadable]:
    for file, documents in zip(parsed, files.decrypt(parsed), strict=True):
        if isinstance(documents, Unreadable) or not is_wrapped(file):
            yield documents
        elif file.path in files.sealed:  # Nothing in it can be read, not even a name.
            yield [{"kind": Ciphertext(ENVELOPE)}]
        else:
            try:
                plain = load_documents(files.content(file))
                yield [as_secret(document) for document in plain if document]
            except Unreadable:  # The parser's message could tell of the content.
                yield Unreadable("is not valid YAML once decrypted; fix it with `sops edit`")


def as_secret(node: object) -> object:
    if isinstance(node, dict):
        return {key: as_secret(value) for key, value in node.items()}
    if isinstance(node, list):
        return [as_secret(item) for item in node]
    return SecretText(node) if isinstance(node, str) else node


def parse_value(store: Store, path: str, raw: bytes) -> sops.SopsFile | None:
    """Parses a value file. Returns None if it is not encrypted: its bytes are then the value."""
    if ENVELOPE not in loose_text(raw):
        return None
    file = parse_as(store, path, raw)
    if not file.encrypted:
        raise Unreadable(
            f"holds SOPS ciphertext, but is not a SOPS file of the {store} format; "
            "restore its sops block, or give it the extension of its format"
        )
    return file


def store_under_key(key: str, path: str, raw: bytes) -> Store:
    """Returns a value file's format. Flux goes by the key's extension, and sops by the file's."""
    own = store_for(path)
    wanted = "json" if key.endswith(".dockerconfigjson") else store_for(key)
    if "binary" in (own, wanted):
        return "binary" if _WRAPPED.match(raw) else wanted if own == "binary" else own
    if own != wanted and ENVELOPE in loose_text(raw):
        raise Unreadable(
            f"is {own} under a key that asks for {wanted}, and converting is not supported; "
            "give both the same extension"
        )
    return own


def refuse_if_flux_differs(key: str, file: sops.SopsFile) -> None:
    """Under a key that names no format, Flux takes only `data`, where sops prints the file."""
    if is_wrapped(file) or key.endswith(".dockerconfigjson") or store_for(key) != "binary":
        return
    if any(isinstance(it, dict) and isinstance(it.get("data"), str) for it in file.visible()):
        raise Unreadable(
            f"is {file.store}, of which Flux gives the key {key} only the field `data`; encrypt "
            "that value with `--input-type binary --output-type binary`, or give the key an "
            "extension for the whole file"
        )


def unlock_values(files: Files, paths: Iterable[str]) -> None:
    """Fetches these files' data keys in parallel. The decryptor caches them."""
    new = [path for path in dict.fromkeys(paths) if not files.recall(path, _UNLOCKED)]
    for start in range(0, len(new), BATCH):
        batch = new[start : start + BATCH]
        parsed = []
        for path, raw in zip(batch, files.read(batch), strict=True):
            if isinstance(raw, bytes):
                files.remember(path, _UNLOCKED, True)
                with suppress(Unreadable):
                    file = sops.parse(path, raw)
                    parsed.append(file if file.encrypted else parse_as("dotenv", path, raw))
        files.decryptor.documents(parsed)


def whole_value(files: Files, file: sops.SopsFile | None, raw: bytes) -> str:
    """Returns a file as one value: `SecretText`, `Ciphertext`, or `str` if it is unencrypted."""
    if file is None:
        return raw.decode("utf-8", "surrogateescape")
    documents: Any = files.amendments.sealed(file).visible()
    # The ciphertext itself, where there is only one, lets `diff` tell that the value has changed.
    one = documents[0].get("data") if is_wrapped(file) and documents else None
    visible = one if isinstance(one, Ciphertext) else json.dumps(documents, default=str)
    try:
        text = files.content(file).decode("utf-8", "surrogateescape")
    except sops.NoKey:
        if not files.keys_optional:
            raise
        files.sealed.add(file.path)
        return Ciphertext(visible)
    return SecretText(text) if ENVELOPE in visible else text
