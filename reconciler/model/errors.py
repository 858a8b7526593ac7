"""Errors whose messages are safe to print: they name a cause and a remedy, never a value.

Library exceptions can quote their input, so raise these `from None`.
"""

import traceback
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import PurePath


class ReconcilerError(Exception):
    """Base of every error whose message is shown to the user."""


class ConfigError(ReconcilerError):
    """The operator's file or the command line is wrong."""


class SourceError(ReconcilerError):
    """The repo could not be fetched, read or trusted."""


class Code(StrEnum):
    """Identifies a problem or warning to the code that handles it, whatever its wording."""

    NOTE = "note"  # Something is skipped on purpose, and needs no action.
    PLAINTEXT = "plaintext"  # A value was never encrypted.
    EMPTY = "empty"  # A file has nothing in it, or was cut short.
    DUPLICATE = "duplicate"  # One layer defines a Secret twice.
    NEEDS_KEY = "needs-key"  # Without keys, an encrypted annotation could not be checked.
    NAMES_UNKNOWN = "names-unknown"  # Without keys or a cluster, a file's Secrets were left out.
    HASH_UNKNOWN = "hash-unknown"  # Without keys, a name is shown without its hash.


class Unreadable(ReconcilerError):
    """A file cannot be read. The message leaves out the file's name: callers add it."""

    code: Code | None = None


@dataclass(frozen=True, slots=True)
class Problem:
    """An error or warning about a file or, if `file` is None, about the whole run."""

    file: str | None
    message: str
    code: Code | None = field(default=None, compare=False)
    secret: str | None = field(default=None, compare=False)  # The name of the one that it is about.

    @classmethod
    def about(
        cls, secret: str | None, file: str, message: object, code: Code | None = None
    ) -> "Problem":
        subject = f"Secret {secret}" if secret else "a Secret"
        return cls(file, f"{subject}: {message}", code, secret)

    def __str__(self) -> str:
        return f"{self.file}: {self.message}" if self.file else self.message


def describe(error: BaseException) -> str:
    """Returns a safe message. Of a library's exception it gives only the type and location."""
    if isinstance(error, ReconcilerError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if "reconciler" in PurePath(frame.filename).parts] or frames
    place = (
        f" at {'/'.join(PurePath(ours[-1].filename).parts[-2:])}:{ours[-1].lineno}" if ours else ""
    )
    return f"internal error ({type(error).__name__}{place}); please report it as a bug"
