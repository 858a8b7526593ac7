"""Reports the files that a plain layer does not read, but that may define Secrets.

A kustomization below a layer's top is not followed. If it makes, moves or brings in Secrets, those
would seem to be gone, so it is a fault.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from reconciler.definitions import detect
from reconciler.definitions.contents import Contents, Fault
from reconciler.definitions.files import Files
from reconciler.model.errors import Problem, Unreadable

_NAMES = re.compile(r"kustomi[sz]ation(?:\.ya?ml)?|kustomi[sz]e\.ya?ml")
_ENCRYPTED = (".enc", ".encrypted", ".sops")
_FIELD = r"""(?:^ *|[{{,]\s*)["']?(?:{})["']? *:(?! *(?:\[\]|\{{\}}))"""
_MAKING = "secretGenerator|generators|helmCharts"
_SHAPING = r"components|name(?:space|Prefix|Suffix)|patches\w*|transformers|replacements|labels"
_TARGETING = r"patches\w*|transformers|replacements"  # These may name the kind Secret.
_PURPOSE = "unfollowed"


class _Outline(NamedTuple):
    makes: bool
    shapes: bool
    places: tuple[str, ...]  # Its folder, and the paths outside it that it names.
    is_secret: bool = False  # It only has a kustomization's name.


def is_kustomization(path: str) -> bool:
    """Whether the file is named like a kustomization, even if kustomize would not find it."""
    name = path.rpartition("/")[2].lower()
    is_renamed = name.startswith("kustomization.") and not name.endswith(detect.EXTENSIONS)
    return is_renamed or _NAMES.fullmatch(name) is not None


def with_unfollowed(contents: Contents, top: str, others: Sequence[str], files: Files) -> Contents:
    """Adds faults and warnings about `others`, the unread files below the layer's `top`."""
    outlines = {path: _outline(path, files) for path in others if is_kustomization(path)}
    faults, warnings = list(contents.faults), list(contents.warnings)
    for path, outline in outlines.items():
        reach = tuple(f"{place}/".lstrip("/") for place in _reach(path, outlines))
        claims = tuple(
            it.claim
            for it in (contents.definitions if outline.shapes else ())
            if f"{it.file}/".startswith(reach)
        )
        imports = not all(place.startswith(top) for place in reach)
        if outline.is_secret:
            message = "its Secrets are not read, because it has a kustomization's name; rename it"
            faults.append(Fault(Problem(path, message), opaque=True))
        elif outline.makes or imports or claims:
            faults.append(Fault(_problem(path, "may shape Secrets, but "), claims, opaque=True))
        else:
            warnings.append(_problem(path, ""))
    unread = "it is not read, because its name does not end in .yaml, .yml or .json; rename it"
    if not outlines:
        warnings += (Problem(path, unread) for path in others if path.endswith(_ENCRYPTED))
    reached = contents.reached.union(outlines) if outlines else contents.reached
    return replace(contents, faults=tuple(faults), warnings=tuple(warnings), reached=reached)


def _problem(path: str, effect: str) -> Problem:
    return Problem(
        path,
        f"this kustomization {effect}is not followed, because no kustomization.yaml at the top of "
        "the layer leads to it; if Flux or Argo CD builds it, set the layer's `follow`, and "
        "otherwise add one, make its folder a layer, or put that in `source.ignore`",
    )


def _outline(path: str, files: Files) -> _Outline:
    folder = posixpath.dirname(path)

    def read() -> _Outline:
        (raw,) = files.read([path])
        if isinstance(raw, Unreadable):
            raise raw
        text = detect.loose_text(raw)
        makes, shapes, targets = (
            re.search(_FIELD.format(fields), text, re.MULTILINE) is not None
            for fields in (_MAKING, rf"{_SHAPING}|common\w+", _TARGETING)
        )
        named = re.findall(r"\.\.(?:/[^\s\"',\]]*)?", text)
        outside = (posixpath.normpath(posixpath.join(folder, it)) for it in named)
        places = (folder, *("" if it == "." else it for it in outside))
        return _Outline(makes, shapes, places, detect.text_shows_secret(text) and not targets)

    try:
        return files.once(path, _PURPOSE, read)
    except Unreadable:
        return _Outline(True, True, (folder,))


def _reach(path: str, outlines: Mapping[str, _Outline]) -> Iterator[str]:
    seen, ahead = {path}, [path]
    while ahead:
        for place in outlines[ahead.pop()].places:
            yield place
            prefix = f"{place}/".lstrip("/")
            found = [it for it in outlines if it.startswith(prefix) and it not in seen]
            seen.update(found)
            ahead += found
