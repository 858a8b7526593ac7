"""Follows a `kustomization.yaml` in process, as far as it shapes Secrets."""

from reconciler.definitions.kustomize.layer import read_kustomization
from reconciler.definitions.kustomize.name_hash import apply_name_hash

__all__ = ["apply_name_hash", "read_kustomization"]
