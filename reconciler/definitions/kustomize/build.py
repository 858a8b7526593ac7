"""Walks a tree of kustomizations, doing what each asks in kustomize's order."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from reconciler.definitions.kustomize import replacements, unsupported
from reconciler.definitions.kustomize.fields import Broken, Field
from reconciler.definitions.kustomize.generators import generate
from reconciler.definitions.kustomize.ksops import is_ksops, run_ksops
from reconciler.definitions.kustomize.kustomization import Kustomization
from reconciler.definitions.kustomize.manifests import resources_in
from reconciler.definitions.kustomize.patches import Patcher
from reconciler.definitions.kustomize.prefetch import prefetch
from reconciler.definitions.kustomize.reader import Reader
from reconciler.definitions.kustomize.resources import (
    CONFIG_MAP,
    SECRET,
    Kind,
    PendingFault,
    ResourceSet,
    size_of,
)
from reconciler.definitions.kustomize.targets import aims_at

_LONGEST_NAME = 253
_PATCH_FIELDS = ("path", "patch", "target", "options")
_HELM = (
    "may hold Secrets, and charts are not rendered; move the chart out of this layer, or set "
    "`kustomize.remote: skip` to leave its Secrets to another tool"
)
_GENERATORS = {SECRET.name: "secretGenerator", CONFIG_MAP.name: "configMapGenerator"}
_NAMESPACE = "Namespace"
_MARKERS = {"LabelTransformer": "labels", "AnnotationsTransformer": "annotations"}
_BY_FIELD_SPECS = (
    *("PrefixTransformer", "SuffixTransformer", "PrefixSuffixTransformer"),
    *("ImageTagTransformer", "ReplicaCountTransformer"),
)


@contextmanager
def _may_add(resources: ResourceSet) -> Iterator[None]:
    """Reports the error of a step that can only add Secrets. Those already read go on."""
    try:
        yield
    except Broken as error:
        resources.report(PendingFault(error.problem, opaque=True))


@contextmanager
def _may_change_any(resources: ResourceSet) -> Iterator[None]:
    """Reports the error of a step that could change any Secret, and blocks them all."""
    try:
        yield
    except Broken as error:
        fault = PendingFault(error.problem, opaque=True)
        resources.report(fault)
        resources.block_all(fault)


class _Reached(Exception):
    """A partial build has come to the replacement that it was made for."""


class Build:
    """Collects the objects of the reader's kind."""

    def __init__(self, reader: Reader, stop_at: tuple[Field, ResourceSet] | None = None) -> None:
        self.reader = reader
        self._stop_at = stop_at
        self._tops: dict[ResourceSet, Kustomization] = {}  # The kustomization that began each set.
        self.faults: list[PendingFault] = []
        # These two act on the whole build, wherever they are declared.
        self._configurations: list[tuple[Field, str]] = []
        self._vars: list[Field] = []

    def run(self, top: Kustomization) -> ResourceSet:
        if self.reader.kind == SECRET:  # That build always comes first.
            prefetch(top, self.reader)
        built = ResourceSet(self.faults)
        self._accumulate(top, built)
        resources = built.new_set()
        resources.extend(built)  # Finds those that the last transformers gave one name.
        for entry, folder in self._configurations:
            with _may_change_any(resources):
                for configuration in self.reader.configuration(entry, folder):
                    unsupported.check_configuration(configuration, self.reader.kind)
        if self.reader.kind == SECRET:
            for entry in top.entries("buildMetadata"):
                with _may_change_any(resources):
                    raise entry.error("would add to every Secret's metadata; remove it")
            unsupported.check_vars(self._vars, resources)
        return resources

    def _accumulate(self, kustomization: Kustomization, resources: ResourceSet) -> None:
        folder = kustomization.folder
        self._tops.setdefault(resources, kustomization)
        self.reader.trace.enter(kustomization)
        self.reader.steps.spend()
        self.reader.visits.spend(sum(map(len, kustomization.lists.values())))
        self._configurations += ((each, folder) for each in kustomization.entries("configurations"))
        if variables := kustomization.entries("vars"):
            self._vars += variables
            self.reader.trace.always_reach()
        self._add_resources(kustomization, resources)
        self._generate(kustomization, resources)
        for entry in self._steps(kustomization, "components"):
            self.reader.trace.always_run()
            with _may_change_any(resources):
                if self._skips_remote(entry, resources):
                    continue
                component = self.reader.kustomization_in(entry.path(folder), entry)
                if not component.is_component:
                    raise entry.error("is not a Component; list it under `resources`")
                self._accumulate(component, resources)
        self._transform(kustomization, resources)

    def _steps(self, kustomization: Kustomization, *lists: str) -> Iterator[Field]:
        return self.reader.trace.steps(lists[0], kustomization.entries(*lists))

    def _add_resources(self, kustomization: Kustomization, resources: ResourceSet) -> None:
        reader = self.reader
        for entry in self._steps(kustomization, "resources", "bases"):
            with _may_add(resources):
                if self._skips_remote(entry, resources):
                    continue
                if reader.is_file(path := entry.path(kustomization.folder)):
                    for resource in resources_in(path, reader.manifests(path), resources, reader):
                        reader.trace.created(resource)
                        resources.add(resource)
                    continue
                base = reader.kustomization_in(path, entry)
                if base.is_component:
                    raise entry.error("is a Component; list it under `components`")
                inner = resources.new_set()
                self._accumulate(base, inner)
                reader.visits.spend(len(inner) + len(inner.gaps))
                resources.extend(inner)

    def _generate(self, kustomization: Kustomization, resources: ResourceSet) -> None:
        if kustomization.entries("configMapGenerator"):
            self.reader.kinds.add(CONFIG_MAP.name)
        field = _GENERATORS.get(self.reader.kind.name, "")
        for entry in self.reader.trace.steps(field, kustomization.lists.get(field, ())):
            with _may_change_any(resources):
                generate(entry, kustomization, resources, self.reader)
        for entry in kustomization.entries("helmCharts", "helmChartInflationGenerator"):
            self._skip_chart(entry, resources)
        generators = _inline_first(kustomization.entries("generators"))
        for entry in self.reader.trace.steps("generators", generators):
            with _may_change_any(resources):
                if self._skips_remote(entry, resources):
                    continue
                plugins = self._plugins(entry, kustomization.folder, resources)
                for generator in self.reader.trace.steps("document", plugins):
                    with _may_change_any(resources):
                        self._run_generator(generator, entry, kustomization.folder, resources)

    def _plugins(self, entry: Field, folder: str, resources: ResourceSet) -> list[Field]:
        plugins = self.reader.configuration(entry, folder)
        if not plugins and not entry.is_inline():
            self.reader.note_blank(entry.path(folder), resources)
        return plugins

    def _run_generator(
        self, generator: Field, entry: Field, folder: str, resources: ResourceSet
    ) -> None:
        if is_ksops(generator):
            run_ksops(generator, folder, resources, self.reader)
        elif _builtin_kind(generator) == "HelmChartInflationGenerator":
            self._skip_chart(entry, resources)
        elif _builtin_kind(generator) != "ConfigMapGenerator":
            raise entry.error("is not KSOPS, and no plugin is run; use KSOPS or `secretGenerator`")

    def _skips_remote(self, entry: Field, resources: ResourceSet) -> bool:
        if skips := self.reader.options.skips_remote and entry.is_remote():
            self._skip_chart(entry, resources)
        return skips

    def _skip_chart(self, entry: Field, resources: ResourceSet) -> None:
        if self.reader.options.skips_remote:
            self.reader.skipped[entry.file] = None
            resources.has_remote = True
            self.reader.trace.always_reach()
        else:
            resources.report(PendingFault(entry.error(_HELM).problem, opaque=True))

    def _replace(self, entry: Field, folder: str, resources: ResourceSet) -> None:
        if self._stop_at == (entry, resources):
            raise _Reached
        for replacement in replacements.listed(entry, folder, self.reader):
            if self.reader.kind == SECRET:
                unsupported.check_replacement(replacement, resources, self.reader)
            else:
                replacements.replace_fields(
                    replacement,
                    resources,
                    self.reader,
                    lambda kind: self._objects_before(entry, kind, resources),
                )

    def _objects_before(self, entry: Field, kind: Kind, resources: ResourceSet) -> ResourceSet:
        """Returns the objects of a kind that the kustomization holds just before `entry`."""
        if kind.name == self.reader.kind.name:
            return resources
        found = ResourceSet([])
        reader = self.reader.of_kind(SECRET if kind.name == SECRET.name else kind)
        with suppress(_Reached):
            Build(reader, (entry, found))._accumulate(self._tops[resources], found)
        return found

    def _transform(self, kustomization: Kustomization, resources: ResourceSet) -> None:
        reader, folder = self.reader, kustomization.folder
        for entry in self._steps(kustomization, "patchesStrategicMerge"):
            with _may_change_any(resources):
                Patcher(entry, folder, resources, reader).strategic_merge()
        for entry in self._steps(kustomization, "patches"):
            with _may_change_any(resources):
                Patcher(entry.only(*_PATCH_FIELDS), folder, resources, reader).patch()
        self._rename(kustomization, resources)
        self._mark(kustomization, resources)
        for entry in self._steps(kustomization, "patchesJson6902"):
            with _may_change_any(resources):
                Patcher(entry.only(*_PATCH_FIELDS), folder, resources, reader).patch(
                    remembers_name=False
                )
        for entry in kustomization.entries("replacements"):
            with _may_change_any(resources):
                self._replace(entry, folder, resources)
        transformers = _inline_first(kustomization.entries("transformers"))
        for entry in reader.trace.steps("transformers", transformers):
            reader.trace.always_run()
            with _may_change_any(resources):
                plugins = self._plugins(entry, folder, resources)
                for transformer in reader.trace.steps("document", plugins):
                    self._run_transformer(transformer, entry, folder, resources)

    def _rename(self, kustomization: Kustomization, resources: ResourceSet) -> None:
        namespace, prefix, suffix = (
            kustomization.namespace,
            kustomization.prefix,
            kustomization.suffix,
        )
        if not (namespace or prefix or suffix):
            return
        self.reader.visits.spend(len(resources) + len(resources.gaps))
        for resource in resources:
            self.reader.visits.spend(len(resource.former) // 4)
            resource.other_files[kustomization.file] = None
            if self.reader.kind.name == _NAMESPACE:  # It is renamed, and takes no prefix.
                resource.remember_name()
                resource.set_metadata(name=namespace or resource.id.name)
                resources.index(resource)
                continue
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
            resources.index(resource)
        for gap in resources.gaps:
            if gap.mentions:
                names = (prefix + name + suffix for name in gap.mentions)
                gap.mentions = frozenset(name[: _LONGEST_NAME + 1] for name in names)

    def _mark(self, kustomization: Kustomization, resources: ResourceSet) -> None:
        for entry in kustomization.entries("labels"):
            with _may_change_any(resources):
                unsupported.check_field_specs(entry["fields"], self.reader.kind, "labels")
        self._add_marks("labels", kustomization.labels, resources)
        self._add_marks("annotations", kustomization.annotations, resources)

    def _add_marks(self, section: str, added: dict[str, str], resources: ResourceSet) -> None:
        for resource in resources if added else ():
            resource.remember_marks()
            resource.set_metadata(**{section: {**resource.marks(section), **added}})
            self.reader.visits.spend(size_of(resource.body))

    def _run_marker(self, transformer: Field, section: str, resources: ResourceSet) -> None:
        specs = list(transformer["fieldSpecs"])
        followed = [
            spec
            for spec in specs
            if spec["path"].text() == f"metadata/{section}"
            and spec["create"].flag()
            and unsupported.is_for(spec, self.reader.kind)
        ]
        unsupported.check_field_specs([it for it in specs if it not in followed], self.reader.kind)
        if followed:
            self._add_marks(section, transformer[section].texts(), resources)

    def _set_namespaces(self, transformer: Field, resources: ResourceSet) -> None:
        unsupported.check_field_specs(transformer["fieldSpecs"], self.reader.kind, "namespace")
        namespace = transformer["metadata"]["namespace"].text()
        unset_only = transformer["unsetOnly"].flag()
        self.reader.visits.spend(len(resources))
        for resource in resources if namespace else ():
            resource.remember_name()
            if not (unset_only and resource.body["metadata"].get("namespace")):
                resource.set_metadata(namespace=namespace)
            resources.index(resource)

    def _run_transformer(
        self, transformer: Field, entry: Field, folder: str, resources: ResourceSet
    ) -> None:
        kind = _builtin_kind(transformer)
        if kind == "PatchTransformer":
            Patcher(transformer, folder, resources, self.reader).patch()
            return
        self.reader.trace.always_run()
        if kind == "PatchJson6902Transformer" and not aims_at(
            transformer["target"], self.reader.kind
        ):
            return
        if kind == "ReplacementTransformer":
            for replacement in transformer["replacements"]:
                self._replace(replacement, folder, resources)
        elif kind in _MARKERS:
            self._run_marker(transformer, _MARKERS[kind], resources)
        elif kind == "NamespaceTransformer":
            self._set_namespaces(transformer, resources)
        elif kind in _BY_FIELD_SPECS:
            unsupported.check_field_specs(transformer["fieldSpecs"], self.reader.kind)
        else:
            raise entry.error("is a transformer that is not supported; use patches in its place")


def _builtin_kind(plugin: Field) -> str:
    return plugin["kind"].text() if plugin["apiVersion"].text() == "builtin" else ""


def _inline_first(entries: list[Field]) -> list[Field]:
    return sorted(
        entries, key=lambda entry: not (isinstance(entry.value, str) and entry.is_inline())
    )
