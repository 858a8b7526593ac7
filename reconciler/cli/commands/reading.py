"""The commands that answer questions about a repo, and write nothing."""

import click

from reconciler.cli.commands.running import CLUSTER_FLAGS, SOURCE_FLAGS, run_command
from reconciler.cli.options import Options, flags


@click.command()
@click.argument("secret", metavar="NS/NAME")
@flags(*SOURCE_FLAGS, *CLUSTER_FLAGS, "output")
def explain(secret: str, **_: object) -> None:
    """Show why each cluster gets a Secret or not, and which file supplies each key."""

    def work(options: Options) -> int:
        from reconciler.cli.inspect import run_explain

        return run_explain(options, secret)

    run_command(work)


@click.command()
@click.option("--strict", is_flag=True, help="Exit with 1 on warnings too.")
@flags(*SOURCE_FLAGS, "output", "verbose")
def check(strict: bool, **_: object) -> None:
    """Validate the config and this checkout. Needs no cluster and no keys."""

    def work(options: Options) -> int:
        from reconciler.cli.review import run_check

        return run_check(options, strict=strict)

    run_command(work)


@click.command()
@click.option("--base", required=True, metavar="REF", help="The branch that you will merge into.")
@flags("worktree", *CLUSTER_FLAGS, "output", "exit_code", "verbose")
def diff(base: str, **_: object) -> None:
    """Show what this checkout changes. Needs no cluster and no keys."""

    def work(options: Options) -> int:
        from reconciler.cli.review import run_diff

        return run_diff(options, base)

    run_command(work)


@click.command()
@click.argument("secret", metavar="NS/NAME")
@click.argument("key")
@flags(*SOURCE_FLAGS, "cluster")
def get(secret: str, key: str, **_: object) -> None:
    """Print one key's final value in git, with no newline added. Needs a private key."""

    def work(options: Options) -> int:
        from reconciler.cli.edit import run_get

        return run_get(options, secret, key)

    run_command(work)


@click.command()
@click.argument("secret", required=False, metavar="[NS/NAME]")
@click.option("--older-than", metavar="AGE", help="List only values older than this, such as 90d.")
@click.option(
    "--expiring", metavar="TIME", help="List only certificates that expire within this time."
)
@click.option(
    "--exposed-to",
    metavar="RECIPIENT",
    help="List only values that this recipient could have read.",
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

    run_command(work)


COMMANDS = (explain, check, diff, get, audit)
