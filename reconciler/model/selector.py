"""Kubernetes label selectors, in their text form."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from reconciler.model.identity import is_label_key, is_label_value

_TERM = re.compile(
    r"""\s*(?:
        !\s*(?P<absent>[^\s,!=()]+)
      | (?P<key>[^\s,!=()]+)
        (?: \s*(?P<sign>==|=|!=)\s*+(?P<value>[^\s,!=()]*)
          | \s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\) )?
    )\s*(?P<end>,|\Z)""",
    re.VERBOSE,
)
_HELP = "is not a label selector; write terms such as env=prod, tier!=db, zone in (a,b) or !legacy"


@dataclass(frozen=True, slots=True)
class _Term:
    key: str
    values: frozenset[str] | None  # None: any value.
    negated: bool

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = self.key in labels and (self.values is None or labels[self.key] in self.values)
        return found != self.negated


@dataclass(frozen=True, slots=True)
class Selector:
    text: str
    terms: tuple[_Term, ...]

    @classmethod
    def parse(cls, text: str) -> "Selector":
        """Raises ValueError on invalid text, and on blank text, which would select everything."""
        terms: list[_Term] = []
        position = 0
        while match := _TERM.match(text, position):
            terms.append(_term(match))
            if not match["end"]:
                return cls(text.strip(), tuple(terms))
            position = match.end()
        raise ValueError(_HELP)

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(term.matches(labels) for term in self.terms)

    def __str__(self) -> str:
        return self.text


def _term(match: re.Match[str]) -> _Term:
    if match["absent"]:
        term = _Term(match["absent"], None, negated=True)
    elif match["sign"]:
        term = _Term(match["key"], frozenset([match["value"]]), match["sign"] == "!=")
    elif match["word"]:
        values = frozenset(value.strip() for value in match["values"].split(","))
        term = _Term(match["key"], values, match["word"] == "notin")
    else:
        term = _Term(match["key"], None, negated=False)
    if not is_label_key(term.key) or not all(map(is_label_value, term.values or ())):
        raise ValueError(_HELP)
    return term
