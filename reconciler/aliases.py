"""Keeps the Python names of earlier releases working after they were moved or renamed.

An import hook adds the old names when a module is loaded, so no other file mentions them.
"""

import sys
from collections.abc import Callable, Sequence
from functools import wraps
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import FunctionType, ModuleType
from typing import Any

# By old module: each old name, and where it is now.
ALIASES = {
    "reconciler.definitions.catalog": {"Library": "reconciler.definitions.catalog:CatalogLoader"},
    "reconciler.engine.fleet": {
        "Member": "reconciler.engine.fleet:Cluster",
        "listed_members": "reconciler.engine.fleet:listed_clusters",
    },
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
    "reconciler.source.worktree": {"behind_upstream": "reconciler.source.upstream:behind_upstream"},
}

# By module: each class or function whose old keywords still work, and its renamed attributes.
RENAMED: dict[str, dict[str, dict[str, str]]] = {
    "reconciler.engine.cluster_pass": {"reconcile_cluster": {}},
    "reconciler.engine.cluster_state": {
        "ClusterCache": {
            "member": "cluster",
            "contests": "contention",
            "interests": "watch_targets",
        }
    },
    "reconciler.engine.context": {"ReconcileContext": {"intent": "options"}},
    "reconciler.engine.copy_sources": {"SourceReader": {}},
    "reconciler.engine.duplicate_clusters": {"DuplicateDetector": {"twin_of": "duplicate_of"}},
    "reconciler.engine.fleet": {"Fleet": {"members": "clusters"}},
    "reconciler.engine.fleet_state": {
        "FleetStateReader": {
            "roll_call": "duplicates",
            "standing_of": "progress_of",
            "survey": "read_progress",
        }
    },
}
_KEYWORDS = {
    "intent": "options",
    "member": "cluster",
    "members": "clusters",
    "neighbours": "fleet_state",
    "run": "context",
    "session": "cache",
    "standing": "progress",
}


def _with_old_keywords(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        # `dataclasses.replace` passes the new keyword too, with the value that is being replaced.
        keywords |= {new: keywords.pop(old) for old, new in _KEYWORDS.items() if old in keywords}
        return function(*args, **keywords)

    return call


def _forward_to(name: str) -> property:
    return property(lambda self: getattr(self, name), lambda self, it: setattr(self, name, it))


def _add_old_attributes(cls: Any, renamed: dict[str, str]) -> None:
    for name, it in list(vars(cls).items()):
        if isinstance(it, FunctionType) and (name == "__init__" or not name.startswith("_")):
            setattr(cls, name, _with_old_keywords(it))
    methods = {old: new for old, new in renamed.items() if callable(getattr(cls, new, None))}
    for old, new in renamed.items():
        setattr(cls, old, getattr(cls, new) if old in methods else _forward_to(new))

    def adopt_overrides(subclass: type, /, **keywords: Any) -> None:
        """Whichever name a subclass overrides, both names call that override."""
        super(cls, subclass).__init_subclass__(**keywords)
        for names in methods.items():
            override = next(vars(it)[n] for it in subclass.__mro__ for n in names if n in vars(it))
            for name in names:
                setattr(subclass, name, override)

    if methods:
        cls.__init_subclass__ = classmethod(adopt_overrides)


class _AliasImporter:
    """Loads the module of that path if there still is one, and adds the old names to it."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in ALIASES and name not in RENAMED:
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
        for name, renamed in RENAMED.get(module.__name__, {}).items():
            if isinstance(it := getattr(module, name), type):
                _add_old_attributes(it, renamed)
            else:
                setattr(module, name, _with_old_keywords(it))
        for old, new in ALIASES.get(module.__name__, {}).items():
            home, _, name = new.partition(":")
            setattr(module, old, getattr(import_module(home), name))


def install() -> None:
    sys.meta_path.insert(0, _AliasImporter())
