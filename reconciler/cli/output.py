"""Prints a command's result in the format of --output, and notes that go with it."""

import json
import shlex
import sys
from contextlib import suppress
from pathlib import Path

import click

from reconciler.cli import inputs
from reconciler.cli.options import Options
from reconciler.config.load import Config
from reconciler.model.errors import SourceError
from reconciler.model.report import Report
from reconciler.report.document import Document, to_json
from reconciler.report.escape import printable
from reconciler.report.markdown import to_markdown
from reconciler.report.outline import Outline, outline_to_markdown, write_outline
from reconciler.report.terminal import is_terminal
from reconciler.report.text import write_text
from reconciler.report.wording import short
from reconciler.source.checkout import Checkout
from reconciler.source.process import Runner

_GIT_SECONDS = 2


def show(report: Report, options: Options, *, advice: bool = True) -> int:
    """Prints a report, and returns the exit code."""
    if options.output == "json":
        print(to_json(report), flush=True)
    elif options.output == "markdown":
        _print_utf8(to_markdown(report))
    else:
        write_text(report, sys.stdout, verbose=options.verbose, advice=advice)
    if report.needs_attention:
        return 1
    is_pending = (report.has_writes or report.access) and not report.applied
    return 3 if options.exit_code and is_pending else 0


def show_outline(options: Options, document: Document, outline: Outline) -> None:
    if options.output == "json":
        print(json.dumps(document, separators=(",", ":")), flush=True)
    elif options.output == "markdown":
        _print_utf8(outline_to_markdown(outline))
    else:
        write_outline(outline, sys.stdout)


def _print_utf8(text: str) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()


def note_unread_edits(config: Config, options: Options, revision: str | None) -> None:
    """Warns if the local checkout differs from the commit that was read.

    Only on a terminal: a script would wait for git, and not read the note.
    """
    is_fetched = not options.ref and not inputs.checkout_of(config, options)
    if not (revision and is_fetched and is_terminal(sys.stderr)):
        return
    with suppress(SourceError):  # As when the checkout is of another repo, and lacks the commit.
        checkout = Checkout.around(Path.cwd(), Runner(_GIT_SECONDS))
        if checkout and _differs(checkout, revision, config):
            note = (
                f"note: this checkout differs from commit {short(revision)} of source.url; commit "
                f"and push, or preview it with --worktree {shlex.quote(str(checkout.top))}"
            )
            click.echo(printable(note), err=True)


def _differs(checkout: Checkout, revision: str, config: Config) -> bool:
    root = ("--", f":(literal){config.settings.source.path or '.'}")
    changed = checkout.line("diff", "--name-only", "--no-renames", "-z", revision, *root)
    added = checkout.line("ls-files", "--others", "--exclude-standard", "-z", *root)
    paths = {checkout.top / it for it in f"{changed}\0{added}".split("\0") if it}
    return bool(paths - {config.path and config.path.resolve()})  # That one is read from disk.
