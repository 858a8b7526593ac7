"""Composes one cluster's layers into the Secrets that it should have, and those unknown."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations

from reconciler.definitions.catalog import Catalog, Layer
from reconciler.definitions.contents import Fault
from reconciler.definitions.files import join
from reconciler.definitions.merge import combine
from reconciler.definitions.placement import (
    ClusterLayers,
    LayeredDefinition,
    Namespaces,
    NamespacesUnknown,
)
from reconciler.model.errors import Problem, Unreadable
from reconciler.model.identity import SecretId
from reconciler.model.scope import EVERYWHERE, Scope
from reconciler.model.target import Target
from reconciler.model.wanted import Blocked, Desired, Wanted

_MOVE_LABEL = "clusterctl.cluster.x-k8s.io/move"

_Merged = dict[tuple[LayeredDefinition, ...], Wanted]  # Clusters with the same layers share these.


@dataclass(slots=True)
class _NameNotices:
    """The errors and warnings about one Secret name."""

    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    # Each of these is by the scope of the layer that causes it.
    unknown: dict[Scope, Blocked] = field(default_factory=dict)  # It may be wanted anywhere there.
    broken: dict[Scope, Problem] = field(default_factory=dict)
    outside: set[Scope] = field(default_factory=set)


class Composer:
    """Composes one cluster. Kept from pass to pass, it redoes only the names that changed."""

    def __init__(self) -> None:
        self._previous: ClusterLayers | None = None
        self._context: object = None
        self._secrets: dict[SecretId, Wanted | Blocked] = {}
        self._namespaces_of: dict[str, tuple[str, ...]] = {}
        self._notices: dict[str, _NameNotices] = {}

    @cached_property
    def for_restored(self) -> "Composer":
        """The composer of the same cluster with damaged files at their earlier versions."""
        return Composer()

    def compose(self, catalog: Catalog, target: Target, namespaces: Namespaces | None) -> Desired:
        layering = ClusterLayers.of(catalog, target, namespaces)
        layers = layering.layers
        faults = [
            (depth, fault) for depth, layer in enumerate(layers) for fault in layer.contents.faults
        ]
        faults += _overlaps(layers, catalog.snapshot.root)
        opaque = {depth: fault for depth, fault in faults if fault.opaque}
        context = (catalog.settings, target, [layer[:2] for layer in layers], opaque)
        if self._previous and context == self._context:
            names = _changed_names(self._previous, layering)
        else:
            self._secrets, self._namespaces_of, self._notices = {}, {}, {}
            names = {name for layer in layers for name in layer.contents.by_name}
        self._previous = None  # So that a pass that dies half-way is not built upon.
        merged: _Merged = catalog.cached(combine, dict)
        for name in names:
            self._redo(name, layering, opaque, merged, catalog.settings.restart_workloads)
        self._previous, self._context = layering, context
        scopes = {
            entry.path.replace("{cluster}", target.name) or ".": entry.scope
            for entry in catalog.settings.layers
            if entry.scope != EVERYWHERE
        }
        return replace(self._assemble(layering, faults), layer_scopes=scopes)

    def _redo(
        self,
        name: str,
        layering: ClusterLayers,
        opaque: dict[int, Fault],
        merged: _Merged,
        may_restart: bool,
    ) -> None:
        for namespace in self._namespaces_of.pop(name, ()):
            del self._secrets[SecretId(namespace, name)]
        placed = layering.place(name)
        notices = _NameNotices(outside=placed.outside)
        for problem, error, scope in placed.unplaced:
            invalid = not isinstance(error, NamespacesUnknown)
            notices.problems.append(problem)
            notices.unknown[scope] = _blocked_by(problem, scope, invalid=invalid)
            if invalid:
                notices.broken.setdefault(scope, problem)
        notices.warnings += _moved_by_layer(name, layering)
        results: dict[tuple[LayeredDefinition, ...], Wanted | Blocked] = {}
        for namespace, parts in placed.chains.items():
            chain = tuple(parts)
            result: Wanted | Blocked | None
            if not (result := _held_by_unreadable(chain, namespace, opaque, layering.layers)):
                result = results[chain] = results.get(chain) or _combined(
                    chain, merged, notices, may_restart
                )
            unknown = (it for scope, it in notices.unknown.items() if scope.covers(namespace))
            self._secrets[SecretId(namespace, name)] = next(unknown, result)
        if placed.chains:
            self._namespaces_of[name] = tuple(placed.chains)
        self._notices.pop(name, None)
        if notices.problems or notices.warnings or notices.outside:
            self._notices[name] = notices

    def _assemble(self, layering: ClusterLayers, faults: Sequence[tuple[int, Fault]]) -> Desired:
        secrets, layers = dict(self._secrets), layering.layers
        notices = dict(sorted(self._notices.items()))
        for layer in layers:
            secrets |= _left_alone(layering, layer)
        doubts = {}
        for scope in dict.fromkeys([EVERYWHERE, *(layer.scope for layer in layers)]):
            own = [(layers[depth], it) for depth, it in faults if layers[depth].scope == scope]
            doubts[scope] = _doubts(scope, layers, [fault for _, fault in own], notices)
            unknown = dict(doubts[scope].unknown_names)
            for layer, fault in own:
                self._block_claims(layering, layer, fault, secrets, unknown)
            doubts[scope] = replace(doubts[scope], unknown_names=unknown)
        warnings = [warning for layer in layers for warning in layer.contents.warnings]
        warnings += (warning for it in notices.values() for warning in it.warnings)
        warnings += _left_out(layering.target, [name for name, it in notices.items() if it.outside])
        problems = [fault.problem for _, fault in faults]
        problems += (it for each in notices.values() for it in each.problems)
        return replace(
            doubts.pop(EVERYWHERE),
            secrets=secrets,
            layers=frozenset(layer.path for layer in layers),
            followed_layers=frozenset(layer.path for layer in layers if layer.contents.objects),
            problems=tuple(dict.fromkeys(problems)),
            warnings=tuple(dict.fromkeys(warnings)),
            confined=doubts,
        )

    def _block_claims(
        self,
        layering: ClusterLayers,
        layer: Layer,
        fault: Fault,
        secrets: dict[SecretId, Wanted | Blocked],
        unknown: dict[str, Blocked],
    ) -> None:
        """Puts the fault in place of each Secret that it names, within its layer's scope."""
        target = layering.target
        blocked = _blocked_by(fault.problem, layer.scope, invalid=fault.invalid)
        blocked = replace(blocked, scoped=fault.scoped)
        for claim in fault.claims:
            if claim.clusters and not fault.opaque and not claim.clusters.matches(target.labels):
                continue
            home = layering.home(layer, claim.namespace, fans_out=claim.anywhere)
            places = [home] if home and target.covers(home) else []
            if claim.anywhere or not home:
                unknown[claim.name] = blocked
                places += self._namespaces_of.get(claim.name, ())
            for namespace in filter(layer.scope.covers, places):
                secrets[SecretId(namespace, claim.name)] = blocked


def _doubts(
    scope: Scope,
    layers: Sequence[Layer],
    faults: Sequence[Fault],
    notices: Mapping[str, _NameNotices],
) -> Desired:
    """Returns what the layers of one scope leave unknown. `faults` are theirs."""
    broken = [fault.problem for fault in faults if not fault.scoped]
    broken += (it.broken[scope] for it in notices.values() if scope in it.broken)
    reach = "on this cluster" if scope == EVERYWHERE else f"in {scope}"
    own = (layer.contents for layer in layers if layer.scope == scope)
    return Desired(
        secrets={},
        layers=frozenset(),
        unknown_names={
            name: it.unknown[scope] for name, it in notices.items() if scope in it.unknown
        },
        unknown_rest=_first_unknown((it.problem for it in faults if it.opaque), "may define it"),
        broken=_first_unknown(broken, f"holds every deletion {reach}"),
        out_of_reach=frozenset(name for name, it in notices.items() if scope in it.outside),
        objects={title: it for contents in own for title, it in contents.objects.items()},
    )


def _left_alone(layering: ClusterLayers, layer: Layer) -> Iterator[tuple[SecretId, Blocked]]:
    for claim, reason in layer.contents.left_alone.items():
        home = layering.home(layer, claim.namespace, fans_out=False)
        namesakes = layer.contents.by_name.get(claim.name, ())
        is_defined = any(it.namespace == claim.namespace for it in namesakes)
        if home and layering.target.covers(home) and layer.scope.covers(home) and not is_defined:
            yield (
                SecretId(home, claim.name),
                Blocked(reason, "", scope=layer.scope, left_alone=True),
            )


def _changed_names(before: ClusterLayers, after: ClusterLayers) -> set[str]:
    names: set[str] = set()
    moved = before.namespaces is not after.namespaces and before.namespaces != after.namespaces
    for old, new in zip(before.layers, after.layers, strict=True):
        if old.contents is not new.contents:
            changed = set(old.contents.definitions).symmetric_difference(new.contents.definitions)
            names.update(definition.name for definition in changed)
        if moved:
            names.update(definition.name for definition in new.contents.fan_outs)
    return names


def _moved_by_layer(name: str, layering: ClusterLayers) -> Iterator[Problem]:
    for layer in layering.layers:
        for it in layer.contents.by_name.get(name, ()) if layer.namespace else ():
            if it.namespace not in (None, layer.namespace):
                message = (
                    f"it names the namespace {it.namespace}, but the layer {layer.path} puts it "
                    f"in {layer.namespace}; correct its namespace, or move it to another layer"
                )
                yield Problem.about(name, it.file, message)


def _overlaps(layers: Sequence[Layer], root: str) -> Iterator[tuple[int, Fault]]:
    for pair in combinations(enumerate(layers), 2):
        (_, first), (_, second) = pair
        if first.contents.objects and second.contents.objects:
            continue  # Followed objects may share a file, as two of one layer do.
        shared = first.contents.secret_files & second.contents.secret_files
        message = (
            f"both the layers {first.path} and {second.path} reach this file; "
            "change `layers` so that only one does"
        )
        for (depth, layer), (_, other) in (pair, pair[::-1]) if shared else ():
            # A confined layer that lists another's file must not stop that file's own layer.
            folder = "" if other.scope == EVERYWHERE else join(root, other.path) + "/"
            for it in layer.contents.definitions:
                if it.file in shared and it.file.startswith(folder):
                    yield depth, Fault(Problem(it.file, message), (it.claim,), invalid=True)


def _held_by_unreadable(
    chain: Sequence[LayeredDefinition],
    namespace: str,
    opaque: dict[int, Fault],
    layers: Sequence[Layer],
) -> Blocked | None:
    """Returns a hold if an unreadable file, whose Secrets are unknown, could change this one."""
    for depth, fault in opaque.items():
        settled = any(
            part.depth == depth or (part.depth > depth and part.definition.placement.replaces)
            for part in chain
            if not part.fanned
        )
        if not settled and (scope := layers[depth].scope).covers(namespace):
            return _first_unknown([fault.problem], "may change it", scope)
    return None


def _combined(
    chain: tuple[LayeredDefinition, ...], merged: _Merged, notices: _NameNotices, may_restart: bool
) -> Wanted | Blocked:
    last = chain[-1].definition
    try:
        wanted = merged.get(chain) or merged.setdefault(chain, combine(chain))
    except Unreadable as error:
        problem = Problem.about(last.name, last.file, error, error.code)
        notices.problems.append(problem)
        scope = next((it.scope for it in reversed(chain) if it.scope != EVERYWHERE), EVERYWHERE)
        notices.broken.setdefault(scope, problem)
        return _blocked_by(problem, scope, invalid=True)
    notes = [wanted.warning] if wanted.warning else []
    if _MOVE_LABEL in wanted.labels or f"{_MOVE_LABEL}-hierarchy" in wanted.labels:
        notes.append(
            f"the label {_MOVE_LABEL} only carries a Secret between management clusters, and "
            "reaches no workload cluster; for those, use `discovery` and copy-from"
        )
    if wanted.steering.restart and (wanted.steering.metadata_only or not may_restart):
        cause = (
            "it is metadata-only" if may_restart else "the config lacks `restart_workloads: true`"
        )
        notes.append(f"no workload is restarted, because {cause}")
        wanted = replace(wanted, steering=replace(wanted.steering, restart=False))
    notices.warnings += (Problem.about(last.name, last.file, note) for note in notes)
    return wanted


def _blocked_by(problem: Problem, scope: Scope, *, invalid: bool) -> Blocked:
    return Blocked(str(problem), _remedy(problem), invalid, scope=scope)


def _remedy(problem: Problem) -> str:
    """A problem's message is a cause, a semicolon, and what to do."""
    _, _, advice = problem.message.partition("; ")
    return f"In {problem.file}: {advice}." if advice else f"Fix the error in {problem.file}."


def _first_unknown(
    problems: Iterable[Problem], effect: str, scope: Scope = EVERYWHERE
) -> Blocked | None:
    for problem in problems:
        return Blocked(f"{problem.file} has a problem, and {effect}", _remedy(problem), scope=scope)
    return None


def _left_out(target: Target, names: Sequence[str]) -> Iterator[Problem]:
    if names:
        shown = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
        yield Problem(
            None,
            f"{target.name} does not get {shown} in namespaces outside its `namespaces` setting",
        )
