"""Finds the amendments that both sides of a merge have folded.

They were part of the version that both sides started from, but git hands a merge driver only the
one file. Without them, each of their keys would count as changed on both sides.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from reconciler import sops
from reconciler.definitions.amendments import format as amendment_format
from reconciler.definitions.amendments.format import SUFFIX, amended_path, number_of, version
from reconciler.model.errors import SourceError, Unreadable
from reconciler.sops.editor import Editor
from reconciler.sops.leaves import Encrypted
from reconciler.source.checkout import Checkout
from reconciler.source.versions import Version, file_changes


def folded_by_both(checkout: Checkout, path: str, base: Path, theirs: Path) -> dict[str, bytes]:
    """Returns their contents by path, in order. None are found if git's history does not tell."""
    pattern = re.sub(r"[][*?\\:]", r"\\\g<0>", path)
    pathspecs = (pattern, f"{pattern}.*{SUFFIX}")

    def deleted(tip: str, other: str, base_blob: str) -> Iterator[Version]:
        changes = list(file_changes(checkout, [tip, f"^{other}"], pathspecs))
        start = next((it.commit for it, _ in changes if it[1:] == (path, base_blob)), None)
        seen = set()
        for new, old_blob in changes:
            if new.commit == start:
                return
            if amended_path(new.path) == path and new.path not in seen and not new.blob:
                yield new._replace(blob=old_blob)
            seen.add(new.path)

    with suppress(SourceError):
        files = (str(it.resolve()) for it in (base, theirs))
        base_blob, their_blob = checkout.line("hash-object", "--no-filters", *files).split()
        # Git does not say which commit it is merging, picking or rebasing.
        written = file_changes(
            checkout, ["--all", "--reflog", "FETCH_HEAD", "^HEAD"], pathspecs[:1]
        )
        if tip := next((it.commit for it, _ in written if it.blob == their_blob), None):
            ours = {it.path for it in deleted("HEAD", tip, base_blob)}
            both = [it for it in deleted(tip, "HEAD", base_blob) if it.path in ours]
            both.sort(key=lambda it: (number_of(it.path), it.path))
            found = checkout.objects.read([it.blob for it in both]) if both else {}
            return {it.path: raw for it in both if isinstance(raw := found.get(it.blob), bytes)}
    return {}


def amend(base: Editor, amendments: dict[str, bytes], decryptor: sops.Decryptor) -> None:
    """Applies those that replace the value which they meet. No fold could have used the others."""
    for path, raw in amendments.items():
        with suppress(Unreadable):
            amendment = amendment_format.read(path, raw)
            slot, old = amendment.slot, amendment.slot.read(base.documents)
            if version(old.ciphertext if isinstance(old, Encrypted) else old) == amendment.replaces:
                content = amendment.content(decryptor)
                empty = None if content is None else ""
                value = slot.encrypted(content, amendment.ciphertext or "") if content else empty
                slot.write(base.documents, value)
