"""The page's query parameters. A value that makes no sense is read as if it were absent."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Generic, Self, TypeVar
from urllib.parse import parse_qsl, urlencode

from reconciler.model.change import Action
from reconciler.model.identity import SecretId
from reconciler.report.escape import printable

T = TypeVar("T")

_LONGEST_VALUE = 400


@dataclass(frozen=True, slots=True)
class Query:
    q: str = ""  # Words that a Secret's namespace/name must all contain.
    action: Action | None = None
    cluster: str = ""
    secret: str = ""  # The one whose details are open.
    rows: int = 0  # Page numbers, from zero.
    columns: int = 0
    troubles: int = 0  # Of the list under "Needs attention".
    changes: int = 0  # Of the list under "Recent changes".

    @classmethod
    def parse(cls, query_string: str) -> Self:
        values = {name: value[:_LONGEST_VALUE] for name, value in parse_qsl(query_string)}

        def number(name: str) -> int:
            return int(values[name]) if values.get(name, "").isdecimal() else 0

        return cls(
            q=values.get("q", ""),
            action=next((action for action in Action if action == values.get("action")), None),
            cluster=values.get("cluster", ""),
            secret=values.get("secret", ""),
            rows=number("rows"),
            columns=number("columns"),
            troubles=number("troubles"),
            changes=number("changes"),
        )

    @property
    def secret_id(self) -> SecretId | None:
        namespace, _, name = self.secret.partition("/")
        return SecretId(namespace, name) if self.secret else None

    @property
    def is_filtered(self) -> bool:
        return bool(self.q or self.action or self.cluster)

    def selects(self, cluster: str) -> bool:
        return self.cluster in ("", printable(cluster))

    def matches(self, secret: SecretId) -> bool:
        return all(word in str(secret).lower() for word in self.q.lower().split())

    def link(self, section: str, **changes: object) -> str:
        """A relative URL for this view with some parameters changed."""
        values = asdict(self) | changes
        given = {name: printable(str(value)) for name, value in values.items() if value}
        return f"?{urlencode(given)}#{section}"


@dataclass(frozen=True, slots=True)
class Window(Generic[T]):
    """One page of a long list."""

    items: Sequence[T]
    number: int
    start: int
    total: int

    @property
    def end(self) -> int:
        return self.start + len(self.items)


def window(items: Sequence[T], number: int, size: int) -> Window[T]:
    """Returns one page. A number past the end gives the last page: the list may have shrunk."""
    number = min(number, max(len(items) - 1, 0) // size)
    start = number * size
    return Window(items[start : start + size], number, start, len(items))
