"""The layers of one cluster, composed into what it should have and what is unknown."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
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
class _Remarks:
    """What is to be said of one name, beyond its Secrets."""

    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    unknown: Blocked | None = None  # It may be wanted in any namespace.
    broken: bool = False
    outside: bool = False


class Composer:
    """Composes one cluster. Kept from pass to pass, it redoes only the names that changed."""

    def __init__(self) -> None:
        self._site: ClusterLayers | None = None
        self._context: object = None
        self._secrets: dict[SecretId, Wanted | Blocked] = {}
        self._namespaces_of: dict[str, tuple[str, ...]] = {}
        self._remarks: dict[str, _Remarks] = {}

    def compose(self, catalog: Catalog, target: Target, namespaces: Namespaces | None) -> Desired:
        site = ClusterLayers.of(catalog, target, namespaces)
        layers = site.layers
        faults = [
            (depth, fault) for depth, layer in enumerate(layers) for fault in layer.contents.faults
        ]
        faults += _overlaps(layers)
        opaque = {depth: fault for depth, fault in faults if fault.opaque}
        context = (catalog.settings, target, [layer[:2] for layer in layers], opaque)
        if self._site and context == self._context:
            names = _changed_names(self._site, site)
        else:
            self._secrets, self._namespaces_of, self._remarks = {}, {}, {}
            names = {name for layer in layers for name in layer.contents.by_name}
        self._site = None  # So that a pass that dies half-way is not built upon.
        for name in names:
            self._redo(name, site, opaque, catalog.settings.restart_workloads)
        self._site, self._context = site, context
        return self._assemble(site, faults)

    def _redo(
        self, name: str, site: ClusterLayers, opaque: dict[int, Fault], may_restart: bool
    ) -> None:
        for namespace in self._namespaces_of.pop(name, ()):
            del self._secrets[SecretId(namespace, name)]
        placing = site.place(name)
        remarks = _Remarks(outside=placing.outside)
        for problem, error in placing.lost:
            invalid = not isinstance(error, NamespacesUnknown)
            remarks.problems.append(problem)
            remarks.unknown = _blocked_by(problem, invalid=invalid)
            remarks.broken |= invalid
        results: dict[tuple[LayeredDefinition, ...], Wanted | Blocked] = {}
        for namespace, links in placing.chains.items():
            chain = tuple(links)
            if chain not in results:
                results[chain] = _shadowed(chain, opaque) or _combined(chain, remarks, may_restart)
            self._secrets[SecretId(namespace, name)] = remarks.unknown or results[chain]
        if placing.chains:
            self._namespaces_of[name] = tuple(placing.chains)
        self._remarks.pop(name, None)
        if remarks.problems or remarks.warnings or remarks.outside:
            self._remarks[name] = remarks

    def _assemble(self, site: ClusterLayers, faults: Sequence[tuple[int, Fault]]) -> Desired:
        secrets = dict(self._secrets)
        remarks = dict(sorted(self._remarks.items()))
        unknown = {name: said.unknown for name, said in remarks.items() if said.unknown}
        for layer in site.layers:
            for claim, reason in layer.contents.left_alone.items():
                home = site.home(layer, claim.namespace, fans_out=False)
                namesakes = layer.contents.by_name.get(claim.name, ())
                is_defined = any(it.namespace == claim.namespace for it in namesakes)
                if home and site.target.covers(home) and not is_defined:
                    secrets[SecretId(home, claim.name)] = Blocked(reason, "", left_alone=True)
        for depth, fault in faults:
            blocked = replace(
                _blocked_by(fault.problem, invalid=fault.invalid), scoped=fault.scoped
            )
            for claim in fault.claims:
                if (
                    claim.clusters
                    and not fault.opaque
                    and not claim.clusters.matches(site.target.labels)
                ):
                    continue
                home = site.home(site.layers[depth], claim.namespace, fans_out=claim.anywhere)
                if home and site.target.covers(home):
                    secrets[SecretId(home, claim.name)] = blocked
                if claim.anywhere or not home:
                    unknown[claim.name] = blocked
                    for namespace in self._namespaces_of.get(claim.name, ()):
                        secrets[SecretId(namespace, claim.name)] = blocked
        file_problems = [fault.problem for _, fault in faults]
        broken = [fault.problem for _, fault in faults if not fault.scoped]
        broken += [said.problems[0] for said in remarks.values() if said.broken]
        warnings = [warning for layer in site.layers for warning in layer.contents.warnings]
        warnings += (warning for said in remarks.values() for warning in said.warnings)
        outside = [name for name, said in remarks.items() if said.outside]
        warnings += _left_out(site.target, outside)
        problems = file_problems + [it for said in remarks.values() for it in said.problems]
        return Desired(
            secrets=secrets,
            layers=frozenset(layer.path for layer in site.layers),
            unknown_names=unknown,
            unknown_rest=_first_doubt(
                (fault.problem for _, fault in faults if fault.opaque), "may define it"
            ),
            broken=_first_doubt(broken, "holds every deletion on this cluster"),
            out_of_reach=frozenset(outside),
            problems=tuple(dict.fromkeys(problems)),
            warnings=tuple(dict.fromkeys(warnings)),
            objects={k: it for layer in site.layers for k, it in layer.contents.objects.items()},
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


def _shadowed(chain: Sequence[LayeredDefinition], opaque: dict[int, Fault]) -> Blocked | None:
    """The hold on a Secret whose result a file with unknown names could change."""
    for depth, fault in opaque.items():
        settled = any(
            link.depth == depth or (link.depth > depth and link.definition.placement.replaces)
            for link in chain
            if not link.fanned
        )
        if not settled:
            return _first_doubt([fault.problem], "may change it")
    return None


def _combined(
    chain: Sequence[LayeredDefinition], remarks: _Remarks, may_restart: bool
) -> Wanted | Blocked:
    last = chain[-1].definition
    try:
        wanted = combine(chain)
    except Unreadable as error:
        problem = Problem.about(last.name, last.file, error)
        remarks.problems.append(problem)
        remarks.broken = True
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
    remarks.warnings += (Problem.about(last.name, last.file, note) for note in notes)
    return wanted


def _blocked_by(problem: Problem, *, invalid: bool) -> Blocked:
    return Blocked(str(problem), f"Mend the problem with {problem.file}.", invalid)


def _first_doubt(problems: Iterable[Problem], effect: str) -> Blocked | None:
    for problem in problems:
        return Blocked(
            f"{problem.file} has a problem, and {effect}", f"Mend the problem with {problem.file}."
        )
    return None


def _left_out(target: Target, names: Sequence[str]) -> Iterator[Problem]:
    if names:
        shown = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
        yield Problem(
            None,
            f"{target.name} does not get {shown} in namespaces outside its `namespaces` setting",
        )
