"""How one build differs from a plain `kustomize build` of its folder."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from reconciler.definitions.kustomize.fields import Field
from reconciler.definitions.kustomize.kustomization import Kustomization


def _nothing(_: str) -> bool:
    return False


@dataclass(frozen=True, slots=True)
class BuildOptions:
    skips_remote: bool = False  # Charts and remote bases are left out, and are no error.
    is_followed: bool = False  # For Flux or Argo CD, which pass over empty manifests.
    hides: Callable[[str], bool] = _nothing  # True of paths that the build cannot see.


@dataclass(frozen=True, slots=True)
class Edit:
    """What Flux or Argo CD writes into the top kustomization before it builds. It is no overlay."""

    namespace: str = ""
    prefix: str = ""
    suffix: str = ""
    patches: tuple[Field, ...] = ()
    components: tuple[Field, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)

    def applied_to(self, top: Kustomization) -> Kustomization:
        added = {"patches": self.patches, "components": self.components}
        return replace(
            top,
            lists=top.lists | {name: top.lists[name] + it for name, it in added.items()},
            namespace=self.namespace or top.namespace,
            prefix=self.prefix or top.prefix,
            suffix=self.suffix or top.suffix,
            labels={**top.labels, **self.labels},
            annotations={**top.annotations, **self.annotations},
        )
