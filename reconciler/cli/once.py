"""The commands that make one pass: `--once` and `release`."""

import itertools
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace

from reconciler.cli import inputs
from reconciler.cli.options import Options
from reconciler.cli.output import note_unread_edits, show
from reconciler.config.load import Config, parse_config
from reconciler.definitions.catalog import CatalogLoader
from reconciler.engine import recreate
from reconciler.engine.context import ReconcileContext, ReconcileOptions
from reconciler.engine.fleet import Cluster, Fleet, find_fleet
from reconciler.engine.once import reconcile_once
from reconciler.engine.pool import Pool
from reconciler.engine.shown_plan import reconcile_as_shown
from reconciler.model.change import Hold
from reconciler.model.errors import ConfigError, Problem, SourceError
from reconciler.model.marks import DEFAULT_OWNER
from reconciler.model.report import ClusterState, Report
from reconciler.model.snapshot import Snapshot
from reconciler.report.progress import Progress
from reconciler.tasks import unread

_NO_FILES = Snapshot(None, {}, lambda _: [])


def run_once(options: Options) -> int:
    config = inputs.load(options)
    report = one_pass(config, options, CatalogLoader(config.settings))
    code = show(report, options)
    note_unread_edits(config, options, report.revision)
    return code


def one_pass(config: Config, options: Options, loader: CatalogLoader) -> Report:
    selector = inputs.selector_of(options)
    fleet = find_fleet(config.settings)
    clusters = fleet.choose(options.cluster, selector)
    pass_options = reconcile_options(options, "--once")
    has_rollout = config.settings.rollout is not None
    if has_rollout and not (options.ref or inputs.checkout_of(config, options)):
        from reconciler.cli.rollout import staged_pass

        with _termination_as_interrupt() as interrupted:
            return staged_pass(options, loader, fleet, clusters, pass_options, interrupted.is_set)
    behind = _behind_upstream(config, options)
    if options.apply:
        pass_options = replace(pass_options, stale_source=behind, skips_rollout=has_rollout)
    source = inputs.open_with_history(config, options)
    report = _pass(source, loader, fleet, clusters, pass_options, options.plan)
    if behind and not options.apply:
        warning = Problem(None, f"--apply would be held as {Hold.STALE_SOURCE}: {behind}")
        return replace(report, warnings=(warning, *report.warnings))
    return report


def run_release(options: Options, *, delete: bool, base: str | None = None) -> int:
    config = inputs.load(options)
    if len(set(options.cluster)) != 1:
        raise ConfigError("release takes one cluster at a time; name it with --cluster NAME")
    if delete and config.settings.name == DEFAULT_OWNER:
        raise ConfigError("--delete: the owner `default` cannot delete Secrets; leave out --delete")
    fleet = find_fleet(config.settings)
    name = options.cluster[0]
    still_managed = name in fleet.targets and fleet.clusters[name].state is ClusterState.OK
    listed_in = config
    if name not in fleet.clusters and base:
        listed_in = _config_at(base, config)
        if former := find_fleet(listed_in.settings).clusters.get(name):
            fleet = replace(fleet, clusters={**fleet.clusters, name: former})
    try:
        chosen = [fleet.clusters[name]] if name in fleet.clusters else fleet.choose([name], None)
    except ConfigError as error:
        raise ConfigError(
            f"{error}. If it has left the config, pass a commit that still has it as --base, or "
            "list it again with `paused: true`"
        ) from None
    clusters = [_for_release(cluster, listed_in, delete=delete) for cluster in chosen]
    words = ["release", *["--delete"] * delete, *(["--base", base] if base else [])]
    pass_options = replace(reconcile_options(options, *words), releasing=True)
    # Git matters only to a deletion, which it can show to be a move that has not arrived.
    source = inputs.open_snapshot(config, options) if delete else nullcontext(_NO_FILES)
    report = _pass(
        source, CatalogLoader(config.settings), fleet, clusters, pass_options, options.plan
    )
    if still_managed:
        message = (
            f"{name} is still a target, and the next pass will manage it again; pause or remove it"
        )
        report = replace(report, warnings=(*report.warnings, Problem(None, message)))
    return show(report, options)


def reconcile_options(options: Options, *command: str) -> ReconcileOptions:
    if options.plan and not options.allow:
        raise ConfigError("--plan limits --allow, and needs it; run the printed command whole")
    given = {"--config": options.config, "--worktree": options.worktree, "--ref": options.ref}
    flags = [word for flag, value in given.items() if value for word in (flag, str(value))]
    return ReconcileOptions(
        apply=options.apply,
        allowed=frozenset(map(Hold, options.allow)),
        rerun=("reconcile", *command, "--apply", *flags),
    )


def _config_at(ref: str, config: Config) -> Config:
    from reconciler.cli.review import config_text_at

    if not config.path or (raw := config_text_at(ref, config)) is None:
        raise ConfigError(f"--base: {ref} is no commit that has this config file; check its name")
    return parse_config(raw, config.path)


def _for_release(cluster: Cluster, config: Config, *, delete: bool) -> Cluster:
    """Prepares a cluster for `release`, which ignores `paused`: pausing is its first step."""
    paused = any(entry.name == cluster.name and entry.paused for entry in config.settings.clusters)
    return replace(
        cluster,
        target=replace(cluster.target, delete_secrets=delete),
        state=ClusterState.OK if paused and cluster.access else cluster.state,
    )


def _pass(
    source: AbstractContextManager[Snapshot],
    loader: CatalogLoader,
    fleet: Fleet,
    clusters: list[Cluster],
    pass_options: ReconcileOptions,
    plans: tuple[str, ...],
) -> Report:
    with ExitStack() as stack:
        try:
            snapshot = stack.enter_context(source)
        except SourceError as error:
            return Report(None, pass_options.apply, problems=(Problem(None, str(error)),))
        stack.enter_context(_termination_as_interrupt())
        pool = stack.enter_context(closing(Pool()))
        progress = stack.enter_context(Progress(sys.stderr))
        catalog = loader.catalog(snapshot)
        context = ReconcileContext(catalog, fleet, pass_options, pool, progress)
        report = (
            reconcile_as_shown(context, clusters, plans)
            if plans
            else reconcile_once(context, clusters)
        )
        if pass_options.releasing:
            return report
        if catalog.settings.rollout and not pass_options.apply:
            from reconciler.cli.rollout import with_waves_reached

            report = with_waves_reached(report, catalog, fleet, clusters)
        targets = [it.target for it in clusters if it.state is ClusterState.OK]
        return replace(report, warnings=(*report.warnings, *unread.warnings(catalog, targets)))


def _behind_upstream(config: Config, options: Options) -> str | None:
    folder = inputs.checkout_of(config, options)
    if folder is None or options.ref:
        return None
    from reconciler.source.upstream import behind_upstream

    source = config.settings.source
    return behind_upstream(folder, source, (not options.worktree and source.ref) or "HEAD")


@contextmanager
def _termination_as_interrupt() -> Iterator[threading.Event]:
    """Treats SIGTERM, SIGHUP and SIGQUIT like Ctrl-C. No number of them stops a recreate."""
    interrupted = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupted
        return
    count = itertools.count()

    def interrupt(*_: object) -> None:
        interrupted.set()
        if not (next(count) and recreate.in_progress()):
            raise KeyboardInterrupt

    before = {
        number: signal.signal(number, interrupt)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
        if signal.getsignal(number) is not signal.SIG_IGN  # As under nohup.
    }
    try:
        yield interrupted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
