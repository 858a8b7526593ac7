"""Reports which layer and file each part of one Secret comes from, on one cluster."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from reconciler.config.fleet import ClusterSettings, DiscoverySettings
from reconciler.config.settings import Settings
from reconciler.definitions.catalog import Catalog, Layer
from reconciler.definitions.contents import KUSTOMIZATION_NAMES, Definition
from reconciler.definitions.merge import in_force
from reconciler.definitions.placement import ClusterLayers, LayeredDefinition
from reconciler.model.errors import Unreadable
from reconciler.model.identity import SecretId
from reconciler.model.record import Record
from reconciler.model.target import Target
from reconciler.model.value import Value
from reconciler.tasks.coverage import PLACEHOLDER, files_for


@dataclass(frozen=True, slots=True)
class Match:
    kind: str  # layer, clusters, namespaces or namespace-selector
    selector: str
    against: str  # The labels or the name that it met.
    matched: bool | None  # None: those could not be read.


@dataclass(frozen=True, slots=True)
class LayerVerdict:
    path: str
    used: bool
    outcome: str
    selector: Match | None


@dataclass(frozen=True, slots=True)
class Candidate:
    """A definition of the name, whether or not it counts."""

    file: str
    layer: str
    used: bool
    outcome: str
    namespace: str | None
    namespace_reason: str
    selectors: list[Match]
    other_files: tuple[str, ...]
    objects: tuple[str, ...]  # The chain of Flux or Argo CD objects that leads to it.
    variables: dict[str, str]  # Where each came from.


@dataclass(frozen=True, slots=True)
class KeySource:
    file: str
    layer: str


@dataclass(frozen=True, slots=True)
class KeyOrigin:
    key: str
    given_by: KeySource | None  # None: a later definition has dropped it.
    overrides: list[KeySource] = field(default_factory=list)
    filled_from: list[str] = field(default_factory=list)  # The Secrets that its references use.
    amendment: str | None = None  # The one that gives it its value.


@dataclass(frozen=True, slots=True)
class Rule:
    setting: str
    value: str
    source: str


def labels_text(labels: Mapping[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in sorted(labels.items())) or "no labels"


def layer_verdicts(catalog: Catalog, target: Target) -> Iterator[LayerVerdict]:
    for entry in catalog.settings.layers:
        path, match = entry.path.replace(PLACEHOLDER, target.name), None
        if entry.clusters:
            matched = entry.clusters.matches(target.labels)
            match = Match("layer", str(entry.clusters), labels_text(target.labels), matched)
        if match and not match.matched:
            yield LayerVerdict(path or ".", False, "does not select this cluster", match)
        elif catalog.layer(entry, path, target):
            yield LayerVerdict(path or ".", True, "is used", match)
        else:
            yield LayerVerdict(path, False, "is optional, and has no folder", match)


def candidates(
    catalog: Catalog,
    layering: ClusterLayers,
    secret: SecretId,
    chain: Sequence[LayeredDefinition],
) -> Iterator[Candidate]:
    for entry in catalog.settings.layers:
        layer = catalog.layer(
            entry,
            entry.path.replace(PLACEHOLDER, layering.target.name),
            layering.target,
        )
        if layer is None:
            continue
        selected = not entry.clusters or entry.clusters.matches(layering.target.labels)
        for definition in layer.contents.by_name.get(secret.name, ()):
            home = layering.home(
                layer, definition.namespace, fans_out=definition.placement.fans_out
            )
            matches = list(_matches(definition, layering, secret.namespace))
            used, outcome = False, "its layer does not select this cluster"
            if selected:
                used, outcome = _outcome(definition, layering, home, chain, matches)
            yield Candidate(
                definition.file,
                layer.path,
                used,
                outcome,
                home,
                _namespace_reason(definition, layer, home),
                matches,
                definition.other_files,
                definition.objects,
                dict(definition.variables),
            )


def key_origins(
    chain: Sequence[LayeredDefinition], used: Mapping[str, Sequence[SecretId]], catalog: Catalog
) -> list[KeyOrigin]:
    counting = in_force(chain)
    copying = [i for i, part in enumerate(counting) if part.definition.steering.copy_from]
    counting = (
        ()
        if setting_in_force(chain, "metadata_only", True)
        else counting[max(copying, default=0) :]
    )
    origins = []
    for key in sorted({key for part in chain for key in part.definition.data}):
        parts = [part for part in chain if key in part.definition.data]
        sources = [KeySource(part.definition.file_of(key), part.layer) for part in parts]
        given_by = sources.pop() if parts[-1] in counting else None
        amendment = _amendment_of(parts[-1].definition, key, catalog) if given_by else None
        filled_from = list(map(str, used.get(key, ())))
        origins.append(KeyOrigin(key, given_by, sources, filled_from, amendment))
    return origins


def _amendment_of(definition: Definition, key: str, catalog: Catalog) -> str | None:
    file = definition.file_of(key)
    for path in reversed(catalog.files.amendments.of(file)):
        with suppress(Unreadable):
            files = files_for(catalog, file)
            amendment = files.amendments.load(path)
            slot = amendment.slot
            name = slot.key.lstrip("\ufeff").split()[-1]  # A dotenv line may start with `export`.
            # A file may hold several Secrets with this key, under other names than they end with.
            value = Value(amendment.content(files.decryptor) or b"")
            is_same = amendment.ciphertext is not None and value == definition.data[key]
            is_whole_file = not slot.secret and name == "data" and is_same
            if is_whole_file or (name == key and (is_same or not slot.secret)):
                return path
    return None


def setting_in_force(
    chain: Sequence[LayeredDefinition], name: str, only: object = None
) -> tuple[object, str] | None:
    """Returns a `Steering` field's value and file. With `only`, any other value gives None."""
    for part in reversed(in_force(chain)):
        if (value := getattr(part.definition.steering, name)) is not None:
            return (value, part.definition.file) if only in (None, value) else None
    return None


def prune_rules(
    settings: Settings,
    entries: Mapping[str, ClusterSettings | DiscoverySettings],
    target: Target,
    chain: Sequence[LayeredDefinition],
    record: Record | None,
    *,
    protected_live: bool,
) -> list[Rule]:
    def configured(name: str, value: object) -> Rule:
        sources = [
            f"`prune` of {title}"
            for title, entry in entries.items()
            if name in entry.prune.model_fields_set and getattr(entry.prune, name) == value
        ]
        if name in settings.prune.model_fields_set:
            sources.append("the config's `prune`")
        return Rule(name, str(value), next(iter(sources), "the default"))

    def keys(unknown: object) -> str:
        return "unknown" if unknown else "owned"

    rules = [
        configured("keys", keys(target.prune_unknown_keys)),
        configured("secrets", "delete" if target.delete_secrets else "orphan"),
        configured("max_deletions", target.max_deletions),
        configured("in_use", "hold" if target.hold_in_use else "warn"),
    ]
    if own := setting_in_force(chain, "prune_unknown_keys"):
        rules[0] = Rule("keys", keys(own[0]), own[1])
    elif not chain and record and record.prune_unknown_keys is not None:
        rules[0] = Rule("keys", keys(record.prune_unknown_keys), "the live Secret's record")
    if (kept := setting_in_force(chain, "keep_keys")) and isinstance(kept[0], tuple):
        rules.append(Rule("keep-keys", ", ".join(kept[0]), kept[1]))
    if protect := setting_in_force(chain, "protect", True):
        rules.append(Rule("protect", "true", protect[1]))
    elif protected_live:
        rules.append(Rule("protect", "true", "the live Secret"))
    return rules


def _matches(definition: Definition, layering: ClusterLayers, namespace: str) -> Iterator[Match]:
    placement, target = definition.placement, layering.target
    if placement.clusters:
        met = labels_text(target.labels)
        yield Match("clusters", str(placement.clusters), met, placement.selects(target))
    if placement.namespace_globs:
        globs = ", ".join(placement.namespace_globs)
        yield Match("namespaces", globs, namespace, placement.globs_match(namespace))
    if selector := placement.namespace_selector:
        found = (layering.namespaces or {}).get(namespace)
        if found is None:
            yield Match("namespace-selector", str(selector), "a missing namespace", False)
        elif found.labels is None:
            yield Match("namespace-selector", str(selector), "labels that were not read", None)
        else:
            met = labels_text(found.labels)
            yield Match("namespace-selector", str(selector), met, selector.matches(found.labels))


def _outcome(
    definition: Definition,
    layering: ClusterLayers,
    home: str | None,
    chain: Sequence[LayeredDefinition],
    matches: Sequence[Match],
) -> tuple[bool, str]:
    placement = definition.placement
    if part := next((it for it in in_force(chain) if it.definition is definition), None):
        if part.fanned and not any(it.matched for it in matches if it.kind != "clusters"):
            return True, "is used if the namespace's labels match"
        how = "replaces earlier layers" if placement.replaces else "is used"
        return True, f"{how}, by fan-out" if part.fanned else how
    if any(part.definition is definition for part in chain):
        return False, f"is replaced by {in_force(chain)[0].definition.file}"
    if not placement.selects(layering.target):
        return False, "its `clusters` annotation does not select this cluster"
    if any(it.matched for it in matches if it.kind != "clusters"):
        if named := next((part for part in chain if not part.fanned), None):
            return False, f"gives way to {named.definition.file}, which names the namespace"
        return False, "fans out, but the namespace is missing, terminating or outside `namespaces`"
    if placement.fans_out:
        return False, "fans out, but not to this namespace"
    if home and not layering.target.covers(home):
        return False, f"goes to {home}, which is outside this cluster's `namespaces`"
    return False, f"goes to the namespace {home}" if home else "names no namespace"


def _namespace_reason(definition: Definition, layer: Layer, home: str | None) -> str:
    if layer.namespace:
        differs = definition.namespace not in (None, layer.namespace)
        return "the layer's `namespace`" + (f", over {definition.namespace}" if differs else "")
    if definition.namespace and definition.objects:
        return f"as {definition.objects[-1]} builds it"
    if definition.namespace:
        names = (file.rpartition("/")[2] for file in definition.other_files)
        if any(name in KUSTOMIZATION_NAMES for name in names):
            return "the result of its kustomizations"
        return "the definition names it"
    if definition.placement.fans_out:
        return "each that the fan-out matches"
    return "`default_namespace`" if home else "none is named, and `default_namespace` is unset"
