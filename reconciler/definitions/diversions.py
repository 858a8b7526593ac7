"""Finds a definition that is still in its layer, but no longer reaches its Secret."""

from collections.abc import Mapping
from dataclasses import dataclass

from reconciler.definitions.catalog import Catalog
from reconciler.model.observed import Live
from reconciler.model.target import Target
from reconciler.model.wanted import Diversion, DiversionKind


@dataclass(frozen=True, eq=False)
class Diversions:
    """The config is often outside git, so this goes by the live values, and not by history."""

    catalog: Catalog
    target: Target
    targets: Mapping[str, Target]

    def __call__(self, live: Live, path: str) -> Diversion | None:
        """`path` is a layer that supplied the Secret, and no longer does."""
        namespace, name = live.id
        layers = [it for it in self.catalog.layers_for(self.target) if it.path == path]
        refused = f"the `namespaces` of its layer {path} leave out {namespace}"
        # An error in a confined layer holds nothing outside it, and may hide this definition.
        for layer in layers:
            if layer.contents.faults and not (layer.namespace or layer.scope.covers(namespace)):
                return Diversion(DiversionKind.REFUSED, refused)
        for layer, it in ((at, it) for at in layers for it in at.contents.by_name.get(name, ())):
            is_live = any(live.digests.get(key) == value.digest for key, value in it.data.items())
            if not is_live:
                continue
            placement, home = it.placement, layer.namespace or it.namespace
            if not (placement.fans_out or layer.namespace or home in (None, namespace)):
                continue  # It is another namespace's Secret, with the same values.
            if not any(map(placement.selects, (self.target, *self.targets.values()))):
                reason = f"{it.file} is for clusters with {placement.clusters}, and there is none"
                return Diversion(DiversionKind.NO_CLUSTER, reason, str(placement.clusters))
            if not placement.selects(self.target):
                continue
            if not (layer.namespace or layer.scope.covers(namespace)):
                return Diversion(DiversionKind.REFUSED, refused)
            if not placement.fans_out:
                home = home or self.catalog.settings.default_namespace
                reason = f"the config now sends {it.file} to the namespace {home}"
                return Diversion(DiversionKind.MOVED, reason)
        return None
