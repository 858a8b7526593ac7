"""Reads the tokens and URLs that the daemon sends."""

from pathlib import Path

from reconciler.formats.credentials import read_token
from reconciler.model.errors import ConfigError


def read_line(path: Path, field: str) -> str:
    """A token or URL, from a file as people save it."""
    line = read_token(path, ConfigError, field).decode("latin-1")
    if not line or not line.isascii() or not line.isprintable():
        raise ConfigError(f"{field}: {path} must hold one line of plain text")
    return line
