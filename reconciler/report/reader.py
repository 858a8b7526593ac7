"""Reads a report from its JSON document. Unknown fields are ignored.

pydantic validates the model's own dataclasses, so a new field of theirs needs no code here. The
classes below name only the fields that the document requires, or writes in another form.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, TypeAdapter, ValidationError

from reconciler.model.change import Change
from reconciler.model.errors import ReconcilerError
from reconciler.model.report import ClusterReport, Report

T = TypeVar("T")

_adapter: Any = cache(TypeAdapter)


def _parse_time(text: object) -> datetime:
    with suppress(OverflowError):
        if isinstance(text, str) and (time := datetime.fromisoformat(text)).tzinfo:
            return time.astimezone(UTC)
    raise ValueError


_Time = Annotated[datetime, BeforeValidator(_parse_time)]


class _Document(BaseModel, extra="allow", defer_build=True):
    def convert(self, kind: type[T], **fields: object) -> T:
        adapter: TypeAdapter[T] = _adapter(kind)
        return adapter.validate_python({**(self.model_extra or {}), **vars(self), **fields})


class _Writer(_Document):
    key: str
    manager: str


class _Change(_Document):
    namespace: str
    name: str
    writers: tuple[_Writer, ...] = ()
    expires: _Time | None = None

    def read(self) -> Change:
        return self.convert(
            Change,
            id=(self.namespace, self.name),
            writers=[(it.key, it.manager) for it in self.writers],
            expires=self.expires and int(self.expires.timestamp()),
        )


class _Cluster(_Document):
    last_success: _Time | None = None
    secrets: list[Annotated[_Change, AfterValidator(_Change.read)]]
    written: list[Annotated[_Change, AfterValidator(_Change.read)]] = []

    def read(self) -> ClusterReport:
        return self.convert(ClusterReport)


class _Report(_Document):
    version: Literal[1]
    clusters: list[Annotated[_Cluster, AfterValidator(_Cluster.read)]]
    problems: list[object]
    warnings: list[object]


def from_document(document: object) -> Report:
    with _safe_errors():
        return _Report.model_validate(document).convert(Report)


def cluster_from_document(document: object) -> ClusterReport:
    with _safe_errors():
        return _Cluster.model_validate(document).read()


@contextmanager
def _safe_errors() -> Iterator[None]:
    """Names the field at fault. pydantic's own message would quote its content."""
    try:
        yield
    except ValidationError as error:
        place = ".".join(it for it in error.errors()[0]["loc"] if isinstance(it, str))
        raise ReconcilerError(
            f"the report is malformed at {place or 'its top level'}; "
            "check that it comes from secret-reconciler, and from the same version"
        ) from None
