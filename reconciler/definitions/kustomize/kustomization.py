"""Parses one kustomization file, and validates the fields that affect all its Secrets."""

from dataclasses import dataclass, replace

from reconciler.definitions.kustomize.fields import Broken, Field
from reconciler.formats.yaml import load_documents

_LISTS = (
    *("resources", "bases", "components", "secretGenerator", "generators", "labels"),
    *("patches", "patchesStrategicMerge", "patchesJson6902", "transformers", "replacements"),
    *("vars", "configurations", "buildMetadata", "helmCharts", "helmChartInflationGenerator"),
    "configMapGenerator",
)
_OTHERS = (
    *("apiVersion", "kind", "namespace", "namePrefix", "nameSuffix"),
    *("commonLabels", "commonAnnotations", "generatorOptions"),
)
_HARMLESS = (
    *("metadata", "images", "imageTags", "replicas", "crds", "openapi"),
    *("helmGlobals", "sortOptions", "validators"),
)


@dataclass(frozen=True, slots=True)
class Kustomization:
    file: str
    folder: str  # Where its paths start.
    is_component: bool
    lists: dict[str, tuple[Field, ...]]  # Their entries are checked when used, each on its own.
    namespace: str
    prefix: str
    suffix: str
    labels: dict[str, str]
    annotations: dict[str, str]
    generator_options: Field

    def entries(self, *names: str) -> list[Field]:
        return [entry for name in names for entry in self.lists[name]]

    def secret_settings(self) -> str:
        """Equal for two versions that build the same Secrets, as when only an image differs."""
        count = len(self.lists["configMapGenerator"])
        # As text, since `1 == True` but only one of them is valid.
        return repr((count, replace(self, lists=self.lists | {"configMapGenerator": ()})))

    def outline(self) -> str:
        """Equal for two versions that differ only in labels, annotations and inline contents."""
        lists = self.lists | {"labels": ()}
        for name, content in ("secretGenerator", "literals"), ("patches", "patch"):
            lists[name] = tuple(
                replace(it, value=it.value | {content: None}) if isinstance(it.value, dict) else it
                for it in lists[name]
            )
        return replace(self, lists=lists, labels={}, annotations={}).secret_settings()


def parse_kustomization(path: str, raw: bytes) -> Kustomization:
    documents = [document for document in load_documents(raw) if document is not None]
    if len(documents) > 1:
        raise Broken(path, "holds more than one document; keep one")
    return kustomization_of(Field(path, "", documents[0] if documents else None))


def kustomization_of(top: Field) -> Kustomization:
    path = top.only(*_LISTS, *_OTHERS, *_HARMLESS).file
    if all(
        member.value is None or key in ("apiVersion", "kind")
        for key, member in top.members().items()
    ):
        raise Broken(path, "is empty; write `resources: []` if it is meant to define nothing")
    if top["kind"].text() not in ("", "Kustomization", "Component"):
        raise top["kind"].error("must be Kustomization or Component")
    if not (top["apiVersion"].text() or "kustomize.config.k8s.io").startswith("kustomize.config."):
        raise top["apiVersion"].error("must be in the group kustomize.config.k8s.io")
    labels: dict[str, str] = {}
    for entry in top["labels"]:
        entry.only("pairs", "includeSelectors", "includeTemplates", "fields")
        labels |= entry["pairs"].texts()
    return Kustomization(
        file=path,
        folder=path.rpartition("/")[0],
        is_component=top["kind"].text() == "Component",
        lists={name: _entries(top, name) for name in _LISTS},
        namespace=top["namespace"].text(),
        prefix=top["namePrefix"].text(),
        suffix=top["nameSuffix"].text(),
        labels=labels | top["commonLabels"].texts(),
        annotations=top["commonAnnotations"].texts(),
        generator_options=top["generatorOptions"],
    )


def _entries(top: Field, name: str) -> tuple[Field, ...]:
    if name == "configMapGenerator" and not isinstance(top[name].value, list):
        return ()  # A mistake in it cannot change a Secret.
    return tuple(top[name])
