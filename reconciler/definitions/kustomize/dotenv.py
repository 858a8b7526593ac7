"""The dotenv dialects of kustomize and of KSOPS.

What looks like a key may be part of a value, so messages give a line number in its place.
"""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from reconciler import sops
from reconciler.definitions.detect import ENVELOPE
from reconciler.definitions.files import Files
from reconciler.definitions.kustomize.stores import is_wrapped, whole_value
from reconciler.model import limits
from reconciler.model.errors import Unreadable
from reconciler.model.identity import is_data_key
from reconciler.model.value import Ciphertext, SecretText

_BLANK = "\t\v\f\r \x85\xa0"
_SPACE = (
    _BLANK + "\n\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
)
_LONGEST_LINE = 64 * 1024 - 1

_FILLER = re.compile(rf"(?:[{_SPACE}]++|#[^\n]*+)*+")
_KEY = re.compile(rf"(?:export[{_BLANK}]++)?+([^=:\n]*+)[=:][{_BLANK}]*+")
_BARE = re.compile(r"[^\r\n]*")
_BEFORE_COMMENT = re.compile(rf"(.*)[{_BLANK}]#")
_CLOSING = {quote: re.compile(rf"(?<!\\){quote}") for quote in "'\""}
_VARIABLE = re.compile(r"(\\)?\$\(?\{?([A-Z0-9_]+)?\}?")


class Variables(NamedTuple):
    values: Mapping[str, str]
    warnings: tuple[str, ...] = ()


Dialect = Callable[[str], Variables]


def is_quoted(value: str) -> bool:
    return len(value) > 1 and value[0] == value[-1] and value[0] in "'\""


def kustomize_dialect(text: str) -> Variables:
    """Everything after the first `=` is the value."""
    values: dict[str, str] = {}
    warnings = []
    for number, line in enumerate(text.removeprefix("\ufeff").split("\n"), 1):
        if len(_utf8(line, number)) > _LONGEST_LINE:
            raise Unreadable(
                f"line {number} is 64 KiB or longer, where kustomize silently stops "
                "reading; move the value to a file of its own"
            )
        key, _, value = line.removesuffix("\r").lstrip(_SPACE).partition("=")
        if not key or key.startswith("#"):
            continue
        if not is_data_key(key):
            raise _bad_key(number)
        if key in values:
            raise Unreadable(f"line {number} repeats an earlier key; keep one of them")
        values[key] = value
        if is_quoted(value):
            warnings.append(f"the quotes around {key} are part of its value; remove them if not")
    return Variables(values, tuple(warnings))


def ksops_dialect(text: str) -> Variables:
    """As godotenv 1.5.1 reads it. `$NAME` refers to earlier lines, never to the environment."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    values: dict[str, str] = {}
    warnings = []
    room = limits.SECRET_BYTES
    position, number, counted = 0, 1, 0
    while (position := _end(_FILLER, text, position)) < len(text):
        number, counted = number + text.count("\n", counted, position), position
        head = _KEY.match(text, position)
        if not head or not is_data_key(key := head[1].rstrip(_SPACE)):
            raise _bad_key(number)
        value, expands, position = _written_value(text, head.end(), number)
        _utf8(value, number)
        if expands:
            value, complete = _expand(value, values, room)
            if not complete:
                warnings.append(
                    f"{key} has a $NAME that no earlier line sets, which KSOPS drops; "
                    "put the value in single quotes to keep it"
                )
        room -= len(value)
        values[key] = value
    return Variables(values, tuple(warnings))


def _end(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


def _written_value(text: str, start: int, number: int) -> tuple[str, bool, int]:
    """Returns the value without quotes or comment, whether `$` expands in it, and its end."""
    quote = text[start : start + 1]
    if quote not in _CLOSING:
        line = text[start : _end(_BARE, text, start)]
        commented = _BEFORE_COMMENT.match(line)
        return (commented[1] if commented else line).strip(_BLANK), True, start + len(line)
    closing = _CLOSING[quote].search(text, start + 1)
    if not closing:
        raise Unreadable(f"line {number}: a quote is never closed; close it")
    value = text[start : closing.start()].strip(quote)
    if quote == '"':
        value = re.sub(r"\\.", lambda m: {r"\n": "\n", r"\r": "\r"}.get(m[0], m[0]), value)
        value = re.sub(r"\\([^$])", r"\1", value)
    return value, quote == '"', closing.end()


def _expand(value: str, known: Mapping[str, str], room: int) -> tuple[str, bool]:
    names = [match[2] for match in _VARIABLE.finditer(value) if match[2] and not match[1]]
    if names and sum(len(known.get(name, "")) for name in names) > room:
        raise Unreadable("its $NAME references expand to more than a Secret can hold; drop some")

    def substitute(match: re.Match[str]) -> str:
        if match[1]:
            return match[0][1:]
        return known.get(match[2], "") if match[2] else match[0]

    return _VARIABLE.sub(substitute, value), all(name in known for name in names)


def _utf8(text: str, number: int) -> bytes:
    try:
        return text.encode()
    except UnicodeError:
        raise Unreadable(f"line {number}: not UTF-8 text; save the file as UTF-8") from None


def _bad_key(number: int) -> Unreadable:
    return Unreadable(
        f"line {number} is not KEY=VALUE with a key of letters, digits, '-', '_' and '.'; fix it"
    )


def read_variables(
    files: Files, file: sops.SopsFile | None, raw: bytes, dialect: Dialect
) -> Variables:
    """Returns a dotenv file's values. The type of each says whether it was encrypted."""
    text = whole_value(files, file, raw)
    if file is None or not isinstance(text, SecretText | Ciphertext):
        return dialect(text)
    file = files.amendments.sealed(file)
    if isinstance(text, Ciphertext):
        if is_wrapped(file):
            return Variables({}, ("its keys are encrypted and there is no key for it",))
        sealed = dialect(_as_lines(file))
        return sealed._replace(
            values={k: Ciphertext(v) if ENVELOPE in v else v for k, v in sealed.values.items()}
        )
    variables = dialect(text)
    written = {} if is_wrapped(file) else dialect(_as_lines(file)).values
    clear = {key for key, value in written.items() if ENVELOPE not in value}
    return variables._replace(
        values={k: v if k in clear else SecretText(v) for k, v in variables.values.items()}
    )


def _as_lines(file: sops.SopsFile) -> str:
    """Returns the file's lines as they can be read without keys."""
    entries = [item for each in file.visible() if isinstance(each, dict) for item in each.items()]
    return "".join(f"{key}={value}".replace("\n", r"\n") + "\n" for key, value in entries)
