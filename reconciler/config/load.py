"""Finds and reads the config file. Its errors name the field, never the field's value."""

import os
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from reconciler.config.settings import Settings
from reconciler.formats.yaml import load_documents
from reconciler.model import limits
from reconciler.model.errors import ConfigError, Unreadable
from reconciler.model.identity import name_part

Place = tuple[int | str, ...]

DEFAULT_NAME = "reconciler.yaml"

_MESSAGES = {
    "missing": "is required; add it",
    "string_type": "must be text; put it in quotes",
    "path_type": "must be a path",
    "tuple_type": "must be a list, such as [a, b]",
    "model_type": "must be a mapping; check its indentation",
    "dict_type": "must be a mapping, such as {env: prod}",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    "int_type": "must be a whole number, without quotes",
}
# Not `clusters`, `layers` or `namespaces`: left out, those reach further than they would filled.
_OPTIONAL_SECTIONS = frozenset(
    [
        "source",
        "auth",
        "ignore",
        "keys",
        "external",
        "labels",
        "previous_names",
        "discovery",
        "prune",
        "copy_sources",
        "kustomize",
        "server",
        "notifications",
    ]
)
# Blank, as when a template's variable was not set, these would fall back to something else.
_NEVER_BLANK = frozenset(["clusters", "selector", "kubeconfig", "context", "url", "ref", "verify"])


@dataclass(frozen=True, slots=True)
class Config:
    settings: Settings
    path: Path | None  # None: there is no file, and all is at its default.

    @property
    def folder(self) -> Path:
        return self.path.parent if self.path else Path()


def find_config(given: Path | None) -> Config:
    named = given or os.environ.get("RECONCILE_CONFIG")
    if not named and not os.path.lexists(DEFAULT_NAME):
        _refuse_overlooked_config()
        return Config(Settings(), None)
    return load_config(Path(named or DEFAULT_NAME))


def _refuse_overlooked_config() -> None:
    """Refuses to use the defaults, and so the current context, if a config file is nearby."""
    if os.path.lexists(stray := DEFAULT_NAME.replace(".yaml", ".yml")):
        raise ConfigError(
            f"{stray} is not read by default; rename it to {DEFAULT_NAME}, or pass --config"
        )
    folders = [Path.cwd(), *Path.cwd().parents]
    top = next((i for i, it in enumerate(folders) if os.path.lexists(it / ".git")), 0)
    for folder in folders[1 : top + 1]:
        if os.path.lexists(above := folder / DEFAULT_NAME):
            raise ConfigError(
                f"this folder has no {DEFAULT_NAME}, but its checkout has {above}; "
                "run the command there, or name that file with --config"
            )


def load_config(path: Path) -> Config:
    try:
        with path.open("rb") as file:
            raw = file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(
            f"{path}: {error.strerror}; check --config and RECONCILE_CONFIG"
        ) from None
    return parse_config(raw, path)


def parse_config(raw: bytes, path: Path) -> Config:
    """Reads `raw` as if it were the content of `path`."""
    try:
        if len(raw) > limits.FILE_BYTES:
            raise Unreadable("is too large to be a config file; check the path")
        documents = [it for it in load_documents(raw) if it is not None]
        if not documents:  # The defaults would aim this folder at the current kube context.
            raise Unreadable("is empty; restore it, or write {} to use every default")
        if len(documents) > 1 or not isinstance(documents[0], dict):
            raise Unreadable("must be one YAML mapping of settings; see config/example.yaml")
        context = {"folder": path.absolute().parent}
        return Config(Settings.model_validate(_without_blanks(documents[0]), context=context), path)
    except Unreadable as error:
        raise ConfigError(f"{path}: {error}") from None
    except ValidationError as error:
        details = error.errors(include_input=False, include_url=False)
        raise ConfigError("\n".join(f"{path}: {_message(it)}" for it in details[:20])) from None


def _without_blanks(node: Any, place: Place = ()) -> Any:
    """Drops empty optional sections, as when all their lines are commented out."""
    if isinstance(node, list):
        return [_without_blanks(item, (*place, index)) for index, item in enumerate(node)]
    if not isinstance(node, dict):
        return node
    for key in sorted(_NEVER_BLANK & node.keys()):
        if node[key] in (None, "") and place[-1:] != ("labels",):
            raise Unreadable(f"{_field((*place, key))}: is blank; fill it in, or remove it")
    return {
        key: _without_blanks(value, (*place, key))
        for key, value in node.items()
        # Without its `keys`, a layer would be opened with everyone's.
        if value is not None or key not in _OPTIONAL_SECTIONS or place[-2:-1] == ("layers",)
    }


def _message(error: ErrorDetails) -> str:
    place = error["loc"]
    if error["type"] == "extra_forbidden":
        near = get_close_matches(str(place[-1]), _fields_at(place[:-1]), n=1)
        remedy = f"did you mean {near[0]}?" if near else "remove it, or check its indentation"
        cause = f"is not a setting; {remedy}"
    elif error["type"] == "model_type" and place and isinstance(place[-1], int):
        fields = _fields_at(place)
        needed = ", ".join(f"{name}: ..." for name in fields if fields[name].is_required())
        cause = f"must be a mapping, such as {{{needed}}}"
    else:
        cause = _MESSAGES.get(error["type"], error["msg"])
        cause = cause.removeprefix("Value error, ").replace("Input should", "must")
    return f"{_field(place)}: {cause}" if place else cause


def _field(place: Place) -> str:
    steps = (
        f"[{it}]" if isinstance(it, int) else f".{name_part(it)}" for it in place if it != "[key]"
    )
    return "".join(steps)[1:]


def _fields_at(place: Place) -> dict[str, FieldInfo]:
    model: type[BaseModel] = Settings
    for name in (it for it in place if isinstance(it, str)):
        annotation = model.model_fields[name].annotation
        kinds = (it for it in (annotation, *get_args(annotation)) if isinstance(it, type))
        model = next(it for it in kinds if issubclass(it, BaseModel))
    return {field.alias or name: field for name, field in model.model_fields.items()}
