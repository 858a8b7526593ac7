"""Flux's `postBuild` substitution. It resembles bash's, but counts bytes and has its own quirks.

The text and the values may be secret, so no message quotes them.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from reconciler.definitions.follow.globs import compile_glob, within_limit
from reconciler.model.errors import Unreadable
from reconciler.model.limits import MIB

MAX_CHARACTERS = 16 * MIB  # Of the result.
MAX_DEPTH = 50
_MAX_WORK = 4 * MAX_CHARACTERS  # Characters read or written, by all expressions together.

_DEFAULTS = frozenset(["=", ":=", ":-", ":?", ":+"])
_HEAD = re.compile(r"#(\w+)|(\w+)(:[-=?+]|:(?=[\0-\x7f])|=|[,^]{1,2}|/[/#%]?|##?|%%?|)")
_PLAIN = re.compile(r"(?:[^$]++|\$\$|\$(?!\{))++")
_WORD = re.compile(r"(?:[^$}]++|\$(?!\{))++")
_OFFSET = re.compile(r"(?:[^$}:]++|\$(?!\{))++")
_OLD = re.compile(r"(?:[^$\\/]++|\$\$|\$(?!\{)|\\[\\/]?)++")
_NEW = re.compile(r"(?:[^$\\}]++|\$\$|\$(?!\{)|\\[\\/]?)++")
_ESCAPE = re.compile(r"\$(\$)|\\([\\/])")
_COLONS = re.compile(r":+")
_SLASHES = re.compile(r"/+")
_INTEGER = re.compile(r"([+-]?)0*([0-9]{1,19})")


class Undefined(Unreadable):
    """The name is kept out of the message: it may be part of a password that holds `${`."""

    def __init__(self, name: str) -> None:
        super().__init__(
            "a variable is not defined; define it in `postBuild`, give it a default, "
            "or write $${ for a literal ${"
        )
        self.name = name


class _Expression(NamedTuple):
    name: str
    operator: str
    arguments: "list[str | _Expression]"


def substitute(text: str, look_up: Callable[[str], str | None]) -> str:
    """Replace every `${...}`. Raise `Undefined` for a variable with no value and no default."""
    if "$" not in text:
        return text
    parts = _Parser(text).parts()
    result = "".join(map(_Evaluator(look_up).value_of, parts))
    if len(result) > MAX_CHARACTERS:
        raise _too_large()
    try:
        return _bytes(result).decode()
    except UnicodeError:
        raise Unreadable(
            "a substitution cuts a character in two, as Flux counts bytes; correct the expression"
        ) from None


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0

    def parts(self) -> list[str | _Expression]:
        parts: list[str | _Expression] = []
        while self._position < len(self._text):
            if self._skip("${"):
                parts.append(self._expression(1))
            else:
                parts.append(self._take(_PLAIN)[0].replace("$$", "$"))
        return parts

    def _expression(self, depth: int) -> _Expression:
        if depth > MAX_DEPTH:
            raise Unreadable(f"variables are nested more than {MAX_DEPTH} deep; nest fewer")
        measured, name, operator = self._take(_HEAD).groups()
        if measured:
            name, operator = measured, "length"
        if not name.isascii() and not all(c.isalpha() or c.isdecimal() or c == "_" for c in name):
            raise _malformed()
        arguments: list[str | _Expression] = []
        if operator in _DEFAULTS:
            while not self._at("}"):
                arguments.append(self._argument(_WORD, depth))
        elif operator == ":":
            arguments.append(self._argument(_OFFSET, depth))
            if not self._at("}"):
                self._take(_COLONS)
                arguments.append(self._argument(_WORD, depth))
        elif operator.startswith(("#", "%")):
            arguments.append(self._argument(_WORD, depth))
        elif operator.startswith("/"):
            arguments.append("" if self._at("/") else self._argument(_OLD, depth))
            self._take(_SLASHES)
            if not self._at("}"):
                arguments.append(self._argument(_NEW, depth))
        if not self._skip("}"):
            raise _malformed()
        return _Expression(name, operator, arguments)

    def _argument(self, form: re.Pattern[str], depth: int) -> str | _Expression:
        if self._skip("${"):
            return self._expression(depth + 1)
        text = self._take(form)[0]
        return _ESCAPE.sub(r"\1\2", text) if form is _OLD or form is _NEW else text

    def _at(self, text: str) -> bool:
        return self._text.startswith(text, self._position)

    def _skip(self, text: str) -> bool:
        if found := self._at(text):
            self._position += len(text)
        return found

    def _take(self, form: re.Pattern[str]) -> re.Match[str]:
        if not (found := form.match(self._text, self._position)):
            raise _malformed()
        self._position = found.end()
        return found


class _Evaluator:
    def __init__(self, look_up: Callable[[str], str | None]) -> None:
        self._look_up = look_up
        self._work = 0

    def value_of(self, part: str | _Expression) -> str:
        if isinstance(part, str):
            return part
        # Flux evaluates a default even when it does not use it.
        arguments = [self.value_of(argument) for argument in part.arguments]
        value, operator = self._look_up(part.name), part.operator
        if value is None and operator not in _DEFAULTS:
            raise Undefined(part.name)
        value = value or ""
        self._spend(len(value) + sum(map(len, arguments)))
        if operator in _DEFAULTS:
            return value or "".join(arguments)
        if operator == "length":
            return str(len(_bytes(value)))
        if operator == ":":
            return _slice(value, arguments)
        if operator.startswith(("#", "%")):
            # Compiling a character of the pattern costs about as much as reading a thousand.
            self._spend((len(value) + 1000) * len(arguments[0]))
            return _trim(value, operator, arguments[0])
        if operator.startswith("/"):
            if operator == "//" and len(arguments) == 2:
                self._spend(value.count(arguments[0]) * len(arguments[1]))
            return _replace(value, operator, *arguments)
        if operator in ("^", "^^", ",", ",,"):
            end = len(value) if len(operator) == 2 else 1
            return _recase(value[:end], upper=operator[0] == "^") + value[end:]
        return value

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MAX_WORK:
            raise _too_large()


def _slice(value: str, arguments: list[str]) -> str:
    numbers = [int(it[1] + it[2]) for it in map(_INTEGER.fullmatch, arguments) if it]
    if len(numbers) < len(arguments) or not all(-(2**63) <= it < 2**63 for it in numbers):
        return value
    raw = _bytes(value)
    start = numbers[0] if numbers[0] >= 0 else max(len(raw) + numbers[0], 0)
    length = numbers[1] if len(numbers) == 2 else len(raw)
    return _text(raw[start : start + length if length >= 0 else length])


def _trim(value: str, operator: str, pattern: str) -> str:
    within_limit(pattern)
    if operator[0] == "%":  # Flux reverses the pattern too, brackets and all.
        rest = _trim(value[::-1], "#" * len(operator), pattern[::-1])
        return re.sub("[\udc80-\udcff]", "\ufffd", rest[::-1])
    if not value.isascii():
        if "?" in pattern or "[" in pattern:
            raise Unreadable(
                "a pattern with ? or [ trims a value that is not ASCII; use * and plain text"
            )
        pattern = _bytes(pattern).decode("latin-1")
    raw = _bytes(value)
    found = compile_glob(pattern, longest=len(operator) == 2).match(raw.decode("latin-1"))
    return _text(raw[found.end() :]) if found else value


def _replace(value: str, operator: str, old: str, new: str | None = None) -> str:
    if operator in ("/", "//"):
        return value.replace(old, new or "", 1 if operator == "/" else -1)
    if new is None:  # Flux does not remove a prefix or suffix this way.
        return value
    if operator == "/#":
        return new + value.removeprefix(old) if value.startswith(old) else value
    return value.removesuffix(old) + new if value.endswith(old) else value


def _recase(text: str, *, upper: bool) -> str:
    """One character for each, as in Go: Python alone would turn ß into SS."""
    forms = {
        ord(it): next(new for new in (it.upper(), it.title(), it) if len(new) == 1)
        if upper
        else it.lower()[0]
        for it in set(text)
    }
    return text.translate(forms)


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _text(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


def _malformed() -> Unreadable:
    return Unreadable(
        "a ${...} expression is not one that Flux can parse; correct it, "
        "or write $${ for a literal ${"
    )


def _too_large() -> Unreadable:
    return Unreadable(
        f"substitution makes or searches too much text (the limit is {MAX_CHARACTERS // MIB} MiB); "
        "use fewer or shorter variables"
    )
