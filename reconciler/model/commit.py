"""A git commit, as people recognise it."""

from datetime import datetime
from typing import NamedTuple


class Commit(NamedTuple):
    id: str
    parents: tuple[str, ...]
    author: str
    time: datetime
    subject: str
    paths: tuple[str, ...] = ()  # The files that it changed. Empty for a merge.
