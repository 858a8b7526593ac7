"""The flags that commands share. They may stand before or after a subcommand.

Only click is imported here, so that `--help` and completion answer at once.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click
from click.core import ParameterSource

Command = Callable[..., Any]

# As `model.change.LIFTABLE`, which is too slow to import for `--help`.
LIFTABLE_HOLDS = (
    "lost-layer",
    "other-owner",
    "wrong-cluster",
    "stale-source",
    "rollout",
    "immutable",
    "foreign-keys",
    "deletion-limit",
    "incomplete",
    "still-needed",
    "in-use",
)


class Options(NamedTuple):
    config: Path | None = None
    worktree: Path | None = None
    ref: str | None = None
    cluster: tuple[str, ...] = ()
    selector: str | None = None
    output: str = "text"
    apply: bool = False
    exit_code: bool = False
    allow: tuple[str, ...] = ()
    verbose: bool = False
    log_level: str | None = None
    log_format: str = "text"
    plan: tuple[str, ...] = ()


_FLAGS: dict[str, dict[str, Any]] = {
    "apply": {"is_flag": True, "help": "Write to the clusters. Without it, nothing is written."},
    "config": {
        "type": click.Path(path_type=Path),
        "metavar": "FILE",
        "help": "The config file. Default: $RECONCILE_CONFIG, then ./reconciler.yaml.",
    },
    "worktree": {
        "type": click.Path(exists=True, file_okay=False, path_type=Path),
        "metavar": "DIR",
        "help": "Read this checkout instead of source.url.",
    },
    "ref": {"metavar": "REF", "help": "Read this branch, tag or commit."},
    "cluster": {
        "multiple": True,
        "metavar": "NAME",
        "help": "Work on this cluster only. Repeatable.",
    },
    "selector": {"metavar": "LABELS", "help": "Select clusters by label, such as env=prod."},
    "output": {
        "type": click.Choice(["text", "json", "markdown"]),
        "help": "The report's format. Default: text.",
    },
    "exit_code": {"is_flag": True, "help": "Exit with 3 if changes are pending."},
    "allow": {
        "type": click.Choice(LIFTABLE_HOLDS),
        "multiple": True,
        "metavar": "HOLD",
        "help": f"Lift one kind of hold for this run: {', '.join(LIFTABLE_HOLDS)}. Repeatable.",
    },
    "plan": {
        "multiple": True,
        "metavar": "ID",
        "help": "Limit --allow to the changes shown in the report with this id.",
    },
    "verbose": {"is_flag": True, "help": "List each Secret and file, without grouping."},
    "log_level": {
        "type": click.Choice(["debug", "info", "warning", "error"]),
        "help": "Default: info for the daemon, otherwise warning.",
    },
    "log_format": {"type": click.Choice(["text", "json"]), "help": "Default: text."},
}
_EVERYWHERE = ("config", "log_level", "log_format")


def flags(*names: str) -> Callable[[Command], Command]:
    """Adds the named shared flags to a command, or all of them if none is named."""

    def decorate(command: Command) -> Command:
        for name in reversed(_FLAGS):
            if not names or name in names or name in _EVERYWHERE:
                command = click.option(_spelling(name), **_FLAGS[name])(command)
        return command

    return decorate


def given_options(context: click.Context) -> Options:
    given: dict[str, Any] = {}
    for level in (context.find_root(), context) if context.parent else (context,):
        for name, value in level.params.items():
            if level.get_parameter_source(name) is not ParameterSource.COMMANDLINE:
                continue
            if name not in context.params:
                raise click.UsageError(
                    f"{_spelling(name)} cannot be used with `{context.info_name}`."
                )
            if name in _FLAGS:
                given[name] = given.get(name, ()) + value if isinstance(value, tuple) else value
    return Options(**given)


def _spelling(name: str) -> str:
    return "--" + name.replace("_", "-")
