"""A report on stdout, and the exit code that goes with it."""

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
from reconciler.report.document import Document
from reconciler.report.escape import printable
from reconciler.report.outline import Outline, outline_to_markdown, write_outline
from reconciler.report.terminal import is_terminal
from reconciler.report.wording import short
from reconciler.source.checkout import Checkout
from reconciler.source.process import Runner


def show(report: Report, options: Options, *, advice: bool = True) -> int:
    if options.output == "json":
        from reconciler.report.document import to_json

        print(to_json(report))
    elif options.output == "markdown":
        from reconciler.report.markdown import to_markdown

        sys.stdout.flush()
        sys.stdout.buffer.write(to_markdown(report).encode())
    else:
        from reconciler.report.text import write_text

        write_text(report, sys.stdout, verbose=options.verbose, advice=advice)
    sys.stdout.flush()
    if report.troubled:
        return 1
    return 3 if options.exit_code and report.has_writes and not report.applied else 0


def answer(options: Options, document: Document, outline: Outline) -> None:
    if options.output == "json":
        print(json.dumps(document, separators=(",", ":")))
    elif options.output == "markdown":
        sys.stdout.flush()
        sys.stdout.buffer.write(outline_to_markdown(outline).encode())
    else:
        write_outline(outline, sys.stdout)
    sys.stdout.flush()


_SECONDS = 2


def note_unread_edits(config: Config, options: Options, revision: str | None) -> None:
    """Only on a terminal: a script would wait for git, and not read the note."""
    is_fetched = not options.ref and not inputs.checkout_of(config, options)
    if not (revision and is_fetched and is_terminal(sys.stderr)):
        return
    with suppress(SourceError):  # As when the checkout is of another repo, and lacks the commit.
        checkout = Checkout.around(Path.cwd(), Runner(_SECONDS))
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
