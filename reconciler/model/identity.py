"""How Secrets and their owners are named, and which names Kubernetes accepts."""

import re
from typing import NamedTuple

_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_DNS_LABEL = re.compile(_LABEL)
_DNS_SUBDOMAIN = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")
_WORD = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]*[A-Za-z0-9])?")
_DATA_KEY = re.compile(r"[-._a-zA-Z0-9]{1,253}")


class SecretId(NamedTuple):
    """A Secret within one cluster."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class SecretAddress(NamedTuple):
    """A Secret anywhere in the fleet."""

    cluster: str
    namespace: str
    name: str

    @property
    def id(self) -> SecretId:
        return SecretId(self.namespace, self.name)

    def __str__(self) -> str:
        return f"{self.cluster}/{self.namespace}/{self.name}"


class VariableSource(NamedTuple):
    """A ConfigMap or Secret that a Flux Kustomization takes variables from."""

    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class OwnerId(NamedTuple):
    """Identifies an owner without its UID or API version, so that it survives a restore."""

    group: str
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


class OwnerReference(NamedTuple):
    api_version: str
    kind: str
    name: str
    controller: bool = False
    block_owner_deletion: bool = False
    uid: str = ""

    @property
    def id(self) -> OwnerId:
        return OwnerId(self.api_version.rpartition("/")[0], self.kind, self.name)


def is_namespace_name(text: str) -> bool:
    return len(text) <= 63 and _DNS_LABEL.fullmatch(text) is not None


def is_object_name(text: str) -> bool:
    return len(text) <= 253 and _DNS_SUBDOMAIN.fullmatch(text) is not None


def is_data_key(text: str) -> bool:
    return _DATA_KEY.fullmatch(text) is not None and text != "." and not text.startswith("..")


def name_part(key: str) -> str:
    """Returns the part of a mistyped key that is safe to show: `{token:abc}` holds a value."""
    shown = re.split(r"[^-./\w]", key, maxsplit=1)[0][:61]
    return key if shown == key else key[: len(shown) + 1] + "..."


def is_label_value(text: str) -> bool:
    return not text or (len(text) <= 63 and _WORD.fullmatch(text) is not None)


def is_label_key(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    return bool(name) and is_label_value(name) and (not slash or is_object_name(prefix))
