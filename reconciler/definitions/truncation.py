"""Recognises, from text alone, a file that was emptied or cut short."""

import re
from enum import IntEnum

from reconciler.definitions.detect import ENVELOPE, text_shows_secret

_FILLER = r"(?:\s++|#[^\n]*+|---|\.\.\.|\{\s*+\}|\[\s*+\]|null\b|~)*+"
# What sops makes of an empty file, in its YAML, JSON or binary, and dotenv formats.
_ONLY_SOPS = (
    r"sops:(?:\n[ \t][^\n]*+)*+\s*+\Z",
    r'\{\s*+(?:"data": "",\s*+)?+"sops":',
    r"(?:sops_[^\n]*+\n?+)++\s*+\Z",
)
_BLANK = re.compile(rf"{_FILLER}(?:\Z|{'|'.join(_ONLY_SOPS)})")
_CONTENT_LINE = re.compile(r"^[^#\s][^\n]*+", re.MULTILINE)
_SECRET_KIND = re.compile(r"""^kind: *+["']?Secret["']? *+$""", re.MULTILINE)
_CONFIG_MAP_KIND = re.compile(r"^kind: ConfigMap$", re.MULTILINE)
_SECTION = re.compile(r"^(?:data|stringData):", re.MULTILINE)
_BLANK_SECTION = re.compile(rf"^(?:data|stringData):{_FILLER}(?:\Z|sops:)", re.MULTILINE)
_VALUES = re.compile(r"^(?:data|stringData): *+(?:\n++ ++\S|\{ *+[^\s}])", re.MULTILINE)
_PURPOSE = re.compile(r"(?:labels|annotations|ownerReferences|\$patch):\s++\S")
_STRUCTURE = re.compile(r"^(?:---|(?:apiVersion|kind|metadata|data|stringData):)", re.MULTILINE)
_ENV_START = re.compile(r"[\w.-]++(=)?")  # A dotenv file that stops before its first value.
_KIND_FIELD = re.compile(r"""\bkind["']?+ *+: *+["']?+(\w*+)""")
_DEFINES_SECRETS = re.compile(
    r"^(?:kind: Secret$|apiVersion: (?:argoproj\.io|kustomize\.toolkit\.fluxcd\.io)/)", re.MULTILINE
)
_TOP_FIELD = re.compile(r"^(\w++):", re.MULTILINE)
_OVERRIDING = ("patches", "components", "replacements", "transformers")
_PATH = re.compile(r"[\w./-]++")
_ERROR_MESSAGE = re.compile(
    r"\s*+(?:\[\w++\]\s++)?+(?:error|erro|fatal|failed|could not|cannot|usage)\b", re.IGNORECASE
)
_FIRST_LINES = ("apiVersion: v1", "kind: Secret", "metadata:")


class Shape(IntEnum):
    """How likely a file is to have lost content, from least to most."""

    COMPLETE = 0
    UNTERMINATED = 1  # It is not encrypted, and stops in a line or value, or an empty ConfigMap.
    VALUELESS = 2  # It ends with a Secret that sets metadata and no values.
    STUB = 3  # It ends with the start of a Secret, which sets nothing, or is an error message.
    BLANK = 4  # It has only white space, comments, or an empty document.


def is_blank(text: str) -> bool:
    return _BLANK.match(text.replace("\r\n", "\n")) is not None


def is_blank_on_purpose(text: str) -> bool:
    """Whether it has only a comment or `{}`, which a command that fails does not leave."""
    return is_blank(text) and ENVELOPE not in text and text.lstrip("-\r\n ").startswith(("#", "{}"))


def shape_of(text: str) -> Shape:
    if is_blank(text):
        return Shape.BLANK
    text = text.replace("\r\n", "\n")
    last = text[text.rfind("\n---") + 1 :].removeprefix("---")
    if _ends_without_values(last) or (_ERROR_MESSAGE.match(text) and not has_objects(text)):
        return Shape.STUB
    if ENVELOPE in last:
        return Shape.COMPLETE  # Its MAC is verified, or it is refused for having none.
    if text.lstrip().startswith("{"):
        return Shape.COMPLETE if text.rstrip().endswith("}") else Shape.STUB
    is_terminated = text.endswith("\n")
    if "Secret" in last and _SECRET_KIND.search(last):
        if not _SECTION.search(last):
            return Shape.VALUELESS if is_terminated and _PURPOSE.search(last) else Shape.STUB
    elif _CONTENT_LINE.search(last) and all(map(_starts_a_secret, _CONTENT_LINE.finditer(last))):
        return Shape.STUB
    if first_key := _ENV_START.fullmatch(text):
        return Shape.STUB if first_key[1] else Shape.VALUELESS
    is_whole = is_terminated and not (_lacks_variables(last) or _ends_inside_a_value(last))
    return Shape.COMPLETE if is_whole else Shape.UNTERMINATED


def _lacks_variables(document: str) -> bool:
    """Without a ConfigMap's variables, Flux's defaults would take the place of their values."""
    return bool(_CONFIG_MAP_KIND.search(document)) and not _VALUES.search(document)


def _ends_without_values(text: str) -> bool:
    return "Secret" in text and bool(
        _BLANK_SECTION.search(text) and _SECRET_KIND.search(text) and not _VALUES.search(text)
    )


def _starts_a_secret(line: re.Match[str]) -> bool:
    return any(it.startswith(line[0].rstrip()) for it in _FIRST_LINES)


def has_lost_content(new: str, old: str) -> bool:
    """Whether the change from `old` to `new` looks like an accident, and not like an edit."""
    new, old = new.replace("\r\n", "\n"), old.replace("\r\n", "\n")
    if is_blank(new):
        return True
    if old.startswith(new):
        return _is_cut(new, old[len(new) :])
    if _ends_without_values(new):
        return "\n---" not in new and _VALUES.search(old) is not None
    # Such as a program's error message in place of its output, or a `kubectl get` that found none.
    # Or sops has encrypted it as one binary value, as it does with db.yaml.dec.
    return not _has_kind(new) and defines_secrets(old)


def has_objects(text: str) -> bool:
    return ENVELOPE in text or _has_kind(text)


def _has_kind(text: str) -> bool:
    return any(it != "List" for it in _KIND_FIELD.findall(text))


def defines_secrets(text: str) -> bool:
    text = text.replace("\r\n", "\n")
    return bool(_DEFINES_SECRETS.search(text) or (ENVELOPE in text and text_shows_secret(text)))


def lost_overrides(new: str, old: str) -> set[str]:
    """If a kustomization has lost its end, and with it patches, returns the paths named there."""
    new, old = new.replace("\r\n", "\n"), old.replace("\r\n", "\n")
    if not old.startswith(new):
        return set()
    fields = list(_TOP_FIELD.finditer(old))
    ends = [*(it.start() for it in fields[1:]), len(old)]
    lost = (
        old[max(field.end(), len(new)) : end]
        for field, end in zip(fields, ends, strict=False)
        if field[1].startswith(_OVERRIDING) or "behavior" in old[field.end() : end]
    )
    return {path for text in lost for path in _PATH.findall(text)} - set(_PATH.findall(new))


def _ends_inside_a_value(text: str) -> bool:
    """Whether it stops in a PEM block, or between a block scalar's `|` and its text."""
    is_in_pem = text.rfind("-----BEGIN ") > text.rfind("-----END ")
    return is_in_pem or text.rstrip().rstrip("+-").endswith((": |", ": >"))


def _is_cut(kept: str, lost: str) -> bool:
    """People also delete the last lines or documents of an unencrypted file on purpose."""
    if ENVELOPE in lost:
        return True
    if not lost.strip():
        return False
    if not kept.endswith("\n") and not lost.startswith("\n"):
        return "\n" in lost
    if _ends_inside_a_value(kept):
        return True
    if lost.lstrip().startswith("---") or kept.rstrip().endswith("\n---"):
        return False
    return bool(_STRUCTURE.search(lost) or _ends_without_values(kept) or _lacks_variables(kept))
