"""The commands that take Secrets by name, and only read clusters: `explain` and `import`."""

import posixpath
from collections.abc import Sequence
from contextlib import ExitStack, closing

from reconciler.cli import inputs
from reconciler.cli.once import reconcile_options
from reconciler.cli.options import Options
from reconciler.cli.output import note_unread_edits, show_outline
from reconciler.definitions.catalog import CatalogLoader
from reconciler.engine.context import ReconcileContext
from reconciler.engine.fleet import find_fleet
from reconciler.engine.pool import Pool
from reconciler.model.errors import ConfigError
from reconciler.source.worktree import read_worktree
from reconciler.tasks.explain import render
from reconciler.tasks.explain.run import explain
from reconciler.tasks.importing import run as importing


def run_explain(options: Options, name: str) -> int:
    secret, config = inputs.secret_id(name), inputs.load(options)
    selector = inputs.selector_of(options)
    fleet = find_fleet(config.settings)
    clusters = fleet.choose(options.cluster, selector)
    with ExitStack() as stack:
        loader, pool = CatalogLoader(config.settings), stack.enter_context(closing(Pool()))
        if config.settings.rollout and not (options.ref or inputs.checkout_of(config, options)):
            from reconciler.cli.rollout import staged_catalogs

            catalog, now, clusters = stack.enter_context(staged_catalogs(loader, fleet, clusters))
            staged, rollbacks = now.catalogs, now.rollbacks
        else:
            catalog = loader.catalog(stack.enter_context(inputs.open_with_history(config, options)))
            staged, rollbacks = {}, {}
        preview = reconcile_options(options, "--once")
        found = explain(
            ReconcileContext(catalog, fleet, preview, pool, None, staged, rollbacks),
            clusters,
            secret,
        )
    show_outline(options, render.to_document(found), render.to_outline(found))
    note_unread_edits(config, options, catalog.snapshot.revision)
    return 0


def run_import(options: Options, names: Sequence[str], into: str | None) -> int:
    wanted, config = [inputs.secret_id(name) for name in names], inputs.load(options)
    folder, source = inputs.local_checkout(config, options), config.settings.source
    clusters = find_fleet(config.settings).choose(options.cluster, None)
    if len(clusters) != 1:
        raise ConfigError("import reads one cluster; name it with --cluster NAME")
    cluster, loader = clusters[0], CatalogLoader(config.settings, keys_optional=True)
    catalog = loader.catalog(read_worktree(folder, source))
    importer = importing.Importer(catalog, folder / source.path, cluster, _below_root(into))
    outcomes = importer.take(wanted)
    afterwards = loader.catalog(read_worktree(folder, source))
    importing.warn_of_unread(outcomes, afterwards, cluster.target)
    document = importing.to_document(outcomes, cluster.name)
    show_outline(options, document, importing.to_outline(outcomes, str(folder)))
    return 0 if all(outcome.file for outcome in outcomes) else 1


def _below_root(folder: str | None) -> str | None:
    if folder is None:
        return None
    normal = posixpath.normpath(folder)
    if normal.startswith("/") or {"..", ".git"} & set(normal.split("/")):
        raise ConfigError("--into: must be a folder of the repo, written as a layer's `path` is")
    return "" if normal == "." else normal
