"""The bytes that `sops decrypt` prints for a file that has been verified."""

import json
import math
import os
import re
from typing import Any

from reconciler.formats import yaml
from reconciler.formats.text import decode
from reconciler.model.errors import Unreadable
from reconciler.sops import flat, layout
from reconciler.sops.age import Courier
from reconciler.sops.file import SopsFile, parse
from reconciler.sops.process import Failed, run_sops
from reconciler.sops.values import ENVELOPE, Cipher, float_digits, mac_bytes

_GO_ESCAPES = re.compile("[<>&\u2028\u2029\ud800-\udfff]")
_STRAY_MARKERS = re.compile(r"\A(?:---\s*\n(?=---))++")  # sops wants metadata in document one.


def print_plain(file: SopsFile, first: Any, data_key: bytes) -> bytes:
    """Returns what `sops decrypt` prints. `first` is the file's first document, decrypted."""
    if file.store == "binary":
        if not isinstance(first.get("data"), str):
            raise Unreadable(
                "is encrypted as JSON, but sops takes it for binary by its name; rename it to .json"
            )
        return mac_bytes(first["data"])
    if file.store == "json":
        return f"{_json(first, 0)}\n".encode()
    if file.store == "dotenv":
        return _dotenv(file, first, Cipher(data_key))
    return _through_sops(file, data_key)


def _json(node: object, depth: int) -> str:
    if isinstance(node, dict | list):
        if isinstance(node, dict):
            brackets, items = (
                "{}",
                [f"{_json(k, 0)}: {_json(v, depth + 1)}" for k, v in node.items()],
            )
        else:
            brackets, items = "[]", [_json(item, depth + 1) for item in node]
        margin = "\n" + "\t" * depth
        inside = ",".join(f"{margin}\t{item}" for item in items)
        return f"{brackets[0]}{inside}{margin}{brackets[1]}" if items else brackets
    if isinstance(node, float):
        if not math.isfinite(node):
            raise Unreadable("holds a number that JSON cannot express; put quotes around it")
        if node == 0 or 1e-6 <= abs(node) < 1e21:
            return float_digits(node)
        return repr(node).replace("e-0", "e-")
    return _GO_ESCAPES.sub(_go_escape, json.dumps(node, ensure_ascii=False))


def _go_escape(match: re.Match[str]) -> str:
    return "\\ufffd" if match[0] >= "\ud800" else f"\\u{ord(match[0]):04x}"


def _dotenv(file: SopsFile, body: list[dict[str, object]], cipher: Cipher) -> bytes:
    entries = (pair for entry in body for pair in entry.items())
    comments_encrypted = file.parts[0].metadata.selection.at_root is not False
    printed = []
    for line in flat.dotenv_lines(decode(file.raw)):
        if line.startswith("#"):
            envelope = ENVELOPE.match(line, 1) if comments_encrypted else None
            comment = cipher.open(envelope, ":") if envelope else None
            printed.append(line.encode() if comment is None else b"#" + comment)
        elif not line.startswith("sops_"):
            key, value = next(entries)
            printed.append(f"{key}=".encode() + mac_bytes(value).replace(b"\n", b"\\n"))
    return b"".join(line + b"\n" for line in printed)


def _through_sops(file: SopsFile, data_key: bytes) -> bytes:
    """Has sops print the file, since only it places comments and quotes exactly.

    It gets the file with every key entry replaced by one for a `Courier`, and no credentials.
    """
    courier = Courier()
    metadata = file.parts[0].metadata
    block = {
        name: value
        for name, value in metadata.block.items()
        if name.endswith(("_suffix", "_regex")) and isinstance(value, str)
    }
    block |= {"lastmodified": metadata.last_modified, "mac": metadata.mac, "version": "3.9.0"}
    entry = {"recipient": courier.recipient, "enc": courier.wrap(data_key)}
    replace = _with_yaml_block if file.store == "yaml" else _with_ini_block
    extra = {"mac_only_encrypted": True} if metadata.mac_only_encrypted else {}
    text = replace(decode(file.raw), block | extra, entry).encode()
    _confirm_keys(file, text, courier)
    env = {"PATH": os.environ.get("PATH", os.defpath), "SOPS_AGE_KEY": str(courier.identity)}
    types = ["--input-type", file.store, "--output-type", file.store]
    try:
        return run_sops(["--config", os.devnull, "decrypt", *types, "/dev/stdin"], text, env)
    except Failed as failure:
        raise Unreadable(
            f"is used whole as a value, which needs the sops binary, but {failure}; "
            "see whether `sops decrypt` reads it"
        ) from None


def _confirm_keys(file: SopsFile, text: bytes, courier: Courier) -> None:
    """Checks that the file's own keys are gone from `text`, whatever its layout."""
    try:
        recipients = parse(file.path, text, file.store).recipients
    except Unreadable:
        recipients = ()
    if recipients != (frozenset({("age", courier.recipient)}),):
        raise Unreadable("its sops block is not laid out as sops writes it; encrypt it again")


def _with_yaml_block(text: str, block: dict[str, Any], entry: dict[str, str]) -> str:
    pieces, done = [], 0
    fields = [
        f"{json.dumps(name)}: {json.dumps(value, ensure_ascii=False)}"
        for name, value in {"age": [entry], **block}.items()
    ]
    for start, end, column in yaml.top_level_spans(text, "sops"):
        margin = "\n" + " " * column
        new = "{" + ", ".join(fields) + "}" if text[start] == "{" else margin.join(fields)
        pieces += [text[done:start], new, "\n" if text[end - 1] == "\n" else ""]
        done = end
    return _STRAY_MARKERS.sub("", "".join(pieces) + text[done:])


def _with_ini_block(text: str, block: dict[str, Any], entry: dict[str, str]) -> str:
    return layout.with_flat_block("ini", text.replace("\r\n", "\n"), {"age": [entry], **block})
