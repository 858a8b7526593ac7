"""The rule that the incremental caches share, and the comparison for everything else.

`Definition`, `Contents`, `Wanted` and `Live` are immutable, and `==` compares them by identity.
A stage whose input has not changed must return the same object as before. The next stage then finds
what changed by comparing pointers. A new object with equal content is never wrong; it only repeats
work. The file memory, `LayerCache`, `Composer`, `Inventory` and `Plan` all rely on this.
"""

from collections.abc import Callable
from dataclasses import fields
from functools import cache
from operator import attrgetter


def same_content(one: object, other: object) -> bool:
    """Whether two dataclass objects have the same type and are equal in every field."""
    if one is other or type(one) is not type(other):
        return one is other
    values = _values_of(type(one))
    return values(one) == values(other)


def _getter(kind: type) -> Callable[[object], object]:
    return attrgetter(*(field.name for field in fields(kind)))


_values_of: Callable[[type], Callable[[object], object]] = cache(_getter)
