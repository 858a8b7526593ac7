"""Go's text/template, as far as ApplicationSets use it: no `define`, `template` or `break`."""

import json
import re
from collections import ChainMap
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from reconciler.definitions.follow.template_functions import (
    FUNCTIONS,
    StringMap,
    check_size,
    known,
    to_text,
)
from reconciler.model.errors import Unreadable

MAX_DEPTH = 30
MAX_STEPS = 1_000_000  # For all the templates of one ApplicationSet.

_OPEN = re.compile(r"\{\{(-\s)?")
_TOKEN = re.compile(
    r"""\s*+(?:(?P<close>(?:(?<=\s)-)?\}\})|/\*.*?\*/|(?P<word>
        "(?:[^"\\\n]|\\.)*+" | `[^`]*+` | := | [=|,(] | \)(?:\.\w+)*+ | -?\d++(?![\w.])
        | \$\w*+(?:\.\w+)*+ | (?:\.\w+)++ | \. | [A-Za-z_]\w*+(?!\.)))""",
    re.VERBOSE | re.DOTALL,
)
_CONSTANTS = {"true": True, "false": False, "nil": None}
_Variables = ChainMap[str, Any]


class MissingKey(Unreadable):
    """A template names a parameter that there is not."""


class TooMuchWork(Unreadable):
    """Fails the whole set, whichever field it is met in."""


class _Group(NamedTuple):
    """A pipeline in parentheses, and the fields that are taken from its result."""

    commands: "list[list[str | _Group]]"
    fields: str = ""


class _Action(NamedTuple):
    keyword: str  # if, with, range, or empty.
    variables: list[str]
    declares: bool
    pipeline: _Group
    body: "list[str | _Action]"
    otherwise: "list[str | _Action]"


def _syntax() -> Unreadable:
    return Unreadable(
        "the template's syntax is wrong or not supported; use fields, pipelines, variables, "
        "if, with and range"
    )


def _scan(text: str) -> Iterator[str | list[str]]:
    """Plain text, and the words of each action."""
    position, trim = 0, False
    while True:
        opening = _OPEN.search(text, position)
        plain = text[position : opening.start() if opening else None]
        plain = plain.lstrip(" \t\r\n") if trim else plain
        yield plain.rstrip(" \t\r\n") if opening and opening[1] else plain
        if not opening:
            return
        words, position = [], opening.end()
        while (token := _TOKEN.match(text, position)) and not token["close"]:
            words += [token["word"]] if token["word"] else []
            position = token.end()
        if not token:
            raise _syntax()
        position, trim = token.end(), token["close"] != "}}"
        yield words or ""


@lru_cache(maxsize=256)
def _parse(text: str) -> list[str | _Action]:
    nodes, ending = _block(_scan(text), 0)
    if ending:
        raise _syntax()
    return nodes


def _block(items: Iterator[str | list[str]], depth: int) -> tuple[list[str | _Action], list[str]]:
    """Nodes, and the `else` or `end` action that ends them."""
    nodes: list[str | _Action] = []
    for item in items:
        if isinstance(item, list) and item[0] in ("else", "end"):
            return nodes, item
        nodes.append(item if isinstance(item, str) else _action(item, items, depth))
    return nodes, []


def _action(words: list[str], items: Iterator[str | list[str]], depth: int) -> _Action:
    if words[0] in ("define", "template", "block", "break", "continue"):
        raise _syntax()
    keyword = words[0] if words[0] in ("if", "with", "range") else ""
    words = words[bool(keyword) :]
    sign = next((i for i, word in enumerate(words[:4]) if word in (":=", "=")), -1)
    pipeline = _group(iter([*words[sign + 1 :], "}}"]), depth, "}}")
    action = _Action(keyword, words[: max(sign, 0) : 2], ":=" in words, pipeline, [], [])
    if keyword:
        action.body[:], ending = _block(items, depth + 1)
        if ending[:2] in (["else", "if"], ["else", "with"]):
            action.otherwise.append(_action(ending[1:], items, depth + 1))
            return action
        if ending == ["else"]:
            action.otherwise[:], ending = _block(items, depth + 1)
        if ending != ["end"]:
            raise _syntax()
    return action


def _group(words: Iterator[str], depth: int, closer: str) -> _Group:
    if depth > MAX_DEPTH:
        raise Unreadable(f"the template is nested more than {MAX_DEPTH} deep; simplify it")
    commands: list[list[str | _Group]] = [[]]
    for word in words:
        if word.startswith(closer) and all(commands):
            return _Group(commands, word.removeprefix(closer))
        if word[0] in "),=:}":
            break
        if word == "|":
            commands.append([])
        else:
            commands[-1].append(_group(words, depth + 1, ")") if word == "(" else word)
    raise _syntax()


class GoTemplates:
    def __init__(self) -> None:
        self._steps = 0
        self._missing_key = ""
        self._stand_in: Callable[[Unreadable], str] | None = None

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise TooMuchWork(f"it takes more than {MAX_STEPS} steps to expand; split the set")

    def render(
        self,
        text: str,
        parameters: dict[str, Any],
        missing_key: str,
        stand_in: Callable[[Unreadable], str] | None = None,
    ) -> str:
        """`stand_in` gives the text for an action that only prints, and fails."""
        self._missing_key, self._stand_in = missing_key, stand_in
        pieces, size = [], 0
        for piece in self._run(_parse(text), parameters, ChainMap({"$": parameters})):
            check_size(size := size + len(piece))
            pieces.append(piece)
        return "".join(pieces)

    def _run(self, nodes: list[str | _Action], dot: Any, variables: _Variables) -> Iterator[str]:
        self.spend(1 + len(nodes))
        for node in nodes:
            if isinstance(node, str):
                yield node
            elif node.keyword:
                yield from self._branch(node, dot, variables.new_child())
            elif node.variables:
                _assign(node, [self._value(node.pipeline, dot, variables)], variables)
            else:
                yield self._print(node, dot, variables)

    def _print(self, node: _Action, dot: Any, variables: _Variables) -> str:
        try:
            value = self._value(node.pipeline, dot, variables)
            return "<no value>" if value is None else to_text(value)
        except Unreadable as error:
            if not self._stand_in or isinstance(error, TooMuchWork):
                raise
            return self._stand_in(error)

    def _branch(self, node: _Action, dot: Any, variables: _Variables) -> Iterator[str]:
        value = self._value(node.pipeline, dot, variables)
        _assign(node, [value, value], variables)
        if not value:
            yield from self._run(node.otherwise, dot, variables)
        elif node.keyword != "range":
            yield from self._run(node.body, value if node.keyword == "with" else dot, variables)
        elif isinstance(value, dict | list):
            for key in sorted(value) if isinstance(value, dict) else range(len(value)):
                _assign(node, [key, known(value[key])], variables)
                yield from self._run(node.body, value[key], variables.new_child())
        else:
            raise Unreadable("`range` is given neither a list nor a mapping; correct the template")

    def _value(self, term: str | _Group, dot: Any, variables: _Variables) -> Any:
        self.spend(1)
        if isinstance(term, _Group):
            piped: list[Any] = []
            for command in term.commands:
                piped = [self._command(command, piped, dot, variables)]
            return self._fields(piped[0], term.fields)
        if term[0] == ".":
            return self._fields(dot, term)
        if term[0] == "$" and (name := term.partition(".")[0]) in variables:
            return self._fields(variables[name], term.removeprefix(name))
        if term[0] == "`":
            return term[1:-1]
        if term in _CONSTANTS:
            return _CONSTANTS[term]
        if _is_function(term):
            return self._command([term], [], dot, variables)
        try:
            return json.loads(term)
        except ValueError:
            raise _syntax() from None

    def _command(
        self, command: list[str | _Group], piped: list[Any], dot: Any, variables: _Variables
    ) -> Any:
        name, *terms = command
        if not isinstance(name, str) or not _is_function(name):
            if terms or piped:
                raise _syntax()
            return self._value(name, dot, variables)
        if name in ("and", "or"):
            value = None
            for term in terms:
                if bool(value := self._value(term, dot, variables)) == (name == "or"):
                    return value
            return piped[0] if piped else value
        if name not in FUNCTIONS:
            raise Unreadable(f"the function {name[:40]} is not supported; write this without it")
        arguments = [*(self._value(term, dot, variables) for term in terms), *piped]
        size = sum(len(it) for it in arguments if isinstance(it, str | list | dict))
        check_size(size)
        self.spend(size // 10)
        try:
            return FUNCTIONS[name](*arguments)
        except (TypeError, ValueError, LookupError, AttributeError, OverflowError):
            raise Unreadable(
                f"the arguments of {name} are wrong or not supported; correct them"
            ) from None

    def _fields(self, value: Any, fields: str) -> Any:
        for name in filter(None, fields.split(".")):
            if isinstance(value, dict) and name in value:
                value = known(value[name])
            elif self._missing_key == "error" or not isinstance(value, dict | None):
                raise MissingKey(
                    f"the generator gives no parameter {fields[:80]}; add it, or correct the name"
                )
            else:
                value = "" if self._missing_key == "zero" and isinstance(value, StringMap) else None
        return value


def _is_function(word: str) -> bool:
    return word.isidentifier() and word not in _CONSTANTS


def _assign(node: _Action, values: list[Any], variables: _Variables) -> None:
    for name, value in zip(reversed(node.variables), reversed(values), strict=False):
        scope = variables if node.declares else next((m for m in variables.maps if name in m), None)
        if scope is None:
            raise _syntax()
        scope[name] = value
