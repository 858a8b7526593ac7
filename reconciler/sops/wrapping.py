"""Encrypts a data key for its recipients. It needs only their public keys."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from reconciler.model.errors import Unreadable
from reconciler.sops import age, external, shamir
from reconciler.sops.metadata import KINDS, Lock, WrappedKey
from reconciler.sops.pgp import Gpg
from reconciler.sops.process import Failed
from reconciler.sops.wording import shown

_LOCK_FIELDS = frozenset({*KINDS, "key_groups", "shamir_threshold"})


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def with_keys(
    block: Mapping[str, Any], data_key: bytes, wanted: Lock, gnupg_home: Path | None
) -> dict[str, Any]:
    """Returns the sops block with `data_key` encrypted for the keys of `wanted`, and no others.

    A key service in `wanted` is contacted with the user's credentials: the caller vouches for it.
    """
    gpg = Gpg(gnupg_home)
    if len(wanted.groups) == 1:
        fields: dict[str, Any] = _group(data_key, wanted.groups[0], gpg)
    else:
        shares = shamir.split(data_key, len(wanted.groups), wanted.threshold)
        groups = [_group(*pair, gpg) for pair in zip(shares, wanted.groups, strict=True)]
        fields = {"shamir_threshold": wanted.threshold, "key_groups": groups}
    return fields | {name: value for name, value in block.items() if name not in _LOCK_FIELDS}


def needs_sops(key: WrappedKey) -> bool:
    return age.needs_sops(key.id) if key.kind == "age" else key.kind != "pgp"


def _group(share: bytes, keys: tuple[WrappedKey, ...], gpg: Gpg) -> dict[str, list[object]]:
    entries: dict[str, list[object]] = {}
    for key in keys:
        try:
            entries.setdefault(key.kind, []).append(_entry(share, key, gpg))
        except Failed as failure:
            raise Unreadable(
                f"cannot be encrypted for {key.kind} {shown(key.id)}: {failure}"
            ) from None
    return entries


def _entry(share: bytes, key: WrappedKey, gpg: Gpg) -> object:
    name = key.names[0]
    if needs_sops(key):
        return external.wrap(key, share)
    if key.kind == "age":
        return {"recipient": name, "enc": age.wrap(name, share)}
    return {"created_at": now(), "enc": gpg.wrap(key.id, share), "fp": name}
