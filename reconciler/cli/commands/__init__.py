"""The commands and their arguments. Each imports its work only when it is run."""

import click

from reconciler import __version__
from reconciler.cli.commands import editing, operating, reading
from reconciler.cli.commands.running import run_command
from reconciler.cli.options import Options, flags
from reconciler.cli.suggestions import Group


def _print_version(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked and not context.resilient_parsing:
        from reconciler.cli.version import source_commit

        commit = source_commit()
        click.echo(f"secret-reconciler {__version__}" + (f" (commit {commit})" if commit else ""))
        context.exit()


@click.group(
    cls=Group, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.option("--once", is_flag=True, help="Run once and exit, instead of as a daemon.")
@click.option("--watch", is_flag=True, help="Preview your local files whenever you save one.")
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

    run_command(work, log_level="warning" if once or watch else "info")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script for shell completion.

    For example, add this to ~/.bashrc: eval "$(reconcile completion bash)"
    """
    from click.shell_completion import get_completion_class

    if completer := get_completion_class(shell):
        click.echo(completer(main, {}, "reconcile", "_RECONCILE_COMPLETE").source())


for _command in (*editing.COMMANDS, *reading.COMMANDS, *operating.COMMANDS, completion):
    main.add_command(_command)
