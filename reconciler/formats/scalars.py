"""What a YAML scalar means to go-yaml v3, which sops, kustomize and Flux read files with.

PyYAML follows YAML 1.1, where `no`, `12:30` and `=` are not text and `1e3` is.
"""

import base64
import math
import re
from datetime import datetime

TAG_PREFIX = "tag:yaml.org,2002:"

# Only a plain scalar that starts with one of these, or is empty, can be anything but text.
TYPED_STARTS = frozenset([*"+-.0123456789~nNtTfF", ""])

_WORDS: dict[str, object] = {
    spelling: value
    for spellings, value in [
        (("", "~", "null", "Null", "NULL"), None),
        (("true", "True", "TRUE"), True),
        (("false", "False", "FALSE"), False),
        ((".nan", ".NaN", ".NAN"), math.nan),
        ((".inf", ".Inf", ".INF", "+.inf", "+.Inf", "+.INF"), math.inf),
        (("-.inf", "-.Inf", "-.INF"), -math.inf),
    ]
    for spelling in spellings
}
_INTEGER = re.compile(r"[-+]?(?:0[xX][\da-fA-F]+|0[bB][01]+|0[oO]?[0-7]+|0|[1-9]\d{0,19})", re.A)
_FLOAT = re.compile(r"[-+]?(?:\.\d+|\d+(?:\.\d*)?)(?:[eE][-+]?\d+)?", re.A)
_TIME = re.compile(
    r"(\d{4})-(\d\d?)-(\d\d?)"
    r"(?:([Tt]| +)(\d\d?):(\d\d?):(\d\d?)(?:[.,](\d+))?(Z|[-+](?:[01]\d|2[0-3]):[0-5]\d)?)?",
    re.A,
)


class Timestamp(str):
    """A date or time that was not quoted, as it was written."""

    __slots__ = ()


_TAGGED_TYPES = {
    "null": type(None),
    "bool": bool,
    "int": int,
    "float": float,
    "timestamp": Timestamp,
}


def rfc3339(text: str) -> str | None:
    """Formats a YAML timestamp as Go prints it. Returns None if the text is not one."""
    match = _TIME.fullmatch(text)
    if not match:
        return None
    year, month, day, separator, hour, minute, second, fraction, zone = match.groups("")
    if bool(zone) != (separator in {"T", "t"}):
        return None
    try:
        date = datetime.fromisoformat(
            f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}:{minute:0>2}:{second:0>2}"
        )
    except ValueError:
        return None
    fraction = f".{fraction[:9]}".rstrip("0").rstrip(".")
    return date.isoformat() + fraction + ("Z" if zone[1:] in {"", "00:00"} else zone)


def resolve_plain(text: str) -> object:
    """The value of a scalar with no quotes and no tag."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    if text[4:5] == "-" and rfc3339(text):
        return Timestamp(text)
    digits = text if text[0] == "." else text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        bare = digits.lstrip("+-")
        number = int(digits, 8 if bare[0] == "0" and bare.isdigit() else 0)
        if -(2**63) <= number < (2**64 if bare == digits else 2**63):
            return number
    if _FLOAT.fullmatch(digits) and math.isfinite(real := float(digits)):
        return real
    return text


def resolve_tagged(tag: str, text: str) -> object:
    """The value of a scalar with a tag. Raises ValueError if the two do not fit."""
    name = tag.removeprefix(TAG_PREFIX)
    if name == "binary":
        content = base64.b64decode(re.sub("[\r\n]", "", text), validate=True)
        return content.decode(errors="surrogateescape")
    if name not in _TAGGED_TYPES:
        return text
    value = resolve_plain(text)
    if name == "float" and type(value) is int:
        return float(value)
    if type(value) is not _TAGGED_TYPES[name]:
        raise ValueError
    return value
