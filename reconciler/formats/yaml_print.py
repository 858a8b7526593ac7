"""Prints YAML that go-yaml v3 and YAML 1.1 parsers both read back unchanged."""

import json
import math
import re

from reconciler.formats.scalars import Timestamp, resolve_plain
from reconciler.formats.yaml import MERGE

_PLAIN = re.compile(r"ENC\[[\w+/=:,]*\]|(?:[A-Za-z_^/]|\.[A-Za-z./])[\w./@+^$()|=-]*", re.A)
_OLD_BOOLEANS = frozenset({"y", "n", "yes", "no", "on", "off"})
_LITERAL = re.compile(r"(?=[!-~])(?:[ -~]*+(?<! )\n)++(?<!\n\n)")
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def inline(node: object, *, in_flow: bool = False) -> str:
    """Prints a value on one line."""
    if isinstance(node, dict):
        pairs = (
            f"{inline(key, in_flow=True)}: {inline(value, in_flow=True)}"
            for key, value in node.items()
        )
        return "{" + ", ".join(pairs) + "}"
    if isinstance(node, list):
        return "[" + ", ".join(inline(item, in_flow=True) for item in node) + "]"
    if node is MERGE:
        return "!!merge <<"
    if isinstance(node, float) and not math.isfinite(node):
        return repr(node).replace("inf", ".inf").replace("nan", ".nan")
    if isinstance(node, str) and (isinstance(node, Timestamp) or _is_plain(node, in_flow)):
        return node[:]
    quoted = json.dumps(node, ensure_ascii=False)
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", quoted)


def block(node: object, column: int, indent: int) -> str:
    """Prints a value that starts at `column`, with a final newline. Line one has no margin."""
    margin = " " * column
    if isinstance(node, dict) and node:
        return margin.join(_entry(key, value, column, indent) for key, value in node.items())
    if isinstance(node, list) and node:
        return margin.join(f"- {block(item, column + 2, indent)}" for item in node)
    return f"{inline(node)}\n"


def _entry(key: str, value: object, column: int, indent: int) -> str:
    margin = " " * (column + indent)
    if isinstance(value, dict | list) and value:
        return f"{inline(key)}:\n{margin}{block(value, column + indent, indent)}"
    if isinstance(value, str) and _LITERAL.fullmatch(value):
        lines = (f"{margin}{line}\n" if line else "\n" for line in value.splitlines())
        return f"{inline(key)}: |\n{''.join(lines)}"
    return f"{inline(key)}: {inline(value)}\n"


def _is_plain(text: str, in_flow: bool) -> bool:
    return (
        _PLAIN.fullmatch(text) is not None
        and not (in_flow and "[" in text)
        and text.lower() not in _OLD_BOOLEANS
        and type(resolve_plain(text)) is str
    )
