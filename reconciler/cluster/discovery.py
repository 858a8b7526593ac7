"""Discovers clusters from Cluster API's Cluster objects and Argo CD's cluster Secrets."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from reconciler.cluster import argocd, secrets
from reconciler.cluster.access import Access, with_cloud_identity
from reconciler.cluster.api import METADATA_LIST, Api, Object
from reconciler.cluster.errors import ClusterError, Refused, Unreachable
from reconciler.cluster.kubeconfig import Entry, Kubeconfig, inline_access, well_formed
from reconciler.cluster.live import contents_of
from reconciler.config.fleet import DiscoverySettings
from reconciler.model.identity import SecretId
from reconciler.model.report import ClusterState

_CAPI = "/apis/cluster.x-k8s.io"
_CAPI_VERSIONS = ("v1beta2", "v1beta1")
_CAPI_SECRETS = {"labelSelector": "cluster.x-k8s.io/cluster-name"}
_ARGO_SECRETS = {"labelSelector": "argocd.argoproj.io/secret-type=cluster"}
_ARGO_SKIP = "argocd.argoproj.io/skip-reconcile"
_ARGO_OWN_CLUSTER = "https://kubernetes.default.svc"


@dataclass(frozen=True, slots=True)
class Found:
    name: str
    uid: str
    labels: Mapping[str, str]
    credentials: SecretId
    access: Access | None = None
    state: ClusterState = ClusterState.OK
    reason: str | None = None
    namespaces: tuple[str, ...] = ()
    is_host: bool = False  # It stands for the cluster that it was found in.
    reload: Callable[[], Access] | None = field(default=None, compare=False)
    argocd_name: str | None = None  # Its name in Argo CD, if `name` had to differ.


class Feed(NamedTuple):
    """A list to watch for discovery. `essence` picks the part of an object that matters."""

    path: str
    query: Mapping[str, str]
    essence: Callable[[Object], object]
    metadata_only: bool


class Discoverer:
    def __init__(self, api: Api, settings: DiscoverySettings, namespaces: tuple[str, ...]) -> None:
        self.api = api
        self._settings = settings
        self._namespaces = tuple(dict.fromkeys(namespaces)) or ("",)
        self._version = _CAPI_VERSIONS[0]
        self._kubeconfigs: dict[SecretId, tuple[str, Access]] = {}  # With the Secret's version.

    def discover(self) -> list[Found]:
        """Returns all clusters, or raises ClusterError. Bad credentials fail only their own."""
        found = list(self._argocd() if self._settings.kind == "argocd" else self._cluster_api())
        in_use = {it.credentials for it in found}
        self._kubeconfigs = {key: it for key, it in self._kubeconfigs.items() if key in in_use}
        return found

    def feeds(self) -> Iterator[Feed]:
        for namespace in self._namespaces:
            path = secrets.collection_path(namespace)
            if self._settings.kind == "argocd":
                yield Feed(path, _ARGO_SECRETS, _version_of, metadata_only=True)
            else:
                yield Feed(path, _CAPI_SECRETS, _kubeconfig_version, metadata_only=True)
                yield Feed(
                    self._clusters_path(namespace), {}, _from_cluster_object, metadata_only=False
                )

    def _selected(self, path: str, query: Mapping[str, str]) -> list[Object]:
        selector = self._settings.selector
        return [
            item
            for item in self.api.items(path, query)
            if selector is None or selector.matches(item["metadata"].get("labels") or {})
        ]

    def _clusters_path(self, namespace: str) -> str:
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{_CAPI}/{self._version}{scope}/clusters"

    def _cluster_api(self) -> Iterator[Found]:
        served = (it for it in _CAPI_VERSIONS if self._serves_clusters(it))
        if (version := next(served, None)) is None:
            raise Unreachable(
                "it serves no Cluster API clusters; check `from`, or install Cluster API"
            )
        self._version = version
        for namespace in self._namespaces:
            clusters = [
                _from_cluster_object(it)
                for it in self._selected(self._clusters_path(namespace), {})
            ]
            versions = self._kubeconfig_versions(namespace) if self._kubeconfigs else {}
            for found in clusters:
                is_open = found.state is ClusterState.OK
                yield (
                    self._with_access(found, versions.get(found.credentials)) if is_open else found
                )

    def _serves_clusters(self, version: str) -> bool:
        resources = (self.api.get(f"{_CAPI}/{version}") or {}).get("resources") or ()
        return any(resource["name"] == "clusters" for resource in resources)

    def _kubeconfig_versions(self, namespace: str) -> dict[SecretId, str]:
        """Lists metadata only, because the Secrets beside a kubeconfig hold the CA's keys."""
        with suppress(Refused):
            items = self.api.items(secrets.collection_path(namespace), _CAPI_SECRETS, METADATA_LIST)
            return {_id_of(item): _version_of(item) for item in items}
        return {}

    def _with_access(self, found: Found, version: str | None) -> Found:
        secret = found.credentials
        known = self._kubeconfigs.get(secret)
        read = known if known and known[0] == version else self._kubeconfig(secret)
        if isinstance(read, str):
            return replace(found, state=ClusterState.UNREACHABLE, reason=read)
        self._kubeconfigs[secret] = read
        return replace(found, access=read[1], reload=partial(self._reload, secret))

    def _reload(self, secret: SecretId) -> Access:
        """Rereads a kubeconfig after a 401. One that lacks Cluster API's label is not watched."""
        with suppress(ClusterError):
            if not isinstance(read := self._kubeconfig(secret), str):
                return read[1]
        raise Unreachable("its kubeconfig cannot be read again")

    def _kubeconfig(self, secret: SecretId) -> tuple[str, Access] | str:
        """Returns the Secret's version and the access that it gives, or an error message."""
        label = f"its kubeconfig {self._settings.from_}/{secret}"
        try:
            found = secrets.fetch(self.api, secret)
        except Refused as error:
            return f"{label} cannot be read: {error.explain()}"
        if not found or not (content := contents_of(found).get("value")):
            return f"{label} is missing or has no key `value`; restore it"
        try:
            with well_formed(label):
                kubeconfig = Kubeconfig(label, [(None, content)])
                cluster, user = kubeconfig.cluster_and_user(None, with_user=not self._settings.auth)
                access = self._access(cluster, user, label, secret.name.removesuffix("-kubeconfig"))
        except Unreachable as error:
            return str(error)
        return _version_of(found), access

    def _access(self, cluster: Entry, user: Entry, label: str, name: str, /, **eks: str) -> Access:
        if auth := self._settings.auth:
            return with_cloud_identity(inline_access(cluster, {}, (), label), auth, name, **eks)
        return inline_access(cluster, user, self._settings.allow_exec, label)

    def _argocd(self) -> Iterator[Found]:
        for namespace in self._namespaces:
            for item in self._selected(secrets.collection_path(namespace), _ARGO_SECRETS):
                yield self._argocd_cluster(item)

    def _argocd_cluster(self, item: Object) -> Found:
        metadata = item["metadata"]
        data = {key: it.decode(errors="replace").strip() for key, it in contents_of(item).items()}
        given = data.get("name") or metadata["name"]
        name = argocd.cluster_name(given)
        namespaces = (it.strip() for it in data.get("namespaces", "").split(","))
        found = Found(
            name=name,
            argocd_name=given if given != name else None,
            uid=metadata["uid"],
            labels=metadata.get("labels") or {},
            credentials=_id_of(item),
            namespaces=tuple(filter(None, namespaces)),
            is_host=data.get("server", "").rstrip("/").removesuffix(":443") == _ARGO_OWN_CLUSTER,
        )
        if argocd.is_true((metadata.get("annotations") or {}).get(_ARGO_SKIP)):
            return replace(found, state=ClusterState.PAUSED, reason="Argo CD skip-reconcile is set")
        label = f"its Argo CD Secret {self._settings.from_}/{found.credentials}"
        try:
            with well_formed(label):
                config = data.get("config") or "{}"
                cluster, user, eks = argocd.parse_config(data["server"], given, config)
                access = self._access(cluster, user, label, name, **eks)
        except Unreachable as error:
            return replace(found, state=ClusterState.UNREACHABLE, reason=str(error))
        return replace(found, access=access)


def _from_cluster_object(cluster: Object) -> Found:
    metadata, status = cluster["metadata"], cluster.get("status") or {}
    credentials = SecretId(metadata["namespace"], f"{metadata['name']}-kubeconfig")
    found = Found(metadata["name"], metadata["uid"], metadata.get("labels") or {}, credentials)
    if (cluster.get("spec") or {}).get("paused") or "cluster.x-k8s.io/paused" in (
        metadata.get("annotations") or {}
    ):
        return replace(found, state=ClusterState.PAUSED, reason="its Cluster object is paused")
    if "deletionTimestamp" in metadata:
        return replace(
            found, state=ClusterState.PAUSED, reason="its Cluster object is being deleted"
        )
    is_up = (
        status.get("controlPlaneReady")
        or (status.get("initialization") or {}).get("controlPlaneInitialized")
        or any(
            (it.get("type"), it.get("status")) == ("ControlPlaneInitialized", "True")
            for it in status.get("conditions") or ()
        )
    )
    if not is_up:
        return replace(found, state=ClusterState.PENDING, reason="its control plane is not ready")
    return found


def _id_of(item: Object) -> SecretId:
    return SecretId(item["metadata"]["namespace"], item["metadata"]["name"])


def _version_of(item: Object) -> str:
    return str(item["metadata"]["resourceVersion"])


def _kubeconfig_version(item: Object) -> str | None:
    return _version_of(item) if _id_of(item).name.endswith("-kubeconfig") else None
