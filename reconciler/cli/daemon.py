"""The commands that run until they are stopped: the daemon, and `--watch`."""

import os
import select
import signal
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import click

from reconciler import threads
from reconciler.cli import inputs
from reconciler.cli.once import one_pass, reconcile_options
from reconciler.cli.options import Options
from reconciler.cli.output import show
from reconciler.config.load import Config
from reconciler.daemon import process
from reconciler.daemon.watchers.config import FileWatch
from reconciler.definitions.catalog import CatalogLoader
from reconciler.model.errors import ConfigError, ReconcilerError, SourceError
from reconciler.process import kill_all
from reconciler.report.escape import printable
from reconciler.source.worktree import read_worktree


def serve(options: Options) -> int:
    for flag, is_given, instead in (
        ("--worktree", options.worktree, "the daemon never reads uncommitted files"),
        (
            "--allow",
            options.allow,
            "the daemon lifts a hold when a Secret has the `approve` annotation",
        ),
        ("--plan", options.plan, "it belongs to a printed command, so run that whole"),
        ("--exit-code", options.exit_code, "see `reconcile status --exit-code`"),
        ("--output", options.output != "text", "see --log-format and `reconcile status`"),
    ):
        if is_given:
            raise ConfigError(f"{flag} needs --once; {instead}")
    # A handler runs only when the main thread wakes, and the signal may go to any other thread.
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    stopping = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
    for number in (*stopping, *([] if under_nohup else [signal.SIGHUP])):
        signal.signal(number, lambda *_: None)
    from reconciler.daemon.manager import Daemon

    process.start_collecting()
    pass_options = replace(
        reconcile_options(options._replace(config=None), "--once"), is_remote=True
    )
    daemon = Daemon(
        lambda: inputs.load(options), pass_options, options.cluster, inputs.selector_of(options)
    )
    daemon.start()
    while not select.select([signals], [], [], 1)[0]:
        daemon.supervise()
    daemon.stop()
    kill_all()
    os._exit(0)  # An ordinary exit would wait for requests to clusters that do not answer.


def watch(options: Options) -> int:
    if options.apply or options.ref:
        raise ConfigError("--watch previews the working tree, and takes neither --apply nor --ref")
    config = inputs.load(options)
    folder = inputs.local_checkout(config, options)
    options = options._replace(worktree=folder)
    saved, config_saved = threading.Event(), threading.Event()
    FileWatch(saved.set, recursive=True).follow([folder])

    def on_config_saved() -> None:
        config_saved.set()
        saved.set()

    config_files = FileWatch(on_config_saved)
    loader, previewed, is_outdated = CatalogLoader(config.settings), None, False
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    process.start_collecting()
    with suppress(KeyboardInterrupt):
        while True:
            saved.clear()
            try:
                if config_saved.is_set() or is_outdated:
                    config_saved.clear()
                    is_outdated = True  # Until it loads: a preview by the old config would mislead.
                    config = inputs.load(options)
                    loader, previewed, is_outdated = CatalogLoader(config.settings), None, False
                config_files.follow(filter(None, [config.path, *loader.decryptor.watched_paths()]))
                if (state := _contents(folder, config)) != previewed or state is None:
                    previewed = state
                    report = one_pass(config, options, loader)
                    click.clear()
                    show(report, options, advice=False)
                    click.echo(f"Watching {printable(str(folder))}. Ctrl-C stops.", err=True)
            except ReconcilerError as error:
                click.echo(f"error: {printable(str(error))}", err=True)
            while not saved.wait(1):  # A signal that went to another thread is seen only now.
                threads.retry()
    return 0


def _contents(folder: Path, config: Config) -> object:
    """Returns the files that a preview depends on: not ignored files, nor our own output."""
    outputs = [os.path.realpath(f"/dev/fd/{number}") for number in (1, 2)]
    with suppress(SourceError):
        entries = read_worktree(folder, config.settings.source).entries
        return {
            path: it
            for path, it in entries.items()
            if not any(out.endswith(f"/{path}") for out in outputs)
        }
    return None
