"""JSON, read as Go reads it and within the same limits as YAML."""

import json
import math
import re
from typing import Any, NoReturn

from reconciler.formats.yaml import TOO_DEEP, TOO_MANY
from reconciler.model import limits
from reconciler.model.errors import Unreadable

_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.S)


def load(text: str) -> object:
    """Parses a JSON file. Raises `Unreadable` on bad syntax or a duplicate key."""
    _check_size(text)
    try:
        value = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting").lower()
        raise Unreadable(
            f"line {error.lineno}: not valid JSON ({cause}); check the commas and quotes there"
        ) from None
    except RecursionError:
        raise Unreadable(TOO_DEEP) from None
    if text.count("{") + text.count("[") > limits.YAML_DEPTH or _ESCAPED_SURROGATE.search(text):
        return _checked(value, 0)
    return value


def _check_size(text: str) -> None:
    """Checks the size before parsing, by counting the punctuation before keys and values."""
    if len(text) > limits.YAML_NODES:
        structure = _STRING.sub("", text)
        if sum(map(structure.count, ",:[{")) > limits.YAML_NODES:
            raise Unreadable(TOO_MANY)


def _checked(node: object, depth: int) -> Any:
    """Enforces the depth limit, and replaces lone surrogates as Go does."""
    if isinstance(node, str):
        return _SURROGATE.sub("\ufffd", node)
    if isinstance(node, dict | list) and depth >= limits.YAML_DEPTH:
        raise Unreadable(TOO_DEEP)
    if isinstance(node, dict):
        return _mapping([(_checked(k, depth), _checked(v, depth + 1)) for k, v in node.items()])
    return [_checked(item, depth + 1) for item in node] if isinstance(node, list) else node


def _mapping(pairs: list[tuple[str, object]]) -> dict[str, object]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise Unreadable("a key appears twice in one object; remove one of them")
    return mapping


def _integer(text: str) -> int | float:
    exact = len(text) <= 20 and text != "-0" and -(2**63) <= int(text) < 2**63
    return int(text) if exact else _float(text)


def _float(text: str) -> float:
    return number if math.isfinite(number := float(text)) else _refuse_number(text)


def _refuse_number(_: str) -> NoReturn:
    raise Unreadable("not valid JSON (a number that is not finite); put quotes around it")


_DECODER = json.JSONDecoder(
    object_pairs_hook=_mapping,
    parse_int=_integer,
    parse_float=_float,
    parse_constant=_refuse_number,
)
