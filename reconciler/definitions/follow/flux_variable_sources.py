"""The ConfigMaps and Secrets that `substituteFrom` names: from the tree, or else the live ones."""

import base64
from collections.abc import Callable, Mapping

from reconciler.definitions.contents import Fault
from reconciler.definitions.follow.variables import Answer
from reconciler.definitions.kustomize.resources import Body
from reconciler.model.identity import VariableSource
from reconciler.model.value import Ciphertext, Respelled, SecretText, Unresolved, text_of
from reconciler.model.wanted import Blocked, VariableValues


class VariableSources:
    """Those that one walk has come across. A source may come after the object that uses it."""

    def __init__(
        self, earlier: "VariableSources | None", live: Mapping[VariableSource, VariableValues]
    ) -> None:
        self.named: set[VariableSource] = set(earlier.named if earlier else ())
        self._named_from_start = frozenset(self.named)
        self._bodies: dict[VariableSource, tuple[Body, str]] = {}
        self._faults: list[tuple[str, Fault]] = []  # Each with the kind that it may hide.
        self._earlier, self._live = earlier, live
        if earlier:
            earlier._earlier = None
        self._given: list[tuple[VariableSource, Answer]] = []

    def add(self, body: Body, place: str) -> None:
        metadata = body["metadata"]
        source = VariableSource(
            *map(text_of, (body["kind"], metadata.get("namespace") or "", metadata["name"]))
        )
        self._bodies.setdefault(source, (body, place))

    def add_fault(self, kind: str, fault: Fault) -> None:
        self._faults.append((kind, fault))

    def look_up(self, source: VariableSource) -> Answer:
        known = self._earlier if self._earlier and source not in self._bodies else self
        self._given.append((source, answer := known._answer(source)))
        return answer

    def is_settled(self) -> bool:
        """Whether every answer that was given is still right, now that the walk has ended."""
        for source, answer in self._given:
            # Only the ConfigMaps that are known to be named are collected.
            may_be_missed = source.kind == "ConfigMap" and source not in self._named_from_start
            if answer != self._answer(source) or (may_be_missed and source not in self._bodies):
                return False
        return True

    def not_in_tree(self) -> set[VariableSource]:
        return {source for source, _ in self._given if not self._from_tree(source)}

    def _answer(self, source: VariableSource) -> Answer:
        if found := self._from_tree(source):
            return found
        values = self._live.get(source)
        for kind, fault in self._faults if values is None and source in self._live else ():
            if kind == source.kind and fault.opaque and fault.mentions is None:
                return _hidden(source, fault)
        return Answer(values, f"the live {source}")

    def _from_tree(self, source: VariableSource) -> Answer | None:
        if source in self._bodies:
            body, place = self._bodies[source]
            return Answer(_values(body), f"{source} in {place}")
        for kind, fault in self._faults:
            names = {
                claim.name
                for claim in fault.claims
                if claim.anywhere or claim.namespace in (None, source.namespace)
            }
            if kind == source.kind and source.name in names.union(fault.mentions or ()):
                return _hidden(source, fault)
        return None


def _hidden(source: VariableSource, fault: Fault) -> Answer:
    file = fault.problem.file
    reason = f"{source} may be in {file}, which has an error"
    return Answer(Blocked(reason, f"Fix {file}."), str(source))


def _values(body: Body) -> dict[str, str]:
    data, text = (body.get(section) or {} for section in ("data", "stringData"))
    if body["kind"] == "ConfigMap":
        return {key: _text(value, lambda it: it) for key, value in data.items()}
    decoded = {key: _text(value, _from_base64) for key, value in data.items()}
    return decoded | {key: _text(value, SecretText) for key, value in text.items()}


def _text(value: object, convert: Callable[[str], str]) -> str:
    if isinstance(value, Ciphertext | Unresolved):
        return value
    if not isinstance(value, str | None) or isinstance(value, Respelled):
        return Unresolved("", "is not text in its source; put it in quotes there", invalid=True)
    return convert(value or "")


def _from_base64(text: str) -> str:
    try:
        content = base64.b64decode(text.replace("\n", "").replace("\r", ""), validate=True)
    except ValueError:
        return Unresolved("", "is not base64 in its source; encode it there", invalid=True)
    return SecretText(content.decode(errors="surrogateescape"))
