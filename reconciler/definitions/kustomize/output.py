"""Runs a build, and settles the names, annotations and faults of its objects."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from reconciler.definitions.amendments.index import HASHED
from reconciler.definitions.annotations import BEHAVIOR
from reconciler.definitions.contents import (
    Claim,
    Document,
    Fault,
)
from reconciler.definitions.detect import claim_of
from reconciler.definitions.kustomize import name_hash
from reconciler.definitions.kustomize.build import Build
from reconciler.definitions.kustomize.fields import Broken, Field
from reconciler.definitions.kustomize.kustomization import Kustomization
from reconciler.definitions.kustomize.reader import Reader
from reconciler.definitions.kustomize.resources import (
    SECRET,
    SECTIONS,
    PendingFault,
    Resource,
    ResourceSet,
    size_of,
)
from reconciler.definitions.kustomize.targets import as_text
from reconciler.model.errors import Code, Problem, Unreadable, describe
from reconciler.model.identity import is_namespace_name
from reconciler.model.value import text_of

_LOCAL = "config.kubernetes.io/local-config"
_INTERNAL = "internal.config.kubernetes.io/"
# Kustomize's own bookkeeping, which it removes from its output.
_BOOKKEEPING = (
    *("config.kubernetes.io/path", "config.kubernetes.io/index", "config.kubernetes.io/origin"),
    *("config.k8s.io/id", "alpha.config.kubernetes.io/transformations"),
    *(_INTERNAL + name for name in ("path", "index", "id", "seqindent")),
)


REMOTE_NOTE = "charts and remote bases are not fetched, so their Secrets stay with another tool"
MERGE_NOTE = "it merges into a Secret of a chart or remote base, and stays with another tool"


@dataclass(frozen=True, slots=True, eq=False)
class Output:
    """The objects that a build gave, which are not yet validated."""

    resources: tuple[Resource, ...] = ()
    faults: tuple[Fault, ...] = ()
    left_alone: tuple[Resource, ...] = ()  # Merges into what a chart or remote base defines.


def run_build(
    find_top: Callable[[], Kustomization], entry: Field, reader: Reader, hashes: bool | None
) -> Output:
    """Builds the reader's kind, and never raises. `entry` is what named the folder."""
    file = entry.file
    try:
        top = find_top()
        file = top.file
        build = Build(reader)
        return _output(build.run(top), build.faults, reader, hashes)
    except Exception as error:  # Even a bug here must hold this build, and stop no other.
        problem = error.problem if isinstance(error, Broken) else Problem(file, describe(error))
        return Output(faults=(Fault(problem, opaque=True),))


def _output(
    resources: ResourceSet, faults: list[PendingFault], reader: Reader, hashes: bool | None
) -> Output:
    sound, left_alone = [], []
    claims: dict[Problem, dict[Claim, None]] = {}
    for resource in resources:
        if not resource.faults and _is_local(resource):
            continue
        if resource.merges_into_remote:
            left_alone.append(resource)
            continue
        values = [v for section in SECTIONS for v in (resource.body.get(section) or {}).values()]
        reader.output_bytes.spend(sum(len(value) for value in values if isinstance(value, str)))
        reader.visits.spend(size_of(resource.body))
        _settle_annotations(resource, resources)
        if not reader.options.is_followed:  # There a variable may still stand in the namespace.
            _check_namespace(resource, resources)
        if resource.hashed and hashes is not False and not resource.faults:
            if reader.kind != SECRET:
                continue  # Nothing that is followed can name it.
            _settle_name(resource, hashes, resources, reader)
        if not resource.faults:
            sound.append(resource)
            continue
        claim = claim_of(resource.body)
        for fault in resource.faults:
            if claim:
                claims.setdefault(fault.problem, {})[claim] = None
            if not claim or (resource.hashed and hashes is not False):
                fault.opaque, fault.mentions = True, None
    return Output(tuple(sound), tuple(_merged_faults(faults, claims)), tuple(left_alone))


def _is_local(resource: Resource) -> bool:
    return text_of(as_text(resource.marks("annotations")).get(_LOCAL, "false")) != "false"


def _settle_annotations(resource: Resource, resources: ResourceSet) -> None:
    annotations = {
        key: value
        for key, value in as_text(resource.marks("annotations")).items()
        if key not in _BOOKKEEPING
    }
    if any(key.startswith(_INTERNAL) for key in annotations):
        message = f"annotations under {_INTERNAL} are not supported; remove them"
        resources.report(PendingFault(Problem(resource.file, message), opaque=True), [resource])
    if resource.behavior:
        annotations[BEHAVIOR] = resource.behavior
    resource.set_metadata(annotations=annotations)


def _check_namespace(resource: Resource, resources: ResourceSet) -> None:
    """Validates the final namespace. A base may hold a placeholder that an overlay replaces."""
    file, namespace = resource.moved or ("", "")
    if file and not is_namespace_name(namespace) and resource.id.namespace == namespace:
        message = "namespace must be at most 63 lower-case letters, digits or '-'; correct it"
        resources.report(PendingFault(Problem(file, message), invalid=True), [resource])


def _settle_name(
    resource: Resource, setting: bool | None, resources: ResourceSet, reader: Reader
) -> None:
    claim = claim_of(resource.body)
    name = claim.name if claim else None
    try:
        if setting is None:
            raise Unreadable(f"it {name_hash.UNSET}")
        sources = (resource.file, *resource.other_files)
        if any(map(reader.files.amendments.of, sources)):
            raise Unreadable(f"it is amended, but {HASHED}")
        if name_hash.is_sealed(resource.body) or not reader.files.sealed.isdisjoint(sources):
            message = "without keys, its name is shown without its hash"
            reader.warnings[Problem.about(name, resource.file, message, Code.HASH_UNKNOWN)] = None
        else:
            resource.body = name_hash.hashed(resource.body)
    except Unreadable as error:
        problem = Problem.about(name, resource.file, error)
        resources.report(PendingFault(problem, invalid=True), [resource])


def document_of(resource: Resource) -> Document:
    keys = {key for section in SECTIONS for key in resource.body.get(section) or ()}
    key_files = {k: file for k, file in resource.key_files.items() if k in keys}
    others = tuple(file for file in resource.other_files if file != resource.file)
    return Document(resource.file, resource.body, others, key_files or None)


def _merged_faults(
    faults: list[PendingFault], claims: dict[Problem, dict[Claim, None]]
) -> Iterator[Fault]:
    """Yields one fault for each problem, however often its file was included."""
    alike: dict[Problem, list[PendingFault]] = {}
    for fault in faults:
        alike.setdefault(fault.problem, []).append(fault)
    for problem, group in alike.items():
        claimed = tuple(claims.get(problem, ()))
        opaque = [each for each in group if each.opaque]
        mentions = None
        if opaque and all(each.mentions for each in opaque):
            names = [name for each in opaque for name in each.mentions or ()]
            mentions = frozenset([*names, *(claim.name for claim in claimed)])
        yield Fault(problem, claimed, bool(opaque), mentions, group[0].invalid)
