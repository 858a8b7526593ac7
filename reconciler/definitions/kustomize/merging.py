"""Strategic-merge and JSON patches, as kustomize applies them to an object.

Both give new trees and leave their inputs alone. A patch may have been encrypted, so messages
quote nothing from it.
"""

import re
from collections.abc import Sequence
from typing import Any

from reconciler.definitions.kustomize.resources import SECTIONS
from reconciler.model import limits
from reconciler.model.errors import Unreadable
from reconciler.model.value import Ciphertext, text_of

DIRECTIVE = "$patch"

_GONE = object()
_INDEX = re.compile(r"-?[0-9]{1,9}")
_OPERATIONS = ("add", "remove", "replace", "move", "copy", "test")


def directive_of(patch: dict[str, Any]) -> str:
    directive = patch.get(DIRECTIVE, "merge")
    if directive not in ("merge", "replace", "delete") and not isinstance(directive, Ciphertext):
        raise Unreadable(f"{DIRECTIVE} must be merge, replace or delete")
    return text_of(directive)


def merge(base: Any, patch: Any, field: str = "") -> Any:
    if isinstance(patch, list):  # Kustomize has no schema for custom kinds, and replaces theirs.
        return _merge_owners(base if field == "ownerReferences" else None, patch)
    if not isinstance(patch, dict):
        return _GONE if patch is None else patch
    directive = directive_of(patch)
    if directive == "delete":
        return _GONE
    merged = dict(base) if isinstance(base, dict) and directive != "replace" else {}
    for key, value in patch.items():
        if key != DIRECTIVE:
            merged[key] = merge(merged.get(key), value, key)
    return {key: value for key, value in merged.items() if value is not _GONE}


def _merge_owners(base: Any, patch: list[Any]) -> list[Any]:
    """`ownerReferences` merges by `uid`."""
    replacing = {DIRECTIVE: "replace"}
    if replacing in patch or not isinstance(base, list) or not base:
        return [item for item in patch if item != replacing]
    if not all(
        isinstance(item, dict) and isinstance(item.get("uid"), str) for item in base + patch
    ):
        raise Unreadable("a list merges by `uid`, which an entry lacks; use a JSON patch")
    merged = {item["uid"]: item for item in base}
    for item in patch:
        merged[item["uid"]] = merge(merged.get(item["uid"]), item)
    return [item for item in merged.values() if item is not _GONE]


def may_rename(operations: Sequence[Any]) -> bool:
    """Whether they could change which Secret it is, or where it goes."""
    paths = [
        text_of(each.get(key, "/")) if isinstance(each, dict) else ""
        for each in operations
        for key in ("path", "from")
    ]
    return not all(
        re.match(r"/(?:data|stringData|type|immutable|metadata/labels|$)", p) for p in paths
    )


def apply_operations(tree: Any, operations: Sequence[Any]) -> Any:
    for number, operation in enumerate(operations, 1):
        try:
            tree = _apply(tree, operation)
        except ValueError as error:
            raise Unreadable(f"operation {number} {error}") from None
    return tree


def _apply(tree: Any, operation: Any) -> Any:
    if not isinstance(operation, dict) or (name := operation.get("op")) not in _OPERATIONS:
        raise ValueError(f"needs an `op`, one of {', '.join(_OPERATIONS)}")
    path = _pointer(operation, "path")
    value = operation.get("value")
    if name == "test":
        found = _get(tree, path)
        if found != value and not isinstance(found, Ciphertext):
            raise ValueError("is a test that fails; correct or remove it")
        return tree
    if name in ("move", "copy"):
        source = _pointer(operation, "from")
        if source[0] in SECTIONS and (path[0] not in SECTIONS or len(path) != len(source)):
            raise ValueError("would put a value where it is not secret; keep it in the data")
        value = _get(tree, source)
        if name == "move":
            tree = _edit(tree, source, "remove", None)
        name = "add"
    return _edit(tree, path, name, value)


def _pointer(operation: dict[str, Any], key: str) -> list[str]:
    text = operation.get(key)
    if not isinstance(text, str) or not text.startswith("/") or text.count("/") > limits.YAML_DEPTH:
        raise ValueError(f"needs a `{key}` such as /stringData/password")
    return [part.replace("~1", "/").replace("~0", "~") for part in text.split("/")[1:]]


def _get(node: Any, path: list[str]) -> Any:
    for part in path:
        if isinstance(node, list):
            node = node[_position(part, len(node))]
        elif isinstance(node, dict):
            node = node.get(part)
        else:
            raise _missing()
    return node


def _edit(node: Any, path: list[str], name: str, value: Any) -> Any:
    part, rest = path[0], path[1:]
    if rest:
        name, value = "replace", _edit(_get(node, [part]), rest, name, value)
    if isinstance(node, list):
        if name == "add":
            at = len(node) if part == "-" else _position(part, len(node) + 1)
            return [*node[:at], value, *node[at:]]
        at = _position(part, len(node))
        return [*node[:at], *([] if name == "remove" else [value]), *node[at + 1 :]]
    if not isinstance(node, dict) or (name == "remove" and part not in node):
        raise _missing()
    if name == "remove":
        return {key: kept for key, kept in node.items() if key != part}
    return {**node, part: value}  # Unlike RFC 6902, kustomize lets `replace` add a key.


def _position(part: str, length: int) -> int:
    if not _INDEX.fullmatch(part) or not -length <= int(part) < length:
        raise _missing()
    return int(part) % length


def _missing() -> ValueError:
    return ValueError("has a path that the object lacks; correct the path")
