"""The `Warning` headers of a server's answers, kept until the next report."""

import re
import threading
from collections.abc import Iterable

from reconciler.cluster.scrub import scrub

_MAX_MESSAGES = 50
_MAX_SUBJECTS = 10_000
_HEADER = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*+)"')


def parse_warnings(headers: Iterable[str]) -> list[str]:
    """Returns the texts, which may quote a Secret."""
    found = (match[1] for header in headers for match in _HEADER.finditer(header[:4096]))
    texts = (re.sub(r"\\(.)", r"\1", it) for it in found)
    return [it.encode("latin-1").decode(errors="replace") for it in texts]


class Warnings:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._subjects: dict[str, set[str]] = {}

    def add(self, subject: str, texts: Iterable[str], values: Iterable[bytes] = ()) -> None:
        """`values` must be all that the server could have quoted."""
        values = list(values)
        for text in texts:
            message = scrub(text, values)
            with self._lock:
                if message in self._subjects or len(self._subjects) < _MAX_MESSAGES:
                    subjects = self._subjects.setdefault(message, set())
                    if len(subjects) < _MAX_SUBJECTS:
                        subjects.add(subject)

    def take(self) -> list[str]:
        """Returns one line for each different warning, and forgets them."""
        with self._lock:
            taken, self._subjects = self._subjects, {}
        return [
            f"the server warns about {min(subjects)}"
            + f" and {len(subjects) - 1} more" * (len(subjects) > 1)
            + f": {message}"
            for message, subjects in sorted(taken.items())
        ]
