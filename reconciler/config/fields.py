"""Field types that the settings share."""

import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Annotated, NamedTuple
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
)

from reconciler.model.identity import is_label_key, is_label_value, is_namespace_name
from reconciler.model.selector import Selector

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(r"(?<!\d)(\d++(?:\.\d+)?)(ms|s|m|h|d)")
_CLUSTER_NAME = re.compile(r"[A-Za-z0-9][-A-Za-z0-9_.@:]{0,252}")
_STRING = WithJsonSchema({"type": "string"})


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True
    )


class Address(NamedTuple):
    host: str
    port: int


def is_cluster_name(text: str) -> bool:
    return _CLUSTER_NAME.fullmatch(text) is not None and ".." not in text


def beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    if "\0" in str(path):
        raise ValueError("must be a path")
    try:
        return folder / path.expanduser()
    except RuntimeError:
        raise ValueError("starts with the home folder of an unknown user") from None


def _requiring(test: Callable[[str], bool], message: str) -> AfterValidator:
    def check(text: str) -> str:
        if not test(text):
            raise ValueError(message)
        return text

    return AfterValidator(check)


def parse_duration(given: object) -> float:
    seconds: float = 0
    if isinstance(given, int | float) and not isinstance(given, bool):
        seconds = given
    elif isinstance(given, str) and not _DURATION_PART.sub("", given):
        seconds = sum(float(n) * _SECONDS[unit] for n, unit in _DURATION_PART.findall(given))
    if not 0 < seconds <= 3650 * _SECONDS["d"]:
        raise ValueError("must be a duration above zero, such as 30s, 5m or 1h30m")
    return float(seconds)


def _selector(given: object) -> Selector:
    if isinstance(given, Selector):
        return given
    if not isinstance(given, str):
        raise ValueError('must be a label selector in quotes, such as "env=prod"')
    return Selector.parse(given)


def _address(given: object) -> Address:
    host, colon, port = given.rpartition(":") if isinstance(given, str) else ("", "", "")
    if not (colon and port.isascii() and port.isdigit() and int(port) < 65536):
        raise ValueError('must be HOST:PORT, such as "127.0.0.1:8080"')
    return Address(host.strip("[]") or "0.0.0.0", int(port))


def _repo_path(text: str) -> str:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts:
        raise ValueError("must be a relative path that stays inside the repo")
    return "/".join(path.parts)


def _is_http_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
    except ValueError:
        return False
    return parts.scheme in {"http", "https"} and bool(parts.hostname) and "@" not in parts.netloc


_WORD_RULE = "at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"

File = Annotated[Path, AfterValidator(beside_config)]
RepoPath = Annotated[str, AfterValidator(_repo_path)]
Duration = Annotated[
    float, PlainValidator(parse_duration), WithJsonSchema({"type": ["string", "number"]})
]
LabelSelector = Annotated[Selector, PlainValidator(_selector), _STRING]
Listen = Annotated[Address, PlainValidator(_address), _STRING]
HttpUrl = Annotated[str, _requiring(_is_http_url, "must be an http(s) URL without credentials")]
OwnerName = Annotated[
    str, _requiring(lambda text: bool(text) and is_label_value(text), f"must be {_WORD_RULE}")
]
ClusterName = Annotated[
    str, _requiring(is_cluster_name, "must be letters, digits, '-', '_', '.', '@' or ':'")
]
NamespaceName = Annotated[
    str, _requiring(is_namespace_name, "must be at most 63 lower-case letters, digits or '-'")
]
NamespaceGlob = Annotated[
    str,
    _requiring(
        lambda text: is_namespace_name(re.sub("[*?]", "x", text)),
        'must be a namespace or a glob, such as "team-a-*"',
    ),
]
Labels = dict[
    Annotated[str, _requiring(is_label_key, "is not a valid label name")],
    Annotated[str, _requiring(is_label_value, f"must be {_WORD_RULE}")],
]
