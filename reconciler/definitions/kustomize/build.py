"""Walks a tree of kustomizations, doing what each asks in kustomize's order."""

from collections.abc import Iterator
from contextlib import contextmanager

from reconciler.definitions.kustomize import unsupported
from reconciler.definitions.kustomize.fields import Broken, Field
from reconciler.definitions.kustomize.generators import generate
from reconciler.definitions.kustomize.ksops import is_ksops, run_ksops
from reconciler.definitions.kustomize.kustomization import Kustomization
from reconciler.definitions.kustomize.manifests import resources_in
from reconciler.definitions.kustomize.patches import Patcher
from reconciler.definitions.kustomize.prefetch import prefetch
from reconciler.definitions.kustomize.reader import Reader
from reconciler.definitions.kustomize.resources import PendingFault, ResourceSet, size_of
from reconciler.definitions.kustomize.targets import aims_at_secrets

_LONGEST_NAME = 253
_PATCH_FIELDS = ("path", "patch", "target", "options")
_HELM = "may hold Secrets, and charts are not rendered; move the chart out of this layer"
_MARKERS = {"LabelTransformer": "labels", "AnnotationsTransformer": "annotations"}
_BY_FIELD_SPECS = (
    *("PrefixTransformer", "SuffixTransformer", "PrefixSuffixTransformer"),
    *("ImageTagTransformer", "ReplicaCountTransformer"),
)


@contextmanager
def _hiding(pile: ResourceSet) -> Iterator[None]:
    """For what can only add Secrets."""
    try:
        yield
    except Broken as error:
        pile.report(PendingFault(error.problem, opaque=True))


@contextmanager
def _spoiling(pile: ResourceSet) -> Iterator[None]:
    """For what can also change any Secret that is there."""
    try:
        yield
    except Broken as error:
        trouble = PendingFault(error.problem, opaque=True)
        pile.report(trouble)
        pile.spoil_all(trouble)


class Build:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.troubles: list[PendingFault] = []
        # These two act on the whole build, wherever they are declared.
        self._configurations: list[tuple[Field, str]] = []
        self._vars: list[Field] = []

    def run(self, top: Kustomization) -> ResourceSet:
        prefetch(top, self.reader)
        built = ResourceSet(self.troubles)
        self._accumulate(top, built)
        pile = built.spawn()
        pile.extend(built)  # Finds those that the last transformers gave one name.
        for entry, folder in self._configurations:
            with _spoiling(pile):
                for configuration in self.reader.configuration(entry, folder):
                    unsupported.check_configuration(configuration)
        for entry in top.entries("buildMetadata"):
            with _spoiling(pile):
                raise entry.error("would add to every Secret's metadata; remove it")
        unsupported.check_vars(self._vars, pile)
        return pile

    def _accumulate(self, kustomization: Kustomization, pile: ResourceSet) -> None:
        folder = kustomization.folder
        self.reader.steps.spend()
        self.reader.visits.spend(sum(map(len, kustomization.lists.values())))
        self._configurations += ((each, folder) for each in kustomization.entries("configurations"))
        self._vars += kustomization.entries("vars")
        self._add_resources(kustomization, pile)
        self._generate(kustomization, pile)
        for entry in kustomization.entries("components"):
            with _spoiling(pile):
                component = self.reader.kustomization_in(entry.path(folder), entry)
                if not component.is_component:
                    raise entry.error("is not a Component; list it under `resources`")
                self._accumulate(component, pile)
        self._transform(kustomization, pile)

    def _add_resources(self, kustomization: Kustomization, pile: ResourceSet) -> None:
        reader = self.reader
        for entry in kustomization.entries("resources", "bases"):
            with _hiding(pile):
                if reader.is_file(path := entry.path(kustomization.folder)):
                    for resource in resources_in(path, reader.manifests(path), pile, reader):
                        pile.add(resource)
                    continue
                base = reader.kustomization_in(path, entry)
                if base.is_component:
                    raise entry.error("is a Component; list it under `components`")
                inner = pile.spawn()
                self._accumulate(base, inner)
                reader.visits.spend(len(inner) + len(inner.gaps))
                pile.extend(inner)

    def _generate(self, kustomization: Kustomization, pile: ResourceSet) -> None:
        for entry in kustomization.entries("secretGenerator"):
            with _spoiling(pile):
                generate(entry, kustomization, pile, self.reader)
        for entry in kustomization.entries("helmCharts", "helmChartInflationGenerator"):
            with _hiding(pile):
                raise entry.error(_HELM)
        for entry in _inline_first(kustomization.entries("generators")):
            with _spoiling(pile):
                for generator in self.reader.configuration(entry, kustomization.folder):
                    with _spoiling(pile):
                        self._run_generator(generator, entry, kustomization.folder, pile)

    def _run_generator(
        self, generator: Field, entry: Field, folder: str, pile: ResourceSet
    ) -> None:
        if is_ksops(generator):
            run_ksops(generator, folder, pile, self.reader)
        elif _builtin_kind(generator) == "HelmChartInflationGenerator":
            with _hiding(pile):
                raise entry.error(_HELM)
        elif _builtin_kind(generator) != "ConfigMapGenerator":
            raise entry.error("is not KSOPS, and no plugin is run; use KSOPS or `secretGenerator`")

    def _transform(self, kustomization: Kustomization, pile: ResourceSet) -> None:
        reader, folder = self.reader, kustomization.folder
        for entry in kustomization.entries("patchesStrategicMerge"):
            with _spoiling(pile):
                Patcher(entry, folder, pile, reader).strategic_merge()
        for entry in kustomization.entries("patches"):
            with _spoiling(pile):
                Patcher(entry.only(*_PATCH_FIELDS), folder, pile, reader).patch()
        self._rename(kustomization, pile)
        self._mark(kustomization, pile)
        for entry in kustomization.entries("patchesJson6902"):
            with _spoiling(pile):
                Patcher(entry.only(*_PATCH_FIELDS), folder, pile, reader).patch(
                    remembers_name=False
                )
        for entry in kustomization.entries("replacements"):
            with _spoiling(pile):
                unsupported.check_replacement(entry, folder, pile, reader)
        for entry in _inline_first(kustomization.entries("transformers")):
            with _spoiling(pile):
                for transformer in reader.configuration(entry, folder):
                    self._run_transformer(transformer, entry, folder, pile)

    def _rename(self, kustomization: Kustomization, pile: ResourceSet) -> None:
        namespace, prefix, suffix = (
            kustomization.namespace,
            kustomization.prefix,
            kustomization.suffix,
        )
        if not (namespace or prefix or suffix):
            return
        self.reader.visits.spend(len(pile) + len(pile.gaps))
        for resource in pile:
            self.reader.visits.spend(len(resource.former) // 4)
            resource.other_files[kustomization.file] = None
            if namespace:
                resource.remember_name()
                resource.set_metadata(namespace=namespace)
                resource.moved = kustomization.file, namespace
            for before, after in ((prefix, ""), ("", suffix)):
                # A name that is too long already is left to be refused, and cannot fill memory.
                if (before or after) and len(resource.id.name) <= _LONGEST_NAME:
                    resource.remember_name()
                    name = before + resource.id.name + after
                    resource.set_metadata(name=name[: _LONGEST_NAME + 1])
            pile.index(resource)
        for gap in pile.gaps:
            if gap.mentions:
                names = (prefix + name + suffix for name in gap.mentions)
                gap.mentions = frozenset(name[: _LONGEST_NAME + 1] for name in names)

    def _mark(self, kustomization: Kustomization, pile: ResourceSet) -> None:
        for entry in kustomization.entries("labels"):
            with _spoiling(pile):
                unsupported.check_field_specs(entry["fields"], "labels")
        self._add_marks("labels", kustomization.labels, pile)
        self._add_marks("annotations", kustomization.annotations, pile)

    def _add_marks(self, section: str, added: dict[str, str], pile: ResourceSet) -> None:
        for resource in pile if added else ():
            resource.set_metadata(**{section: {**resource.marks(section), **added}})
            self.reader.visits.spend(size_of(resource.body))

    def _run_marker(self, transformer: Field, section: str, pile: ResourceSet) -> None:
        specs = list(transformer["fieldSpecs"])
        followed = [
            spec
            for spec in specs
            if spec["path"].text() == f"metadata/{section}"
            and spec["create"].flag()
            and unsupported.is_for_secrets(spec)
        ]
        unsupported.check_field_specs(spec for spec in specs if spec not in followed)
        if followed:
            self._add_marks(section, transformer[section].texts(), pile)

    def _run_mover(self, transformer: Field, pile: ResourceSet) -> None:
        unsupported.check_field_specs(transformer["fieldSpecs"], "namespace")
        namespace = transformer["metadata"]["namespace"].text()
        unset_only = transformer["unsetOnly"].flag()
        self.reader.visits.spend(len(pile))
        for resource in pile if namespace else ():
            resource.remember_name()
            if not (unset_only and resource.body["metadata"].get("namespace")):
                resource.set_metadata(namespace=namespace)
            pile.index(resource)

    def _run_transformer(
        self, transformer: Field, entry: Field, folder: str, pile: ResourceSet
    ) -> None:
        kind = _builtin_kind(transformer)
        if kind == "PatchTransformer":
            Patcher(transformer, folder, pile, self.reader).patch()
        elif kind == "PatchJson6902Transformer" and not aims_at_secrets(transformer["target"]):
            return
        elif kind == "ReplacementTransformer":
            for replacement in transformer["replacements"]:
                unsupported.check_replacement(replacement, folder, pile, self.reader)
        elif kind in _MARKERS:
            self._run_marker(transformer, _MARKERS[kind], pile)
        elif kind == "NamespaceTransformer":
            self._run_mover(transformer, pile)
        elif kind in _BY_FIELD_SPECS:
            unsupported.check_field_specs(transformer["fieldSpecs"])
        else:
            raise entry.error("is a transformer that is not supported; use patches in its place")


def _builtin_kind(plugin: Field) -> str:
    return plugin["kind"].text() if plugin["apiVersion"].text() == "builtin" else ""


def _inline_first(entries: list[Field]) -> list[Field]:
    return sorted(
        entries, key=lambda entry: not (isinstance(entry.value, str) and entry.is_inline())
    )
