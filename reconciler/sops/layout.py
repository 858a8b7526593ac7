"""The text of each store: printed anew, or changed with its comments and order kept.

Documents here are as written: with ciphertext, and with the sops block under the key `sops`.
A dotenv file is one mapping, and an INI file one mapping of sections.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from reconciler.formats import yaml_edit, yaml_print
from reconciler.formats.yaml_edit import Address, Comments
from reconciler.sops.file import Store

_INI_METADATA = re.compile(r"^[ \t]*\[sops\].*\n(?:(?![ \t]*\[).*\n?)*+", re.M)
_JSON_INDENT = re.compile(r"^[ \t]+", re.M)
_INI_PLAIN = re.compile(r"[\w+/=:,.^$()|\[\]-]*", re.A)


def render(store: Store, text: str, documents: Sequence[Any], indent: int = 4) -> str:
    """Changes `text` to hold the documents. With no text, prints them as sops would."""
    if store == "yaml":
        if not text:
            return "---\n".join(yaml_print.block(it, 0, indent) for it in documents)
        return yaml_edit.rewrite(text, documents)
    (document,) = documents
    if store in {"json", "binary"}:
        margin = _JSON_INDENT.search(text)
        return json.dumps(document, indent=margin[0] if margin else "\t", ensure_ascii=False) + "\n"
    body = {key: value for key, value in document.items() if key != "sops"}
    text = _dotenv_body(text, body) if store == "dotenv" else "".join(map(_section, body.items()))
    return with_flat_block(store, text, document["sops"])


def with_flat_block(store: Store, text: str, block: Mapping[str, Any]) -> str:
    """Replaces the sops block of a dotenv or INI file."""
    fields = dict(sorted(pair for name, value in block.items() for pair in _flat(name, value)))
    if store == "ini":
        section = _section(("sops", fields)).removesuffix("\n")
        text, found = _INI_METADATA.subn(lambda _: section, text)
        return text if found else text + section
    lines = [line for line in _lines(text) if not line.startswith("sops_")]
    lines += (_dotenv_line(f"sops_{name}", value) for name, value in fields.items())
    return "".join(f"{line}\n" for line in lines)


def comments(store: Store, text: str) -> dict[Address, Comments]:
    if store == "yaml":
        return yaml_edit.comments(text) if text else {}
    entries = _dotenv_entries(text) if store == "dotenv" else ()
    return {address: Comments(tuple(filter(None, above))) for address, above, _ in entries}


def with_comments(store: Store, text: str, wanted: Mapping[Address, Comments]) -> str:
    if not wanted or not text or store not in {"yaml", "dotenv"}:
        return text
    if store == "yaml":
        return yaml_edit.with_comments(text, wanted)
    lines: list[str] = []
    for address, above, own in _dotenv_entries(text):
        lines += [*(wanted[address].above if address in wanted else above), *own]
    return "".join(f"{line}\n" for line in lines)


def _dotenv_entries(text: str) -> Iterator[tuple[Address, list[str], list[str]]]:
    """Each entry with the lines above it, and its own. The sops block comes last, at `()`."""
    above, block = [], []
    for line in _lines(text):
        if line.startswith("sops_"):
            block.append(line)
        elif line.startswith("#") or not line:
            above.append(line)
        else:
            yield (0, line.partition("=")[0]), above, [line]
            above = []
    yield (), above, block


def _dotenv_body(text: str, body: Mapping[str, str]) -> str:
    lines: list[str] = []
    left = dict(body)
    for address, above, _ in _dotenv_entries(text):
        if not address:
            lines += (_dotenv_line(*pair) for pair in left.items())
        lines += above
        if address and (key := str(address[1])) in left:
            lines.append(_dotenv_line(key, left.pop(key)))
    return "".join(f"{line}\n" for line in lines)


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _dotenv_line(key: str, value: str) -> str:
    return f"{key}={value}".replace("\n", "\\n")


def _section(section: tuple[str, Mapping[str, str]]) -> str:
    """Every version of sops reads a line break between triple quotes. Only some read `\\n`."""
    name, entries = section
    lines = (
        f"{key} = {value}" if _INI_PLAIN.fullmatch(value) else f'{key} = """{value}"""'
        for key, value in entries.items()
    )
    return f"[{name}]\n" + "".join(f"{line.rstrip()}\n" for line in lines) + "\n"


def _flat(name: str, node: object) -> Iterator[tuple[str, str]]:
    if isinstance(node, dict):
        for key, child in node.items():
            yield from _flat(f"{name}__map_{key}", child)
    elif isinstance(node, list):
        for position, child in enumerate(node):
            yield from _flat(f"{name}__list_{position}", child)
    elif node is not None:
        yield name, node if isinstance(node, str) else json.dumps(node)
