"""Keeps the import paths of earlier releases working after their modules or classes moved.

Nothing here runs until an old path is imported, so the command does not start more slowly.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

# By old module: each old name, and where it is now.
ALIASES = {
    "reconciler.definitions.catalog": {"Library": "reconciler.definitions.catalog:CatalogLoader"},
    "reconciler.engine.fleet": {"Member": "reconciler.engine.fleet:Cluster"},
    "reconciler.engine.neighbours": {
        "Neighbours": "reconciler.engine.fleet_state:FleetStateReader",
        "Standing": "reconciler.engine.fleet_state:ClusterProgress",
    },
    "reconciler.engine.roll_call": {
        "RollCall": "reconciler.engine.duplicate_clusters:DuplicateDetector"
    },
    "reconciler.engine.run": {
        "Run": "reconciler.engine.context:ReconcileContext",
        "Intent": "reconciler.engine.context:ReconcileOptions",
        "Meter": "reconciler.engine.context:Meter",
    },
    "reconciler.engine.session": {
        "Session": "reconciler.engine.cluster_state:ClusterCache",
        "Interest": "reconciler.engine.cluster_state:WatchTarget",
    },
    "reconciler.engine.sources": {"SourceReader": "reconciler.engine.copy_sources:SourceReader"},
}


class _AliasImporter:
    """Loads the module of that path if there still is one, and adds the old names to it."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in ALIASES:
            return None
        real = PathFinder.find_spec(name, path)
        spec = ModuleSpec(name, self, origin=real and real.origin, loader_state=real)  # type: ignore[arg-type]
        spec.has_location = real is not None
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if real := module.__spec__ and module.__spec__.loader_state:
            real.loader.exec_module(module)
        for old, new in ALIASES[module.__name__].items():
            home, _, name = new.partition(":")
            setattr(module, old, getattr(import_module(home), name))


def install() -> None:
    sys.meta_path.insert(0, _AliasImporter())
