"""What all commands share: common flags, and turning errors into exit codes."""

import errno
import sys
from collections.abc import Callable
from typing import NoReturn

import click

from reconciler.cli.options import Options, given_options

SOURCE_FLAGS = ("worktree", "ref")
CLUSTER_FLAGS = ("cluster", "selector")


def run_command(work: Callable[[Options], int], log_level: str = "warning") -> NoReturn:
    """Sets up logging, runs `work` with the given options, and exits with its code."""
    from reconciler.cli.logs import log_to_stderr
    from reconciler.model.errors import ConfigError, describe
    from reconciler.report.escape import printable

    options = given_options(click.get_current_context())
    log_to_stderr(options.log_level or log_level, options.log_format)
    try:
        code = work(options)
    except KeyboardInterrupt:
        code = 130
    except (BrokenPipeError, click.ClickException):
        raise  # Click deals with these.
    except Exception as error:  # A traceback could show a value.
        code = 2 if isinstance(error, ConfigError) else 1
        lines = describe(error).split("\n") if code == 2 else [describe(error)]
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            lines = ["the disk is full; make room for the output and in TMPDIR, and run again"]
        for line in lines:
            click.echo(f"error: {printable(line)}", err=True)
    sys.exit(code)
