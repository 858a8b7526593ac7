"""A finished build, as a layer's contents."""

from collections.abc import Iterator
from dataclasses import replace

from reconciler.config.settings import Settings
from reconciler.definitions.annotations import BEHAVIOR
from reconciler.definitions.contents import (
    HASH_UNKNOWN,
    KUSTOMIZATION_NAMES,
    Claim,
    Contents,
    Document,
    Fault,
)
from reconciler.definitions.detect import claim_of
from reconciler.definitions.files import Files, join
from reconciler.definitions.kustomize import budget, name_hash
from reconciler.definitions.kustomize.build import Build
from reconciler.definitions.kustomize.fields import Broken, Field
from reconciler.definitions.kustomize.reader import Reader
from reconciler.definitions.kustomize.resources import (
    SECTIONS,
    PendingFault,
    Resource,
    ResourceSet,
    size_of,
)
from reconciler.definitions.kustomize.targets import as_text
from reconciler.definitions.manifest import define
from reconciler.model.errors import Problem, Unreadable, describe
from reconciler.model.identity import is_namespace_name

_LOCAL = "config.kubernetes.io/local-config"
_INTERNAL = "internal.config.kubernetes.io/"
# Kustomize's own bookkeeping, which it removes from its output.
_BOOKKEEPING = (
    *("config.kubernetes.io/path", "config.kubernetes.io/index", "config.kubernetes.io/origin"),
    *("config.k8s.io/id", "alpha.config.kubernetes.io/transformations"),
    *(_INTERNAL + name for name in ("path", "index", "id", "seqindent")),
)


def read_kustomization(folder: str, files: Files, settings: Settings) -> Contents:
    """The Secrets that the folder's kustomization gives. Whatever goes wrong is a fault in it."""
    reader = Reader(files)
    file = join(folder, KUSTOMIZATION_NAMES[0])
    try:
        top = reader.kustomization_in(folder, Field(file, "the layer", None))
        file = top.file
        build = Build(reader)
        contents = _contents(build.run(top), build.troubles, reader, settings)
    except Exception as error:  # Even a bug here must hold this layer, and stop no other.
        problem = error.problem if isinstance(error, Broken) else Problem(file, describe(error))
        contents = Contents(faults=(Fault(problem, opaque=True),))
    warnings = (*reader.warnings, *contents.warnings)
    return replace(contents, warnings=warnings, reached=frozenset(reader.reached))


def _contents(
    pile: ResourceSet, troubles: list[PendingFault], reader: Reader, settings: Settings
) -> Contents:
    setting = settings.kustomize.name_hash
    value_bytes = budget.value_bytes()
    documents = []
    claims: dict[Problem, dict[Claim, None]] = {}
    for resource in pile:
        if not resource.troubles and _is_local(resource):
            continue
        values = [v for section in SECTIONS for v in (resource.body.get(section) or {}).values()]
        value_bytes.spend(sum(len(value) for value in values if isinstance(value, str)))
        reader.visits.spend(size_of(resource.body))
        _settle_annotations(resource, pile)
        _check_namespace(resource, pile)
        if resource.hashed and setting is not False and not resource.troubles:
            _settle_name(resource, setting, pile, reader)
        if not resource.troubles:
            documents.append(_document(resource))
            continue
        claim = claim_of(resource.body)
        for trouble in resource.troubles:
            if claim:
                claims.setdefault(trouble.problem, {})[claim] = None
            if not claim or (resource.hashed and setting is not False):
                trouble.opaque, trouble.mentions = True, None
    defined = define(documents, allow_plaintext=settings.allow_plaintext)
    return replace(defined, faults=(*_faults(troubles, claims), *defined.faults))


def _is_local(resource: Resource) -> bool:
    return str(as_text(resource.marks("annotations")).get(_LOCAL, "false")) != "false"


def _settle_annotations(resource: Resource, pile: ResourceSet) -> None:
    annotations = {
        key: value
        for key, value in as_text(resource.marks("annotations")).items()
        if key not in _BOOKKEEPING
    }
    if any(key.startswith(_INTERNAL) for key in annotations):
        message = f"annotations under {_INTERNAL} are not supported; remove them"
        pile.report(PendingFault(Problem(resource.file, message), opaque=True), [resource])
    if resource.behavior:
        annotations[BEHAVIOR] = resource.behavior
    resource.set_metadata(annotations=annotations)


def _check_namespace(resource: Resource, pile: ResourceSet) -> None:
    """Only now, because a base may hold a placeholder that an overlay replaces."""
    file, namespace = resource.moved or ("", "")
    if file and not is_namespace_name(namespace) and resource.id.namespace == namespace:
        message = "namespace must be at most 63 lower-case letters, digits or '-'; correct it"
        pile.report(PendingFault(Problem(file, message), invalid=True), [resource])


def _settle_name(
    resource: Resource, setting: bool | None, pile: ResourceSet, reader: Reader
) -> None:
    claim = claim_of(resource.body)
    subject = f"Secret {claim.name}" if claim else "a Secret"
    try:
        if setting is None:
            raise Unreadable(f"it {name_hash.UNSET}")
        sources = (resource.file, *resource.other_files)
        if name_hash.is_sealed(resource.body) or not reader.files.sealed.isdisjoint(sources):
            reader.warn(resource.file, f"{subject}: {HASH_UNKNOWN}")
        else:
            resource.body = name_hash.hashed(resource.body)
    except Unreadable as error:
        problem = Problem(resource.file, f"{subject}: {error}")
        pile.report(PendingFault(problem, invalid=True), [resource])


def _document(resource: Resource) -> Document:
    keys = {key for section in SECTIONS for key in resource.body.get(section) or ()}
    key_files = {k: file for k, file in resource.key_files.items() if k in keys}
    others = tuple(file for file in resource.other_files if file != resource.file)
    return Document(resource.file, resource.body, others, key_files or None)


def _faults(
    troubles: list[PendingFault], claims: dict[Problem, dict[Claim, None]]
) -> Iterator[Fault]:
    """One fault for each problem, however often its file was included."""
    alike: dict[Problem, list[PendingFault]] = {}
    for trouble in troubles:
        alike.setdefault(trouble.problem, []).append(trouble)
    for problem, group in alike.items():
        claimed = tuple(claims.get(problem, ()))
        opaque = [each for each in group if each.opaque]
        mentions = None
        if opaque and all(each.mentions for each in opaque):
            names = [name for each in opaque for name in each.mentions or ()]
            mentions = frozenset([*names, *(claim.name for claim in claimed)])
        yield Fault(problem, claimed, bool(opaque), mentions, group[0].invalid)
