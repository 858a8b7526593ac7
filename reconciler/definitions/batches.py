"""Reads many manifests a batch at a time, so that their trees are never all in memory."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from reconciler import sops
from reconciler.definitions.files import Files
from reconciler.model.errors import Unreadable

_BATCH = 200
_ROUND = 2000  # The files that two processes share between them at a time.
_OWN_SHARE = 0.4  # This process also decrypts and validates the other's share.
_FEWEST = 400  # For fewer files, starting a process takes longer than it saves.
_LARGEST = 16 * 1024  # Of one file, so that a round fits in memory.

_second_core = threading.Lock()  # Many layers may be read at once, and one process is enough.


class Batch(NamedTuple):
    contents: Mapping[str, bytes | Unreadable]
    parsed: Mapping[str, sops.SopsFile]  # Those that another process has parsed, as YAML.


def batches(files: Files, paths: Sequence[str]) -> Iterator[Batch]:
    """Yields the files in order. Meanwhile a second core parses the later ones."""
    for start in range(0, len(paths), _ROUND):
        some = paths[start : start + _ROUND]
        own = int(len(some) * _OWN_SHARE)
        with ExitStack() as stack:
            shared = {}
            if _second_core.acquire(blocking=False):
                stack.callback(_second_core.release)
                shared = _worth_sharing(files, some[own:])
            if shared:
                collect = stack.enter_context(files.decryptor.parsing_ahead(shared))
                yield from _read(files, some[:own], {}, {})
                some, parsed = some[own:], collect()
        yield from _read(files, some, shared, parsed if shared else {})


def _worth_sharing(files: Files, paths: Sequence[str]) -> dict[str, bytes]:
    yaml = [path for path in paths if path.endswith((".yaml", ".yml"))]
    if len(yaml) < _FEWEST or (os.cpu_count() or 1) < 2:
        return {}
    found = {
        path: raw
        for path, raw in files.each(yaml)
        # With `"sops"`, a kustomization may read it as JSON.
        if len(raw) <= _LARGEST and b"\nsops:" in raw and b'"sops"' not in raw
    }
    return found if len(found) >= _FEWEST else {}


def _read(
    files: Files,
    paths: Sequence[str],
    known: Mapping[str, bytes],
    parsed: Mapping[str, sops.SopsFile],
) -> Iterator[Batch]:
    for start in range(0, len(paths), _BATCH):
        batch = paths[start : start + _BATCH]
        rest = iter(files.read([path for path in batch if path not in known]))
        yield Batch({path: known[path] if path in known else next(rest) for path in batch}, parsed)
