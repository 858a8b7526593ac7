"""Finds the errors in a repo and its config that need no cluster to be found.

A problem would fail or hold a pass, or shows a value in clear. All else is a warning, and so is
what would go wrong only on a cluster that may not exist.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from reconciler.definitions.catalog import Catalog
from reconciler.definitions.merge import in_force
from reconciler.engine.copy_sources import source_cluster
from reconciler.engine.fleet import Cluster, Fleet, target_of
from reconciler.model.errors import Code, Problem
from reconciler.model.identity import SecretAddress
from reconciler.model.wanted import Blocked
from reconciler.report import wording
from reconciler.report.document import VERSION, Document, problems_to_document
from reconciler.report.outline import Fact, Outline, notices
from reconciler.rollout.waves import strategy_for
from reconciler.tasks import assumed_clusters, coverage, flux_argo
from reconciler.tasks.assumed_clusters import AssumedCluster, Requirement
from reconciler.tasks.assumed_namespaces import OfflineDesired, offline_desired
from reconciler.tasks.check import amendments, recipients
from reconciler.tasks.coverage import PLACEHOLDER, Folder
from reconciler.tasks.recipient_names import Names


@dataclass(slots=True)
class Findings:
    revision: str | None
    definitions: int = 0
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    notes: list[Problem] = field(default_factory=list)
    decrypted: list[str] = field(default_factory=list)
    sealed: list[str] = field(default_factory=list)  # Checked only as far as they are in clear.
    files_by_recipient: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    names: Names = field(default_factory=Names)


def check(catalog: Catalog) -> Findings:
    """Returns the findings. The catalog's loader must have `keys_optional`."""
    settings, snapshot = catalog.settings, catalog.snapshot
    folders = coverage.every_layer(catalog)
    layers = [folder.layer for folder in folders]
    found = Findings(snapshot.revision)
    found.definitions = len({it for layer in layers for it in layer.contents.definitions})
    found.warnings += (Problem(None, warning) for warning in snapshot.warnings)
    for layer in layers:
        found.problems += (fault.problem for fault in layer.contents.faults)
        found.warnings += layer.contents.warnings
    requirements = assumed_clusters.requirements_of(folders)
    fleet = assumed_clusters.listed(settings) + assumed_clusters.hypothetical(
        settings, _with_all_compatible_layers(requirements, folders)
    )
    _check_selectors(folders, fleet, found)
    if settings.rollout and not settings.discovery:
        targets = {it.title: it.target for it in fleet}
        found.problems += strategy_for(settings.rollout, targets, targets).problems()
    _check_clusters(catalog, fleet + list(_unmatched_clusters(catalog, folders, fleet)), found)
    if not found.definitions and not found.problems and not catalog.files.sealed:
        found.warnings.append(Problem(None, "no layer defines a Secret; check `layers`"))
    _check_unreached(catalog, folders, found)
    faulty = {it.file for it in found.problems}
    found.problems += (it for it in amendments.problems(catalog.files) if it.file not in faulty)
    found.warnings += flux_argo.warnings(catalog, layers)
    reached = {path for layer in layers for path in layer.contents.reached}
    audit = recipients.audit(catalog.files, sorted({*reached, *catalog.files.below(snapshot.root)}))
    found.files_by_recipient = dict(sorted(audit.files_by_recipient.items()))
    found.names.learn_from(snapshot)
    used = {
        path
        for layer in layers
        for it in layer.contents.definitions
        for path in (it.file, *it.other_files)
    }
    found.sealed = sorted(catalog.files.sealed & reached)
    found.decrypted = sorted(used.intersection(audit.encrypted) - catalog.files.sealed)
    unchecked = [it for it in found.problems if it.code is Code.NEEDS_KEY]
    problems = dict.fromkeys(it for it in found.problems + audit.problems if it not in unchecked)
    found.problems = list(problems)
    warnings = dict.fromkeys(found.warnings + unchecked + audit.warnings)
    found.warnings = [it for it in warnings if it.code is not Code.NOTE]
    found.notes += (it for it in warnings if it.code is Code.NOTE)
    return found


def to_document(found: Findings) -> Document:
    return {
        "version": VERSION,
        "revision": found.revision,
        "definitions": found.definitions,
        "problems": problems_to_document(found.problems),
        "warnings": problems_to_document(found.warnings),
        "notes": problems_to_document(found.notes),
        "decrypted": found.decrypted,
        "not_decrypted": found.sealed,
        "recipients": [
            {"kind": kind, "id": key, "files": files}
            for (kind, key), files in found.files_by_recipient.items()
        ],
    }


def to_outline(found: Findings, place: str, *, verbose: bool) -> Outline:
    def counted(label: str, text: str, files: Sequence[str]) -> Fact:
        below = [Fact("File", file) for file in files] if verbose else []
        return Fact(label, text.replace("{}", wording.count(len(files), "file"), 1), below)

    depth = []
    if found.decrypted:
        depth.append(Fact("With keys", f"{wording.count(len(found.decrypted), 'file')} verified"))
    if found.sealed:
        text = "{} checked, except for encrypted values and MACs"
        depth.append(counted("Without keys", text, found.sealed))
    counts = [
        wording.count(found.definitions, "definition"),
        wording.count(len(found.problems), "problem"),
        wording.count(len(found.warnings), "warning"),
    ]
    return [
        notices(found.problems, found.warnings) + [Fact("Note", str(it)) for it in found.notes],
        [
            counted("Recipient", f"{{}} for {kind} {key}{_called(found.names, kind, key)}", files)
            for (kind, key), files in found.files_by_recipient.items()
        ],
        [*depth, Fact("Checked", f"{place}: {', '.join(counts)}")],
    ]


def _called(names: Names, kind: str, key: str) -> str:
    (name,) = names.of([(kind, key)])
    return "" if key in name else f" ({name})"


def _with_all_compatible_layers(
    requirements: Sequence[Requirement], folders: Sequence[Folder]
) -> list[Requirement]:
    """Adds, for each requirement, one that also selects all the other layers that it can."""
    selectors = dict.fromkeys(it.entry.clusters for it in folders if it.entry.clusters)
    richer = []
    for requirement in requirements:
        chosen = requirement.selectors
        for selector in selectors:
            fixed = {"name": requirement.name} if requirement.name else {}
            if assumed_clusters.labels_meeting([*chosen, selector], fixed) is not None:
                chosen = (*chosen, selector)
        richer.append(Requirement(requirement.name, tuple(dict.fromkeys(chosen))))
    return [*requirements, *richer]


def _requirements(folders: Sequence[Folder]) -> Iterator[tuple[Requirement, Problem]]:
    for entry, name, layer in folders:
        outer = Requirement(name, (entry.clusters,) if entry.clusters else ())
        if str(outer) and (layer.contents.definitions or not name):
            yield outer, Problem(None, f"the layer {layer.path} is for clusters with {outer}")
        for it in layer.contents.definitions:
            if it.placement.clusters:
                requirement = Requirement(name, (*outer.selectors, it.placement.clusters))
                yield (
                    requirement,
                    Problem(it.file, f"Secret {it.name} is for clusters with {requirement}"),
                )


def _check_selectors(
    folders: Sequence[Folder], fleet: Sequence[AssumedCluster], found: Findings
) -> None:
    for requirement, subject in _requirements(folders):
        matching = [it for it in fleet if requirement.met_by(it.target)]
        if not matching:
            message = f"{subject.message}, and there is none; correct that, or a cluster's labels"
            found.warnings.append(replace(subject, message=message))
        elif all(it.origin for it in matching):
            message = f"{subject.message}; no listed cluster is one, but one {matching[0].origin}"
            found.notes.append(replace(subject, message=f"{message} may be"))


def _unmatched_clusters(
    catalog: Catalog, folders: Sequence[Folder], fleet: Sequence[AssumedCluster]
) -> Iterator[AssumedCluster]:
    """Yields hypothetical clusters for definitions that reach none, so that all are checked."""
    for requirement in dict.fromkeys(requirement for requirement, _ in _requirements(folders)):
        unmet = not any(requirement.met_by(it.target) for it in fleet)
        if unmet and (target := assumed_clusters.minimal_target(catalog.settings, requirement)):
            yield AssumedCluster(f"with {requirement}", target, "that is added later")


def _check_clusters(catalog: Catalog, fleet: Sequence[AssumedCluster], found: Findings) -> None:
    guessed: dict[Problem, list[AssumedCluster]] = {}
    reaches: list[tuple[AssumedCluster, set[str]]] = []
    targets = {it.target.name: it.target for it in fleet if not it.origin}
    for assumed in fleet:
        (offline,) = offline_desired([(assumed.view_of(catalog), assumed.target)], targets)
        sure, unsure = _copy_problems(offline)
        found.warnings += unsure
        found.warnings += (it for it in offline.desired.warnings if it.file or not assumed.origin)
        for problem in (*offline.desired.problems, *sure):
            guessed.setdefault(problem, []).append(assumed)
        files = {
            it.file
            for layer in offline.layering.layers
            for it in layer.contents.definitions
            if it.placement.selects(assumed.target)
        }
        reaches.append((assumed, files))
    known = set(found.problems)
    for problem, affected in guessed.items():
        spared = any(problem.file in files and it not in affected for it, files in reaches)
        if problem in known or not spared or not all(it.origin for it in affected):
            found.problems.append(problem)
        else:
            message = f"{problem.message} (on a cluster {affected[0].title})"
            found.warnings.append(replace(problem, message=message))


def _copy_problems(offline: OfflineDesired) -> tuple[list[Problem], list[Problem]]:
    """Returns the certain copy-from errors, and those that depend on an unknown name."""
    settings, cluster = offline.catalog.settings, offline.layering.target.name
    hosts = Fleet(
        {it.name: Cluster(target_of(settings, it, it.name), None) for it in settings.clusters}
    )
    closed = bool(settings.clusters) and not settings.discovery
    sure: list[Problem] = []
    unsure: list[Problem] = []
    for secret, request in offline.copies.items():
        outcome: object = request
        if isinstance(request, SecretAddress) and (
            request.cluster in hosts.clusters or (closed and request.cluster != cluster)
        ):
            outcome = source_cluster(request, hosts)
        if not isinstance(outcome, Blocked):
            continue
        chain = in_force(offline.layering.place(secret.name).chains[secret.namespace])
        definition = [it.definition for it in chain if it.definition.steering.copy_from][-1]
        template = definition.steering.copy_from or ""
        vague = (cluster == PLACEHOLDER and PLACEHOLDER in template) or (
            secret in offline.patterns and "{namespace}" in template
        )
        message = f"Secret {secret.name}: {outcome.reason}. {outcome.remedy}"
        (unsure if vague else sure).append(Problem(definition.file, message))
    return sure, unsure


def _check_unreached(catalog: Catalog, folders: Sequence[Folder], found: Findings) -> None:
    layers = [folder.layer for folder in folders]
    rest = coverage.unreached(catalog, layers)
    # A value in clear has leaked, whether or not it is applied.
    found.problems += (it.problem for it in rest.faults if it.problem.code is Code.PLAINTEXT)
    broken = (it.problem.file or "" for it in rest.faults if it.claims or it.mentions)
    message = f"no layer reaches its Secrets; {coverage.remedy_for_unreached(catalog)}"
    strays = {*rest.secret_files, *broken, *coverage.files_with_encrypted_names([rest])}
    strays.update(coverage.unreached_generators(catalog, layers))
    found.warnings += (Problem(file, message) for file in sorted(strays))
