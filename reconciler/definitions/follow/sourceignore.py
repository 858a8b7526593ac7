"""The files that Flux leaves out of a source: `.sourceignore`, `spec.ignore` and its defaults."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase, translate
from functools import cached_property
from typing import NamedTuple

from reconciler.definitions.files import Files
from reconciler.definitions.follow.globs import within_limit
from reconciler.definitions.kustomize.fields import Broken
from reconciler.formats.text import decode
from reconciler.model.errors import Unreadable

_NAME = ".sourceignore"
# These apply only to a source that has no patterns of its own.
_DEFAULTS = (
    "*.jpg *.jpeg *.gif *.png *.wmv *.flv *.tar.gz *.zip .github/ .circleci/ .travis.yml "
    ".gitlab-ci.yml appveyor.yml .drone.yml cloudbuild.yaml codeship-services.yml "
    "codeship-steps.yml .goreleaser.yml .sops.yaml .flux.yaml"
)


class _Rule(NamedTuple):
    prefix: str  # The folder that it applies in, with a final slash.
    globs: tuple[str, ...]
    hides: bool
    folders_only: bool

    def matches(self, path: str) -> bool:
        """Whether it matches the file, or a folder above it."""
        if not path.startswith(self.prefix):
            return False
        parts = path.removeprefix(self.prefix).split("/")
        parts = parts[:-1] if self.folders_only else parts
        ends = {0}
        for glob in self.globs:
            if glob == "**":
                ends = set(range(min(ends), len(parts) + 1))
            else:
                ends = {at + 1 for at in ends if at < len(parts) and fnmatchcase(parts[at], glob)}
            if not ends:
                return False
        return True


@dataclass(frozen=True)
class SourceIgnore:
    """Called with a path, it says whether that is hidden. The last rule that matches decides."""

    rules: tuple[_Rule, ...]
    _known: dict[str, bool] = field(default_factory=dict, compare=False)

    def __call__(self, path: str) -> bool:
        if path not in self._known:
            rules = self.rules if any(map(self._any_last_glob.match, path.split("/"))) else ()
            found = (rule.hides for rule in reversed(rules) if rule.matches(path))
            self._known[path] = next(found, False)
        return self._known[path]

    @cached_property
    def _any_last_glob(self) -> re.Pattern[str]:
        """Most paths have no part that a rule ends with, and one match tells so."""
        return re.compile("|".join(translate((*rule.globs[-1:], "*")[0]) for rule in self.rules))


def read_ignore(files: Files, root: str, patterns: str) -> SourceIgnore:
    """`root` is the folder at which the source starts, and `patterns` is its `spec.ignore`."""
    paths = sorted((it for it in files.below(root) if posixpath.basename(it) == _NAME), key=len)
    rules = []
    for path, raw in zip(paths, files.read(paths), strict=True):
        try:
            if isinstance(raw, Unreadable):
                raise raw
            rules += _rules(posixpath.dirname(path), decode(raw).splitlines())
        except Unreadable as error:
            raise Broken(path, str(error)) from None
    rules += _rules(root, patterns.splitlines())
    return SourceIgnore(tuple(rules or _rules(root, _DEFAULTS.split())))


def _rules(folder: str, lines: Sequence[str]) -> list[_Rule]:
    rules = []
    for line in filter(None, map(str.rstrip, lines)):
        if not line.startswith("#"):
            pattern = within_limit(line).removeprefix("!").removesuffix("/").replace("[^", "[!")
            globs = tuple(filter(None, pattern.split("/"))) if "/" in pattern else ("**", pattern)
            prefix = f"{folder}/" if folder else ""
            rules.append(_Rule(prefix, globs, not line.startswith("!"), line.endswith("/")))
    return rules
