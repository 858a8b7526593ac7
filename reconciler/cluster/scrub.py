"""Redacts Secret values in messages from an API server or an admission webhook."""

import base64
import json
import re
from collections.abc import Container, Iterable, Iterator
from urllib.parse import quote

from reconciler.model.value import digest

_REDACTED = "[redacted]"
_LONGEST = 600
_WINDOW = 8  # This many characters in common with a value count as a quote of it.
# An object that is echoed whole; a long token such as a digest; Go's print of a byte slice.
_ECHO = re.compile(r"""\{\s*\\*["']?[\w.-]+\\*["']?\s*[:=].*|\bmap\[.*""", re.DOTALL)
_ENCODED = re.compile(r"(?=[\w+/]*\d)[\w+/]{24,}=*|[\w+/]{40,}=*|\[\d+(?:,? \d+)+\]?", re.ASCII)
_PATH = re.compile(r"(?:/?[a-z0-9]{1,24}/)+[a-z0-9]{0,24}")
_BEFORE_VALUE = re.compile(r"""^|(?<=[ "'`=:(\[{<,])""")
_AFTER_VALUE = re.compile(r"""$|(?=[ "'`.,;:)\]}>!?])""")
_QUOTED_LENGTHS = range(4, 129)


def scrub_known(text: str, digests: Container[bytes]) -> str:
    """Redacts each whole value with one of these digests, which may be of thousands of Secrets."""
    pieces: list[str] = []
    ends, kept_from = [it.start() for it in _AFTER_VALUE.finditer(text)][::-1], 0
    for start in (it.start() for it in _BEFORE_VALUE.finditer(text)):
        for end in ends if start >= kept_from else ():
            if end - start in _QUOTED_LENGTHS:
                value = text[start:end].encode(errors="replace")
                if digest(value) in digests or digest(value + b"\n") in digests:
                    pieces += text[kept_from:start], _REDACTED
                    kept_from = end
                    break
    return "".join(pieces) + text[kept_from:]


def scrub(said: str, values: Iterable[bytes]) -> str:
    text = said[: 2 * _LONGEST]
    hidden = [False] * len(text)
    for start, end in _suspect_spans(text, values):
        hidden[start:end] = [True] * (end - start)
    # Whole words go, so that no end of a value is left beside the part that was recognised.
    words = [
        _REDACTED if any(hidden[word.start() : word.end()]) else word[0]
        for word in re.finditer(r"\S+", text)
        if word.start() < _LONGEST
    ]
    kept = re.sub(rf"(?:{re.escape(_REDACTED)} )+(?={re.escape(_REDACTED)})", "", " ".join(words))
    return kept + (" ..." if len(said) > _LONGEST and not kept.endswith(_REDACTED) else "")


def _suspect_spans(text: str, values: Iterable[bytes]) -> Iterator[tuple[int, int]]:
    yield from (match.span() for match in _ECHO.finditer(text))
    yield from (it.span() for it in _ENCODED.finditer(text) if not _PATH.fullmatch(it[0]))
    folded = "".join(character.lower()[0] for character in text)
    spellings = {it for value in set(values) for it in _spellings(value) if it}
    long_ones = "\0".join(it for it in spellings if len(it) >= _WINDOW)
    for start in range(len(folded) - _WINDOW + 1):
        if folded[start : start + _WINDOW] in long_ones:
            yield start, start + _WINDOW
    for spelling in spellings:
        if len(spelling) < _WINDOW:
            edge = r"(?<![^\W_]){}(?![^\W_])" if len(spelling) < 4 else "{}"
            pattern = edge.format(re.escape(spelling))
            yield from (match.span() for match in re.finditer(pattern, folded))


def _spellings(value: bytes) -> Iterator[str]:
    for content in {value, value.strip()}:
        text = content.decode(errors="replace")
        for spelling in (
            text,
            " ".join(text.split()),
            json.dumps(text)[1:-1],
            repr(content)[2:-1],
            quote(content, safe=""),
            content.hex(),
            base64.b64encode(content).decode().rstrip("="),
            base64.urlsafe_b64encode(content).decode().rstrip("="),
        ):
            yield (
                "".join(it.lower()[0] for it in spelling)
                if not spelling.isascii()
                else spelling.lower()
            )
