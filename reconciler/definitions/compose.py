"""Composes one cluster's layers into the Secrets that it should have, and those unknown."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations

from reconciler.definitions.catalog import Catalog, Layer
from reconciler.definitions.contents import Fault
from reconciler.definitions.merge import combine
from reconciler.definitions.placement import (
    ClusterLayers,
    LayeredDefinition,
    Namespaces,
    NamespacesUnknown,
)
from reconciler.model.errors import Problem, Unreadable
from reconciler.model.identity import SecretId
from reconciler.model.target import Target
from reconciler.model.wanted import Blocked, Desired, Wanted

_MOVE_LABEL = "clusterctl.cluster.x-k8s.io/move"


@dataclass(slots=True)
class _NameNotices:
    """The errors and warnings about one Secret name."""

    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    unknown: Blocked | None = None  # It may be wanted in any namespace.
    broken: bool = False
    outside: bool = False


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
        faults += _overlaps(layers)
        opaque = {depth: fault for depth, fault in faults if fault.opaque}
        context = (catalog.settings, target, [layer[:2] for layer in layers], opaque)
        if self._previous and context == self._context:
            names = _changed_names(self._previous, layering)
        else:
            self._secrets, self._namespaces_of, self._notices = {}, {}, {}
            names = {name for layer in layers for name in layer.contents.by_name}
        self._previous = None  # So that a pass that dies half-way is not built upon.
        for name in names:
            self._redo(name, layering, opaque, catalog.settings.restart_workloads)
        self._previous, self._context = layering, context
        return self._assemble(layering, faults)

    def _redo(
        self, name: str, layering: ClusterLayers, opaque: dict[int, Fault], may_restart: bool
    ) -> None:
        for namespace in self._namespaces_of.pop(name, ()):
            del self._secrets[SecretId(namespace, name)]
        placed = layering.place(name)
        notices = _NameNotices(outside=placed.outside)
        for problem, error in placed.unplaced:
            invalid = not isinstance(error, NamespacesUnknown)
            notices.problems.append(problem)
            notices.unknown = _blocked_by(problem, invalid=invalid)
            notices.broken |= invalid
        notices.warnings += _moved_by_layer(name, layering)
        results: dict[tuple[LayeredDefinition, ...], Wanted | Blocked] = {}
        for namespace, parts in placed.chains.items():
            chain = tuple(parts)
            if chain not in results:
                results[chain] = _held_by_unreadable(chain, opaque) or _combined(
                    chain, notices, may_restart
                )
            self._secrets[SecretId(namespace, name)] = notices.unknown or results[chain]
        if placed.chains:
            self._namespaces_of[name] = tuple(placed.chains)
        self._notices.pop(name, None)
        if notices.problems or notices.warnings or notices.outside:
            self._notices[name] = notices

    def _assemble(self, layering: ClusterLayers, faults: Sequence[tuple[int, Fault]]) -> Desired:
        secrets = dict(self._secrets)
        notices = dict(sorted(self._notices.items()))
        unknown = {name: it.unknown for name, it in notices.items() if it.unknown}
        for layer in layering.layers:
            for claim, reason in layer.contents.left_alone.items():
                home = layering.home(layer, claim.namespace, fans_out=False)
                namesakes = layer.contents.by_name.get(claim.name, ())
                is_defined = any(it.namespace == claim.namespace for it in namesakes)
                if home and layering.target.covers(home) and not is_defined:
                    secrets[SecretId(home, claim.name)] = Blocked(reason, "", left_alone=True)
        for depth, fault in faults:
            blocked = replace(
                _blocked_by(fault.problem, invalid=fault.invalid), scoped=fault.scoped
            )
            for claim in fault.claims:
                if (
                    claim.clusters
                    and not fault.opaque
                    and not claim.clusters.matches(layering.target.labels)
                ):
                    continue
                home = layering.home(
                    layering.layers[depth], claim.namespace, fans_out=claim.anywhere
                )
                if home and layering.target.covers(home):
                    secrets[SecretId(home, claim.name)] = blocked
                if claim.anywhere or not home:
                    unknown[claim.name] = blocked
                    for namespace in self._namespaces_of.get(claim.name, ()):
                        secrets[SecretId(namespace, claim.name)] = blocked
        file_problems = [fault.problem for _, fault in faults]
        broken = [fault.problem for _, fault in faults if not fault.scoped]
        broken += [it.problems[0] for it in notices.values() if it.broken]
        warnings = [warning for layer in layering.layers for warning in layer.contents.warnings]
        warnings += (warning for it in notices.values() for warning in it.warnings)
        outside = [name for name, it in notices.items() if it.outside]
        warnings += _left_out(layering.target, outside)
        problems = file_problems + [it for each in notices.values() for it in each.problems]
        return Desired(
            secrets=secrets,
            layers=frozenset(layer.path for layer in layering.layers),
            unknown_names=unknown,
            unknown_rest=_first_unknown(
                (fault.problem for _, fault in faults if fault.opaque), "may define it"
            ),
            broken=_first_unknown(broken, "holds every deletion on this cluster"),
            out_of_reach=frozenset(outside),
            problems=tuple(dict.fromkeys(problems)),
            warnings=tuple(dict.fromkeys(warnings)),
            objects={
                k: it for layer in layering.layers for k, it in layer.contents.objects.items()
            },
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


def _overlaps(layers: Sequence[Layer]) -> Iterator[tuple[int, Fault]]:
    for pair in combinations(enumerate(layers), 2):
        (_, first), (_, second) = pair
        if first.contents.objects and second.contents.objects:
            continue  # Followed objects may share a file, as two of one layer do.
        shared = first.contents.secret_files & second.contents.secret_files
        message = (
            f"both the layers {first.path} and {second.path} reach this file; "
            "change `layers` so that only one does"
        )
        for depth, layer in pair if shared else ():
            for it in layer.contents.definitions:
                if it.file in shared:
                    yield depth, Fault(Problem(it.file, message), (it.claim,), invalid=True)


def _held_by_unreadable(
    chain: Sequence[LayeredDefinition], opaque: dict[int, Fault]
) -> Blocked | None:
    """Returns a hold if an unreadable file, whose Secrets are unknown, could change this one."""
    for depth, fault in opaque.items():
        settled = any(
            part.depth == depth or (part.depth > depth and part.definition.placement.replaces)
            for part in chain
            if not part.fanned
        )
        if not settled:
            return _first_unknown([fault.problem], "may change it")
    return None


def _combined(
    chain: Sequence[LayeredDefinition], notices: _NameNotices, may_restart: bool
) -> Wanted | Blocked:
    last = chain[-1].definition
    try:
        wanted = combine(chain)
    except Unreadable as error:
        problem = Problem.about(last.name, last.file, error, error.code)
        notices.problems.append(problem)
        notices.broken = True
        return _blocked_by(problem, invalid=True)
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


def _blocked_by(problem: Problem, *, invalid: bool) -> Blocked:
    return Blocked(str(problem), _remedy(problem), invalid)


def _remedy(problem: Problem) -> str:
    """A problem's message is a cause, a semicolon, and what to do."""
    _, _, advice = problem.message.partition("; ")
    return f"In {problem.file}: {advice}." if advice else f"Fix the error in {problem.file}."


def _first_unknown(problems: Iterable[Problem], effect: str) -> Blocked | None:
    for problem in problems:
        return Blocked(f"{problem.file} has a problem, and {effect}", _remedy(problem))
    return None


def _left_out(target: Target, names: Sequence[str]) -> Iterator[Problem]:
    if names:
        shown = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
        yield Problem(
            None,
            f"{target.name} does not get {shown} in namespaces outside its `namespaces` setting",
        )
