"""How code in this package is told to run several requests."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Map(Protocol):
    def __call__(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]: ...


def in_turn(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    return [work(item) for item in items]
