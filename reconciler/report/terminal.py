"""Detects whether an output stream is a terminal, and which colours and characters it takes."""

import os
from collections.abc import Callable
from typing import TextIO

Paint = Callable[[str, str], str]


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def painter(stream: TextIO) -> Paint:
    """A function from text and a Rich style to what should be written."""
    if os.environ.get("NO_COLOR") or not is_terminal(stream):
        return lambda text, _style: text

    # Styles without a Console: nothing is wrapped, read as markup or slowed by layout.
    from rich.color import ColorSystem
    from rich.style import Style

    return lambda text, style: Style.parse(style).render(text, color_system=ColorSystem.STANDARD)


def encodable(text: str, stream: TextIO) -> str:
    """Escapes the characters that the stream's encoding lacks."""
    encoding = stream.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
