"""Settings for which clusters get which layers, and what may be removed there."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from reconciler.config.cloud import CloudAuthSettings
from reconciler.config.fields import (
    ClusterName,
    File,
    Labels,
    LabelSelector,
    NamespaceGlob,
    NamespaceName,
    RepoPath,
    Section,
)
from reconciler.config.source import KeySettings
from reconciler.model.scope import EVERYWHERE, Scope


def _only_placeholders(text: str, *allowed: str) -> str:
    known = [f"{{{name}}}" for name in allowed]
    if re.search("[{}]", re.sub("|".join(map(re.escape, known)), "", text)):
        raise ValueError(f"may use only {' and '.join(known)}")
    return text


class LayerSettings(Section):
    path: RepoPath
    """A folder below `source.path`. `{cluster}` stands for the cluster's name."""
    clusters: LabelSelector | None = None
    """Label selector. Every cluster has the label name=NAME. Default: all clusters."""
    optional: bool = False
    """Whether the folder may be missing."""
    namespace: NamespaceName | None = None
    """Puts every Secret of the layer in this namespace, whichever one it names."""
    namespaces: tuple[NamespaceGlob, ...] = ()
    """Names or globs. A definition, fan-out, copy or substitution that reaches further fails."""
    keys: KeySettings | None = None
    """The only keys that open this layer's files. They open no other layer's."""
    follow: Literal["flux", "argocd"] | None = None
    """Follow that tool's objects from `path`. For Argo CD, `path` may also be a glob of files."""
    repo: Annotated[str, Field(min_length=1)] | None = None
    """The URL by which those objects name this repo. Default: `source.url`, or git's origin."""
    home: str | None = None
    """The cluster that Argo CD calls in-cluster, or `{cluster}`. Optional with one cluster."""

    @property
    def scope(self) -> Scope:
        globs = self.namespaces or tuple(filter(None, [self.namespace]))
        return Scope(globs, takes_moves=not self.namespaces) if globs else EVERYWHERE

    @field_validator("namespaces")
    @classmethod
    def _some_namespace(cls, globs: tuple[str, ...]) -> tuple[str, ...]:
        if not globs:
            raise ValueError("is empty; list a namespace, or leave it out to allow all")
        return tuple(sorted(set(globs)))

    @field_validator("keys")
    @classmethod
    def _own_keys_only(cls, keys: KeySettings | None) -> KeySettings:
        if keys is None or keys == KeySettings():
            raise ValueError("is empty; name this layer's keys, or leave it out to use the others")
        return keys.model_copy(update={"age_files": keys.age_files or ()})

    @model_validator(mode="after")
    def _namespace_is_allowed(self) -> Self:
        if self.namespace and not self.scope.covers(self.namespace):
            raise ValueError("`namespace` is not among `namespaces`; add it there")
        return self

    @model_validator(mode="after")
    def _options_match_follow(self) -> Self:
        if self.repo and not self.follow:
            raise ValueError("`repo` needs `follow`; add that, or remove `repo`")
        if self.home and self.follow != "argocd":
            raise ValueError("`home` needs `follow: argocd`; add that, or remove `home`")
        return self

    @field_validator("path")
    @classmethod
    def _known_placeholders(cls, path: str) -> str:
        return _only_placeholders(path, "cluster")


class PruneSettings(Section):
    keys: Literal["owned", "unknown"] = "owned"
    """`owned` removes the keys that git has dropped; `unknown` also those it never had."""
    secrets: Literal["orphan", "delete"] = "orphan"
    """What happens to a Secret that git no longer defines."""
    max_deletions: Annotated[int, Field(ge=0, strict=True)] = 10
    """Per cluster and pass; recreates count. Above it, all of them are held."""
    in_use: Literal["warn", "hold"] = "warn"
    """What happens to the removal of a Secret or key that a workload still requires."""


class _TargetOptions(Section):
    labels: Labels = Field(default_factory=dict)
    """Labels for selectors to match."""
    namespaces: tuple[NamespaceName, ...] = ()
    """If set, the only namespaces touched. Namespaced Roles are then enough."""
    prune: PruneSettings = Field(default_factory=PruneSettings)
    """Overrides those top-level `prune` fields that it sets."""
    auth: CloudAuthSettings | None = None
    """Log in with a cloud identity, in place of the kubeconfig's user."""

    @field_validator("labels")
    @classmethod
    def _name_is_reserved(cls, labels: dict[str, str]) -> dict[str, str]:
        if "name" in labels:
            raise ValueError("must not set `name`, which is always the cluster's name")
        return labels


class ClusterSettings(_TargetOptions):
    name: ClusterName
    """Stored in the record of each Secret. To change it, see `previous_names`."""
    kubeconfig: File | None = None
    """Default: KUBECONFIG, then ~/.kube/config."""
    context: str | None = None
    """Default: the kubeconfig's current context."""
    in_cluster: bool = False
    """Use the Pod's service account in place of a kubeconfig."""
    previous_names: tuple[str, ...] = ()
    """Names whose records are this cluster's too: after a rename, a pivot or a restore."""
    paused: bool = False
    """Leave the cluster alone."""
    target: bool = True
    """If false, the cluster is used only for discovery, copy-from or Leases."""

    @model_validator(mode="after")
    def _one_source_of_credentials(self) -> Self:
        if self.in_cluster and (self.kubeconfig or self.context):
            raise ValueError("takes either in_cluster or kubeconfig and context, not both")
        return self


class DiscoverySettings(_TargetOptions):
    kind: Literal["cluster-api", "argocd"]
    """Cluster API's Cluster objects, or Argo CD's cluster Secrets."""
    from_: ClusterName = Field(alias="from")
    """The cluster, from `clusters`, that holds them."""
    from_namespaces: tuple[NamespaceName, ...] = ()
    """Where to look. Default: `argocd` for Argo CD; else that cluster's `namespaces`, or all."""
    selector: LabelSelector | None = None
    """Only objects with these labels."""
    name: str = "{name}"
    """Template for the cluster's name, with `{name}` and `{namespace}`."""
    allow_exec: tuple[str, ...] = ()
    """Commands that discovered credentials may run, exactly as they name them."""

    @field_validator("name")
    @classmethod
    def _known_placeholders(cls, name: str) -> str:
        return _only_placeholders(name, "name", "namespace")
