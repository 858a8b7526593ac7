"""Encrypts new files with the sops binary, so that they are exactly what sops would write."""

from pathlib import Path

from reconciler.model.errors import Unreadable
from reconciler.sops import rules
from reconciler.sops.file import Store, store_for
from reconciler.sops.process import Failed, inherited_environment, run_sops


class NoRule(Unreadable):
    """A .sops.yaml applies to the path, but none of its creation rules gives it a key."""


def encrypt(plaintext: bytes, path: Path, given_as: Store | None = None) -> bytes:
    """Returns the encrypted file for `path`, by the nearest .sops.yaml. Writes nothing.

    `given_as` is the format of `plaintext`, where that is not the file's.
    """
    path = path.resolve()
    config = next((c for folder in path.parents if (c := folder / rules.FILE_NAME).is_file()), None)
    if config is None:
        raise Unreadable(f"no {rules.FILE_NAME} applies to it; add one with a creation rule")
    try:
        wanted = rules.read(config.read_bytes()).recipients(str(path.relative_to(config.parent)))
    except OSError as error:
        raise Unreadable(f"{config} cannot be read ({error.strerror})") from None
    except Unreadable as error:
        raise Unreadable(f"{config}: {error}") from None
    if not wanted:
        raise NoRule(f"no creation rule of {config} gives it a key; add one")
    store = store_for(path.name)
    arguments = ["--config", str(config), "encrypt", "--filename-override", str(path)]
    arguments += ["--input-type", given_as or store, "--output-type", store, "/dev/stdin"]
    try:
        return run_sops(arguments, plaintext, inherited_environment())
    except Failed as failure:
        raise Unreadable(
            f"cannot be encrypted: {failure}; check that `sops encrypt` works with the rule "
            f"in {config}"
        ) from None
