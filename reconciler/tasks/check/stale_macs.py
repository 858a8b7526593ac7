"""Without keys, finds files whose contents changed under a MAC that an earlier version had.

sops writes a new MAC with every change. So such a file was merged or edited without sops, and no
key will decrypt it.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from reconciler.definitions.files import Files
from reconciler.definitions.kustomize.stores import parse_encrypted
from reconciler.model.errors import Problem, Unreadable
from reconciler.report.wording import short
from reconciler.sops.metadata import Metadata
from reconciler.sops.tree import Walk
from reconciler.sops.values import mac_bytes
from reconciler.sops.wording import argument
from reconciler.source.versions import Version, earlier_versions, read_versions


class _DigestingWalk(Walk):
    """Hashes what the MAC covers, with each ciphertext in the place of its value."""

    def __init__(self, metadata: Metadata) -> None:
        super().__init__(metadata)
        self.hash, self._covers_clear = hashlib.sha256(), not metadata.mac_only_encrypted

    def _encrypted(self, envelope: Any, place: str) -> None:
        self.hash.update(mac_bytes(place + envelope[0]))

    def _clear(self, value: object, place: str, encrypted: bool | None) -> None:
        self.hash.update(mac_bytes(value) if self._covers_clear else b"")


def stale_macs(files: Files, folder: Path, timeout: float) -> list[Problem]:
    """Examines the files that were read without a key. Decrypting has verified the others."""
    entries, revision = files.snapshot.entries, files.snapshot.revision
    sealed = sorted(files.sealed)
    if not sealed:
        return []
    versions = earlier_versions(
        folder, revision, timeout, lambda path: path in files.sealed or path not in entries
    )
    now = {path: dict(_digests(path, raw)) for path, raw in files.each(sealed)}
    unchanged = {files.amendments.own_blob(path): digests for path, digests in now.items()}
    paths = {it.blob: it.path for it in versions if it.blob not in unchanged}
    earlier = {
        blob: dict(_digests(paths[blob], raw))
        for blob, raw in read_versions(folder, list(paths), timeout)
    }
    first: dict[str, tuple[Version, bytes]] = {}
    for version in versions:  # The oldest version with a MAC is the one that sops wrote.
        for mac, digest in (earlier.get(version.blob) or unchanged.get(version.blob, {})).items():
            first.setdefault(mac, (version, digest))
    return [
        Problem(path, _message(path, first[mac][0]))
        for path, digests in now.items()
        for mac, digest in digests.items()
        if mac in first and first[mac][1] != digest
    ]


def _digests(path: str, raw: bytes) -> Iterator[tuple[str, bytes]]:
    """Yields each MAC of a file, with a digest of the contents that it covers."""
    with suppress(Unreadable):
        file = parse_encrypted(path, raw)
        for metadata, positions in file.parts:
            walk = _DigestingWalk(metadata)
            for position in positions:
                walk.copy(file.trees[position])
            yield metadata.mac, walk.hash.digest()


def _message(path: str, version: Version) -> str:
    commit = short(version.commit)
    return (
        f"its contents have changed, but it has the MAC that {version.path} had in commit "
        f"{commit}, so it was merged or edited without sops and cannot be decrypted. Restore that "
        f"version (`git show {argument(f'{commit}:{version.path}')} > {argument(path)}`), and "
        "repeat the change with `reconcile set` or `sops edit`"
    )
