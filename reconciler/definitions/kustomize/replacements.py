"""`replacements` into objects other than Secrets, such as a Flux object's `targetNamespace`."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from reconciler.definitions.kustomize.fields import Broken, Field
from reconciler.definitions.kustomize.reader import Reader
from reconciler.definitions.kustomize.resources import (
    Kind,
    PendingFault,
    ResourceSet,
    is_well_formed,
)
from reconciler.definitions.kustomize.targets import select
from reconciler.model import limits
from reconciler.model.value import SecretText, text_of

_STEP = re.compile(r"\[([^\[\]]*+)\]|((?:\\\.|[^.])++)")


def listed(entry: Field, folder: str, reader: Reader) -> Iterator[Field]:
    """The replacements that an entry holds, or that its file does."""
    for document in reader.configuration(entry["path"], folder) if entry["path"] else [entry]:
        yield from document if isinstance(document.value, list) else [document]


def replace_fields(
    replacement: Field,
    resources: ResourceSet,
    reader: Reader,
    objects_of: Callable[[Kind], ResourceSet],
) -> None:
    """`objects_of` gives the objects of another kind, as they are at this point of the build."""
    value = None
    for target in replacement["targets"]:
        selected = select(target["select"], resources, reader, any_name=True)
        for rejection in filter(None, target["reject"] if selected else ()):
            rejected = select(rejection, resources, reader, any_name=True)
            selected = [it for it in selected if it not in rejected]
        try:
            if selected and value is None:
                value = _source_value(replacement, reader, objects_of)
            for resource in selected:
                for path in list(target["fieldPaths"]) or [target["fieldPaths"]]:
                    body = _set(resource.body, _steps(path), value, target)
                    if not is_well_formed(body, reader.kind):
                        raise target.error("leaves an object with no name; fix its `fieldPaths`")
                    resource.body = body
                resources.index(resource)
        except Broken as error:
            resources.report(PendingFault(error.problem, opaque=True), selected)


def _source_value(
    replacement: Field, reader: Reader, objects_of: Callable[[Kind], ResourceSet]
) -> Any:
    source = replacement["source"]
    if not source:
        return replacement["sourceValue"].text()
    if not (kind := Kind(source["kind"].text())).name:
        raise source.error("needs a `kind`")
    identity = {key: source[key].text() for key in ("group", "version", "name", "namespace")}
    selector = Field(source.file, source.name, identity)
    found = select(selector, objects_of(kind), reader.of_kind(kind), any_name=True)
    if len(found) != 1 or found[0].faults:
        raise source.error("must match one object that can be read; correct its kind and name")
    value: Any = found[0].body
    for step in _steps(source["fieldPath"]):
        if not (keys := _keys(value, step)):
            raise source.error("names a field that the object lacks; correct its `fieldPath`")
        value = value[keys[0]]
    if delimiter := source["options"]["delimiter"].text():
        parts, index = text_of(value).split(delimiter), _index(source)
        if not 0 <= index < len(parts):
            raise source.error("has an `index` that is out of range; correct it")
        return SecretText(parts[index]) if isinstance(value, SecretText) else parts[index]
    return value


def _steps(path: Field) -> list[str]:
    found = _STEP.findall(path.text() or "metadata.name")
    if len(found) > limits.YAML_DEPTH:
        raise path.error("is too long; shorten it")
    return [bracketed or plain.replace("\\.", ".") for bracketed, plain in found]


def _index(owner: Field) -> int:
    if not isinstance(index := owner["options"]["index"].value or 0, int):
        raise owner["options"]["index"].error("must be a whole number")
    return index


def _keys(node: Any, step: str) -> list[Any]:
    """The keys or positions in `node` that one step of a path matches."""
    if not isinstance(node, list):
        return [step] if isinstance(node, dict) and step in node else []
    key, is_filter, wanted = step.partition("=")
    return [
        index
        for index, item in enumerate(node)
        if step in ("*", str(index))
        or (is_filter and text_of(item.get(key) if isinstance(item, dict) else item) == wanted)
    ]


def _set(node: Any, steps: list[str], value: Any, target: Field) -> Any:
    if not steps:
        if not (delimiter := target["options"]["delimiter"].text()):
            return value
        parts, index = text_of(node or "").split(delimiter), _index(target)
        parts[max(index, 0) : index + 1 if index >= 0 else 0] = [text_of(value)]
        is_secret = isinstance(value, SecretText) or isinstance(node, SecretText)
        return SecretText(delimiter.join(parts)) if is_secret else delimiter.join(parts)
    step, *rest = steps
    if keys := _keys(node, step):
        changed = node.copy()
        for key in keys:
            changed[key] = _set(node[key], rest, value, target)
        return changed
    makes_list = step == "*" or step.isdigit() or "=" in step
    if not target["options"]["create"].flag() or makes_list or not isinstance(node, dict | None):
        raise target.error("names a field that the object lacks; correct its `fieldPaths`")
    return {**(node or {}), step: _set(None, rest, value, target)}
