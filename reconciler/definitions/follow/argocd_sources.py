"""What one source of an Argo CD Application asks to have built."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase

from reconciler.definitions import detect
from reconciler.definitions.contents import KUSTOMIZATION_NAMES
from reconciler.definitions.files import Files, join
from reconciler.definitions.follow.tree import IS_MANIFEST
from reconciler.definitions.kustomize.built import Request
from reconciler.definitions.kustomize.fields import Field
from reconciler.definitions.kustomize.merging import merge
from reconciler.definitions.kustomize.options import BuildOptions, Edit
from reconciler.definitions.kustomize.reader import Reader
from reconciler.model import limits
from reconciler.model.value import text_of

OPTIONS = BuildOptions(skips_remote=True, is_followed=True)

_SKIP_MARK = "+argocd:skip-file-rendering"
_CHOICE = re.compile(r"\{([^{}]*+)\}")
_MOST_CHOICES = 1000
_VARIABLE = re.compile(r"\$(?:\$|\{(\w++)\}|(\w++))")


class NotFollowed(Exception):
    """Argo CD renders this source with a tool that is not run here."""

    def __init__(self, cause: str, *, warn: bool = False) -> None:
        super().__init__(cause)
        self.warn = warn


def request_for(
    source: Field, folder: str, files: Files, environment: Mapping[str, str]
) -> Request:
    def has(*names: str) -> bool:
        return any(join(folder, name) in files.snapshot.entries for name in names)

    source = _with_overrides(source, folder, environment["ARGOCD_APP_NAME"], files)
    # Argo CD drops options that are all blank, but a blank `plugin` asks it to find one.
    chosen = [it for it in ("helm", "kustomize", "directory") if _is_set(source[it].value)]
    chosen += ["plugin"] * (source["plugin"].value is not None)
    is_kustomized = has(*KUSTOMIZATION_NAMES) and "directory" not in chosen
    if "helm" in chosen or (not chosen and has("Chart.yaml")):
        raise NotFollowed("skipped, because charts are not rendered; its Secrets stay with Argo CD")
    if "plugin" in chosen and not (is_kustomized and "sops" in source["plugin"]["name"].text()):
        cause = (
            "skipped, because plugins other than KSOPS are not run; its Secrets stay with Argo CD"
        )
        raise NotFollowed(cause, warn=True)
    if is_kustomized or "kustomize" in chosen:
        edit = _edit(source["kustomize"], folder, files, environment)
        return Request(folder, source["path"], OPTIONS, edit)
    listing = manifests_among(list(_directory(source["directory"], folder, files)), files)
    return Request(folder, source["path"], OPTIONS, listing=listing)


def _is_set(option: object) -> bool:
    return any(map(_is_set, option.values())) if isinstance(option, dict) else bool(option)


def manifests_among(paths: list[str], files: Files) -> tuple[str, ...]:
    """Argo CD passes over the files that are no manifests. Unreadable ones stay, to be reported."""
    unread = [path for path in paths if files.recall(path, IS_MANIFEST) is None]
    for path, raw in files.each(unread):
        text = detect.loose_text(raw)
        is_manifest = "apiVersion" in text or detect.ENVELOPE in text or not text.strip()
        files.remember(path, IS_MANIFEST, is_manifest and _SKIP_MARK not in text)
    return tuple(path for path in paths if files.recall(path, IS_MANIFEST) is not False)


def _with_overrides(source: Field, folder: str, application: str, files: Files) -> Field:
    reader = Reader(files, OPTIONS)
    for name in (".argocd-source.yaml", f".argocd-source-{text_of(application)}.yaml"):
        if reader.is_file(join(folder, name)):
            for override in reader.configuration(replace(source, value=name), folder):
                source = replace(source, value=merge(source.value, override.value))
    return source


def _edit(given: Field, folder: str, files: Files, environment: Mapping[str, str]) -> Edit:
    def expanded(marks: Field) -> dict[str, str]:
        def value(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            if name and name not in environment:
                raise marks.error(f"uses ${name}, which only Argo CD knows; write the text out")
            return environment[name] if name else "$"

        return {key: _VARIABLE.sub(value, text) for key, text in marks.texts().items()}

    components = tuple(given["components"])
    if given["ignoreMissingComponents"].flag():
        components = tuple(it for it in components if files.below(it.path(folder)))
    annotations = given["commonAnnotations"]
    expands = given["commonAnnotationsEnvsubst"].flag()
    return Edit(
        namespace=given["namespace"].text(),
        prefix=given["namePrefix"].text(),
        suffix=given["nameSuffix"].text(),
        patches=tuple(given["patches"]),
        components=components,
        labels=expanded(given["commonLabels"]),
        annotations=expanded(annotations) if expands else annotations.texts(),
    )


def _directory(given: Field, folder: str, files: Files) -> Iterator[str]:
    include, exclude = _globs(given["include"]), _globs(given["exclude"])
    recurse = given["recurse"].flag()
    for path in files.below(folder):
        relative = posixpath.relpath(path, folder or ".")
        is_read = path.endswith((".yaml", ".yml", ".json")) and (recurse or "/" not in relative)
        is_included = not include or any(fnmatchcase(relative, glob) for glob in include)
        if is_read and is_included and not any(fnmatchcase(relative, glob) for glob in exclude):
            yield path


def _globs(given: Field) -> list[str]:
    """The pattern, with each `{a,b}` spelt out."""
    if len(given.text()) > limits.GLOB_CHARACTERS:
        raise given.error(f"has more than {limits.GLOB_CHARACTERS:,} characters; shorten it")
    globs, pending = [], [given.text()] if given.text() else []
    for count, glob in enumerate(pending):
        if count > _MOST_CHOICES:
            raise given.error(f"stands for more than {_MOST_CHOICES:,} patterns; simplify it")
        if match := _CHOICE.search(glob):
            pending += (
                glob[: match.start()] + it + glob[match.end() :] for it in match[1].split(",")
            )
        else:
            globs.append(glob)
    return globs
