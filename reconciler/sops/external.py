"""Uses KMS, Vault and plugin keys through the sops binary. The config must allow unwrapping.

sops never sees the file. It gets a stub with one allowed key entry, and `updatekeys` wraps that
entry's content anew for a `Courier`. Decryption, the MAC and key groups stay in this process.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reconciler.sops.age import Courier
from reconciler.sops.metadata import KINDS, WrappedKey
from reconciler.sops.process import Failed, Refused, inherited_environment, run_sops
from reconciler.sops.rules import RULE_FIELDS

if TYPE_CHECKING:
    from reconciler.config.source import ExternalKeySettings

# These names end up in host names and request paths, where `..` or `?` would change the request.
_SEGMENT = r"(?!\.\.?(?:/|$))[\w.@-]+"
_SHAPES = {
    "age": (r"age1[\w.+-]+",),
    "kms": (
        r"arn:aws[a-z-]*:kms:[a-z0-9-]+:\d+:(?:key|alias)/[\w/-]+",
        r"|arn:aws[a-z-]*:iam::\d+:role/[\w+=,.@/-]+",
        r".*",
    ),
    "gcp_kms": (r"projects/[\w.:-]+/locations/[\w-]+/keyRings/[\w-]+/cryptoKeys/[\w-]+",),
    "azure_kv": (r".+", r"[\w-]+", r"\w*"),
    "hc_vault": (r".+", rf"/?{_SEGMENT}(?:/{_SEGMENT})*/?", _SEGMENT),
}
_ANY_TIME = "2000-01-01T00:00:00Z"


def permit(key: WrappedKey, allowed: "ExternalKeySettings") -> WrappedKey:
    """Returns the key entry to pass to sops. Raises `Failed` unless the config lists it."""
    if key.kind not in _SHAPES:
        raise Failed("this kind of key is not supported")
    listed: tuple[str, ...] = getattr(allowed, key.kind)
    if key.kind in {"hc_vault", "azure_kv"}:
        known = not {key.names[0].rstrip("/"), key.id}.isdisjoint(a.rstrip("/") for a in listed)
    else:
        known = _listed(key.names[0], listed)
    if not known:
        raise Failed(f"not listed under keys.external.{key.kind}")
    shapes = zip(_SHAPES[key.kind], key.names, strict=True)
    if not all(re.fullmatch(shape, name, re.A) for shape, name in shapes):
        raise Failed("not a well-formed key name")
    if key.kind != "kms":
        return key
    arn, role, profile = key.names
    if role and not _listed(role, listed):
        raise Failed("its role is not listed under keys.external.kms")
    # A profile is mostly a name on the author's laptop, so the key is still tried without it.
    return key._replace(names=(arn, role, profile if f"profile:{profile}" in listed else ""))


def unwrap(key: WrappedKey, age_identities: Sequence[str]) -> bytes:
    """Has sops unwrap a permitted key."""
    entry = dict(zip(KINDS[key.kind], key.names, strict=True))
    held = {key.kind: [{**entry, "enc": key.enc, "created_at": _ANY_TIME, **_context(key)}]}
    courier = Courier()
    try:
        updated = _update_keys(held, {"age": [courier.recipient]}, age_identities, "age")
    except Refused:
        raise Failed(
            "sops could not decrypt it: check the credentials and that the key is reachable; "
            "run `sops decrypt` for details"
        ) from None
    return courier.unwrap(updated["enc"])


def wrap(key: WrappedKey, share: bytes) -> dict[str, Any]:
    """Has sops encrypt a data key or a share. Returns the key's entry for the sops block."""
    courier = Courier()
    held = {"age": [{"recipient": courier.recipient, "enc": courier.wrap(share)}]}
    named: object = key.id
    if key.kind in RULE_FIELDS:
        named = dict(zip(RULE_FIELDS[key.kind], key.names, strict=True)) | _context(key)
    group = {key.kind.replace("azure_kv", "azure_keyvault"): [named]}
    try:
        return _update_keys(held, group, [str(courier.identity)], key.kind)
    except Refused:
        raise Failed(
            "sops could not use it: check the credentials and that the key is reachable; "
            "run `sops encrypt` for details"
        ) from None


def _update_keys(
    held: Mapping[str, object], group: object, age_identities: Sequence[str], kind: str
) -> dict[str, Any]:
    """Returns the new entry for the key in `group`. Only ciphertext is written to the disk."""
    import tempfile

    stub = {**held, "lastmodified": _ANY_TIME, "mac": "", "version": "3.9.0"}
    env = inherited_environment()
    try:
        with tempfile.TemporaryDirectory(prefix="reconciler-sops-") as folder:
            file, config = Path(folder, "key.json"), Path(folder, "rules.yaml")
            file.write_text(json.dumps({"sops": stub}))
            config.write_text(json.dumps({"creation_rules": [{"key_groups": [group]}]}))
            if "age" in held:
                env |= {"SOPS_AGE_KEY_FILE": "/dev/stdin"}
            if "age" in held and kind == "age":  # Other kinds may keep their credentials there.
                env |= {"XDG_CONFIG_HOME": folder}
            arguments = ["--config", str(config), "updatekeys", "--yes", str(file)]
            run_sops(arguments, "\n".join(age_identities).encode(), env)
            entry = json.loads(file.read_bytes())["sops"][kind][0]
            return {**entry, "enc": entry["enc"]}
    except (ValueError, LookupError, TypeError):
        raise Failed("unexpected output from sops: install sops 3.13") from None
    except OSError as error:
        raise Failed(f"cannot create a temporary folder ({error.strerror}): set TMPDIR") from None


def _context(key: WrappedKey) -> dict[str, object]:
    return {"context": dict(key.context)} if key.context else {}


def _listed(name: str, patterns: Iterable[str]) -> bool:
    from fnmatch import fnmatchcase

    return any(fnmatchcase(name, pattern) for pattern in patterns)
