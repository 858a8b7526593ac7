"""Encrypts new files with the sops binary, so that they are exactly what sops would write."""

from pathlib import Path

from reconciler.model.errors import Unreadable
from reconciler.sops import rules
from reconciler.sops.file import Store, store_for
from reconciler.sops.process import Failed, inherited_environment, run_sops
from reconciler.sops.rules import NoRule

__all__ = ["NoRule", "encrypt"]


def encrypt(plaintext: bytes, path: Path, given_as: Store | None = None) -> bytes:
    """Returns the encrypted file for `path`, by the nearest .sops.yaml. Writes nothing.

    `given_as` is the format of `plaintext`, where that is not the file's.
    """
    path = path.resolve()
    config, _ = rules.find(path)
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
