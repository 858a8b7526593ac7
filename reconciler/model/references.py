"""The `${KEY}` references of derived values."""

import re

# An escape, a reference, or what tells whether a reference stands inside a JSON string.
TOKEN = re.compile(rb'\$\$\{|\$\{([-.\w]++)(?:\|([^{}$]*+))?\}|\\["\\]|"')


def referenced_keys(content: bytes) -> set[str]:
    return {it[1].decode() for it in TOKEN.finditer(content) if it[1]}
