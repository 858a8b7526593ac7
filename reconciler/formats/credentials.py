"""Reads the files that hold tokens, keys and certificates.

A failure is raised as the caller's `error` class, and names the config `field` if one is given.
"""

from codecs import BOM_UTF8
from pathlib import Path

from reconciler.model import limits
from reconciler.model.errors import ReconcilerError


def read_file(path: Path, error: type[ReconcilerError], field: str = "") -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limits.FILE_BYTES + 1)
        if len(content) <= limits.FILE_BYTES:
            return content
        message = f"{path} is too large to hold credentials"
    except OSError as cause:
        message = f"cannot read {path}: {cause.strerror}"
    except ValueError:
        message = f"cannot read {path}: not a valid path"
    raise error(f"{field}: " * bool(field) + f"{message}; check the path")


def read_token(path: Path, error: type[ReconcilerError], field: str = "") -> bytes:
    """The file's content without the BOM and the surrounding white space that editors add."""
    return read_file(path, error, field).removeprefix(BOM_UTF8).strip()
