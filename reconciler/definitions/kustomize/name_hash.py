"""The suffix that kustomize derives from a Secret's content."""

import hashlib
import json
from collections.abc import Mapping

from reconciler.definitions.contents import NEEDS_HASH
from reconciler.definitions.kustomize.resources import SECTIONS, Body, has_name
from reconciler.model.errors import Unreadable
from reconciler.model.value import Ciphertext, text_of

_TRUE = ("1", "t", "T", "true", "True", "TRUE")
_FALSE = ("0", "f", "F", "false", "False", "FALSE")
_GO_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&\u2028\u2029"}
_NO_WORDS = str.maketrans("013ae", "ghkmt")

UNSET = (
    "asks for a name with a hash; set `kustomize.name_hash` to true for kustomize's names "
    "or to false for plain ones"
)


def apply_name_hash(body: Mapping[str, object], name_hash: bool | None) -> Mapping[str, object]:
    """A manifest without its `needs-hash` annotation, under the name that this asks for.

    One that is invalid, or was read without keys, keeps its plain name.
    """
    if not has_name(body):
        return body
    plain, wanted = take_request(body)
    if wanted and name_hash is None:
        raise Unreadable(f"a Secret {UNSET}")
    if not wanted or not name_hash or is_sealed(plain):
        return plain
    return hashed(plain)


def take_request(body: Body) -> tuple[Body, bool]:
    """The manifest without the annotation, and whether that asked for a hash or may have."""
    annotations = body["metadata"].get("annotations") or {}
    if NEEDS_HASH not in annotations:
        return body, False
    request = annotations[NEEDS_HASH]
    if not isinstance(request, Ciphertext) and text_of(request) not in _TRUE + _FALSE:
        raise Unreadable(f'the annotation {NEEDS_HASH} must be "true" or "false"')
    rest = {key: value for key, value in annotations.items() if key != NEEDS_HASH}
    metadata = {**body["metadata"], "annotations": rest}
    return {**body, "metadata": metadata}, text_of(request) not in _FALSE


def is_sealed(body: Body) -> bool:
    return any(isinstance(value, Ciphertext) for value in _inputs(body))


def hashed(body: Body) -> Body:
    if not all(isinstance(value, str) for value in _inputs(body)):
        raise Unreadable("a value is not text, so the name has no hash; put the value in quotes")
    # The name is always empty here, and the values count as written, line breaks and all.
    content = {"kind": "Secret", "name": "", "type": body.get("type") or "", "data": ""}
    content |= {key: body[key] for key in SECTIONS if isinstance(body.get(key), dict)}
    text = json.dumps(content, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    digest = hashlib.sha256(text.translate(_GO_ESCAPES).encode("utf-8", "replace")).hexdigest()
    name = f"{text_of(body['metadata']['name'])}-{digest[:10].translate(_NO_WORDS)}"
    return {**body, "metadata": {**body["metadata"], "name": name}}


def _inputs(body: Body) -> list[object]:
    sections = [body[key] for key in SECTIONS if isinstance(body.get(key), dict)]
    return [body.get("type") or "", *(value for each in sections for value in each.values())]
