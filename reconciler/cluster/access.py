"""The address of one API server, and the credentials to use there."""

import os
import re
import time
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from urllib.parse import urlsplit

from reconciler.cluster.errors import Unreachable
from reconciler.config.cloud import CloudAuthSettings
from reconciler.formats.credentials import read_file

_EKS_ADDRESS = re.compile(r"\.([a-z0-9-]+)\.eks\.amazonaws\.com(?:\.cn)?:")
_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True, slots=True, repr=False)
class Plugin:
    """An exec credential plugin."""

    command: str
    arguments: tuple[str, ...] = ()
    environment: tuple[tuple[str, str], ...] = ()
    api_version: str = "client.authentication.k8s.io/v1beta1"
    wants_cluster: bool = False
    cluster: str = "{}"  # What it is told if it wants the cluster, as JSON.
    interactive_mode: str = "Never"
    hint: str = ""  # How to install it.


@dataclass(frozen=True, slots=True)
class CloudIdentity:
    cloud: str  # eks, gke or aks. The other fields are for EKS.
    cluster: str = ""
    region: str | None = None
    role_arn: str | None = None
    profile: str | None = None


@dataclass(frozen=True, slots=True, repr=False)
class Access:
    server: str
    authority: bytes | None = None  # PEM. None: the system's authorities.
    insecure: bool = False
    server_name: str | None = None
    proxy: str | None = None
    certificate: bytes | None = None
    key: bytes | None = None
    authorization: str | None = None  # The header's whole value.
    token_file: Path | None = None
    plugin: Plugin | None = None
    provider: str | None = None  # A legacy auth-provider entry, as JSON.
    impersonation: tuple[tuple[str, str], ...] = ()  # Headers.
    user_origin: tuple[Path, str] | None = None  # The kubeconfig and user that hold `provider`.
    cloud: CloudIdentity | None = None  # It takes the place of every other credential.


@dataclass(frozen=True, slots=True, repr=False)
class Credentials:
    authorization: str | None
    certificate: bytes | None
    key: bytes | None
    renew_at: float = inf  # Unix time.
    expires_at: float = 0  # Until then they stay in use if renewal fails.

    @classmethod
    def expiring(
        cls,
        expires_at: float,
        token: str | None,
        certificate: bytes | None = None,
        key: bytes | None = None,
    ) -> "Credentials":
        """Credentials that are renewed in the last fifth of their life, or its last minute."""
        left = expires_at - time.time()
        renew_at = time.time() + max(1, left - min(60, left / 5))
        return cls(f"Bearer {token}" if token else None, certificate, key, renew_at, expires_at)


def normal_server(url: str) -> str:
    """Normalises an API server's address. Raises ValueError if it is not a valid one."""
    parts = urlsplit(url.strip() if "://" in url else f"https://{url.strip()}")
    if parts.scheme not in {"http", "https"} or not parts.hostname or not url.isprintable():
        raise ValueError
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return f"{parts.scheme}://{host}:{port}{parts.path.rstrip('/')}"


def with_cloud_identity(access: Access, auth: CloudAuthSettings, name: str, **found: str) -> Access:
    """`found` is what a discovered cluster says of its EKS login. It overrides `auth`."""
    if not access.server.startswith("https:"):
        raise Unreachable("`auth` sends no token to a server without TLS; use an https address")
    if auth.eks is None:
        return replace(access, cloud=CloudIdentity("gke" if auth.gke else "aks"))
    address = _EKS_ADDRESS.search(access.server)
    defaults = {"cluster": name} | ({"region": address[1]} if address else {})
    fields = defaults | auth.eks.model_dump(exclude_none=True) | found
    return replace(access, cloud=CloudIdentity("eks", **fields))


def read_credential(path: Path) -> bytes:
    return read_file(path, Unreachable)


def in_cluster() -> Access:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not host or not port:
        raise Unreachable("`in_cluster` is set, but this is not a Pod; use `kubeconfig` instead")
    return Access(
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        authority=read_credential(_SERVICE_ACCOUNT / "ca.crt"),
        token_file=_SERVICE_ACCOUNT / "token",
    )
