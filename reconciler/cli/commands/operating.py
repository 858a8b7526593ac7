"""The commands that show or steer a running fleet."""

from pathlib import Path
from typing import NoReturn

import click

from reconciler.cli.commands.running import CLUSTER_FLAGS, SOURCE_FLAGS, run_command
from reconciler.cli.options import Options, flags


@click.command()
@click.option("--delete", is_flag=True, help="Delete the Secrets, instead of leaving them.")
@click.option(
    "--base",
    metavar="REF",
    help="If the cluster has left the config, a commit that still lists it.",
)
@flags("apply", *SOURCE_FLAGS, "cluster", "output", "exit_code", "allow", "plan", "verbose")
def release(delete: bool, base: str | None, **_: object) -> None:
    """Stop managing a cluster's Secrets. Only previews without --apply."""

    def work(options: Options) -> int:
        from reconciler.cli.once import run_release

        return run_release(options, delete=delete, base=base)

    run_command(work)


@click.command()
@click.option(
    "--url", metavar="URL", help="The daemon's address. Default: server.listen of the config."
)
@click.option(
    "--token-file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A file with the daemon's token, if it requires one.",
)
@click.option("--wait", metavar="COMMIT", help="Wait until the chosen clusters have this commit.")
@click.option(
    "--healthy", is_flag=True, help="With --wait, also wait until the workloads are healthy."
)
@click.option(
    "--timeout",
    type=click.FloatRange(min=0),
    default=300,
    show_default=True,
    metavar="SECONDS",
    help="How long --wait may take.",
)
@flags(*CLUSTER_FLAGS, "output", "exit_code", "verbose")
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

    run_command(work)


@click.group()
def rollout() -> None:
    """Show or control the waves that a commit moves through."""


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

    Without COMMIT, this approves the commit that passed the previous wave. Naming a commit skips
    the earlier waves.
    """
    _run_rollout("promote", wave, commit)


@rollout.command()
@_WAVE
@click.argument("commit")
@flags("apply", "output")
def pin(wave: str | None, commit: str, **_: object) -> None:
    """Keep a wave at a commit, such as to roll back. Only previews without --apply."""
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

    run_command(work)


COMMANDS = (release, status, rollout)
