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
    """Selects the clusters that get this layer. Default: all."""
    optional: bool = False
    """Whether the folder may be missing."""
    namespace: NamespaceName | None = None
    """Puts every Secret of the layer in this namespace, whichever one it names."""
    namespaces: tuple[NamespaceGlob, ...] = ()
    """Names or globs of the only namespaces that this layer may read or write."""
    keys: KeySettings | None = None
    """The only keys for this layer's files. No other layer may use them."""
    follow: Literal["flux", "argocd"] | None = None
    """Find the Secrets through that tool's objects, starting at `path`."""
    repo: Annotated[str, Field(min_length=1)] | None = None
    """This repo's URL in the followed objects. Default: `source.url`, or git's origin."""
    home: str | None = None
    """The cluster that Argo CD runs on, or `{cluster}` if each cluster has its own."""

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
    """`owned` removes keys that git dropped. `unknown` also removes keys that git never had."""
    secrets: Literal["orphan", "delete"] = "orphan"
    """Whether a Secret that git no longer defines is kept or deleted."""
    max_deletions: Annotated[int, Field(ge=0, strict=True)] = 10
    """If a pass would delete or recreate more Secrets on one cluster, it holds them all."""
    in_use: Literal["warn", "hold"] = "warn"
    """What to do before removing a Secret or key that a workload still requires."""


class _TargetOptions(Section):
    labels: Labels = Field(default_factory=dict)
    """Labels for selectors. Every cluster also has the label `name`."""
    namespaces: tuple[NamespaceName, ...] = ()
    """The only namespaces to manage. Default: all."""
    prune: PruneSettings = Field(default_factory=PruneSettings)
    """Overrides single fields of the top-level `prune`."""
    auth: CloudAuthSettings | None = None
    """Log in with a cloud identity instead of the kubeconfig's user."""

    @field_validator("labels")
    @classmethod
    def _name_is_reserved(cls, labels: dict[str, str]) -> dict[str, str]:
        if "name" in labels:
            raise ValueError("must not set `name`, which is always the cluster's name")
        return labels


class ClusterSettings(_TargetOptions):
    name: ClusterName
    """The cluster's name. It is stored on each Secret, so that a wrong context is noticed."""
    kubeconfig: File | None = None
    """Default: KUBECONFIG, then ~/.kube/config."""
    context: str | None = None
    """Default: the kubeconfig's current context."""
    in_cluster: bool = False
    """Use the Pod's service account instead of a kubeconfig."""
    previous_names: tuple[str, ...] = ()
    """Names that this cluster had before a rename, a pivot or a restore."""
    paused: bool = False
    """Leave the cluster alone."""
    target: bool = True
    """If false, the cluster gets no Secrets, but other settings can refer to it."""

    @model_validator(mode="after")
    def _one_source_of_credentials(self) -> Self:
        if self.in_cluster and (self.kubeconfig or self.context):
            raise ValueError("takes either in_cluster or kubeconfig and context, not both")
        return self


class DiscoverySettings(_TargetOptions):
    kind: Literal["cluster-api", "argocd"]
    """Read Cluster API's Cluster objects, or Argo CD's cluster Secrets."""
    from_: ClusterName = Field(alias="from")
    """The cluster, from `clusters`, that holds those objects."""
    from_namespaces: tuple[NamespaceName, ...] = ()
    """Where to look. Default: `argocd` for Argo CD, otherwise all allowed namespaces."""
    selector: LabelSelector | None = None
    """Selects the objects by label."""
    name: str = "{name}"
    """Template for the cluster's name, with `{name}` and `{namespace}`."""
    allow_exec: tuple[str, ...] = ()
    """The exact commands that discovered credentials may run."""

    @field_validator("name")
    @classmethod
    def _known_placeholders(cls, name: str) -> str:
        return _only_placeholders(name, "name", "namespace")
