"""Follows Flux's Kustomization objects from the path that Flux was bootstrapped with.

An object can depend on one that comes later: its source, its variables, or the Kustomization of
the bootstrap path itself. So the tree is walked until a walk learns nothing new. Builds are
cached, which makes each further walk cheap.
"""

from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import PurePosixPath
from typing import NamedTuple

from reconciler.definitions.contents import Contents, Fault
from reconciler.definitions.follow.flux_apply import with_blanks_filled, with_metadata
from reconciler.definitions.follow.flux_artifacts import (
    ARTIFACT,
    GENERATOR,
    Artifact,
    UnsupportedArtifact,
    artifact_of,
    artifact_refs,
)
from reconciler.definitions.follow.flux_outside import (
    GIT,
    KUSTOMIZATION,
    source_outside,
    with_parent_checked,
)
from reconciler.definitions.follow.flux_specs import (
    SourceRef,
    folder_of,
    may_make_secrets,
    request_for,
    revision_of,
)
from reconciler.definitions.follow.flux_variable_sources import VariableSources
from reconciler.definitions.follow.handover import FLUX_TOOL
from reconciler.definitions.follow.repos import address
from reconciler.definitions.follow.secrets import add_secrets
from reconciler.definitions.follow.sourceignore import SourceIgnore, read_ignore
from reconciler.definitions.follow.tree import FollowedLayer, Node, Tree
from reconciler.definitions.follow.variables import Filled, Variables
from reconciler.definitions.kustomize.built import Built
from reconciler.definitions.kustomize.fields import Broken, Field
from reconciler.definitions.kustomize.resources import CONFIG_MAP, Body, Kind
from reconciler.model.errors import Problem
from reconciler.model.identity import VariableSource
from reconciler.model.value import text_of
from reconciler.model.wanted import VariableValues

_RESOURCE_SET = Kind("ResourceSet", "fluxcd.controlplane.io")
_BOOTSTRAP = "flux-system"
_WALKS = 20

LiveValues = dict[VariableSource, VariableValues]


class _Object(NamedTuple):
    node: Node
    namespace: str
    spec: Field


@dataclass(slots=True)
class _Learned:
    """What a walk finds out that an earlier object may have needed."""

    own: _Object | None = None  # The Kustomization whose path is the layer's.
    # The spec of each GitRepository, and that of each ExternalArtifact's generator.
    sources: dict[SourceRef, Field] = field(default_factory=dict)


def follow_flux(
    layer: FollowedLayer, read_live: Callable[[Collection[VariableSource]], LiveValues]
) -> tuple[Contents, LiveValues]:
    """The layer's contents, and the live sources of variables that they depend on."""
    live: LiveValues = {}
    learned, sources = _Learned(), None
    ignore = cache(partial(read_ignore, layer.files))
    for _ in range(_WALKS):
        sources = VariableSources(sources, live)
        walk = _Walk(layer, learned, sources, ignore)
        walk.run()
        if walk.is_settled():
            if not (needed := sources.not_in_tree() - live.keys()):
                return walk.contents(), live
            live |= read_live(needed)
        learned = walk.learned
    message = "its variables keep changing one another; remove the circle among their sources"
    return Contents(faults=(Fault(Problem(layer.path, message), opaque=True),)), live


class _Walk:
    def __init__(
        self,
        layer: FollowedLayer,
        earlier: _Learned,
        variable_sources: VariableSources,
        ignore: Callable[[str, str], SourceIgnore],
    ) -> None:
        self.tree, self.learned = Tree(layer), _Learned()
        self._layer, self._earlier, self._ignore = layer, earlier, ignore
        self._variable_sources = variable_sources
        self._queue: deque[_Object] = deque()
        self._sources_used: list[tuple[SourceRef, Field | None]] = []
        self._root = ""  # The folder at which the layer's own source starts.

    def run(self) -> None:
        layer = self._layer
        node = Node((layer.title,), layer.path or ".")
        self.tree.admit(node, None)
        self.tree.attempt(node, partial(self._visit_layer, node))
        while self._queue:
            child = self._queue.popleft()
            self.tree.attempt(child.node, partial(self._visit, child))
        for ref in dict.fromkeys(ref for ref, _ in self._sources_used):
            is_unknown = ref.kind == GIT.name and ref not in self.learned.sources
            if not is_unknown or ref.name == _BOOTSTRAP:
                continue
            if found := source_outside(ref, layer.files, self.tree.reached):
                self.learned.sources[ref] = found

    def contents(self) -> Contents:
        layer, own = self._layer, self._own_source()
        with suppress(Broken):  # Flux refuses such a source.
            source = self.learned.sources.get(own) if own.kind == GIT.name else None
            if source and not layer.repo.has_revision(revision_of(source)):
                cause = (
                    "it is not on the default branch, so Flux may deliver other values; "
                    "set `source.ref` to its `ref`"
                )
                self.tree.note(f"{GIT.name} {own.name}", cause, warn=True)
        contents = self.tree.contents()
        if self.learned.own:
            return contents
        return with_parent_checked(contents, layer.path, layer.files)

    def is_settled(self) -> bool:
        return (
            self.learned.own == self._earlier.own
            and all(self.learned.sources.get(ref) == it for ref, it in self._sources_used)
            and self._variable_sources.is_settled()
        )

    def _visit_layer(self, node: Node) -> None:
        path, own = self._layer.path, self._earlier.own
        if own is None:
            self._deliver(
                _Object(node, _BOOTSTRAP, Field(node.file, "", {})), path, self._hidden_in(None)
            )
            return
        source = SourceRef.of(own.spec, own.namespace)
        self._root = self._root_for([own])
        self._deliver(own._replace(node=node), path, self._hidden_in(self._source(source)))

    def _visit(self, child: _Object) -> None:
        node, namespace, spec = child
        if spec["kubeConfig"]:
            return self.tree.skip(node, "skipped, because `kubeConfig` aims it at another cluster")
        ref = SourceRef.of(spec, namespace)
        generator = self._source(ref) if ref.kind == ARTIFACT else None
        try:
            artifact = artifact_of(generator, ref) if generator else None
            return self._visit_source(child, artifact.source if artifact else ref, artifact)
        except UnsupportedArtifact as cause:
            reason = f"skipped, because its ArtifactGenerator {cause}, which is not supported"
            return self.tree.skip(node, reason, warn=True)

    def _visit_source(self, child: _Object, ref: SourceRef, artifact: Artifact | None) -> None:
        """`ref` is the object's source, or the one that its artifact is cut from."""
        node, _, spec = child
        source = self._source(ref) if ref.kind == GIT.name else None
        is_bootstrap = ref.name == _BOOTSTRAP or ref == self._own_source()
        is_by_url = source is not None and self._layer.repo.has_url(source["url"].text())
        root = self._root if is_bootstrap else ""
        folder = folder_of(spec, root)
        if not artifact and folder == self._layer.path and (folder or is_bootstrap or is_by_url):
            return self._take_as_own(child)
        if not (is_bootstrap or is_by_url):
            return self._skip_foreign(node, ref, source, folder)
        if source and not is_bootstrap:
            own_source = self._source(self._own_source())
            revisions = [revision_of(own_source)] if own_source else []
            if not self._layer.repo.has_revision(revision_of(source), revisions):
                cause = (
                    f"skipped, because its source {ref.name} is at another revision of this repo"
                )
                return self.tree.skip(node, cause, warn=True)
        if self.tree.admit(node, spec.value):
            hides = self._hidden_in(source)
            if artifact:
                folder, hides = artifact.locate(spec["path"].text(), root, self._layer.files, hides)
            self._deliver(child, folder, hides)
        return None

    def _hidden_in(self, source: Field | None) -> Callable[[str], bool]:
        return self._ignore(self._root, source["ignore"].text() if source else "")

    def _take_as_own(self, child: _Object) -> None:
        own = self.learned.own = self.learned.own or child
        if own.node.title != child.node.title and len(child.node.chain) > 2:
            raise child.spec["path"].error(
                "leads back to the layer's path, in a circle; correct it"
            )

    def _skip_foreign(self, node: Node, ref: SourceRef, source: Field | None, folder: str) -> None:
        if source:
            url = source["url"]
            cause = f"skipped, because its source is {url.shown(address(url.text()))}"
        else:
            cause = (
                f"skipped, because its source {ref.kind} {ref.name} is not known to be this repo"
            )
        # With the same folder here, it is more likely that `repo` is wrong.
        is_doubtful = bool(folder) and self.tree.has_folder(folder)
        advice = "; if that is this repo, set the layer's `repo`" if is_doubtful and source else ""
        self.tree.skip(node, cause + advice, warn=is_doubtful)

    def _deliver(self, current: _Object, folder: str, hides: Callable[[str], bool]) -> None:
        node, namespace, spec = current
        tree, files = self.tree, self._layer.files
        if spec["suspend"].flag():
            tree.skip(node, "it is suspended, so its Secrets stay as they are")
            node = replace(node, suspended=f"{node.title} is suspended")
        tree.require_folder(folder, spec["path"])
        variables = Variables(
            spec["postBuild"],
            namespace,
            self._variable_sources.look_up,
            offline=files.keys_optional,
            is_for_comparing=self._layer.is_for_comparing,
        )
        self._variable_sources.named.update(it for it, _ in variables.sources)
        common = {key: spec["commonMetadata"][key].members() for key in ("labels", "annotations")}
        built = tree.build(node, request_for(spec, folder, files, hides))

        def finish(body: Body) -> Filled:
            filled = variables.fill(with_blanks_filled(body))
            filled.body = with_metadata(filled.body, common)
            return filled

        secrets = add_secrets(tree, node, built, FLUX_TOOL, finish)
        for body in secrets:
            self._variable_sources.add(body, node.title)
        for fault in built.output.faults if not node.suspended else ():
            self._variable_sources.add_fault("Secret", fault)
        self._add_objects(node, namespace, built, variables)
        if not node.suspended:
            self._add_config_maps(node, built, variables)

    def _add_objects(self, node: Node, namespace: str, built: Built, variables: Variables) -> None:
        for resource in self.tree.objects(node, GIT, built).output.resources:
            top = Field(resource.file, "", variables.fill(resource.body).body)
            ref = SourceRef(GIT.name, *_identity(top, namespace))
            self.learned.sources.setdefault(ref, top["spec"])
        for resource in self.tree.objects(node, GENERATOR, built).output.resources:
            top = Field(resource.file, "", variables.fill(resource.body).body)
            with suppress(Broken):  # Its artifacts stay unknown, so their objects are skipped.
                refs = artifact_refs(top["spec"], _identity(top, namespace)[0])
                self.learned.sources |= dict.fromkeys(refs, top["spec"])
        for resource in self.tree.objects(node, _RESOURCE_SET, built).output.resources:
            if may_make_secrets(resource.body):
                cause = "ResourceSets are not expanded, so their Secrets stay with Flux"
                self.tree.note(f"{_RESOURCE_SET.name} in {resource.file}", cause, warn=True)
        children = []
        for resource in self.tree.children(node, KUSTOMIZATION, built):
            top = Field(resource.file, "", variables.fill(resource.body).body)
            home, name = _identity(top, namespace)
            child = node.child(KUSTOMIZATION.name, home, name, resource.file)
            children.append(_Object(child, home, top["spec"]))
        if len(node.chain) == 1 and not self._earlier.own:
            self._root = self._root_for(children)
        self._queue += children

    def _add_config_maps(self, node: Node, built: Built, variables: Variables) -> None:
        sources = self._variable_sources
        names = {it.name for it in sources.named if it.kind == CONFIG_MAP.name}
        if not names:
            return
        output = self.tree.objects(node, CONFIG_MAP, built).output
        for resource in output.resources:
            if resource.id.name in names or "$" in resource.id.name:
                sources.add(variables.fill(resource.body).body, node.title)
        for fault in (*output.faults, *(it for it in built.output.faults if it.opaque)):
            sources.add_fault(CONFIG_MAP.name, fault)

    def _own_source(self) -> SourceRef:
        if own := self._earlier.own:
            return SourceRef.of(own.spec, own.namespace)
        return SourceRef(GIT.name, _BOOTSTRAP, _BOOTSTRAP)

    def _source(self, ref: SourceRef) -> Field | None:
        found = self.learned.sources.get(ref) or self._earlier.sources.get(ref)
        self._sources_used.append((ref, found))
        return found

    def _root_for(self, objects: list[_Object]) -> str:
        """A git source starts at the top. An artifact may start at any folder above the layer."""
        layer, roots = self._layer, ["", self._layer.files.snapshot.root]
        specs = []
        for _, namespace, spec in objects:
            try:
                ref, folder = SourceRef.of(spec, namespace), folder_of(spec, "")
            except Broken:
                continue  # It is reported when it is visited.
            if folder and ref.name in (_BOOTSTRAP, self._own_source().name):
                specs.append(spec)
                if ref.kind != GIT.name:
                    roots += map(str, list(PurePosixPath(layer.path).parents)[-2::-1])
        fitting = (
            at for at in roots if any(self.tree.has_folder(folder_of(it, at)) for it in specs)
        )
        return next(fitting, "")


def _identity(top: Field, namespace: str) -> tuple[str, str]:
    """As written, so that a variable that is missing here does not fail the parent."""
    metadata = top["metadata"]
    return text_of(metadata["namespace"].value or namespace), text_of(metadata["name"].value)
