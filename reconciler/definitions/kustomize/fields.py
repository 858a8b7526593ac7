"""Typed access to kustomize's own documents. Every error names its file and field."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from reconciler.model.errors import Code, Problem, Unreadable
from reconciler.model.value import Ciphertext, SecretText, Unresolved

_REMOTE = re.compile(r"[\w+:]+://|[^/@]++@[^/:]++:|(?:github\.com|gitlab\.com|bitbucket\.org)[/:]")
# Kustomizations are read as YAML 1.1, where these words are booleans too.
_FLAGS = {"y": True, "yes": True, "on": True, "n": False, "no": False, "off": False}


class Broken(Unreadable):
    """An error, with the file that it is in."""

    def __init__(self, file: str, message: str, code: Code | None = None) -> None:
        super().__init__(message)
        self.problem = Problem(file, message, code)


@dataclass(frozen=True, slots=True)
class Field:
    """A value in a file, with its field path."""

    file: str
    name: str
    value: object

    def error(self, message: str, code: Code | None = None) -> Broken:
        return Broken(self.file, f"{self.name} {message}".lstrip(), code)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __getitem__(self, key: str) -> "Field":
        """Kustomize ignores the case of field names."""
        mapping = self._mapping()
        found = mapping.get(key)
        if found is None:
            lower = key.lower()
            found = next((value for name, value in mapping.items() if name.lower() == lower), None)
        return self._child(key, found)

    def __iter__(self) -> Iterator["Field"]:
        if not isinstance(self.value, list | None):
            raise self.error("must be a list")
        for index, item in enumerate(self.value or ()):
            yield Field(self.file, f"{self.name}[{index}]", item)

    def only(self, *known: str) -> "Field":
        unused = {name.lower() for name in known}
        for key in self._mapping():
            if key.lower() not in unused:
                nearest = get_close_matches(key, known, n=1)
                remedy = f"did you mean {nearest[0]}?" if nearest else "remove it"
                # A slip in the indentation can turn a literal into a key.
                shown = key if re.fullmatch(r"[\w.-]{1,40}", key) else "(a field)"
                raise self._child(shown, None).error(f"is not supported; {remedy}")
            unused.remove(key.lower())
        return self

    def text(self) -> str:
        if not isinstance(self.value, str | None):
            raise self.error("must be text; put it in quotes")
        if isinstance(self.value, Unresolved):
            raise self.error(self.value.reason)
        if isinstance(self.value, Ciphertext):
            raise self.error(
                "needs a key or a cluster to be read, so the Secrets behind it are left out",
                Code.NAMES_UNKNOWN,
            )
        return self.value or ""

    def shown(self, text: str) -> str:
        """Returns `text`, which comes from this field, or a placeholder if it was encrypted."""
        return "an encrypted value" if isinstance(self.value, SecretText) else text

    def flag(self) -> bool:
        value = _FLAGS.get(self.value.lower(), 0) if isinstance(self.value, str) else self.value
        if not isinstance(value, bool | None):
            raise self.error("must be true or false, without quotes")
        return bool(value)

    def members(self) -> dict[str, "Field"]:
        return {key: self._child(key, value) for key, value in self._mapping().items()}

    def texts(self) -> dict[str, str]:
        return {key: member.text() for key, member in self.members().items()}

    def path(self, folder: str) -> str:
        """Returns the path from the top of the repo. Errors quote no URL: it may hold a token."""
        text = self.text()
        if self.is_remote():
            raise self.error(
                "is remote, and is never fetched; copy its files into the repo, or set "
                "`kustomize.remote: skip` to leave its Secrets to another tool"
            )
        if not text or not text.isprintable():
            raise self.error("must be a path")
        path = posixpath.normpath(posixpath.join(folder, text))
        if path.partition("/")[0] in ("", ".."):
            raise self.error("leaves the repo; give a relative path inside it")
        return "" if path == "." else path

    def is_remote(self) -> bool:
        return _REMOTE.match(self.text()) is not None

    def is_inline(self) -> bool:
        """Whether it is a document in place of a path."""
        return "\n" in self.text() or self.text().startswith("{")

    def _child(self, key: str, value: object) -> "Field":
        return Field(self.file, f"{self.name}.{key}" if self.name else key, value)

    def _mapping(self) -> Mapping[str, object]:
        if not isinstance(self.value, dict | None):
            raise self.error("must be a mapping; check its indentation")
        return self.value or {}
