"""The ExternalArtifacts that Flux's ArtifactGenerator cuts out of other sources.

Nothing is copied. An artifact whose folders lie to one another as they do in the repo is read in
place, with all other files hidden.
"""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from reconciler.definitions.files import Files
from reconciler.definitions.follow.flux_specs import SourceRef
from reconciler.definitions.kustomize.fields import Field
from reconciler.definitions.kustomize.resources import Kind

GENERATOR = Kind("ArtifactGenerator", "source.extensions.fluxcd.io")
ARTIFACT = "ExternalArtifact"


class UnsupportedArtifact(Exception):
    """The artifact cannot be read in place. The text says what its generator does."""


class _Copy(NamedTuple):
    origin: str  # A folder, from the top of the repo.
    place: str  # Where its files are in the artifact, from "/".
    excluded: tuple[str, ...]  # Globs of file names.

    def takes(self, path: str) -> bool:
        name = posixpath.basename(path)
        is_excluded = any(fnmatchcase(name, glob) for glob in self.excluded)
        return _is_within(f"/{path}", f"/{self.origin}") and not is_excluded


@dataclass(frozen=True, slots=True)
class _NotCopied:
    """Called with a path, it says whether that is hidden. Equal ones share a cached build."""

    copies: tuple[_Copy, ...]
    source_hides: Callable[[str], bool]

    def __call__(self, path: str) -> bool:
        return self.source_hides(path) or not any(it.takes(path) for it in self.copies)


class Artifact(NamedTuple):
    source: SourceRef
    copies: Field

    def locate(
        self, path: str, root: str, files: Files, source_hides: Callable[[str], bool]
    ) -> tuple[str, Callable[[str], bool]]:
        """The repo's folder for `path`, and what is hidden, if the source starts at `root`."""
        copies = tuple(_copy(it, root, files) for it in self.copies)
        path = posixpath.normpath("/" + path.lstrip("/"))
        if not any(_is_within(path, it.place) or _is_within(it.place, path) for it in copies):
            raise self.copies.error("puts nothing at the Kustomization's `path`; correct either")
        first = next((it for it in copies if _is_within(path, it.place)), copies[0])

        def in_repo(place: str) -> str:
            way = posixpath.relpath(place, first.place)
            folder = posixpath.normpath(posixpath.join(first.origin, way))
            return "" if folder == "." else folder

        folder = in_repo(path)
        if folder.split("/")[0] == ".." or any(in_repo(it.place) != it.origin for it in copies):
            raise UnsupportedArtifact("rearranges folders")
        return folder, _NotCopied(copies, source_hides)


def artifact_refs(generator: Field, namespace: str) -> list[SourceRef]:
    """The sources that a generator with this spec makes."""
    return [SourceRef(ARTIFACT, namespace, it["name"].text()) for it in generator["artifacts"]]


def artifact_of(generator: Field, ref: SourceRef) -> Artifact:
    sources = {
        it["alias"].text(): SourceRef.named(it, ref.namespace) for it in generator["sources"]
    }
    copies = next(it["copy"] for it in generator["artifacts"] if it["name"].text() == ref.name)
    aliases = {it["from"].text().partition("/")[0].removeprefix("@") for it in copies}
    if not aliases or not aliases <= sources.keys():
        raise copies.error("must copy from the aliases under `sources`; correct it")
    if len(aliases) > 1:
        raise UnsupportedArtifact("combines several sources")
    return Artifact(sources[aliases.pop()], copies)


def _copy(given: Field, root: str, files: Files) -> _Copy:
    pattern = "/" + given["from"].text().partition("/")[2]
    origin = replace(given["from"], value="." + pattern.removesuffix("/**")).path(root)
    excluded = tuple(it.text() for it in given["exclude"])
    if given["strategy"].text() not in ("", "Overwrite"):
        raise UnsupportedArtifact("merges or extracts files")
    if any(it in origin for it in "*?[") or origin in files.snapshot.entries:
        raise UnsupportedArtifact("copies single files, not whole folders")
    if any(it in glob for glob in excluded for it in "/{"):
        raise UnsupportedArtifact("excludes paths, not just file names")
    if not files.below(origin):
        raise given["from"].error("is not a folder with files in it; restore it, or correct this")
    place = "/" + given["to"].text().partition("/")[2].lstrip("/")
    if not pattern.endswith("/**"):  # As with cp, the folder itself goes into the destination.
        place = posixpath.join(place, posixpath.basename(pattern.rstrip("/")))
    return _Copy(origin, posixpath.normpath(place), excluded)


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")
