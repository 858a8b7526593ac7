"""Follows Argo CD's Applications and ApplicationSets to the Secrets of one cluster."""

import posixpath
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath

from reconciler.definitions.contents import KUSTOMIZATION_NAMES, Contents
from reconciler.definitions.files import join
from reconciler.definitions.follow import argocd_sources
from reconciler.definitions.follow.applicationsets import ArgoCluster, expand
from reconciler.definitions.follow.handover import ARGO_TOOL
from reconciler.definitions.follow.repos import address
from reconciler.definitions.follow.secrets import add_secrets
from reconciler.definitions.follow.tree import FollowedLayer, Node, Tree
from reconciler.definitions.follow.variables import Filled
from reconciler.definitions.kustomize.built import Built, Request
from reconciler.definitions.kustomize.fields import Broken, Field
from reconciler.definitions.kustomize.resources import Body, Kind
from reconciler.model.errors import Unreadable
from reconciler.model.target import Target
from reconciler.model.value import text_of

APPLICATION = Kind("Application", "argoproj.io")
APPLICATION_SET = Kind("ApplicationSet", "argoproj.io")

_IN_CLUSTER = "in-cluster"
_IN_CLUSTER_SERVER = "https://kubernetes.default.svc"


def follow_argocd(layer: FollowedLayer, target: Target) -> Contents:
    walk = _Walk(layer, target)
    walk.run()
    return walk.tree.contents()


def root_files(layer: FollowedLayer) -> list[str]:
    """The files that the layer's path names, if that is a file or a glob."""
    depth = layer.path.count("/")
    fixed = layer.path[: min((layer.path + "*").find(it) % (len(layer.path) + 1) for it in "*?[")]
    return [
        path
        for path in layer.files.below(posixpath.dirname(fixed))
        if path.count("/") == depth and PurePosixPath(path).match(layer.path or ".*.")
    ]


class _Walk:
    def __init__(self, layer: FollowedLayer, target: Target) -> None:
        self.tree = Tree(layer)
        self._layer, self._target = layer, target
        self._home = (layer.entry.home or "{cluster}").replace("{cluster}", target.name)
        self._clusters = self._known_clusters()
        self._queue: deque[tuple[Node, Field]] = deque()
        self._revisions: set[str] = set()  # Those that the root objects name.
        self._knows_repo = False  # A root object names this repo, so `repo` is right.

    def run(self) -> None:
        root = Node((self._layer.title,), self._layer.path or ".")
        self.tree.admit(root, None)
        self.tree.attempt(root, partial(self._visit_layer, root))
        while self._queue:
            node, top = self._queue.popleft()
            visit = self._visit_set if node.title.startswith(APPLICATION_SET.name) else self._visit
            self.tree.attempt(node, partial(visit, node, top))

    def _known_clusters(self) -> list[ArgoCluster]:
        """The clusters that Argo CD is taken to know: its own, and those that get this layer."""
        selector, target = self._layer.entry.clusters, self._target
        listed = (Target(it.name, it.labels) for it in self._layer.settings.clusters)
        known = {
            it.name: it
            for it in (*listed, target)
            if it.name == self._home or not selector or selector.matches(it.labels)
        }
        home = known.pop(self._home, None)
        return [
            ArgoCluster(_IN_CLUSTER, _IN_CLUSTER_SERVER, _labels(home)),
            *(
                ArgoCluster(it.argocd_name or it.name, it.server, _labels(it))
                for it in known.values()
            ),
        ]

    def _visit_layer(self, root: Node) -> None:
        path, files, entry = (
            self._layer.path,
            self._layer.files,
            Field(root.file, "the layer", None),
        )
        if any(join(path, name) in files.snapshot.entries for name in KUSTOMIZATION_NAMES):
            request = Request(path, entry, argocd_sources.OPTIONS)
        else:
            manifests = [it for it in files.below(path) if it.endswith((".yaml", ".yml", ".json"))]
            if not (paths := manifests or root_files(self._layer)):
                raise entry.error("matches no file; restore it, or correct the layer's `path`")
            listing = argocd_sources.manifests_among(paths, files)
            request = Request("", entry, argocd_sources.OPTIONS, listing=listing)
        built = self.tree.build(root, request)
        for fault in built.output.faults:
            if fault.opaque and (fault.mentions is None or not fault.claims):
                self.tree.add_fault(root, fault)
        # They were applied by hand, so the Secrets beside them are not Argo CD's.
        self.tree.reached -= {it.file for it in built.output.resources}
        self._add_objects(root, built, "")
        if not self._queue and not self.tree.faults:
            raise entry.error("holds no Application or ApplicationSet; correct the layer's `path`")
        revisions = {
            text_of(source["targetRevision"].value)
            for _, top in self._queue
            for source in _sources(top["spec"]["template"]["spec"] or top["spec"])
            if self._layer.repo.has_url(text_of(source["repoURL"].value))
        }
        self._knows_repo = bool(revisions)
        self._revisions = revisions if len(revisions) == 1 else set()

    def _add_objects(self, node: Node, built: Built, namespace: str) -> None:
        for kind in (APPLICATION_SET, APPLICATION):
            for resource in self.tree.children(node, kind, built):
                home = resource.body["metadata"].get("namespace") or namespace
                child = node.child(kind.name, home, resource.id.name, resource.file)
                self._queue.append((child, Field(resource.file, "", resource.body)))

    def _visit_set(self, node: Node, top: Field) -> None:
        # An Application that the set makes may deliver the set itself.
        if node.chain[-3:-2] == (node.title,) or not self.tree.admit(node, top["spec"].value):
            return
        assert isinstance(top.value, dict)
        try:
            expansion = expand(
                top.value, self._layer.files, self._layer.repo.has_url, self._clusters
            )
        except Unreadable as error:
            if self._knows_repo and self._is_for_elsewhere(top["spec"]):
                self.tree.skip(node, "skipped, because it delivers only charts or other repos")
                return
            raise Broken(node.file, str(error)) from None
        self.tree.reached |= expansion.reached
        if not expansion.applications:
            cause = "it makes no Application; check its generators against the clusters' `labels`"
            self.tree.note(node.title, cause)
        namespace = top["metadata"]["namespace"].text()
        for application in expansion.applications:
            made = Field(node.file, "spec.template", application)
            name = made["metadata"]["name"].text()
            self._queue.append((node.child(APPLICATION.name, namespace, name, node.file), made))

    def _is_for_elsewhere(self, spec: Field) -> bool:
        """Whether each Application of a set would be skipped, whatever its generators give."""
        if spec["templatePatch"] or "'template':" in str(spec["generators"].value):
            return False
        sources = _sources(spec["template"]["spec"])
        urls = [it["repoURL"].text() for it in sources if not it["chart"]]
        has_url = self._layer.repo.has_url
        return bool(sources) and all(it and "{{" not in it and not has_url(it) for it in urls)

    def _visit(self, node: Node, top: Field) -> None:
        spec = top["spec"]
        cluster = self._cluster(node, spec["destination"])
        if cluster not in (self._home, self._target.name) or not self.tree.admit(node, spec.value):
            return
        if top["metadata"]["annotations"]["argocd.argoproj.io/skip-reconcile"].value == "true":
            self.tree.skip(node, "it has `skip-reconcile`, so its Secrets stay as they are")
            node = replace(node, suspended=f"{node.title} is not reconciled by Argo CD")
        if not (sources := _sources(spec)):
            raise spec.error("needs `source` or `sources`; `sourceHydrator` is not supported")
        namespace = spec["destination"]["namespace"].text()
        environment = {
            "ARGOCD_APP_NAME": top["metadata"]["name"].text(),
            "ARGOCD_APP_NAMESPACE": namespace,
            "ARGOCD_APP_PROJECT_NAME": spec["project"].text(),
        }
        start = len(self.tree.definitions)
        for source in sources:
            if request := self._request(node, source, environment):
                self._deliver(node, self.tree.build(node, request), cluster, namespace)
        # Of several sources that give one Secret, the last wins.
        own = {(it.namespace, it.name): it for it in self.tree.definitions[start:]}
        self.tree.definitions[start:] = own.values()

    def _deliver(self, node: Node, built: Built, cluster: str | None, namespace: str) -> None:
        if cluster == self._target.name:
            finish = partial(_in_namespace, namespace)
            add_secrets(self.tree, node, built, ARGO_TOOL, finish, namespace or None)
        else:
            for fault in built.output.faults:
                if fault.opaque and not fault.claims:  # It may hide an Application.
                    self.tree.add_fault(node, fault)
        if cluster == self._home:
            self._add_objects(node, built, namespace)

    def _request(self, node: Node, source: Field, environment: dict[str, str]) -> Request | None:
        tree, repo, path = self.tree, self._layer.repo, source["path"]
        if source["chart"]:
            tree.note(node.title, "its chart is not rendered, so those Secrets stay with Argo CD")
            return None
        if source["ref"] and not path:
            return None
        if not (url := source["repoURL"].text()):
            raise source.error("needs a `repoURL`")
        folder = replace(path, value="./" + path.text().lstrip("/")).path("")
        if not repo.has_url(url):
            # With the same folder here, it is more likely that `repo` is wrong.
            is_doubtful = bool(folder) and tree.has_folder(folder)
            advice = "; if that is this repo, set the layer's `repo`" if is_doubtful else ""
            cause = f"skipped, because its source is {address(url)}{advice}"
            tree.skip(node, cause, warn=is_doubtful)
        elif not repo.has_revision(text_of(source["targetRevision"].value or ""), self._revisions):
            tree.skip(node, "skipped, because it is at another revision of this repo", warn=True)
        else:
            tree.require_folder(folder, path)
            try:
                return argocd_sources.request_for(source, folder, self._layer.files, environment)
            except argocd_sources.NotFollowed as cause:
                tree.skip(node, str(cause), warn=cause.warn)
        return None

    def _cluster(self, node: Node, destination: Field) -> str | None:
        """The name of the cluster that an Application is for. None if it is not known."""
        name, server = destination["name"].text(), destination["server"].text().rstrip("/")
        if not (name or server):
            raise destination.error("needs a `server` or a `name`")
        name = name or server.removeprefix("cluster://")
        target = self._target
        if name == _IN_CLUSTER or server.removesuffix(":443") == _IN_CLUSTER_SERVER:
            return self._home
        is_named = target.answers_to(name) or name == target.argocd_name
        if is_named or (server and server == (target.server or "").rstrip("/")):
            return target.name
        if name == self._home or any(it.name == name for it in self._clusters):
            return name
        if server and not target.server and not self._layer.files.keys_optional:
            raise destination.error(f"may be {target.name}, whose address is not known")
        cause = f"skipped, because its destination is not known to be {target.name}"
        self.tree.skip(node, cause)
        return None


def _labels(target: Target | None) -> dict[str, str]:
    return {key: it for key, it in target.labels.items() if key != "name"} if target else {}


def _sources(spec: Field) -> Sequence[Field]:
    return list(spec["sources"]) or list(filter(None, [spec["source"]]))


def _in_namespace(namespace: str, body: Body) -> Filled:
    metadata = body["metadata"]
    if metadata.get("namespace") or not namespace:
        return Filled(body)
    return Filled({**body, "metadata": {**metadata, "namespace": namespace}})
