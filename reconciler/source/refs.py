"""Resolves a name to a branch or a tag."""

import re
from collections.abc import Collection
from difflib import get_close_matches

from reconciler.model.errors import SourceError

FULL_ID = re.compile(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}")


class Ref:
    """A ref's name. It keeps its first meaning, so a new tag cannot replace a protected branch."""

    def __init__(self, name: str | None) -> None:
        self.name = name or "HEAD"
        self.is_settled = False
        self.meanings: list[str] = []
        if self.name != "HEAD" and not FULL_ID.fullmatch(self.name) and self.name.isprintable():
            self.meanings = [f"refs/heads/{name}", f"refs/tags/{name}"]
        if self.meanings and self.name.startswith("refs/"):
            self.meanings, self.is_settled = [self.name], True

    def among(self, refs: Collection[str]) -> str | None:
        """Returns this ref's full name, or None if it is not in `refs`."""
        found = [meaning for meaning in self.meanings if meaning in refs]
        if len(found) > 1:
            raise SourceError(
                f"{self.name!r} is both a branch and a tag; write {found[0]!r} or {found[1]!r}"
            )
        if not found:
            return None
        self.meanings, self.is_settled = found, True
        return found[0]

    def missing(self, refs: Collection[str]) -> SourceError:
        names = {re.sub(r"^refs/(heads|tags|remotes)/", "", ref) for ref in refs} - {"HEAD"}
        if not names:
            return SourceError("the repo is empty; push a commit to it")
        others = sorted(names - {self.name}) or sorted(refs)
        near = ", ".join(map(repr, get_close_matches(self.name, others) or others[:5]))
        if self.name == "HEAD":
            return SourceError(
                f"the repo's HEAD names no commit; set source.ref, such as to {near}"
            )
        return SourceError(
            f"the repo has no branch, tag or commit {self.name!r}; did you mean {near}?"
        )
