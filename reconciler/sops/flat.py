"""The dotenv and INI stores, whose keys may repeat and whose metadata is flattened.

A body is a list of one-entry mappings: that keeps order and repeats, and a list adds nothing
to a leaf's place.
"""

import re
from collections.abc import Iterator
from typing import Any

from reconciler.model import limits
from reconciler.model.errors import Unreadable
from reconciler.sops.metadata import damaged

_BOM = "\ufeff"
_STEP = re.compile(r"__(map|list)_")
_INI_KEY = re.compile(r'(?>"""(.*?)"""|"([^"]*)"|`([^`]*)`|(?!["`]))([^=:]*)[=:]')
_INI_COMMENT = re.compile("[#;]")


def dotenv_lines(text: str) -> list[str]:
    """The lines that are not empty."""
    lines = _lines(text)
    # A clear value may end in a CR of its own. The MAC's line shows whether the file was converted.
    if any(line.startswith("sops_mac=") and line.endswith("\r") for line in lines):
        lines = [line.removesuffix("\r") for line in lines]
    for number, line in enumerate(lines, 1):
        if line and not line.startswith("#") and "=" not in line:
            raise Unreadable(f"line {number}: not NAME=VALUE; remove it, or start it with #")
    return [line for line in lines if line]


def read_dotenv(text: str, after_bom: bool) -> tuple[list[object], dict[str, Any]]:
    """Returns the body and the sops block. To sops, a BOM is part of the first name."""
    body: list[object] = []
    flat = {}
    for line in dotenv_lines(text):
        key, _, value = line.partition("=")
        if key.startswith("sops_"):
            flat[key.removeprefix("sops_")] = value
        elif not key.startswith("#"):
            first = after_bom and not body and text.startswith(line)
            body.append({_BOM * first + key: value.replace("\\n", "\n")})
    return body, _unflatten(flat)


def read_ini(text: str) -> tuple[list[object], dict[str, Any]]:
    """Returns the body and the sops block."""
    body: list[object] = []
    flat = {}
    for section, key, value in _ini_entries(text):
        if section == "sops":
            flat[key] = value
        else:
            body.append({section: {key: value}})
    return body, _unflatten(flat)


def fold(body: Any) -> dict[str, Any]:
    """A body as one document, in which the last of a repeated key wins."""
    return {key.removeprefix(_BOM): value for key, value in as_mapping(body).items()}


def as_mapping(body: Any) -> dict[str, Any]:
    """As `fold`, but the first name keeps its BOM."""
    document: dict[str, Any] = {}
    for entry in body:
        for key, value in entry.items():
            if isinstance(value, dict):
                document.setdefault(key, {}).update(value)
            else:
                document[key] = value
    return document


def _lines(text: str) -> list[str]:
    if text.count("\n") > limits.YAML_NODES:
        raise Unreadable(f"has more than {limits.YAML_NODES:,} lines; split the file")
    return text.split("\n")


def _ini_entries(text: str) -> Iterator[tuple[str, str, str]]:
    """Yields the section, key and value of each entry."""
    section = "DEFAULT"
    lines = enumerate(_lines(text.replace("\r\n", "\n")), 1)
    for number, written in lines:
        line = written.lstrip()
        if not line or line[0] in "#;":
            continue
        if line[0] == "[" and "]" in line:
            section = line[1 : line.rindex("]")]
            continue
        match = None if line[0] == "[" else _INI_KEY.match(line)
        value = _ini_value(line[match.end() :].lstrip(), lines) if match else None
        if match is None or value is None:
            raise Unreadable(
                f"line {number}: not valid INI; write [SECTION] or NAME = VALUE, and close quotes"
            )
        yield section, (match[1] or match[2] or match[3] or match[4]).strip(), value


def _ini_value(text: str, rest: Iterator[tuple[int, str]]) -> str | None:
    """A value as go-ini reads it, taking further lines from `rest`. None if it never ends."""
    for quote in ('"""', "`"):
        if text.startswith(quote):
            pieces = [text.removeprefix(quote)]
            while quote not in pieces[-1]:
                if (following := next(rest, None)) is None:
                    return None
                pieces.append(following[1])
            return "\n".join(pieces).rpartition(quote)[0]
    text = text.strip()
    if text.endswith("\\"):
        pieces = [text]
        while pieces[-1].endswith("\\"):
            pieces[-1:] = [pieces[-1][:-1], next(rest, (0, ""))[1].strip()]
        return "".join(pieces)
    text = _INI_COMMENT.split(text, 1)[0].strip()
    quoted = len(text) > 1 and text[0] in "'\"" and text.find(text[0], 1) == len(text) - 1
    return text[1:-1] if quoted else text


def _unflatten(flat: dict[str, str]) -> dict[str, Any]:
    root: dict[Any, Any] = {}
    for name, value in flat.items():
        first, *rest = _STEP.split(name)
        steps = [("map", first), *zip(rest[::2], rest[1::2], strict=True)]
        node = root
        for step in steps[:-1]:
            node = node.setdefault(step, {})
            if not isinstance(node, dict) or len(steps) > limits.YAML_DEPTH:
                raise damaged("has conflicting field names")
        node[steps[-1]] = value.replace("\\n", "\n")
    block: dict[str, Any] = _nest(root)
    return block


def _nest(node: Any) -> Any:
    if isinstance(node, str):
        return node
    if node and all(kind == "list" for kind, _ in node):
        return [_nest(node[step]) for step in sorted(node, key=lambda s: (len(s[1]), s[1]))]
    return {name: _nest(child) for (_, name), child in node.items()}
