"""Bytes to text, for files as editors save them."""

from json import detect_encoding

from reconciler.model import limits
from reconciler.model.errors import Unreadable


def encoding_of(raw: bytes) -> str:
    # Only a BOM counts: given 2 or 4 bytes, it would take a damaged file's NUL bytes for UTF-16.
    return detect_encoding(raw[:3].ljust(3))


def decode(raw: bytes) -> str:
    """Decodes UTF-8, or UTF-16 with a BOM, and drops the BOM. Line endings are left as they are."""
    if len(raw) > limits.FILE_BYTES:
        raise Unreadable(f"is larger than {limits.FILE_BYTES // limits.MIB} MiB; split it")
    try:
        return raw.decode(encoding_of(raw))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Unreadable(f"line {line}: not UTF-8 text; save the file as UTF-8") from None
