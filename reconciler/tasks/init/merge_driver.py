"""Has git merge SOPS files with `reconcile merge`."""

import shlex
import sys
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from reconciler.source.checkout import Checkout
from reconciler.tasks.edit.writes import replace_file

DRIVER = "secret-reconciler"
ATTRIBUTES = ".gitattributes"
_ENDINGS = {".yaml", ".yml", ".json", ".env"}


def set_driver(checkout: Checkout, config: Path) -> None:
    """Git keeps this setting in each clone, and never commits it."""
    config = config.resolve()
    shown = config.relative_to(checkout.top) if config.is_relative_to(checkout.top) else config
    # Git may run with another PATH. -P keeps Python from importing the repo's own files.
    words = [sys.executable, "-P", "-m", "reconciler", "merge", "--config", str(shown), "--"]
    command = shlex.join(words).replace("%", "%%") + " %O %A %B %P"
    checkout.git("config", "--local", f"merge.{DRIVER}.driver", command)


def add_attributes(folder: Path, encrypted: Iterable[str]) -> bool:
    """Returns whether the file changed. Our lines go first, so that the repo's own still win."""
    path = folder / ATTRIBUTES
    present = path.read_bytes() if path.exists() else b""
    if f"merge={DRIVER}".encode() in present:
        return False
    found = {PurePosixPath(it).suffix for it in encrypted} - {".ini"}
    endings = sorted(_ENDINGS | {it for it in found if it[1:].isascii() and it[1:].isalnum()})
    lines = [
        "# Merges SOPS files key by key, in each clone where `reconcile init` has been run.",
        *(f"*{ending} merge={DRIVER}" for ending in endings),
    ]
    replace_file(path.resolve(), "".join(f"{line}\n" for line in lines).encode() + present)
    return True
