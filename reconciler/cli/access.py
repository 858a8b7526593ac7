"""The commands about who can read what: `rekey` and `audit`."""

import sys
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from reconciler.cli import inputs
from reconciler.cli.options import Options
from reconciler.cli.output import show_outline
from reconciler.config.fields import parse_duration
from reconciler.config.load import find_config
from reconciler.config.source import SourceSettings
from reconciler.definitions.catalog import Catalog, CatalogLoader
from reconciler.model.errors import ConfigError, Problem
from reconciler.model.snapshot import Snapshot
from reconciler.report.escape import printable
from reconciler.report.progress import Progress
from reconciler.source.log import read_log
from reconciler.source.worktree import read_worktree
from reconciler.tasks.access import audit, rekey
from reconciler.tasks.access.teams import Teams

_SHORTEST_KEY = 32  # A shorter word that nobody has is taken for a misspelt name.


def run_rekey(options: Options, paths: Sequence[Path]) -> int:
    with Progress(sys.stderr) as progress:
        top, catalog, everything, before = _audited(options, progress)
        chosen = [path.resolve() for path in paths] or [top]
        if outside := [it for it in chosen if not it.is_relative_to(top)]:
            raise ConfigError(f"{outside[0]} is outside the checkout {top}; name a path inside it")
        files, damaged = rekey.files_below(top, chosen, everything)
        found = [
            top / (it or "") for it in (*(it.path for it in files), *(it.file for it in damaged))
        ]
        for given, path in zip(paths, chosen, strict=False):
            if not any(it.is_relative_to(path) for it in found):
                raise ConfigError(f"no file at {given} is encrypted with sops; check the path")
        outcome = rekey.rekey(top, files, Teams(catalog, top), before, progress)
        outcome.problems += damaged
    flags = ("--config", str(options.config)) if options.config else ()
    show_outline(options, rekey.to_document(outcome), rekey.to_outline(outcome, flags))
    return 1 if outcome.problems else 0


def run_audit(
    options: Options,
    name: str | None,
    older_than: str | None,
    expiring: str | None,
    exposed_to: str | None,
) -> int:
    secret, now = inputs.secret_id(name) if name else None, datetime.now(UTC)
    age, notice = _duration("--older-than", older_than), _duration("--expiring", expiring)
    with Progress(sys.stderr) as progress:
        *_, found = _audited(options, progress)
    entries = [it for it in found.entries if secret in (None, it.secret)]
    if secret and not entries and not found.problems:
        raise ConfigError(f"git gives {secret} no value; see `reconcile explain {secret}`")
    if age:
        entries = [it for it in entries if it.changed and it.changed.time <= now - age]
    if notice:
        entries = [it for it in entries if it.expires and it.expires <= now + notice]
    if exposed_to is not None:
        who = found.history.names.find(exposed_to, found.history.recipients())
        if not who:
            message = f"{exposed_to} has never been a recipient here; check the name or the key"
            if max(map(len, exposed_to.split()), default=0) < _SHORTEST_KEY:
                raise ConfigError(f"--exposed-to: {message}")
            found.warnings.append(Problem(None, message))
        entries = [it for it in entries if it.is_exposed_to(who)]
        found.warnings += () if secret else found.others_known_to(who)
    found.entries = entries
    if options.output == "csv":
        sys.stdout.write(audit.to_csv(entries))
        for notice_line in (*found.problems, *found.warnings):
            click.echo(printable(f"warning: {notice_line}"), err=True)
    else:
        show_outline(options, audit.to_document(found), audit.to_outline(found))
    return 1 if found.problems else 3 if options.exit_code and entries else 0


def _audited(options: Options, progress: Progress) -> tuple[Path, Catalog, Snapshot, audit.Audit]:
    config = find_config(options.config)
    folder, source = inputs.local_checkout(config, options), config.settings.source
    log = read_log(folder, None, source.timeout)
    top = (log.checkout.top if log.checkout else folder).resolve()
    catalog = CatalogLoader(config.settings, keys_optional=True).catalog(
        read_worktree(folder, source)
    )
    # A file that the config ignores can still be read by its recipients.
    everything = read_worktree(top, SourceSettings())
    return top, catalog, everything, audit.audit(catalog, everything, log, progress)


def _duration(flag: str, text: str | None) -> timedelta | None:
    try:
        return None if text is None else timedelta(seconds=parse_duration(text))
    except ValueError as error:
        raise ConfigError(f"{flag}: {error}") from None
