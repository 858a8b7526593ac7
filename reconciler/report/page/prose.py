"""Turns messages, names and times into what a template prints. Nothing here is escaped."""

import re
import shlex
from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from reconciler.report.wording import count, some

_PROGRAMS = ("reconcile", "kubectl", "git", "sops", "mv", "pip", "ulimit", "aws", "az", "gcloud")
_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60))
_SOAK_END = re.compile(r"soaks until (\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ)")


class Piece(NamedTuple):
    kind: Literal["text", "code", "command"]
    text: str


def pieces(message: str) -> list[Piece]:
    """Splits a message at its backticks. If they do not pair up, all of it is text."""
    parts = message.split("`")
    if len(parts) % 2 == 0 or any(map(_is_cut_command, parts[1::2])):
        return [Piece("text", message)]
    return [
        Piece(_kind_of_code(part) if index % 2 else "text", part)
        for index, part in enumerate(parts)
    ]


def _kind_of_code(code: str) -> Literal["code", "command"]:
    """`sops edit` only names a command, and would not run as it is. `reconcile fold` would."""
    program, *arguments = code.split(" ")
    least = 1 if program == "reconcile" else 2
    return "command" if program in _PROGRAMS and len(arguments) >= least else "code"


def _is_cut_command(code: str) -> bool:
    """A backtick in a quoted file name would end the command that is offered for copying."""
    if _kind_of_code(code) != "command":
        return False
    try:
        shlex.split(code)
    except ValueError:
        return True
    return False


def with_time_left(reason: str, now: datetime) -> str:
    """Says in a wave's reason how long its soak still lasts."""

    def time_left(found: re.Match[str]) -> str:
        end = datetime.fromisoformat(found[1])
        return f"soaks for {span(now, end)} more, until {end:%H:%M} UTC"

    return _SOAK_END.sub(time_left, reason)


def span(start: datetime, end: datetime) -> str:
    seconds = max(int((end - start).total_seconds()), 0)
    return next(
        (f"{seconds // size:,} {unit}" for unit, size in _UNITS if seconds >= size), f"{seconds} s"
    )


def cluster_list(names: Sequence[str], total: int) -> str:
    """Names a few clusters, and counts many. `total` is the size of the fleet."""
    if len(names) <= 3:
        return some(names, 3)
    return ("all " if len(names) == total else "") + count(len(names), "cluster")
