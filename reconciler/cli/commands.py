"""The commands and their arguments. Each imports its work only when it is run."""

import errno
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import click

from reconciler import __version__
from reconciler.cli.options import Options, flags, given_options
from reconciler.cli.suggestions import Group

_SOURCE = ("worktree", "ref")
_CHOICE = ("cluster", "selector")


def _print_version(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked and not context.resilient_parsing:
        from reconciler.cli.version import source_commit

        commit = source_commit()
        click.echo(f"secret-reconciler {__version__}" + (f" (commit {commit})" if commit else ""))
        context.exit()


@click.group(
    cls=Group, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.option("--once", is_flag=True, help="Preview one pass; with --apply, write it.")
@click.option("--watch", is_flag=True, help="Preview the working tree again at every save.")
@flags()
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version and the commit, and exit.",
)
@click.pass_context
def main(context: click.Context, /, once: bool, watch: bool, **_: object) -> None:
    """Keep the Secrets of Kubernetes clusters equal to a SOPS-encrypted git repo.

    \b
      reconcile --once           show what would change
      reconcile --once --apply   change it
      reconcile --apply          keep in sync, as a daemon
      reconcile                  report drift, as a daemon

    Exit codes: 0 done; 1 something is held, waiting, failed or unreachable; 2 bad usage or
    config; 3 changes are pending, with --exit-code.
    """
    if context.invoked_subcommand:
        return
    if once and watch:
        raise click.UsageError("--once cannot be used with --watch.")

    def work(options: Options) -> int:
        if once:
            from reconciler.cli.once import run_once

            return run_once(options)
        from reconciler.cli import daemon

        return daemon.watch(options) if watch else daemon.serve(options)

    _run(work, log_level="warning" if once or watch else "info")


@main.command()
@click.option("--path", metavar="DIR", help="Where this cluster's Secrets start in the repo.")
@flags("cluster", "output")
def init(path: str | None, **_: object) -> None:
    """Write a reconciler.yaml for this folder or repo.

    --cluster names the cluster and its kube context. Default: the current context.
    """

    def work(options: Options) -> int:
        from reconciler.cli.init import run_init

        return run_init(options, path)

    _run(work)


@main.command()
@click.argument("secret", metavar="NS/NAME")
@flags(*_SOURCE, *_CHOICE, "output")
def explain(secret: str, **_: object) -> None:
    """Say why a Secret is on each cluster, or why it is not."""

    def work(options: Options) -> int:
        from reconciler.cli.inspect import run_explain

        return run_explain(options, secret)

    _run(work)


@main.command()
@click.option("--strict", is_flag=True, help="Exit with 1 on warnings too.")
@flags(*_SOURCE, "output", "verbose")
def check(strict: bool, **_: object) -> None:
    """Validate the config and this checkout. Needs no cluster and no keys."""

    def work(options: Options) -> int:
        from reconciler.cli.review import run_check

        return run_check(options, strict=strict)

    _run(work)


@main.command()
@click.option("--base", required=True, metavar="REF", help="The branch to be merged into.")
@flags("worktree", *_CHOICE, "output", "exit_code", "verbose")
def diff(base: str, **_: object) -> None:
    """Show what this checkout changes. Needs no cluster and no keys."""

    def work(options: Options) -> int:
        from reconciler.cli.review import run_diff

        return run_diff(options, base)

    _run(work)


_LAYER = click.option(
    "--layer", metavar="PATH", help="Only this layer, or this folder of one, as layer paths are."
)


@main.command("set", context_settings={"allow_extra_args": True})
@click.argument("secret", metavar="NS/NAME")
@click.argument("key")
@click.option(
    "--from-file",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Take the value from this file, exactly.",
)
@click.option(
    "--generate",
    type=click.IntRange(1, 1024 * 1024),
    is_flag=False,
    flag_value=32,
    metavar="[LENGTH]",
    help="Make a random value of letters and digits. Default length: 32.",
)
@_LAYER
@click.option(
    "--type", "kind", metavar="TYPE", help="Of a new Secret, such as tls or docker-registry."
)
@flags("worktree", "cluster", "output")
def set_(
    secret: str,
    key: str,
    from_file: Path | None,
    generate: int | None,
    layer: str | None,
    kind: str | None,
    **_: object,
) -> None:
    """Set one key of a Secret in this checkout. Needs no private key.

    The value comes from stdin, less one final newline, or from a hidden prompt.
    """
    if click.get_current_context().args:  # Click's own message would repeat the value.
        raise click.UsageError("A value cannot be an argument. Pipe it in, or use --from-file.")

    def work(options: Options) -> int:
        from reconciler.cli.edit import read_value, run_edit

        return run_edit(
            options, secret, key, lambda: read_value(key, from_file, generate), layer, kind
        )

    _run(work)


@main.command()
@click.argument("secret", metavar="NS/NAME")
@click.argument("key")
@_LAYER
@flags("worktree", "cluster", "output")
def unset(secret: str, key: str, layer: str | None, **_: object) -> None:
    """Remove one key of a Secret in this checkout. Needs no private key."""

    def work(options: Options) -> int:
        from reconciler.cli.edit import run_edit

        return run_edit(options, secret, key, lambda: None, layer)

    _run(work)


@main.command()
@click.argument("secret", metavar="NS/NAME")
@click.argument("key")
@flags(*_SOURCE, "cluster")
def get(secret: str, key: str, **_: object) -> None:
    """Print the value that git wants for one key, exactly."""

    def work(options: Options) -> int:
        from reconciler.cli.edit import run_get

        return run_get(options, secret, key)

    _run(work)


@main.command()
@flags("worktree", "output")
def fold(**_: object) -> None:
    """Move all amendments into their files. Needs a private key."""

    def work(options: Options) -> int:
        from reconciler.cli.edit import run_fold

        return run_fold(options)

    _run(work)


@main.command()
@click.argument(
    "versions",
    nargs=3,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="BASE OURS THEIRS",
)
@click.argument("path")
@flags("config")
def merge(versions: tuple[Path, Path, Path], path: str, **_: object) -> None:
    """Merge a SOPS file key by key. Git runs this, once `init` has set it up."""

    def work(options: Options) -> int:
        from reconciler.cli.edit import run_merge

        return run_merge(options, *versions, path)

    _run(work)


@main.command()
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[PATH]...")
@flags("worktree", "output")
def rekey(paths: tuple[Path, ...], **_: object) -> None:
    """Bring encrypted files to the recipients of .sops.yaml. Changes no value.

    A file that loses a recipient gets a new data key. The values that they still know are listed.
    """

    def work(options: Options) -> int:
        from reconciler.cli.access import run_rekey

        return run_rekey(options, paths)

    _run(work)


@main.command()
@click.argument("secret", required=False, metavar="[NS/NAME]")
@click.option("--older-than", metavar="AGE", help="Only values unchanged for so long, such as 90d.")
@click.option("--expiring", metavar="TIME", help="Only certificates that expire within this time.")
@click.option(
    "--exposed-to", metavar="RECIPIENT", help="Only values that this name or key can know."
)
@click.option("--exit-code", is_flag=True, help="Exit with 3 if any key is listed.")
@click.option(
    "--output",
    type=click.Choice(["text", "json", "markdown", "csv"]),
    help="The report's format. Default: text.",
)
@flags("worktree")
def audit(
    secret: str | None,
    older_than: str | None,
    expiring: str | None,
    exposed_to: str | None,
    **_: object,
) -> None:
    """List each key: who last changed its value, when, and who can read it."""

    def work(options: Options) -> int:
        from reconciler.cli.access import run_audit

        return run_audit(options, secret, older_than, expiring, exposed_to)

    _run(work)


@main.command("import")
@click.argument("secrets", nargs=-1, required=True, metavar="NS/NAME...")
@click.option(
    "--into",
    metavar="FOLDER",
    help="A folder in a layer, written as layer paths are. Default: the cluster's own layer.",
)
@flags("worktree", "cluster", "output")
def import_(secrets: tuple[str, ...], into: str | None, **_: object) -> None:
    """Write live Secrets to new encrypted files in this checkout."""

    def work(options: Options) -> int:
        from reconciler.cli.inspect import run_import

        return run_import(options, secrets, into)

    _run(work)


@main.command()
@click.option("--delete", is_flag=True, help="Delete the managed Secrets too.")
@click.option("--base", metavar="REF", help="A commit whose config still has the cluster.")
@flags("apply", *_SOURCE, "cluster", "output", "exit_code", "allow", "plan", "verbose")
def release(delete: bool, base: str | None, **_: object) -> None:
    """Stop managing a cluster's Secrets. Only previews without --apply."""

    def work(options: Options) -> int:
        from reconciler.cli.once import run_release

        return run_release(options, delete=delete, base=base)

    _run(work)


@main.command()
@click.option("--url", help="The daemon's address. Default: server.listen of the config.")
@click.option(
    "--token-file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A file with the token of server.token_file.",
)
@click.option("--wait", metavar="COMMIT", help="Wait until the chosen clusters have this commit.")
@click.option(
    "--healthy", is_flag=True, help="With --wait, also wait for the changed Secrets' workloads."
)
@click.option(
    "--timeout",
    type=click.FloatRange(min=0),
    default=300,
    show_default=True,
    metavar="SECONDS",
    help="How long --wait may take.",
)
@flags(*_CHOICE, "output", "exit_code", "verbose")
def status(
    url: str | None,
    token_file: Path | None,
    wait: str | None,
    healthy: bool,
    timeout: float,
    **_: object,
) -> None:
    """Show the status of the fleet, from a running daemon."""

    def work(options: Options) -> int:
        from reconciler.cli.status import run_status

        return run_status(options, url, token_file, wait, timeout, healthy=healthy)

    _run(work)


@main.group()
def rollout() -> None:
    """Show or steer the waves that a commit moves through."""


_WAVE = click.option("--wave", metavar="NAME", help="The wave. Optional if there is only one.")


@rollout.command("status")
@flags("output")
def rollout_status(**_: object) -> None:
    """Show each wave's commit and state. Needs no daemon."""
    _run_rollout("status")


@rollout.command()
@_WAVE
@click.argument("commit", required=False)
@flags("apply", "output")
def promote(wave: str | None, commit: str | None, **_: object) -> None:
    """Move a commit into a wave. Only previews without --apply.

    Without COMMIT, approves the one that has passed the wave before. With it, skips the gates.
    """
    _run_rollout("promote", wave, commit)


@rollout.command()
@_WAVE
@click.argument("commit")
@flags("apply", "output")
def pin(wave: str | None, commit: str, **_: object) -> None:
    """Hold a wave at a commit, as for a rollback. Only previews without --apply."""
    _run_rollout("pin", wave, commit)


@rollout.command()
@_WAVE
@flags("apply", "output")
def unpin(wave: str | None, **_: object) -> None:
    """Let a pinned wave follow new commits again. Only previews without --apply."""
    _run_rollout("unpin", wave)


def _run_rollout(verb: str, wave: str | None = None, commit: str | None = None) -> NoReturn:
    def work(options: Options) -> int:
        from reconciler.cli.rollout import run_rollout

        return run_rollout(options, verb, wave, commit)

    _run(work)


@main.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script for shell completion.

    For example, in ~/.bashrc: eval "$(reconcile completion bash)"
    """
    from click.shell_completion import get_completion_class

    if completer := get_completion_class(shell):
        click.echo(completer(main, {}, "reconcile", "_RECONCILE_COMPLETE").source())


def _run(work: Callable[[Options], int], log_level: str = "warning") -> NoReturn:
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
