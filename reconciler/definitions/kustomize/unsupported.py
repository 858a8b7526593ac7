"""Features that are not followed. Each is skipped if it cannot touch a Secret, and else refused."""

from collections.abc import Iterable

from reconciler.definitions.kustomize.fields import Field
from reconciler.definitions.kustomize.reader import Reader
from reconciler.definitions.kustomize.resources import (
    SECRET,
    Kind,
    PendingFault,
    Resource,
    ResourceSet,
)
from reconciler.definitions.kustomize.targets import select

_SECRET_FIELDS = ("metadata", "data", "stringData", "type", "immutable")
# The parts of other kinds that decide which Secrets there are.
_FOLLOWED_FIELDS = (
    *("metadata", "data", "spec/path", "spec/targetNamespace", "spec/postBuild", "spec/source"),
    *("spec/destination", "spec/url", "spec/template/spec/source", "spec/generators"),
)
_VALUE_FIELDS = ("data", "stringData", "type", "immutable")
# What kustomize is configured with anyway, which custom configurations often repeat.
_DEFAULT_PATHS = {
    "namespace": ("metadata/namespace",),
    "namePrefix": ("metadata/name",),
    "nameSuffix": ("metadata/name",),
    "labels": ("metadata/labels",),
    "commonLabels": ("metadata/labels",),
    "templateLabels": ("metadata/labels",),
    "commonAnnotations": ("metadata/annotations",),
    "varReference": ("metadata/labels", "metadata/annotations"),
}
_REACHES = "reaches into {}s, which is not supported; give it another `kind`"
_DISPLACES = (
    "can make kustomize skip Secrets, by taking the place of its rule for all kinds; "
    "remove it, as that rule covers this kind too"
)


def is_for(spec: Field, kind: Kind) -> bool:
    known = {"kind": kind.name, "group": kind.group, "version": kind.version}
    return all(it is None or spec[field].text() in ("", it) for field, it in known.items())


def check_field_specs(specs: Iterable[Field], kind: Kind, section: str = "") -> None:
    for spec in specs:
        path = spec["path"].text().strip("/")
        if path not in _DEFAULT_PATHS.get(section, ()):
            if kind == SECRET:
                matters = path.partition("/")[0] in _SECRET_FIELDS
            else:
                matters = path.startswith(_FOLLOWED_FIELDS)
            if matters and is_for(spec, kind):
                raise spec.error(_REACHES.format(kind.name))
        elif kind == SECRET and not (
            is_for(spec, kind) or section in ("namespace", "varReference")
        ):
            raise spec.error(_DISPLACES)


def check_configuration(configuration: Field, kind: Kind) -> None:
    for section, specs in configuration.members().items():
        if section == "nameReference":
            for reference in specs:
                check_field_specs(reference["fieldSpecs"], kind)
        else:
            check_field_specs(specs, kind, section)


def check_replacement(replacement: Field, resources: ResourceSet, reader: Reader) -> None:
    for target in replacement.only("source", "sourceValue", "targets")["targets"]:
        selected = select(target["select"], resources, reader, any_name=True)
        if hit := [each for each in selected if not _is_rejected(each, target["reject"])]:
            starts = [path.text().partition(".")[0] for path in target["fieldPaths"]] or [""]
            error = target.error(
                "is a replacement into a Secret, which is not supported; use a patch, "
                "or reject Secrets"
            )
            resources.report(
                PendingFault(error.problem, opaque=not set(starts) <= set(_VALUE_FIELDS)), hit
            )


def _is_rejected(resource: Resource, rejections: Field) -> bool:
    """Only a rejection that leaves no doubt counts."""
    namespace, name = resource.id
    facts = {"version": "v1", "kind": "Secret", "name": name, "namespace": namespace}
    return any(each and each.texts().items() <= facts.items() for each in rejections)


def check_vars(variables: list[Field], resources: ResourceSet) -> None:
    """Vars are filled in last, in every label and annotation of the whole build."""
    for resource in resources if variables else ():
        marks = [*resource.marks("labels").values(), *resource.marks("annotations").values()]
        if any(isinstance(text, str) and ("$(" in text or "$$" in text) for text in marks):
            error = variables[0].error(
                "could change a label or annotation of a Secret, which is not supported; "
                "write the text out"
            )
            resources.report(PendingFault(error.problem), [resource])
