"""The top level of the config file, and the checks that span its sections."""

from collections import Counter
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from reconciler.config.daemon import (
    CommitStatusSettings,
    HighAvailabilitySettings,
    NotificationSettings,
    ServerSettings,
    WebhookSettings,
)
from reconciler.config.fields import Duration, NamespaceName, OwnerName, Section
from reconciler.config.fleet import (
    ClusterSettings,
    DiscoverySettings,
    LayerSettings,
    PruneSettings,
)
from reconciler.config.rollout import RolloutSettings, RolloutStateSettings
from reconciler.config.source import KeySettings, SourceSettings
from reconciler.model.marks import DEFAULT_OWNER


class KustomizeSettings(Section):
    name_hash: bool | None = None
    """Whether generated names get kustomize's hash suffix. Default: true in a followed layer."""
    remote: Literal["refuse", "skip"] = "refuse"
    """`skip` leaves the Secrets of charts and remote bases to another tool."""


class Settings(Section):
    """secret-reconciler's configuration. Relative paths start at the file's folder."""

    name: OwnerName = DEFAULT_OWNER
    """Marks the Secrets that this installation manages. To delete Secrets, you must set it."""
    source: SourceSettings = Field(default_factory=SourceSettings)
    keys: KeySettings = Field(default_factory=KeySettings)
    layers: tuple[LayerSettings, ...] = Field(default_factory=lambda: (LayerSettings(path=""),))
    """The folders that hold Secrets. Later layers override earlier ones. Default: everything."""
    clusters: tuple[ClusterSettings, ...] = ()
    """The clusters to manage. Default: the current kube context."""
    discovery: tuple[DiscoverySettings, ...] = ()
    """Find more clusters through Cluster API or Argo CD."""
    prune: PruneSettings = Field(default_factory=PruneSettings)
    copy_sources: tuple[str, ...] = ()
    """CLUSTER/NAMESPACE/NAME globs of the Secrets that copy-from may read."""
    default_namespace: NamespaceName | None = None
    """The namespace of Secrets that name none. Without it, they are errors."""
    create_namespaces: bool = False
    """Create a missing namespace instead of waiting for it."""
    restart_workloads: bool = False
    """Let the `restart` annotation restart workloads."""
    allow_plaintext: bool = False
    """Accept values that were not encrypted."""
    kustomize: KustomizeSettings = Field(default_factory=KustomizeSettings)
    request_timeout: Duration = Field(default="20s", validate_default=True)
    """How long to wait for an API server or a credential plugin."""
    resync_interval: Duration = Field(default="10m", validate_default=True)
    """How often the daemon lists each cluster in full, in addition to watching it."""
    expiry_warning: Duration = Field(default="14d", validate_default=True)
    """Warn about a TLS certificate that expires within this time."""
    server: ServerSettings = Field(default_factory=ServerSettings)
    webhook: WebhookSettings | None = None
    """Receive push webhooks from the git host."""
    high_availability: HighAvailabilitySettings | None = None
    """Share the clusters among replicas, through Leases."""
    rollout: RolloutSettings | None = None
    """Move each commit through waves of clusters, and allow pins."""
    notifications: tuple[NotificationSettings, ...] = ()
    """Where the daemon sends notifications of holds, failures, outages and deletions."""
    commit_status: CommitStatusSettings | None = None
    """Mark each commit on the git host with its outcome."""

    @property
    def shared_keys(self) -> KeySettings:
        """`keys`, less the key files that a layer has for itself."""
        taken = {path for it in self.layers if it.keys for path in it.keys.age_files or ()}
        if not (self.keys.age_files and taken):
            return self.keys
        rest = tuple(path for path in self.keys.age_files if path not in taken)
        return self.keys.model_copy(update={"age_files": rest})

    @property
    def rollout_state(self) -> RolloutStateSettings | HighAvailabilitySettings | None:
        return (self.rollout.state or self.high_availability) if self.rollout else None

    def prune_for(self, override: PruneSettings) -> PruneSettings:
        return self.prune.model_copy(update=override.model_dump(exclude_unset=True))

    @field_validator("clusters")
    @classmethod
    def _not_empty(cls, clusters: tuple[ClusterSettings, ...]) -> tuple[ClusterSettings, ...]:
        if not clusters:
            raise ValueError("is empty; list a cluster, or leave it out to use the current context")
        return clusters

    @field_validator("layers")
    @classmethod
    def _some_layer(cls, layers: tuple[LayerSettings, ...]) -> tuple[LayerSettings, ...]:
        if not layers:
            raise ValueError("is empty; list a folder, or leave it out to read the whole root")
        return layers

    @field_validator("copy_sources")
    @classmethod
    def _three_parts(cls, globs: tuple[str, ...]) -> tuple[str, ...]:
        if any(len(parts := glob.split("/")) != 3 or not all(parts) for glob in globs):
            raise ValueError('must each be CLUSTER/NAMESPACE/NAME, such as "mgmt/vault/*"')
        return globs

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        names = Counter(cluster.name for cluster in self.clusters)
        for name, count in names.items():
            if count > 1:
                raise ValueError(f"clusters: the name {name} is used twice; rename one")
        users = {f"discovery[{i}].from": entry.from_ for i, entry in enumerate(self.discovery)}
        if self.high_availability:
            users["high_availability.cluster"] = self.high_availability.cluster
        if self.rollout and self.rollout.state:
            users["rollout.state.cluster"] = self.rollout.state.cluster
        elif self.rollout and not self.high_availability:
            raise ValueError(
                "rollout.state: is required without `high_availability`; name the `cluster` and "
                "`namespace` that hold the rollout's ConfigMap"
            )
        for field, name in users.items():
            if name not in names:
                raise ValueError(f"{field}: {name} is not under `clusters`; add it there")
        return self

    @model_validator(mode="after")
    def _argocd_has_a_home(self) -> Self:
        names = [cluster.name for cluster in self.clusters]
        for index, layer in enumerate(self.layers):
            if layer.follow == "argocd" and not layer.home and (len(names) > 1 or self.discovery):
                raise ValueError(
                    f"layers[{index}].home: is required with several clusters; name the one that "
                    'Argo CD runs on, or write "{cluster}" if each has its own'
                )
            if names and layer.home not in (None, "{cluster}", *names):
                raise ValueError(
                    f"layers[{index}].home: is not under `clusters`; add that cluster, "
                    "with `target: false` if it gets no Secrets"
                )
        return self

    @model_validator(mode="after")
    def _statuses_have_a_token(self) -> Self:
        host = self.commit_status
        if host and not (
            host.token_file or (host.kind == "github" and self.source.auth.github_app)
        ):
            raise ValueError(
                "commit_status.token_file: is required, unless `kind` is github and "
                "source.auth.github_app is set"
            )
        return self

    @model_validator(mode="after")
    def _deleting_needs_a_name(self) -> Self:
        policies = [self.prune, *(entry.prune for entry in (*self.clusters, *self.discovery))]
        if self.name == DEFAULT_OWNER and any(prune.secrets == "delete" for prune in policies):
            raise ValueError(
                "prune.secrets: `delete` needs an owner id of its own; "
                "set the top-level `name`, such as `name: prod`"
            )
        return self
