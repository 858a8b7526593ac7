"""Users' text, made safe to show."""


def printable(text: str) -> str:
    """Escapes control characters, bidi overrides and lone surrogates, as `\\n` or `\\u202e`.

    Backslashes stay single, so that commands can be pasted and escaping twice changes nothing.
    """
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
