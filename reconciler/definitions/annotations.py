"""Parses the annotations with which a definition sets the reconciler's options."""

import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import TypeVar

from reconciler.definitions.contents import NO_PLACEMENT, Placement
from reconciler.model import limits
from reconciler.model.errors import Code, Unreadable
from reconciler.model.identity import is_data_key, is_namespace_name, is_object_name
from reconciler.model.marks import (
    APPROVE,
    FLUX,
    PREFIX,
    RECORD,
    RESTART_TOKEN,
    SUSPEND,
    TAKE_OVER,
    flux_marks,
    is_create_only,
    others_protections,
)
from reconciler.model.selector import Selector
from reconciler.model.value import Ciphertext, text_of
from reconciler.model.wanted import NO_STEERING, Steering

T = TypeVar("T")

ANNOTATIONS = tuple(
    PREFIX + name
    for name in (
        "layer",
        "prune-keys",
        "keep-keys",
        "protect",
        "recreate",
        "clusters",
        "namespaces",
        "namespace-selector",
        "copy-from",
        "copy-keys",
        "metadata-only",
        "restart",
        "create-only",
        "substitute-from",
    )
)
BEHAVIOR = "kustomize.config.k8s.io/behavior"

# With these Flux leaves the live Secret alone, so obeying git would overwrite it.
_FLUX_HANDS_OFF = {"ssa": "ignore", "reconcile": "disabled"}


class _NeedsKey(Unreadable):
    code = Code.NEEDS_KEY


def is_steering(annotation: str) -> bool:
    return annotation in ANNOTATIONS or annotation == BEHAVIOR


def check_spelling(labels: Mapping[str, str], annotations: Mapping[str, str]) -> None:
    for key in labels:
        if _resembles_ours(key):
            raise Unreadable(
                f"the label {key} is reserved; remove it, or move it under `annotations`"
            )
    for key in annotations:
        if key in (SUSPEND, APPROVE, RECORD, RESTART_TOKEN):
            raise Unreadable(f"the annotation {key} belongs on the live Secret; remove it here")
        if key == TAKE_OVER:
            raise Unreadable(f"the annotation {key} works only in a layer with `follow`; remove it")
        if key not in ANNOTATIONS and _resembles_ours(key):
            (nearest,) = get_close_matches(key.lower(), [*ANNOTATIONS, TAKE_OVER], n=1, cutoff=0)
            raise Unreadable(f"the annotation {key} is unknown; did you mean {nearest}?")


@lru_cache(maxsize=1024)
def _resembles_ours(key: str) -> bool:
    prefix, slash, _ = key.lower().partition("/")
    return bool(slash and get_close_matches(prefix.partition(".")[0], [PREFIX[:-1]], cutoff=0.88))


def placement_of(annotations: object) -> Placement:
    if not annotations:
        return NO_PLACEMENT
    if not isinstance(annotations, dict):
        raise Unreadable("metadata.annotations must be a mapping")
    check_spelling({}, {str(key): "" for key in annotations if key != TAKE_OVER})
    layer = _read(annotations, "layer", _one_of(merge=False, replace=True))
    spelt = text_of(annotations.get(BEHAVIOR) or "create")
    if spelt not in {"create", "unspecified", "merge", "replace"}:
        raise Unreadable(f'the annotation {BEHAVIOR} must be "create", "merge" or "replace"')
    behavior = {"merge": False, "replace": True}.get(spelt)
    if layer is not None and behavior is not None and layer != behavior:
        raise Unreadable(f"{PREFIX}layer and {BEHAVIOR} disagree; keep one of them")
    return Placement(
        replaces=bool(layer or behavior),
        clusters=_read(annotations, "clusters", Selector.parse),
        namespace_globs=_read(annotations, "namespaces", _namespace_globs) or (),
        namespace_selector=_read(annotations, "namespace-selector", Selector.parse),
    )


def steering_of(labels: Mapping[str, str], annotations: Mapping[str, str]) -> Steering:
    if not labels and not annotations:
        return NO_STEERING
    for name, value in _FLUX_HANDS_OFF.items():
        if value in flux_marks(name, labels, annotations):
            raise Unreadable(
                f"{FLUX}{name} asks that the live Secret be left alone, which is not supported; "
                f"remove it, or remove the values and set {PREFIX}metadata-only"
            )
    switch = _one_of(true=True, false=False)
    protect = _read(annotations, "protect", switch)
    return Steering(
        prune_unknown_keys=_read(annotations, "prune-keys", _one_of(owned=False, unknown=True)),
        keep_keys=_read(annotations, "keep-keys", _key_globs),
        protect=bool(others_protections(labels, annotations)) or protect,
        recreate=_read(annotations, "recreate", switch),
        restart=_read(annotations, "restart", switch),
        metadata_only=_read(annotations, "metadata-only", switch),
        copy_from=_read(annotations, "copy-from", _source_template),
        copy_keys=_read(annotations, "copy-keys", _key_choices),
        substitute_from=_read(annotations, "substitute-from", _secret_names),
        create_only=is_create_only(labels, annotations)
        or _read(annotations, "create-only", switch),
    )


def _read(annotations: Mapping[str, object], name: str, parse: Callable[[str], T]) -> T | None:
    if PREFIX + name not in annotations:
        return None
    text = annotations[PREFIX + name]
    if isinstance(text, Ciphertext):
        raise _NeedsKey(f"the annotation {PREFIX}{name} is encrypted, and there is no key for it")
    try:
        if not isinstance(text, str):
            raise ValueError("must be text; put it in quotes")
        return parse(text.strip())
    except ValueError as error:
        raise Unreadable(f"the annotation {PREFIX}{name} {error}") from None


def _one_of(**choices: bool) -> Callable[[str], bool]:
    def parse(text: str) -> bool:
        if text not in choices:
            raise ValueError("must be " + " or ".join(f'"{choice}"' for choice in choices))
        return choices[text]

    return parse


def _items(text: str) -> tuple[str, ...]:
    return tuple(filter(None, (item.strip() for item in re.split("[,\n]", text))))


def _without_wildcards(glob: str) -> str:
    if len(glob) > limits.GLOB_CHARACTERS:
        raise ValueError(f"has a glob of more than {limits.GLOB_CHARACTERS:,} characters")
    return re.sub(r"[*?]|\[!?[^\]]+\]", "x", glob)


def _namespace_globs(text: str) -> tuple[str, ...]:
    globs = _items(text)
    if not globs or not all(is_namespace_name(_without_wildcards(glob)) for glob in globs):
        raise ValueError('must list namespaces or globs, such as "a, team-*"')
    return globs


def _key_globs(text: str) -> tuple[str, ...]:
    globs = _items(text)
    if not all(is_data_key(_without_wildcards(glob)) for glob in globs):
        raise ValueError('must list keys or globs, such as "ca.crt, tmp-*"')
    return globs


def _source_template(text: str) -> str:
    parts = text.replace("{cluster}", "x").replace("{namespace}", "x").split("/")
    if len(parts) != 3 or not (
        re.fullmatch(r"[^\s{}]+", parts[0])
        and is_namespace_name(parts[1])
        and is_object_name(parts[2])
    ):
        raise ValueError("must be CLUSTER/NAMESPACE/NAME, which may use {cluster} and {namespace}")
    return text


def _secret_names(text: str) -> tuple[str, ...]:
    names = _items(text)
    parts = [name.split("/") for name in names]
    if not names or not all(
        len(it) <= 2 and is_object_name(it[-1]) and all(map(is_namespace_name, it[:-1]))
        for it in parts
    ):
        raise ValueError('must list Secrets, each as NAME or NAMESPACE/NAME, such as "db, ops/ca"')
    return names


def _key_choices(text: str) -> tuple[tuple[str, str], ...]:
    choices = tuple(
        (key.strip(), source.strip() if sign else key.strip())
        for key, sign, source in (item.partition("=") for item in _items(text))
    )
    if not choices or not all(is_data_key(key) for choice in choices for key in choice):
        raise ValueError('must list keys, each as KEY or NEW=OLD, such as "tls.crt, ca=ca.crt"')
    if len(dict(choices)) < len(choices):
        raise ValueError("gives one key twice; keep one of them")
    return choices
