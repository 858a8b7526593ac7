"""Usage errors: advice for words that users know from other tools, and no echo of a value."""

import click

_PREVIEW = "To see what would change, run `reconcile --once`."
_APPLY = "To change the clusters, run `reconcile --once --apply`."
_CLUSTERS = "Set it under `clusters` in the config, and choose among those with --cluster."
_ADVICE = {
    "plan": _PREVIEW,
    "preview": _PREVIEW,
    "apply": _APPLY,
    "sync": _APPLY,
    "validate": "To validate this checkout, run `reconcile check`.",
    "--dry-run": "Nothing is written without --apply, so leave out both.",
    "--context": _CLUSTERS,
    "--kubeconfig": _CLUSTERS,
    "--prune": "Set `prune` in the config.",
    "-o": "Use --output.",
}


class Group(click.Group):
    """Replaces click's suggestions by spelling, which would offer `explain` for `plan`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            _advise(ctx, "option", error.option_name)
            raise

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        _advise(ctx, "command", args[0])
        return super().resolve_command(ctx, args)


class ValueCommand(click.Command):
    """Any word of its command line may be a misplaced secret value, which click would quote."""

    allow_extra_args = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            if not super().parse_args(ctx, args) or ctx.resilient_parsing:
                return []
            cause = ""
        except click.MissingParameter:
            raise
        except click.NoSuchOption as error:
            guess = f" Did you mean {error.possibilities[0]}?" if error.possibilities else ""
            cause = f"An option is unknown.{guess} "
        except click.BadParameter as error:
            record = error.param and error.param.get_help_record(ctx)
            cause = f"Invalid argument for `{record[0]}`. " if record else "Invalid argument. "
        advice = "A value cannot be an argument. Pipe it in, or use --from-file."
        raise click.UsageError(cause + advice, ctx) from None


def _advise(context: click.Context, kind: str, word: str) -> None:
    if word in _ADVICE and not context.resilient_parsing:
        raise click.UsageError(f"No such {kind} {word!r}. {_ADVICE[word]}", context)
