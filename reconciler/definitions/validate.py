"""Validates a whole Secret as the API server would, after its layers are merged."""

import json
import math
from dataclasses import replace
from typing import NoReturn

from reconciler.model import limits
from reconciler.model.errors import Unreadable
from reconciler.model.value import SealedValue, Value
from reconciler.model.wanted import SERVICE_ACCOUNT_TOKEN, TLS, Wanted

_JSON_KEYS = {
    "kubernetes.io/dockercfg": ".dockercfg",
    "kubernetes.io/dockerconfigjson": ".dockerconfigjson",
}
REQUIRED_KEYS = {
    TLS: ("tls.crt", "tls.key"),
    "kubernetes.io/ssh-auth": ("ssh-privatekey",),
    **{kind: (key,) for kind, key in _JSON_KEYS.items()},
}
_ACCOUNT_NAME = "kubernetes.io/service-account.name"


def checked(wanted: Wanted) -> Wanted:
    """Returns the Secret with its certificate's expiry. Raises `Unreadable` if it is invalid."""
    annotations = wanted.annotations.items()
    if sum(len(key) + len(text.encode()) for key, text in annotations) > limits.ANNOTATION_BYTES:
        raise Unreadable("its annotations exceed Kubernetes' limit of 256 KiB; shorten them")
    if sum(owner.controller for owner in wanted.owners) > 1:
        raise Unreadable("it has two owners with `controller: true`; keep that on one")
    is_unfinished = wanted.templates or (wanted.steering.copy_from and not wanted.copy_of)
    if wanted.steering.metadata_only or is_unfinished:
        return wanted
    if sum(map(len, wanted.data.values())) > limits.SECRET_BYTES:
        raise Unreadable("its data exceeds Kubernetes' limit of 1 MiB; split it in two")
    _check_type(wanted)
    if wanted.type != TLS or any(isinstance(it, SealedValue) for it in wanted.data.values()):
        return wanted
    from reconciler.definitions.certificates import examine

    expires, warning = examine(wanted.data["tls.crt"], wanted.data["tls.key"])
    return replace(wanted, expires=expires, warning=warning)


def _check_type(wanted: Wanted) -> None:
    kind, data = wanted.type or "", wanted.data

    def lacks(what: str) -> NoReturn:
        raise Unreadable(f"the type {kind} needs {what}; add that, or set `type: Opaque`")

    for key in REQUIRED_KEYS.get(kind, ()):
        if key not in data:
            lacks(f"the key {key}")
    if kind in _JSON_KEYS and not _is_json_object(data[_JSON_KEYS[kind]]):
        lacks(f"a JSON object under {_JSON_KEYS[kind]}")
    if kind == "kubernetes.io/ssh-auth" and data["ssh-privatekey"] == Value(b""):
        lacks("a value under ssh-privatekey")
    if kind == "kubernetes.io/basic-auth" and not {"username", "password"} & data.keys():
        lacks("the key username or password")
    if kind == SERVICE_ACCOUNT_TOKEN and not wanted.annotations.get(_ACCOUNT_NAME):
        lacks(f"the annotation {_ACCOUNT_NAME}")


def _is_json_object(value: Value) -> bool:
    if isinstance(value, SealedValue):
        return True
    text = value.reveal().decode(errors="replace")
    try:
        parsed = json.loads(text, parse_constant=_finite, parse_float=_finite, parse_int=_finite)
    except (ValueError, RecursionError):
        return False
    return isinstance(parsed, dict | None)


def _finite(text: str) -> float:
    """Go reads every number as a float, and refuses one that does not fit."""
    if not math.isfinite(number := float(text)):
        raise ValueError
    return number
