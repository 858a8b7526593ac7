"""`source.ignore`: .gitignore patterns that start at the root."""

import re
from collections.abc import Sequence

from reconciler.model.errors import ConfigError

AMENDMENT_SUFFIX = ".amend.ini"


class Ignore:
    def __init__(self, patterns: Sequence[str], root: str) -> None:
        self._prefix = f"{root}/" if root else ""
        self._spec = None
        if patterns:
            from pathspec import GitIgnoreSpec

            try:
                self._spec = GitIgnoreSpec.from_lines(patterns, backend="simple")
            except (ValueError, re.error):
                raise ConfigError("source.ignore: contains an invalid .gitignore pattern") from None

    def hides_file(self, path: str) -> bool:
        return (
            self._spec is not None
            and path.startswith(self._prefix)
            and self._spec.match_file(_deciding_file(path).removeprefix(self._prefix))
        )

    def hides_folder(self, path: str) -> bool:
        """Whether every possible path below `path` is ignored. False when in doubt."""
        if self._spec is None or not path.startswith(self._prefix):
            return False
        folder = path.removeprefix(self._prefix) + "/"
        for pattern in reversed(list(self._spec.patterns)):
            if pattern.include and pattern.match_file(folder):
                return True
            if pattern.include is False and _may_reach(str(pattern.pattern)[1:], folder):
                return False
        return False


def _deciding_file(path: str) -> str:
    """An amendment is ignored only with its file. Hiding it alone would bring back an old value."""
    stem = path.removesuffix(AMENDMENT_SUFFIX)
    amended, _, number = stem.rpartition(".")
    return amended if stem != path and number[:1].isdigit() else path


def _may_reach(pattern: str, folder: str) -> bool:
    if "/" not in pattern.rstrip("/ "):
        return True
    fixed_start = re.split(r"[*?\[\\ ]", pattern.lstrip("/"))[0]
    return fixed_start.startswith(folder) or folder.startswith(fixed_start)
