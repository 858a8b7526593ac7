"""The commands that work on values in a checkout: `set`, `unset`, `get`, `fold` and `merge`."""

import getpass
import secrets
import string
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from reconciler import sops
from reconciler.cli import inputs
from reconciler.cli.options import Options
from reconciler.cli.output import show_outline
from reconciler.config.load import find_config
from reconciler.config.settings import Settings
from reconciler.definitions.catalog import CatalogLoader
from reconciler.model import limits
from reconciler.model.errors import ConfigError
from reconciler.source.worktree import read_worktree
from reconciler.tasks.edit import outcome, run
from reconciler.tasks.edit.file_edits import Change
from reconciler.tasks.edit.writes import Workspace

# The names that `kubectl create secret` has for them.
_TYPES = {
    "generic": "Opaque",
    "tls": "kubernetes.io/tls",
    "docker-registry": "kubernetes.io/dockerconfigjson",
}


def read_value(key: str, file: Path | None, length: int | None) -> bytes:
    if file and length:
        raise ConfigError("--from-file cannot be used with --generate")
    if length:
        alphabet = string.ascii_letters + string.digits  # No URL, shell or YAML needs them quoted.
        return "".join(secrets.choice(alphabet) for _ in range(length)).encode()
    if file:
        try:
            with file.open("rb") as stream:
                return stream.read(limits.SECRET_BYTES + 1)
        except OSError as error:
            # The name is not shown, since it may be the value itself.
            message = f"--from-file: the file cannot be read ({error.strerror}); check its path"
            raise ConfigError(message) from None
    given = b""
    if sys.stdin and sys.stdin.isatty():
        with suppress(EOFError):
            given = getpass.getpass(f"Value of {key} (hidden): ").encode(errors="surrogateescape")
    elif sys.stdin:
        given = sys.stdin.buffer.read(limits.SECRET_BYTES + 3)
    if not given:  # As when the command before the pipe failed.
        raise ConfigError(
            "no value was given; pipe one in, or use --from-file or --generate. For an empty "
            "value, pass `--from-file /dev/null`"
        )
    return given.removesuffix(b"\n")


def run_edit(
    options: Options,
    name: str,
    key: str,
    value: Callable[[], bytes | None],
    layer: str | None,
    kind: str | None = None,
) -> int:
    """`value` is called once the arguments are known to be valid. None removes the key."""
    run.require_valid_key(key)
    secret, config = inputs.secret_id(name), find_config(options.config)
    folder, source = inputs.local_checkout(config, options), config.settings.source
    kind = _TYPES.get(kind or "", kind)
    request = run.Request(secret, Change(key, value()), options.cluster, layer, kind)
    workspace = Workspace(folder, source)
    with workspace.locked():
        loader = CatalogLoader(config.settings, keys_optional=True)
        result = run.edit(request, loader, read_worktree(folder, source), workspace)
    show_outline(options, outcome.to_document(result), outcome.to_outline(result))
    return 0


def run_get(options: Options, name: str, key: str) -> int:
    from reconciler.tasks.edit.get import get

    run.require_valid_key(key)
    secret, config = inputs.secret_id(name), find_config(options.config)
    with suppress(ConfigError):  # Outside a checkout, source.url is read.
        options = options._replace(worktree=inputs.local_checkout(config, options))
    config = inputs.load(options)
    with inputs.open_snapshot(config, options) as snapshot:
        value = get(CatalogLoader(config.settings).catalog(snapshot), secret, key, options.cluster)
    sys.stdout.buffer.write(value)
    sys.stdout.flush()
    return 0


def run_fold(options: Options) -> int:
    from reconciler.tasks.edit import fold

    config = find_config(options.config)
    folder, source = inputs.local_checkout(config, options), config.settings.source
    workspace = Workspace(folder, source)
    with workspace.locked():
        catalog = CatalogLoader(config.settings).catalog(read_worktree(folder, source))
        result = fold.fold(catalog, workspace)
    show_outline(options, fold.to_document(result), fold.to_outline(result))
    return 1 if result.problems else 0


def run_merge(options: Options, base: Path, ours: Path, theirs: Path, path: str) -> int:
    from reconciler.tasks.edit.merge import merge_files

    settings = Settings()
    with suppress(ConfigError):  # The commit that git is at may lack the config, or be merging it.
        settings = find_config(options.config).settings
    shared = sops.Decryptor(settings.shared_keys)
    decryptors = [shared, *(shared.for_layer(it.keys) for it in settings.layers if it.keys)]
    return 0 if merge_files(base, ours, theirs, path, decryptors) else 1
