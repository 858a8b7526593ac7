"""The functions of Go, Sprig and Argo CD that an ApplicationSet's templates may call."""

import base64
import hashlib
import json
import posixpath
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from reconciler.model.errors import Unreadable
from reconciler.model.limits import MIB
from reconciler.model.value import text_of

MAX_TEXT = MIB


class Unknown(NamedTuple):
    """Stands for a value that cannot be worked out. It is an error only where it is needed."""

    reason: str


class StringMap(dict[str, Any]):
    """Go's map[string]string, in which a missing key can read as empty text."""


def known(value: Any) -> Any:
    if isinstance(value, Unknown):
        raise Unreadable(value.reason)
    return value


def check_size(size: int) -> None:
    if size > MAX_TEXT:
        raise Unreadable(f"the template makes more than {MAX_TEXT // MIB} MiB of text; shorten it")


def to_text(value: Any) -> str:
    """As Go prints it."""
    if isinstance(known(value), str):
        return text_of(value)
    if value is None:
        return "<nil>"
    if isinstance(value, bool | int):
        return str(value).lower()
    if isinstance(value, float) and (not value or 1e-4 <= abs(value) < 1e6):
        return repr(value).removesuffix(".0")
    raise Unreadable("it prints a list, a mapping or a very large number; use quoted text")


def normalize(name: str) -> str:
    return re.sub("[^-a-z0-9.]", "-", name.lower())[:253].strip("-.")


def _index(value: Any, *keys: Any) -> Any:
    for key in keys:
        if isinstance(value, dict):
            value = known(value.get(key, "" if isinstance(value, StringMap) else None))
        elif isinstance(value, list) and key >= 0:
            value = known(value[key])
        else:
            raise TypeError
    return value


def _equal(first: Any, *others: Any) -> bool:
    if not others or any(
        None not in (first, it) and type(it) is not type(first) and not isinstance(it, str)
        for it in others
    ):
        raise TypeError
    return first in others


def _printf(form: str, *values: Any) -> str:
    pieces = re.split("(%.?)", form)
    verbs = [it for it in pieces[1::2] if it != "%%"]
    kinds = {"%s": str, "%d": int, "%v": object}
    if not all(isinstance(it, kinds[verb]) for verb, it in zip(verbs, values, strict=True)):
        raise TypeError
    texts = map(to_text, values)
    pieces[1::2] = ["%" if it == "%%" else next(texts) for it in pieces[1::2]]
    return "".join(pieces)


def _dig(*arguments: Any) -> Any:
    *keys, default, value = arguments
    for key in keys:
        if not dict.__contains__(value, key):
            return default
        value = known(value[key])
    return value


def _replace(old: str, new: str, text: str) -> str:
    check_size(text.count(old) * len(new))
    return text.replace(old, new)


def _join(separator: str, items: Any) -> str:
    items = items if isinstance(items, list) else [items]
    texts = [to_text(it) for it in items if it is not None]
    check_size(len(separator) * len(texts) + sum(map(len, texts)))
    return separator.join(texts)


def _indent(width: int, text: str) -> str:
    check_size(width)
    return " " * width + _replace("\n", "\n" + " " * width, text)


def _quote(*values: Any) -> str:
    return " ".join(json.dumps(to_text(it), ensure_ascii=False) for it in values if it is not None)


def _to_json(value: Any) -> str:
    if isinstance(known(value), dict):
        text = ",".join(f"{_to_json(key)}:{_to_json(value[key])}" for key in sorted(value))
        return "{" + text + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_to_json, value)) + "]"
    text = json.dumps(value, ensure_ascii=False)
    return re.sub("[<>&]", lambda it: f"\\u{ord(it[0]):04x}", text).removesuffix(".0")


def _list(*items: Any) -> list[Any]:
    if any(isinstance(it, list | dict) for it in items):  # Nesting could double a size each step.
        raise TypeError
    return list(items)


def _base(path: str) -> str:
    return posixpath.basename(path.rstrip("/")) or path[:1] or "."


# One that raises TypeError, ValueError, LookupError or AttributeError got the wrong arguments.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "index": _index,
    "eq": _equal,
    "ne": lambda first, second: not _equal(first, second),
    "lt": lambda first, second: not _equal(first, second) and first < second,
    "le": lambda first, second: _equal(first, second) or first < second,
    "gt": lambda first, second: not _equal(first, second) and first > second,
    "ge": lambda first, second: _equal(first, second) or first > second,
    "not": lambda value: not value,
    "len": lambda value: len(value.encode() if isinstance(value, str) else value),
    "print": lambda *texts: "".join(texts),
    "printf": _printf,
    "add": lambda *numbers: sum(map(int, numbers)),
    "sub": lambda first, second: int(first) - int(second),
    "int": int,
    "default": lambda default, value=None: value or default,
    "empty": lambda value: not value,
    "coalesce": lambda *values: next(filter(None, values), None),
    "ternary": lambda yes, no, test: {True: yes, False: no}[test],
    "toString": to_text,
    "toJson": _to_json,
    "quote": _quote,
    "squote": lambda *values: " ".join(f"'{to_text(it)}'" for it in values if it is not None),
    "lower": str.lower,
    "upper": str.upper,
    "trim": str.strip,
    "trimAll": lambda characters, text: text.strip(characters),
    "trimPrefix": lambda prefix, text: text.removeprefix(prefix),
    "trimSuffix": lambda suffix, text: text.removesuffix(suffix),
    "trunc": lambda size, text: (
        text.encode()[size:] if size < 0 else text.encode()[:size]
    ).decode(),
    "replace": _replace,
    "contains": lambda part, text: text.find(part) >= 0,
    "hasPrefix": lambda prefix, text: text.startswith(prefix),
    "hasSuffix": lambda suffix, text: text.endswith(suffix),
    "indent": _indent,
    "nindent": lambda width, text: "\n" + _indent(width, text),
    "splitList": lambda separator, text: text.split(separator),
    "split": lambda separator, text: StringMap(
        (f"_{index}", part) for index, part in enumerate(text.split(separator))
    ),
    "join": _join,
    "list": _list,
    "first": lambda items: known(next(list.__iter__(items), None)),
    "last": lambda items: known(next(list.__reversed__(items), None)),
    "rest": lambda items: list.copy(items)[1:],
    "initial": lambda items: list.copy(items)[:-1],
    "slice": lambda items, start=0, end=None: list.copy(items)[start:end],
    "has": lambda item, items: item in map(known, items or []),
    "hasKey": lambda mapping, key: key in dict.keys(mapping or {}),
    "get": lambda mapping, key: known(mapping.get(key, "")),
    "dig": _dig,
    "base": _base,
    "dir": lambda path: posixpath.normpath(posixpath.dirname(path)),
    "clean": posixpath.normpath,
    "b64enc": lambda text: base64.b64encode(text.encode()).decode(),
    "sha256sum": lambda text: hashlib.sha256(text.encode()).hexdigest(),
    "normalize": normalize,
}
