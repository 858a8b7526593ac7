"""All that can be found wrong with a repo and its config without a cluster.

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
from reconciler.tasks import assumed_clusters, coverage, flux_argo
from reconciler.tasks.assumed_clusters import AssumedCluster, Requirement
from reconciler.tasks.assumed_namespaces import OfflineDesired, offline_desired
from reconciler.tasks.check import recipients
from reconciler.tasks.coverage import PLACEHOLDER, Folder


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


def check(catalog: Catalog) -> Findings:
    """The catalog must come from a library with optional keys."""
    settings, snapshot = catalog.settings, catalog.snapshot
    folders = coverage.every_layer(catalog)
    layers = [folder.layer for folder in folders]
    found = Findings(snapshot.revision)
    found.definitions = len({it for layer in layers for it in layer.contents.definitions})
    found.warnings += (Problem(None, warning) for warning in snapshot.warnings)
    for layer in layers:
        found.problems += (fault.problem for fault in layer.contents.faults)
        found.warnings += layer.contents.warnings
    needs = assumed_clusters.needs_of(folders)
    fleet = assumed_clusters.listed(settings) + assumed_clusters.stand_ins(
        settings, _enriched(needs, folders)
    )
    _check_selectors(folders, fleet, found)
    _check_clusters(catalog, fleet + list(_unforeseen(catalog, folders, fleet)), found)
    if not found.definitions and not found.problems and not catalog.files.sealed:
        found.warnings.append(Problem(None, "no layer defines a Secret; check `layers`"))
    _check_unreached(catalog, folders, found)
    found.warnings += flux_argo.warnings(catalog, layers)
    reached = {path for layer in layers for path in layer.contents.reached}
    audit = recipients.audit(catalog.files, sorted({*reached, *catalog.files.below(snapshot.root)}))
    found.files_by_recipient = dict(sorted(audit.files_by_recipient.items()))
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
        text = "{} checked as far as in clear; values and MACs were not"
        depth.append(counted("Without keys", text, found.sealed))
    counts = [
        wording.count(found.definitions, "definition"),
        wording.count(len(found.problems), "problem"),
        wording.count(len(found.warnings), "warning"),
    ]
    return [
        notices(found.problems, found.warnings) + [Fact("Note", str(it)) for it in found.notes],
        [
            counted("Recipient", f"{{}} for {kind} {key}", files)
            for (kind, key), files in found.files_by_recipient.items()
        ],
        [*depth, Fact("Checked", f"{place}: {', '.join(counts)}")],
    ]


def _enriched(needs: Sequence[Requirement], folders: Sequence[Folder]) -> list[Requirement]:
    """With, for each need, a cluster that as many layers reach as can: they may complete it."""
    selectors = dict.fromkeys(it.entry.clusters for it in folders if it.entry.clusters)
    richer = []
    for need in needs:
        chosen = need.selectors
        for selector in selectors:
            fixed = {"name": need.name} if need.name else {}
            if assumed_clusters.labels_meeting([*chosen, selector], fixed) is not None:
                chosen = (*chosen, selector)
        richer.append(Requirement(need.name, tuple(dict.fromkeys(chosen))))
    return [*needs, *richer]


def _demands(folders: Sequence[Folder]) -> Iterator[tuple[Requirement, Problem]]:
    for entry, name, layer in folders:
        outer = Requirement(name, (entry.clusters,) if entry.clusters else ())
        if str(outer) and (layer.contents.definitions or not name):
            yield outer, Problem(None, f"the layer {layer.path} is for clusters with {outer}")
        for it in layer.contents.definitions:
            if it.placement.clusters:
                need = Requirement(name, (*outer.selectors, it.placement.clusters))
                yield need, Problem(it.file, f"Secret {it.name} is for clusters with {need}")


def _check_selectors(
    folders: Sequence[Folder], fleet: Sequence[AssumedCluster], found: Findings
) -> None:
    for need, subject in _demands(folders):
        matching = [it for it in fleet if need.met_by(it.target)]
        if not matching:
            message = f"{subject.message}, and there is none; correct that, or a cluster's labels"
            found.warnings.append(replace(subject, message=message))
        elif all(it.origin for it in matching):
            message = f"{subject.message}; no listed cluster is one, but one {matching[0].origin}"
            found.notes.append(replace(subject, message=f"{message} may be"))


def _unforeseen(
    catalog: Catalog, folders: Sequence[Folder], fleet: Sequence[AssumedCluster]
) -> Iterator[AssumedCluster]:
    """Stand-ins for what reaches no cluster at all, so that it is checked too."""
    for need in dict.fromkeys(need for need, _ in _demands(folders)):
        unmet = not any(need.met_by(it.target) for it in fleet)
        if unmet and (target := assumed_clusters.imagine(catalog.settings, need)):
            yield AssumedCluster(f"with {need}", target, "that is added later")


def _check_clusters(catalog: Catalog, fleet: Sequence[AssumedCluster], found: Findings) -> None:
    guessed: dict[Problem, list[AssumedCluster]] = {}
    reaches: list[tuple[AssumedCluster, set[str]]] = []
    targets = {it.target.name: it.target for it in fleet if not it.origin}
    for prospect in fleet:
        (sketch,) = offline_desired([(prospect.view_of(catalog), prospect.target)], targets)
        sure, unsure = _copy_problems(sketch)
        found.warnings += unsure
        found.warnings += (it for it in sketch.desired.warnings if it.file or not prospect.origin)
        for problem in (*sketch.desired.problems, *sure):
            guessed.setdefault(problem, []).append(prospect)
        files = {
            it.file
            for layer in sketch.site.layers
            for it in layer.contents.definitions
            if it.placement.selects(prospect.target)
        }
        reaches.append((prospect, files))
    known = set(found.problems)
    for problem, victims in guessed.items():
        spared = any(problem.file in files and it not in victims for it, files in reaches)
        if problem in known or not spared or not all(it.origin for it in victims):
            found.problems.append(problem)
        else:
            message = f"{problem.message} (on a cluster {victims[0].title})"
            found.warnings.append(replace(problem, message=message))


def _copy_problems(sketch: OfflineDesired) -> tuple[list[Problem], list[Problem]]:
    """Those that are sure, and those that depend on a name that is not known."""
    settings, cluster = sketch.catalog.settings, sketch.site.target.name
    hosts = Fleet(
        {it.name: Cluster(target_of(settings, it, it.name), None) for it in settings.clusters}
    )
    closed = bool(settings.clusters) and not settings.discovery
    sure: list[Problem] = []
    unsure: list[Problem] = []
    for secret, request in sketch.copies.items():
        outcome: object = request
        if isinstance(request, SecretAddress) and (
            request.cluster in hosts.clusters or (closed and request.cluster != cluster)
        ):
            outcome = source_cluster(request, hosts)
        if not isinstance(outcome, Blocked):
            continue
        chain = in_force(sketch.site.place(secret.name).chains[secret.namespace])
        definition = [it.definition for it in chain if it.definition.steering.copy_from][-1]
        template = definition.steering.copy_from or ""
        vague = (cluster == PLACEHOLDER and PLACEHOLDER in template) or (
            secret in sketch.patterns and "{namespace}" in template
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
    message = (
        "it holds Secrets, but no layer reaches it; move it into a layer, list it in that "
        "layer's kustomization, set `follow` if Flux or Argo CD delivers it, or add it to "
        "`source.ignore`"
    )
    strays = {*rest.secret_files, *broken, *coverage.nameless_files([rest])}
    strays.update(coverage.unreached_generators(catalog, layers))
    found.warnings += (Problem(file, message) for file in sorted(strays))
