"""Pieces that several error messages share."""

import shlex

from reconciler.model.errors import Unreadable


def shown(text: str, limit: int = 160) -> str:
    """A name taken from a file, made safe and short enough to print."""
    safe = "".join(c if c.isprintable() else "?" for c in text[:limit])
    return safe + "…" if len(text) > limit else safe


def argument(path: str) -> str:
    """A path, as it must be typed in a command."""
    return shlex.quote(f"./{path}" if path.startswith("-") else path)


def not_encrypted(path: str) -> Unreadable:
    command = f"sops encrypt --in-place {argument(path)}"
    return Unreadable(f"is not encrypted; encrypt it with `{command}` first")
