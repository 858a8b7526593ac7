"""Flux's `postBuild`: the variables of one Kustomization, filled into the objects that it builds.

Flux prints an object as YAML, replaces text and parses the result. Doing that for each scalar
gives the same object, and confines a missing variable to the fields that use it.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from reconciler.definitions.follow import envsubst
from reconciler.definitions.kustomize.fields import Field
from reconciler.definitions.kustomize.resources import SECTIONS, Body
from reconciler.formats.yaml_scalar import parse_scalar, print_scalar
from reconciler.model.errors import Unreadable
from reconciler.model.identity import VariableSource
from reconciler.model.marks import FLUX
from reconciler.model.value import Ciphertext, SecretText, Unresolved, digest, text_of
from reconciler.model.wanted import Blocked, VariableValues

_NAME = re.compile(r"[_A-Za-z][_A-Za-z0-9]*")
_FLAGS = ("immutable", "suspend", "optional", "ignoreMissingComponents")  # Not text, once filled.


class Answer(NamedTuple):
    values: VariableValues
    place: str  # Where they were found, for `explain`.


@dataclass(slots=True)
class Filled:
    body: Body
    variables: dict[str, str] = field(default_factory=dict)  # Those used, each with its source.
    has_variable_value: bool = False


class _Unknown(Exception):
    """A variable may have a value, but that cannot be read."""

    def __init__(self, stand_in: str | Blocked) -> None:
        self.stand_in = stand_in


class Variables:
    def __init__(
        self,
        post_build: Field,
        namespace: str,
        look_up: Callable[[VariableSource], Answer],
        *,
        offline: bool,
        is_for_comparing: bool = False,
    ) -> None:
        """`offline`, a value that cannot be read counts as ciphertext, and is no error."""
        self._look_up, self._offline, self._is_for_comparing = look_up, offline, is_for_comparing
        self._is_on = post_build.value is not None
        self._always = post_build["substituteStrategy"].text() == "Always"
        self._inline = {
            name: it.value if isinstance(it.value, str) else it.text()
            for name, it in post_build["substitute"].members().items()
        }
        self.sources = [
            (
                VariableSource(*map(text_of, (_kind(it), namespace, it["name"].text()))),
                it["optional"].flag(),
            )
            for it in post_build["substituteFrom"]
        ]

    def fill(self, body: Body) -> Filled:
        filled, metadata = Filled(body), body["metadata"]
        marks = (metadata.get(section) or {} for section in ("labels", "annotations"))
        is_exempt = any(it.get(FLUX + "substitute") == "disabled" for it in marks)
        if self._is_on and not is_exempt and _has_dollars(body):
            filled.body = {
                key: self._node(value, key, filled, key in SECTIONS) for key, value in body.items()
            }
        return filled

    @cached_property
    def _tables(self) -> list[Answer]:
        """The one that wins comes first. No source is read until a text needs it."""
        found = [self._look_up(source) for source, _ in reversed(self.sources)]
        return [Answer(self._inline, "postBuild.substitute"), *found]

    @cached_property
    def _error(self) -> str | None:
        """Why Flux would substitute nothing at all."""
        for (source, optional), table in zip(reversed(self.sources), self._tables[1:], strict=True):
            if table.values is None and not optional:
                return f"needs the variables of {source}, which does not exist; create it"
        for values, place in self._tables:
            if isinstance(values, Mapping) and not all(map(_NAME.fullmatch, values)):
                return (
                    f"needs the variables of {place}, one of which has an invalid name; rename it"
                )
        return None

    @cached_property
    def _has_any(self) -> bool:
        return self._always or bool(self._error) or any(table.values for table in self._tables)

    def _node(self, node: Any, key: str, filled: Filled, is_value: bool) -> Any:
        if isinstance(node, dict):
            return {
                self._node(name, "", filled, False): self._node(value, name, filled, is_value)
                for name, value in node.items()
            }
        if isinstance(node, list):
            return [self._node(item, "", filled, is_value) for item in node]
        if not _has_dollars(node) or isinstance(node, Ciphertext | Unresolved):
            return node
        try:
            return self._text(node, key, filled, is_value)
        except _Unknown as unknown:
            cause = unknown.stand_in
            if self._is_for_comparing and is_value and isinstance(cause, Blocked):
                return self._fingerprint(node)
            return self._stand_in(node, cause)
        except envsubst.Undefined as error:
            # In an encrypted value, what looks like a variable may be part of a password.
            name = "a variable" if isinstance(node, SecretText) else f"the variable {error.name}"
            reason = f"uses {name}, which is not defined; define it, or write $${{ for a plain ${{"
        except Unreadable as error:
            reason = f"cannot be substituted: {error}"
        return Unresolved(node, reason, invalid=True)

    def _text(self, text: str, key: str, filled: Filled, is_value: bool) -> object:
        if "${" in text and self._error:
            return Unresolved(text, self._error, invalid=True)
        if not self._has_any:
            if not self.sources or "${" not in text:
                return text
            reason = "uses variables, but none of its optional sources has any; create one"
            return Unresolved(text, reason, invalid=True)
        used: list[str] = []

        def value_of(name: str) -> str | None:
            filled.has_variable_value |= is_value
            for values, place in self._tables:
                if isinstance(values, Blocked):
                    raise _Unknown(values)
                if values and name in values:
                    filled.variables[name] = place
                    used.append(values[name])
                    if isinstance(values[name], Unresolved):
                        raise _Unknown(values[name])
                    return values[name].replace("\n", "")
            if not isinstance(text, SecretText):
                filled.variables[name] = "its default"
            return None

        replaced = envsubst.substitute(print_scalar(text), value_of)
        if any(isinstance(it, Ciphertext) for it in used):
            return Ciphertext(
                f"{text_of(text)} # {' '.join(used)}"
            )  # It changes when any part does.
        result = parse_scalar(replaced, typed=key in _FLAGS)
        is_secret = any(isinstance(it, SecretText) for it in (text, *used))
        return SecretText(result) if is_secret and isinstance(result, str) else result

    def _fingerprint(self, text: str) -> Ciphertext:
        """Changes with all that git says of a value that also needs a live variable."""
        parts = [text_of(text), *(str(source) for source, _ in self.sources)]
        for values, _ in self._tables:
            known = values.items() if isinstance(values, Mapping) else ()
            parts += (f"{name}={text_of(it)}" for name, it in sorted(known) if name in text)
        return Ciphertext(digest(ascii(parts).encode()).hex())

    def _stand_in(self, text: str, cause: str | Blocked) -> str:
        if isinstance(cause, Unresolved):
            prefix = "uses a variable that "
            reason = prefix + cause.reason.removeprefix(prefix)
            return Unresolved(text, reason, invalid=cause.invalid)
        assert isinstance(cause, Blocked)
        if self._offline and not cause.invalid:
            if isinstance(text, SecretText):  # Its stand-in must change with it, and not show it.
                return Ciphertext(digest(text.encode(errors="replace")).hex())
            return Ciphertext(text)
        reason = f"needs variables, but {cause.reason}. {cause.remedy}"
        return Unresolved(text, reason, invalid=cause.invalid)


def _kind(reference: Field) -> str:
    if (kind := reference["kind"].text()) not in ("ConfigMap", "Secret"):
        raise reference["kind"].error("must be ConfigMap or Secret")
    return kind


def _has_dollars(node: object) -> bool:
    if isinstance(node, str):
        return "${" in node or "$$" in node
    if isinstance(node, dict):
        return any(map(_has_dollars, node)) or any(map(_has_dollars, node.values()))
    return isinstance(node, list) and any(map(_has_dollars, node))


def first_unresolved(node: object, place: str = "") -> tuple[str, Unresolved] | None:
    """A field that could not be filled in, with the path to it."""
    if isinstance(node, Unresolved):
        return place, node
    children: list[tuple[str, object]] = []
    if isinstance(node, dict):
        children += ((f"a key of {place}", key) for key in node)
        children += ((f"{place}.{key}".lstrip("."), value) for key, value in node.items())
    elif isinstance(node, list):
        children += ((place, item) for item in node)
    return next(filter(None, (first_unresolved(it, at) for at, it in children)), None)
