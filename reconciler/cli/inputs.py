"""Turns flags into the config, the snapshot and the clusters that a command works on."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from reconciler.cli.options import Options
from reconciler.config.load import Config, find_config
from reconciler.config.source import check_ref
from reconciler.model.errors import ConfigError
from reconciler.model.identity import SecretId, is_namespace_name, is_object_name
from reconciler.model.selector import Selector
from reconciler.model.snapshot import Snapshot


def load(options: Options) -> Config:
    config = find_config(options.config)
    if options.ref is None:
        return config
    try:
        # A checkout's revisions may be spelt as git spells them, such as HEAD~1.
        ref = options.ref if checkout_of(config, options) else check_ref(options.ref)
    except ValueError as error:
        raise ConfigError(f"--ref: {error}") from None
    source = config.settings.source.model_copy(update={"ref": ref})
    return replace(config, settings=config.settings.model_copy(update={"source": source}))


def selector_of(options: Options) -> Selector | None:
    try:
        return None if options.selector is None else Selector.parse(options.selector)
    except ValueError as error:
        raise ConfigError(f"--selector: {error}") from None


def checkout_of(config: Config, options: Options) -> Path | None:
    """Returns the folder to read, or None if `source.url` is to be fetched."""
    return options.worktree or (None if config.settings.source.url else config.folder)


def local_checkout(config: Config, options: Options) -> Path:
    """Returns the folder that the user is working in, whose edits may not be pushed yet."""
    from reconciler.source.checkout import Checkout
    from reconciler.source.credentials import is_remote
    from reconciler.source.process import Runner

    source = config.settings.source
    if folder := checkout_of(config, options):
        return folder.absolute()
    if checkout := Checkout.around(Path.cwd(), Runner(source.timeout)):
        return checkout.top
    if source.url and not is_remote(source.url) and (Path(source.url) / ".git").exists():
        return Path(source.url)
    raise ConfigError("this command works on a checkout; run it inside one, or pass --worktree DIR")


@contextmanager
def open_snapshot(config: Config, options: Options) -> Iterator[Snapshot]:
    source, folder = config.settings.source, checkout_of(config, options)
    if folder is None:
        from reconciler.source.repository import GitSource

        with GitSource(source) as repository:
            yield repository.fetch()
        return
    from reconciler.source import worktree

    if source.verify and options.apply:
        raise ConfigError(
            "source.verify: only commits fetched from source.url are verified, so --apply cannot "
            "read a checkout; drop --worktree, or set source.url"
        )
    if ref := options.ref or (None if options.worktree else source.ref):
        with worktree.read_revision(folder, ref, source) as snapshot:
            yield snapshot
    else:
        yield worktree.read_worktree(folder, source)


@contextmanager
def open_with_history(config: Config, options: Options) -> Iterator[Snapshot]:
    """Like `open_snapshot`, but what a clone lacks of its history is fetched if it is needed."""
    with open_snapshot(config, options) as snapshot:
        if folder := checkout_of(config, options):
            from reconciler.source.origin_history import with_origin_history

            with with_origin_history(snapshot, folder, config.settings.source) as complete:
                yield complete
        else:
            yield snapshot


def secret_id(text: str) -> SecretId:
    namespace, _, name = text.partition("/")
    if not is_namespace_name(namespace) or not is_object_name(name):
        raise ConfigError(f"{text!r} does not name a Secret; write NAMESPACE/NAME, such as app/db")
    return SecretId(namespace, name)
