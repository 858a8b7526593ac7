"""The command that sets a repo up: `init`."""

import os
import shlex
from pathlib import Path

from reconciler.cli.options import Options
from reconciler.cli.output import show_outline
from reconciler.config.load import DEFAULT_NAME
from reconciler.model.errors import ConfigError
from reconciler.tasks.init import run as init


def run_init(options: Options, path: str | None) -> int:
    if len(options.cluster) > 1 or "" in options.cluster:
        raise ConfigError("init takes one --cluster; add the others to the file afterwards")
    config = Path(options.config or os.environ.get("RECONCILE_CONFIG") or DEFAULT_NAME)
    if path and Path(path).is_absolute():
        path = os.path.relpath(path, config.parent)
    outcome = init.initialize(config, path, next(iter(options.cluster), None))
    flags = ["--config", str(config)] if options.config else []
    command = shlex.join(["reconcile", "--once", *flags])
    show_outline(options, init.to_document(outcome, command), init.to_outline(outcome, command))
    return 0
