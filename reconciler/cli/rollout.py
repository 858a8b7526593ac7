"""`reconcile rollout`, and what a rollout adds to `--once`."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from reconciler.cli import inputs
from reconciler.cli.options import Options
from reconciler.cli.output import show_outline
from reconciler.config.settings import Settings
from reconciler.definitions.catalog import Catalog, CatalogLoader
from reconciler.engine.context import ReconcileContext, ReconcileOptions
from reconciler.engine.fleet import Cluster, Fleet, find_fleet
from reconciler.engine.once import fleet_report
from reconciler.engine.pool import Pool
from reconciler.model.change import Hold
from reconciler.model.errors import ConfigError, Problem, ReconcilerError, SourceError
from reconciler.model.report import ClusterReport, Report
from reconciler.model.rollout import RolloutReport, WaveReport
from reconciler.report import waves as wording
from reconciler.report.document import VERSION, problems_to_document
from reconciler.report.outline import Fact, notices
from reconciler.report.progress import Progress
from reconciler.report.wording import short
from reconciler.rollout import overrides
from reconciler.rollout.assignment import Assignment
from reconciler.rollout.changes import upcoming
from reconciler.rollout.once import RolloutRun, leaving_pending
from reconciler.rollout.session import Session
from reconciler.rollout.state import RolloutState
from reconciler.rollout.store import StateError
from reconciler.rollout.waves import Strategy, Wave, strategy_for
from reconciler.tasks import unread


def run_rollout(options: Options, verb: str, wave_name: str | None, commit: str | None) -> int:
    settings = inputs.load(options).settings
    if not (settings.rollout and settings.source.url):
        raise ConfigError(
            "this command needs `rollout` and `source.url` in the config; "
            "`rollout` needs only `state`, or else `high_availability`"
        )
    if commit is not None and not re.fullmatch("[0-9a-f]{7,64}", commit := commit.lower()):
        raise ConfigError("COMMIT must be a commit id of 7 or more digits; try `git rev-parse`")
    fleet = find_fleet(settings)
    strategy = _strategy(settings, fleet, list(fleet.clusters.values()))
    loader = CatalogLoader(settings, keys_optional=True)
    with Session.open(loader, fleet, strategy, [commit] if commit else []) as session:
        wave = None if verb == "status" else _wave(session, verb, wave_name)
        outcome = _override(session, verb, wave, commit, apply=options.apply) if wave else None
        description = session.describe(_flags(options))
        report, problems = description.report(), [*fleet.problems, *description.problems()]
        warnings = [*session.warnings, *description.warnings()]
        document = {
            "version": VERSION,
            "revision": session.commits.head,
            "applied": options.apply,
            "problems": problems_to_document(problems),
            "warnings": problems_to_document(warnings),
            "rollout": wording.rollout_to_document(report),
        }
        heading = [Fact("Newest commit", short(session.commits.head))]
        facts = [heading, list(map(_fact, report.waves)), notices(problems, warnings)]
    show_outline(options, document, [*facts, [outcome] if outcome else []])
    return int(not wave and bool(problems or any(it.has_failed for it in report.waves)))


def staged_pass(
    options: Options,
    loader: CatalogLoader,
    fleet: Fleet,
    clusters: Sequence[Cluster],
    pass_options: ReconcileOptions,
    is_interrupted: Callable[[], bool],
) -> Report:
    """Runs `--once` on the followed ref, with each cluster at the commit of its wave."""
    strategy = _strategy(loader.settings, fleet, clusters)
    try:
        with (
            Session.open(loader, fleet, strategy) as session,
            closing(Pool()) as pool,
            Progress(sys.stderr) as progress,
        ):
            head = session.commits.catalog(session.commits.head)
            context = ReconcileContext(head, fleet, pass_options, pool, progress)
            flags = _flags(options)
            report = RolloutRun(
                session, context, clusters, flags, options.plan, is_interrupted
            ).run()
            notes = unread.warnings(head, [it.target for it in clusters])
            return replace(report, warnings=(*report.warnings, *notes))
    except SourceError as error:
        return Report(None, options.apply, problems=(Problem(None, str(error)),))
    except StateError as error:
        unknown = Assignment.unknown(strategy, str(error))
        left = leaving_pending(clusters, unknown.pending)
        reports = [ClusterReport(it.name, it.state, reason=it.reason) for it in left]
        report = fleet_report(None, options.apply, reports, fleet, unknown.problems, ())
        return replace(report, rollout=unknown.report)


@contextmanager
def staged_catalogs(
    loader: CatalogLoader, fleet: Fleet, clusters: Sequence[Cluster]
) -> Iterator[tuple[Catalog, Assignment, list[Cluster]]]:
    """Yields the newest commit, each cluster's own, and `clusters` with those that have none."""
    with Session.open(loader, fleet, _strategy(loader.settings, fleet, clusters)) as session:
        session.change(lambda state: session.gate().advance(state, {}), write=False)
        now, head = Assignment.of(session.describe(()), session.commits), session.commits.head
        yield session.commits.catalog(head), now, leaving_pending(clusters, now.pending)


def with_waves_reached(
    report: Report, catalog: Catalog, fleet: Fleet, clusters: Sequence[Cluster]
) -> Report:
    """Adds to the preview of a working tree the Secrets that it would change in each wave."""
    settings, targets = catalog.settings, {it.name: it.target for it in clusters}
    loader = CatalogLoader(settings, catalog.files.decryptor)
    notes = [f"--apply would be held as {Hold.ROLLOUT}, because it would skip the waves and pins"]
    try:
        with Session.open(loader, fleet, _strategy(settings, fleet, clusters)) as session:
            now = Assignment.of(session.describe(()), session.commits)
            waves = [
                replace(it, commands=(), upcoming=upcoming(it, now.catalogs, catalog, targets))
                for it in now.report.waves
            ]
            report = replace(report, rollout=RolloutReport(tuple(waves)))
    except ReconcilerError as error:  # The preview of the clusters is right without them.
        notes.append(f"the waves are not shown: {error}")
    return replace(report, warnings=(*(Problem(None, it) for it in notes), *report.warnings))


def _flags(options: Options) -> tuple[str, ...]:
    return ("--config", str(options.config)) if options.config else ()


def _strategy(settings: Settings, fleet: Fleet, chosen: Sequence[Cluster]) -> Strategy:
    assert settings.rollout
    names = {it.name for it in chosen}
    return strategy_for(settings.rollout, fleet.targets, names, is_whole=fleet.is_whole)


def _wave(session: Session, verb: str, name: str | None) -> Wave:
    waves = {it.name: it for it in session.strategy.waves}
    if name is None and len(waves) == 1:
        return session.strategy.waves[0]
    if verb == "unpin" and name and session.state.of(name).pinned:  # It may have left the config.
        return waves.get(name, Wave(name, ()))
    if name not in waves:
        fault = f"there is no wave {name}" if name else "is required"
        raise ConfigError(f"--wave: {fault}; name one of {', '.join(waves)}")
    return waves[name]


def _override(session: Session, verb: str, wave: Wave, given: str | None, *, apply: bool) -> Fact:
    def decide(state: RolloutState) -> RolloutState:
        commit = given and session.revisions.resolve(given)
        if verb == "promote":
            return overrides.promote(session.gate(), state, wave, commit)
        return (
            overrides.pin(session.gate(), state, wave, commit)
            if commit
            else overrides.unpin(state, wave)
        )

    if not session.change(decide, write=apply):
        return Fact("Unchanged", f"the wave {wave.name} needs no {verb}")
    commit = short(session.state.of(wave.name).revision or "")
    done = {"promote": f"takes commit {commit}", "pin": f"is pinned to commit {commit}"}
    text = f"the wave {wave.name} {done.get(verb, 'is unpinned')}"
    if apply:
        return Fact("Stored", f"{text}; the daemon, or the next `--once --apply`, acts on that")
    return Fact("Preview", f"{text}. Nothing was written; add --apply to store that.")


def _fact(wave: WaveReport) -> Fact:
    below = [Fact("Reason", wave.reason)] if wave.reason else []
    below += (Fact(it.purpose, it.command) for it in wave.commands)
    return Fact("Wave", f"{wave.name} {wording.standing(wave)}", below)
