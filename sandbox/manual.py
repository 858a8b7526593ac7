"""Generates the manual's lists of commands and config fields from the code.

Run `python -m sandbox.manual` after changing a command's help or a field's docstring. It replaces
the end of each page, from the marker on. The text above the marker is edited by hand.
"""

import json
from collections import Counter
from collections.abc import Iterator
from inspect import cleandoc
from pathlib import Path

import click

from reconciler.cli import main
from reconciler.config.schema import schema_text

REFERENCE = Path(__file__).resolve().parent.parent / "docs/reference"
MARKER = "<!-- `python -m sandbox.manual` generates the rest. -->\n"

_EVERYWHERE = ("--config", "--log-level", "--log-format")
_TYPES = {"string": "text", "integer": "number", "boolean": "boolean", "object": "map"}
_PAGES = {
    "source": "source",
    "keys": "keys",
    "layers": "definitions",
    "clusters": "connecting",
    "discovery": "fleet",
    "prune": "pruning",
    "kustomize": "kustomize",
    "server": "operating",
    "webhook": "webhooks",
    "high_availability": "replicas",
    "rollout": "rollouts",
    "notifications": "notifications",
    "commit_status": "notifications",
}


def generated_files() -> dict[Path, str]:
    pages = {REFERENCE / "cli.md": _commands(), REFERENCE / "configuration.md": _config()}
    return {
        path: "\n".join([path.read_text().partition(MARKER)[0] + MARKER, *blocks])
        for path, blocks in pages.items()
    }


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("|" + "|".join(it.replace("|", r"\|") for it in row) + "|\n" for row in lines)


def _commands() -> Iterator[str]:
    commands = dict(_runnable("reconcile", main))
    uses = Counter(_option_row(it) for each in commands.values() for it in _options(each))
    yield "## Shared options\n"
    yield _table(["Option", "Meaning"], [list(row) for row, count in uses.items() if count > 1])
    for name, command in commands.items():
        options = _options(command)
        arguments = [
            it.make_metavar(click.Context(command))
            for it in command.params
            if isinstance(it, click.Argument)
        ]
        flags = [
            f"{it.opts[0]} {it.metavar}" if it.required else f"[{it.opts[0]}]"
            for it in options
            if it.opts[0] not in _EVERYWHERE
        ]
        yield f"## {name}\n"
        yield f"`{' '.join([name, *arguments, *flags])}`\n"
        if command is not main:  # Its help is the top of the page.
            yield " ".join(cleandoc(command.help).split()) + "\n"
        if own := [row for row in map(_option_row, options) if uses[row] == 1]:
            yield "".join(f"- {option}: {meaning}\n" for option, meaning in own)


def _runnable(name: str, command: click.Command) -> Iterator[tuple[str, click.Command]]:
    if getattr(command, "invoke_without_command", True):
        yield name, command
    for word, below in getattr(command, "commands", {}).items():
        yield from _runnable(f"{name} {word}", below)


def _options(command: click.Command) -> list[click.Option]:
    return [it for it in command.params if isinstance(it, click.Option)]


def _option_row(option: click.Option) -> tuple[str, str]:
    spelling, meaning = option.get_help_record(click.Context(main))
    return f"`{spelling}`", " ".join(meaning.split())


def _config() -> Iterator[str]:
    schema = json.loads(schema_text())
    fields, sections = schema["properties"], schema["$defs"]
    headed = {name: section for name, it in fields.items() if (section := _section(it))}
    listed_at = {section: name for name, section in headed.items()}

    def rows(model: dict, prefix: str) -> Iterator[list[str]]:
        required = model.get("required", ())
        for name, field in sorted(
            model["properties"].items(), key=lambda it: it[0] not in required
        ):
            path, section = prefix + name, _section(field)
            if path in headed:
                continue
            is_listed = section in listed_at
            kind = f"like `{listed_at[section]}`" if is_listed else _type(field)
            default = "required" if name in required else _default(field)
            if section is None or is_listed or "description" in field:
                yield [f"`{path}`", kind, default, " ".join(field["description"].split())]
            if section and not is_listed:
                listed_at[section] = path
                yield from rows(sections[section], _prefix(path, field))

    header = ["Field", "Type", "Default", "Meaning"]
    yield "## Top-level fields\n"
    yield _table(header, list(rows(schema, "")))
    for name, section in headed.items():
        yield f"## [{name}]({_PAGES[name]}.md)\n" if name in _PAGES else f"## {name}\n"
        if description := fields[name].get("description"):
            yield description + "\n"
        yield _table(header, list(rows(sections[section], _prefix(name, fields[name]))))


def _unless_null(field: dict) -> dict:
    return field.get("anyOf", [field])[0]


def _section(field: dict) -> str | None:
    """Returns the name of the model that the field holds, alone or in a list."""
    field = _unless_null(field)
    return field.get("items", field).get("$ref", "").rpartition("/")[2] or None


def _prefix(path: str, field: dict) -> str:
    return path + ("[]." if "items" in _unless_null(field) else ".")


def _type(field: dict) -> str:
    field = _unless_null(field)
    if "enum" in field:
        return ", ".join(f"`{it}`" for it in field["enum"])
    if "items" in field:
        return "list"
    if isinstance(kind := field.get("type", "object"), list):
        return "duration"
    return field.get("format") or _TYPES[kind]


def _default(field: dict) -> str:
    if (default := field.get("default")) in (None, "", []):
        return ""
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text)
