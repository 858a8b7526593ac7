"""The commands that write files in a checkout."""

from pathlib import Path

import click

from reconciler.cli.commands.running import run_command
from reconciler.cli.options import Options, flags
from reconciler.cli.suggestions import ValueCommand


@click.command()
@click.option("--path", metavar="DIR", help="This cluster's folder, if the repo has several.")
@flags("cluster", "output")
def init(path: str | None, **_: object) -> None:
    """Write a reconciler.yaml for this folder or repo.

    It detects Flux, Argo CD and kustomize, and uses the current kube context unless --cluster
    names another. If needed, it also creates .sops.yaml and an age key, and sets up git's merge
    driver. It overwrites no file.
    """

    def work(options: Options) -> int:
        from reconciler.cli.init import run_init

        return run_init(options, path)

    run_command(work)


_LAYER = click.option(
    "--layer", metavar="PATH", help="Edit this layer, or this folder inside a layer."
)


@click.command("set", cls=ValueCommand)
@click.argument("secret", metavar="NS/NAME")
@click.argument("key")
@click.option(
    "--from-file",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Use this file's exact bytes as the value.",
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
    "--type", "kind", metavar="TYPE", help="A new Secret's type, such as tls or docker-registry."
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

    By default, the value is read from a hidden prompt or from stdin. One final newline is removed.
    """

    def work(options: Options) -> int:
        from reconciler.cli.edit import read_value, run_edit

        return run_edit(
            options, secret, key, lambda: read_value(key, from_file, generate), layer, kind
        )

    run_command(work)


@click.command()
@click.argument("secret", metavar="NS/NAME")
@click.argument("key")
@_LAYER
@flags("worktree", "cluster", "output")
def unset(secret: str, key: str, layer: str | None, **_: object) -> None:
    """Remove one key of a Secret in this checkout. Needs no private key."""

    def work(options: Options) -> int:
        from reconciler.cli.edit import run_edit

        return run_edit(options, secret, key, lambda: None, layer)

    run_command(work)


@click.command()
@flags("worktree", "output")
def fold(**_: object) -> None:
    """Move all amendments into their files. Needs a private key."""

    def work(options: Options) -> int:
        from reconciler.cli.edit import run_fold

        return run_fold(options)

    run_command(work)


@click.command()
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

    run_command(work)


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[PATH]...")
@flags("worktree", "output")
def rekey(paths: tuple[Path, ...], **_: object) -> None:
    """Encrypt files again for the recipients in .sops.yaml. Changes no value.

    A file that loses a recipient gets a new data key. The output lists the values that former
    recipients still know.
    """

    def work(options: Options) -> int:
        from reconciler.cli.access import run_rekey

        return run_rekey(options, paths)

    run_command(work)


@click.command("import")
@click.argument("secrets", nargs=-1, required=True, metavar="NS/NAME...")
@click.option(
    "--into",
    metavar="FOLDER",
    help="A layer, or a folder inside one. Default: the cluster's own layer.",
)
@flags("worktree", "cluster", "output")
def import_(secrets: tuple[str, ...], into: str | None, **_: object) -> None:
    """Write live Secrets to new encrypted files in this checkout."""

    def work(options: Options) -> int:
        from reconciler.cli.inspect import run_import

        return run_import(options, secrets, into)

    run_command(work)


COMMANDS = (init, set_, unset, fold, merge, rekey, import_)
