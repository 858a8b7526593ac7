"""`merge`: git's merge driver. A file that is not encrypted is merged as git would merge it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from reconciler import process, sops
from reconciler.definitions.kustomize.stores import parse_encrypted
from reconciler.model.errors import Unreadable
from reconciler.sops.editor import Editor
from reconciler.sops.merge import merge
from reconciler.sops.wording import argument
from reconciler.source.checkout import Checkout
from reconciler.source.process import Runner
from reconciler.tasks.edit.shared_folds import amend, folded_by_both
from reconciler.tasks.edit.writes import Refused, replace_file

_GIT_SECONDS = 120


def merge_files(
    base: Path, ours: Path, theirs: Path, path: str, decryptors: Sequence[sops.Decryptor]
) -> bool:
    """Writes the result to `ours`. Returns whether it is clean, or raises with what to do next."""
    old, own, other = (_encrypted(path, it.read_bytes()) for it in (base, ours, theirs))
    if not own or not other:
        return _merge_lines(base, ours, theirs)
    fitting = (it for it in decryptors if not isinstance(it.documents([own])[0], sops.NoKey))
    decryptor = next(fitting, decryptors[0])
    try:
        before = Editor.open(old, decryptor) if old else None
        if before and (checkout := Checkout.around(Path.cwd(), Runner(_GIT_SECONDS))):
            amend(before, folded_by_both(checkout, path, base, theirs), decryptor)
        merged = merge(before, Editor.open(own, decryptor), Editor.open(other, decryptor))
    except Unreadable as error:
        _merge_lines(base, ours, theirs)  # The markers keep the file from passing for a merged one.
        raise Refused(
            f"{path} cannot be merged key by key: {error}. Merge where a private key is, or take "
            f"one whole side with `git checkout --ours -- {argument(path)}` or `--theirs`, and "
            "repeat the other side's changes with `reconcile set`"
        ) from None
    replace_file(ours, merged.content)
    if merged.conflicts:
        raise Refused(
            f"{path}: both sides changed {', '.join(merged.conflicts)}. All else is merged, and "
            f"for these the file keeps what HEAD has. Run `git add -- {argument(path)}`, and then "
            "`reconcile set` where you want another value"
        )
    return True


def _encrypted(path: str, raw: bytes) -> sops.SopsFile | None:
    with suppress(Unreadable):
        return parse_encrypted(path, raw)
    return None


def _merge_lines(base: Path, ours: Path, theirs: Path) -> bool:
    labels = ("-L", "ours", "-L", "base", "-L", "theirs")
    command = ["git", "merge-file", *labels, "--", *map(str, (ours, base, theirs))]
    return process.run(command, b"", os.environ, _GIT_SECONDS)[0] == 0
