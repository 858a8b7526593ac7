"""Chooses the file that `set` or `unset` changes, or the folder for a new one."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from reconciler.definitions.catalog import Catalog
from reconciler.definitions.contents import Definition
from reconciler.definitions.files import join
from reconciler.definitions.merge import in_force
from reconciler.definitions.placement import ClusterLayers, LayeredDefinition, may_hide
from reconciler.model.errors import Code, ConfigError
from reconciler.model.identity import SecretId
from reconciler.model.target import Namespace
from reconciler.report.wording import some
from reconciler.tasks import assumed_clusters, coverage
from reconciler.tasks.assumed_clusters import AssumedCluster, Requirement
from reconciler.tasks.coverage import PLACEHOLDER
from reconciler.tasks.edit.generators import Generator, generator_in
from reconciler.tasks.edit.writes import Refused

_HASH = re.compile(r"-[2456789bcdfghkmt]{10}\Z")


class Source(NamedTuple):
    """A manifest, a patch or a generator that gives one definition some of its keys."""

    part: LayeredDefinition
    path: str
    generator: Generator | None = None

    def file_for(self, key: str) -> str:
        return self.part.definition.file_of(key) if self.gives(key) else self.path

    def gives(self, key: str) -> bool:
        definition, generator = self.part.definition, self.generator
        paths = (self.path, *generator.envs, *generator.files) if generator else (self.path,)
        return key in definition.data and definition.file_of(key) in paths


class Folder(NamedTuple):
    """Where a new file goes. Paths start at the top of the checkout."""

    path: str
    layer: str
    is_followed: bool


def fleet_of(
    catalog: Catalog, names: Sequence[str]
) -> tuple[list[AssumedCluster], list[AssumedCluster]]:
    """Returns every cluster that the config and the repo suggest, and those that `names` choose."""
    settings = catalog.settings
    needs = assumed_clusters.requirements_of(coverage.every_layer(catalog))
    needs += map(Requirement, names)
    fleet = assumed_clusters.listed(settings) + assumed_clusters.hypothetical(settings, needs)
    known = [it.target.name for it in fleet]
    for name in set(names).difference(known):
        raise ConfigError(f"--cluster: there is no cluster {name}; try {some(known, 5)}")
    return fleet, [it for it in fleet if not names or it.target.name in names]


def names_for(layering: ClusterLayers, name: str) -> list[str]:
    """A name may be given with or without kustomize's hash, which changes with the data."""
    indexes = [layer.contents.by_name for layer in layering.layers]
    if any(name in index for index in indexes):
        return [name]
    return sorted({it for index in indexes for it in index if plain(it) == plain(name)}) or [name]


def plain(name: str) -> str:
    return _HASH.sub("", name)


def chain_of(
    catalog: Catalog, cluster: AssumedCluster, secret: SecretId
) -> Sequence[LayeredDefinition]:
    """Returns the definitions that make up the Secret on this cluster."""
    namespaces = {secret.namespace: Namespace(None)}
    view = cluster.view_of(catalog)
    layering = ClusterLayers.of(view, cluster.target, namespaces, assume_labels=True)
    names = (
        names_for(layering, secret.name)
        if catalog.settings.kustomize.name_hash is not False
        else [secret.name]
    )
    chains = (layering.place(name).chains.get(secret.namespace) for name in names)
    return in_force(next(filter(None, chains), []))


class Places:
    def __init__(
        self, catalog: Catalog, secret: SecretId, names: Sequence[str], layer: str | None
    ) -> None:
        self._catalog, self._secret = catalog, secret
        self.fleet, self.chosen = fleet_of(catalog, names)
        self._by_cluster = bool(names)
        self._within = None if layer is None else _normal(join(catalog.snapshot.root, layer))
        self._layer: str | None = None  # Set if `--layer` names a whole layer.
        if layer is not None:
            self._narrow_to(layer)
        self._others = [it for it in self.fleet if it not in self.chosen]
        for cluster in self.chosen:
            self._require_readable(cluster)

    def find(self, key: str, *, removing: bool) -> Source | Folder:
        picks: dict[object, tuple[Source, list[str]]] = {}
        for cluster in self.chosen:
            for source in self._options(cluster, key, removing=removing):
                identity = source.file_for(key), source.part.definition.placement.clusters
                picks.setdefault(identity, (source, []))[1].append(cluster.title)
        if len(picks) > 1:
            places = [
                f"{source.file_for(key)} (layer {source.part.layer}, for {some(titles, 3)})"
                for source, titles in picks.values()
            ]
            raise _ambiguous(f"{self._secret} is in {some(places, 8)}")
        if not picks and removing:
            raise Refused(f"{self._secret} lacks the key {key} in the chosen clusters and layers")
        if not picks:
            return self._new_folder()
        source = next(iter(picks.values()))[0]
        if (
            self._by_cluster
            and self._within is None
            and not removing
            and self._is_shared(source, key)
        ):
            # An override in the clusters' own layer leaves the other clusters as they are.
            return next(iter(self._own_layers(after=source.part.layer)[-1:]), source)
        return source

    def _options(self, cluster: AssumedCluster, key: str, *, removing: bool) -> list[Source]:
        parts = chain_of(self._catalog, cluster, self._secret)
        sources = [it for part in parts for it in self._sources(part) if self._is_inside(it, key)]
        giving = [at for at, it in enumerate(sources) if it.gives(key)]
        if removing or not sources:
            return [sources[at] for at in giving[-1:]]
        options = sources[max(giving, default=0) :]
        options = [it for it in options if not self._is_shared(it, key)] or options
        if giving:
            return options[:1]
        firsts = list({it.part.depth: it for it in reversed(options)}.values())
        return firsts[:1] if self._by_cluster else firsts[::-1]

    def _sources(self, part: LayeredDefinition) -> Iterator[Source]:
        definition, snapshot = part.definition, self._catalog.snapshot
        paths = (definition.file, *definition.other_files)
        generators = {path: generator_in(snapshot, path, definition) for path in paths}
        values = {path for it in generators.values() if it for path in (*it.envs, *it.files)}
        with_keys = {definition.file, *(definition.key_files or {}).values()} - values
        return (
            Source(part, path, it) for path, it in generators.items() if it or path in with_keys
        )

    def _is_inside(self, source: Source, key: str) -> bool:
        if self._within is None or self._layer is not None:
            return self._layer in (None, source.part.layer)
        return f"{source.file_for(key)}/".startswith(f"{self._within}/")

    def _is_shared(self, source: Source, key: str) -> bool:
        """Whether a change there would reach a cluster that was not chosen."""
        path, selector = source.file_for(key), source.part.definition.placement.clusters
        return any(
            it.placement.clusters == selector and (it.file == path or path in it.other_files)
            for cluster in self._others
            for it in self._definitions(cluster)
        )

    def _definitions(self, cluster: AssumedCluster) -> Iterator[Definition]:
        for layer in cluster.view_of(self._catalog).layers_for(cluster.target):
            yield from (
                it for it in layer.contents.definitions if it.placement.selects(cluster.target)
            )

    def _layers(self, cluster: AssumedCluster) -> dict[str, Folder]:
        """By their paths as `Layer` has them, and with those that have no folder yet."""
        found = {}
        for entry in self._catalog.settings.layers:
            path = entry.path.replace(PLACEHOLDER, cluster.target.name)
            selects = not entry.clusters or entry.clusters.matches(cluster.target.labels)
            if selects and PLACEHOLDER not in path and entry.scope.covers(self._secret.namespace):
                folder = join(self._catalog.snapshot.root, path)
                found[path or "."] = Folder(folder, folder, bool(entry.follow))
        return found

    def _own_layers(self, after: str | None = None) -> list[Folder]:
        """The layers that all chosen clusters have, and no other."""
        first, *rest = map(self._layers, self.chosen)
        names = list(first)
        names = names[names.index(after) + 1 :] if after in names else names
        taken = {name for cluster in self._others for name in self._layers(cluster)}
        return [first[it] for it in names if it not in taken and all(it in each for each in rest)]

    def _narrow_to(self, given: str) -> None:
        """`--layer` names a layer, or a folder or file that one reads."""
        for cluster in self.chosen:
            for name, folder in self._layers(cluster).items():
                self._layer = name if folder.path == self._within else self._layer
        self.chosen = [it for it in self.chosen if self._holders(it)]
        if not self.chosen:
            names = list(dict.fromkeys(name for it in self.fleet for name in self._layers(it)))
            raise ConfigError(
                f"--layer: {given} is in no layer that gives the chosen clusters the namespace "
                f"{self._secret.namespace}; try {some(names, 8) or 'another namespace'}"
            )

    def _holders(self, cluster: AssumedCluster) -> list[Folder]:
        """The cluster's layers that `--layer` is part of."""
        layers, within = self._layers(cluster), f"{self._within}/"
        if self._layer is not None:
            return [layers[self._layer]] if self._layer in layers else []
        reading = {
            it.path
            for it in cluster.view_of(self._catalog).layers_for(cluster.target)
            if any(f"{path}/".startswith(within) for path in it.contents.reached)
        }
        return [
            it
            for name, it in layers.items()
            if name in reading or within.startswith(f"{it.path}/".lstrip("/"))
        ]

    def _new_folder(self) -> Folder:
        for cluster in self.chosen:
            self._require_undefined(cluster)
        if self._within is not None:
            folder = self._holders(self.chosen[0])[-1]._replace(path=self._within)
            return folder if self._layer is None else self._delivered(folder)
        own = self._own_layers()[-1:] if self._by_cluster and self._others else []
        layers = {name: it for each in self.chosen for name, it in self._layers(each).items()}
        if not own and len(layers) > 1:
            raise _ambiguous(f"{self._secret} is new, and could go in {some(list(layers), 8)}")
        if not layers:
            raise Refused(
                f"no layer may hold the namespace {self._secret.namespace}; check `layers`"
            )
        return self._delivered((own or list(layers.values()))[0])

    def _delivered(self, layer: Folder) -> Folder:
        """In a followed layer, a new Secret goes beside the others of its namespace."""
        neighbours = {
            posixpath.dirname(it.file)
            for cluster in self.chosen
            for it in self._definitions(cluster)
            if layer.is_followed and it.objects and it.namespace == self._secret.namespace
        }
        if len(neighbours) > 1:
            folders = [
                it.removeprefix(f"{self._catalog.snapshot.root}/") for it in sorted(neighbours)
            ]
            raise _ambiguous(f"{self._secret} is new, and could go in {some(folders, 8)}")
        return layer._replace(path=neighbours.pop()) if neighbours else layer

    def _require_readable(self, cluster: AssumedCluster) -> None:
        name, namespaces = plain(self._secret.name), (None, self._secret.namespace)
        for layer in cluster.view_of(self._catalog).layers_for(cluster.target):
            for fault in layer.contents.faults:
                claimed = any(
                    plain(it.name) == name and (layer.namespace or it.namespace) in namespaces
                    for it in fault.claims
                )
                if claimed and fault.problem.code is not Code.NEEDS_KEY:
                    raise Refused(str(fault.problem))

    def _require_undefined(self, cluster: AssumedCluster) -> None:
        view, secret = cluster.view_of(self._catalog), self._secret
        layers = view.layers_for(cluster.target)
        contents = [it.contents for it in layers if it.scope.covers(secret.namespace)]
        if chain_of(self._catalog, cluster, secret):
            return  # The new file is an override.
        for claim, reason in (it for each in contents for it in each.left_alone.items()):
            if claim.name == secret.name:
                raise Refused(f"{secret} is not managed here ({reason}); edit its file with sops")
        if may_hide(view, cluster.target, secret.name):
            faults = (it for each in contents for it in each.faults if it.opaque)
            if fault := next(
                (it for it in faults if it.problem.file not in self._missing(cluster)), None
            ):
                raise Refused(f"a file with a problem may define {secret}. {fault.problem}")
        if hidden := coverage.files_with_encrypted_names(contents):
            raise Refused(
                f"{min(hidden)} may define {secret} under an encrypted name; provide its key"
            )

    def _missing(self, cluster: AssumedCluster) -> set[str]:
        files = self._catalog.files
        folders = (it.path for it in self._layers(cluster).values())
        return {it for it in folders if not files.below(it) and not files.obstacle(it)}


def _normal(path: str) -> str:
    normal = posixpath.normpath(path or ".")
    if normal.startswith("/") or {"..", ".git"} & set(normal.split("/")):
        raise ConfigError("--layer: must be a path in the repo, written as a layer's `path` is")
    return "" if normal == "." else normal


def _ambiguous(situation: str) -> ConfigError:
    return ConfigError(f"{situation}; choose with --cluster NAME or --layer PATH")
