"""Which objects a patch or a replacement is aimed at."""

import re
from collections.abc import Callable

from reconciler.definitions.kustomize.fields import Field
from reconciler.definitions.kustomize.reader import Reader
from reconciler.definitions.kustomize.resources import Body, Kind, Resource, ResourceSet
from reconciler.model.selector import Selector
from reconciler.model.value import text_of

_PLAIN = re.compile(r"[\w-]+")
_FIELDS = ("group", "version", "kind", "name", "namespace", "labelSelector", "annotationSelector")


def aims_at(target: Field, kind: Kind) -> bool:
    known = {"kind": kind.name, "group": kind.group, "version": kind.version}
    return all(it is None or _pattern(target[field])(it) for field, it in known.items())


def select(
    target: Field, resources: ResourceSet, reader: Reader, *, any_name: bool = False
) -> list[Resource]:
    """Patches go by an object's first and current names; replacements by any that it has had."""
    if not aims_at(target, reader.kind):
        return []
    target.only(*_FIELDS)
    group, version = _pattern(target["group"]), _pattern(target["version"])
    name, namespace = _pattern(target["name"]), _pattern(target["namespace"])
    labels = _selector(target["labelSelector"])
    annotations = _selector(target["annotationSelector"])
    if target["labelSelector"] or target["annotationSelector"]:
        reader.trace.always_run()
    text = target["name"].text()
    candidates = resources.named(text) if _PLAIN.fullmatch(text) else list(resources)
    reader.visits.spend(len(candidates))

    def matches(resource: Resource) -> bool:
        ids = (resource.id, *(resource.former if any_name else resource.former[:1]))
        own_group, _, own_version = text_of(resource.body["apiVersion"]).rpartition("/")
        return (
            bool(group(own_group) and version(own_version))
            and any(name(each.name) for each in ids)
            and any(namespace(each.namespace) for each in ids)
            and labels(resource.marks("labels"))
            and annotations(resource.marks("annotations"))
        )

    return list(filter(matches, candidates))


def as_text(marks: Body) -> Body:
    """Labels or annotations as kustomize reads them, which is as text even without quotes."""
    return {
        key: str(value).lower() if isinstance(value, int) else value for key, value in marks.items()
    }


def _pattern(field: Field) -> Callable[[str], object]:
    text = field.text()
    if not text or _PLAIN.fullmatch(text):
        return lambda value: text in ("", value)
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        compiled = re2.compile(text.encode(), options)
    except re2.error:
        raise field.error("is not a valid regular expression; correct it") from None
    return lambda value: compiled.fullmatch(value.encode("utf-8", "replace"))


def _selector(field: Field) -> Callable[[Body], bool]:
    if not field.text().strip():
        return lambda _: True
    try:
        selector = Selector.parse(field.text())
    except ValueError as error:
        raise field.error(str(error)) from None
    return lambda marks: selector.matches({k: text_of(v) for k, v in as_text(marks).items()})
