"""The patterns of Go's `path.Match`, which Flux and Argo CD use, matched without backtracking."""

import re

from reconciler.model import limits
from reconciler.model.errors import Unreadable

_MEMBER = r"(\\.|[^-\]\\])"
_RANGE = re.compile(rf"{_MEMBER}(?:-{_MEMBER})?", re.DOTALL)
_TOKEN = re.compile(rf"\*+|\\.|\[\^?+(?:{_RANGE.pattern})++\]|[^\[\\]", re.DOTALL)


def within_limit(pattern: str) -> str:
    if len(pattern) > limits.GLOB_CHARACTERS:
        raise Unreadable(
            f"a pattern has more than {limits.GLOB_CHARACTERS:,} characters; shorten it"
        )
    return pattern


def chunks_of(pattern: str) -> list[str] | None:
    """A regular expression of fixed width for each part between stars. None if malformed."""
    chunks: list[list[str]] = [[]]
    position = 0
    while found := _TOKEN.match(pattern, position):
        token, position = found[0], found.end()
        if token[0] == "*":
            chunks.append([])
        elif token[0] == "[":
            chunks[-1].append(_class_of(token[1:-1]))
        else:
            chunks[-1].append("." if token == "?" else re.escape(token[-1]))
    return ["".join(chunk) for chunk in chunks] if position == len(pattern) else None


def _class_of(members: str) -> str:
    negated = members.startswith("^")
    ends = [(low[-1], (high or low)[-1]) for low, high in _RANGE.findall(members[negated:])]
    ranges = "".join(f"\\U{ord(low):08x}-\\U{ord(high):08x}" for low, high in ends if low <= high)
    if not ranges:
        return "." if negated else "(?!)"
    return f"[{'^' * negated}{ranges}]"


def compile_glob(pattern: str, *, longest: bool = True) -> re.Pattern[str]:
    """Its stars cross slashes. `longest` is for `match`: how much the last star takes."""
    chunks = chunks_of(within_limit(pattern))
    if chunks is None:
        return re.compile("(?!)")
    # The first place that fits is always right for a chunk that another star follows.
    middle = "".join(f"(?>.*?{chunk})" for chunk in chunks[1:-1])
    last = f"{'.*' if longest else '.*?'}{chunks[-1]}" if len(chunks) > 1 else ""
    return re.compile(rf"{chunks[0]}{middle}{last}(?!\A)", re.DOTALL)
