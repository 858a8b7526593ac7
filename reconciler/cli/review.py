"""The commands that read a checkout and no cluster: `check` and `diff`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from reconciler.cli import inputs
from reconciler.cli.options import Options
from reconciler.cli.output import show, show_outline
from reconciler.config.load import Config, find_config, parse_config
from reconciler.config.settings import Settings
from reconciler.config.source import SourceSettings
from reconciler.definitions.catalog import CatalogLoader
from reconciler.definitions.files import join
from reconciler.model.errors import ConfigError, Problem, SourceError
from reconciler.model.snapshot import Snapshot
from reconciler.source import worktree
from reconciler.source.log import read_log
from reconciler.tasks.access.changes import access_changes, outlived_recipients
from reconciler.tasks.check.stale_macs import stale_macs

_COMMITS_CHECKED = 10_000  # `check` runs before every commit. `rekey` and `audit` read them all.


def run_check(options: Options, *, strict: bool) -> int:
    from reconciler.tasks.check import run as check

    config = find_config(options.config)
    folder, timeout = inputs.local_checkout(config, options), config.settings.source.timeout
    with _snapshot(folder, config, options) as snapshot:
        catalog = CatalogLoader(config.settings, keys_optional=True).catalog(snapshot)
        found = check.check(catalog)
        found.problems += stale_macs(catalog.files, folder, timeout)
        if encrypted := sorted({it for files in found.files_by_recipient.values() for it in files}):
            log = read_log(folder, snapshot.revision, timeout, _COMMITS_CHECKED)
            found.warnings += outlived_recipients(log, snapshot, encrypted)
    place = f"{options.ref} of {folder}" if options.ref else str(folder)
    show_outline(
        options, check.to_document(found), check.to_outline(found, place, verbose=options.verbose)
    )
    return 1 if found.problems or (strict and found.warnings) else 0


def run_diff(options: Options, base: str) -> int:
    from reconciler.tasks.diff.run import diff

    config, selector = find_config(options.config), inputs.selector_of(options)
    folder = inputs.local_checkout(config, options)
    try:
        commit = worktree.merge_base(folder, base)
    except SourceError as error:
        raise ConfigError(f"--base: {error}") from None
    earlier, warnings = _settings_at(commit, config)
    loader = CatalogLoader(config.settings, keys_optional=True)
    earlier_loader = (
        loader if earlier == config.settings else CatalogLoader(earlier, keys_optional=True)
    )
    with (
        worktree.read_revision(folder, commit, earlier.source, missing_ok=True) as old,
        _snapshot(folder, config, options) as new,
    ):
        catalogs = earlier_loader.catalog(old), loader.catalog(new)
        flags = ("--config", str(options.config)) if options.config else ()
        report = diff(*catalogs, options.cluster, selector, flags)
        stale = stale_macs(catalogs[1].files, folder, config.settings.source.timeout)
        access = access_changes(old, new)
    report = replace(report, problems=(*report.problems, *stale), access=access)
    return show(replace(report, warnings=(*warnings, *report.warnings)), options)


@contextmanager
def _snapshot(folder: Path, config: Config, options: Options) -> Iterator[Snapshot]:
    with inputs.open_snapshot(config, options._replace(worktree=folder)) as snapshot:
        yield snapshot


def config_text_at(ref: str, config: Config) -> bytes | None:
    """Returns the config file as of `ref`, or None if it is kept outside git."""
    raw = None
    with (
        suppress(SourceError),
        worktree.read_revision(config.folder, ref, SourceSettings()) as snapshot,
    ):
        (raw,) = snapshot.read([join(snapshot.root, config.path.name if config.path else "")])
    return raw if isinstance(raw, bytes) else None


def _settings_at(commit: str, config: Config) -> tuple[Settings, list[Problem]]:
    """Returns the settings as of `commit`, if the config is in the repo, with today's keys."""
    if config.path is None:
        return config.settings, []
    raw = config_text_at(commit, config)
    if raw is None or raw == config.path.read_bytes():
        return config.settings, []
    try:
        earlier = parse_config(raw, config.path).settings
    except ConfigError:
        message = "its earlier version is not valid, so both sides are read with this one"
        return config.settings, [Problem(config.path.name, message)]
    message = "the config changes too; a daemon uses the new one only once it is deployed"
    earlier = earlier.model_copy(update={"keys": config.settings.keys})
    return earlier, [Problem(config.path.name, message)]
