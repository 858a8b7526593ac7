"""Where a repo's Secrets start: the candidates for the first layer."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import combinations, islice
from pathlib import PurePosixPath
from typing import NamedTuple

from reconciler.definitions.files import join
from reconciler.definitions.follow.applicationsets import ArgoCluster, expand
from reconciler.model.errors import ConfigError, Unreadable
from reconciler.tasks.init.survey import Body, Survey, at, items, normal

_SHARED = ("base", "common", "shared")
_BOOTSTRAP = "flux-system"


class EntryPoint(NamedTuple):
    path: str  # From the top of the repo.
    follow: str = ""
    repo: str | None = None  # The URL by which the followed objects name this repo.
    base: str | None = None  # A folder that goes first, as a layer of its own.


class _Delivery(NamedTuple):
    """An object of Flux or Argo CD, and one folder of this repo that it delivers."""

    tool: str
    file: str
    name: str
    folder: str
    url: str | None


class EntryPoints:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._root = survey.files.snapshot.root
        self._deliveries = [*self._flux_deliveries(), *self._argocd_deliveries()]
        self._by_file: dict[str, list[_Delivery]] = {}
        for it in self._deliveries:
            self._by_file.setdefault(it.file, []).append(it)
        self._children = {
            file: {it for own in found for it in survey.reach(own.folder) if it in self._by_file}
            for file, found in self._by_file.items()
        }

    def choose(self, given: str | None) -> EntryPoint:
        here = set(self._survey.files.below(self._root))
        if self._root and any(
            it.file in here or here & self._survey.reach(it.folder) for it in self._deliveries
        ):
            raise ConfigError(
                "Flux or Argo CD delivers this folder; run `reconcile init` at the top of the repo"
            )
        if given is not None:
            return self._at(normal(self._root, given))
        found = [] if self._root else self.followed()
        found = found or [self._plain(it) for it in self._overlays() or [self._root]]
        if len(found) > 1:
            lines = [
                f"  --path {it.path.removeprefix(f'{self._root}/') or '.'}"
                + (f"  (follows {it.follow})" if it.follow else "")
                for it in found
            ]
            title = "the Secrets could start at several places; choose the one for this cluster:"
            raise ConfigError("\n".join([title, *lines]))
        return found[0]

    def followed(self) -> list[EntryPoint]:
        roots = self._roots()
        flux = self._bootstrapped() or self._flux_roots(roots)
        flux -= {it for path in flux for it in self._survey.includes.get(path, ())}
        argocd: dict[str, list[str]] = {}
        for file in roots:
            if self._by_file[file][0].tool == "argocd":
                argocd.setdefault(posixpath.dirname(file), []).append(file)
        paths = {it for folder, files in argocd.items() for it in self._argocd_paths(folder, files)}
        return [
            *(self._following(it, "flux") for it in sorted(flux)),
            *(self._following(it, "argocd") for it in sorted(paths)),
        ]

    def _at(self, path: str) -> EntryPoint:
        survey = self._survey
        if path in self._bootstrapped():
            return self._following(path, "flux")
        is_folder = survey.is_folder(path)
        files = self._files_at(path)
        for tool in ("flux", "argocd") if is_folder else ("argocd",):
            if any(file in files for file, _ in survey.objects[tool]):
                return self._following(path, tool)
        if not is_folder or (self._root and not f"{path}/".startswith(f"{self._root}/")):
            raise ConfigError(
                "--path: must be a folder with files, below this one, or files of Argo CD objects"
            )
        if owner := next((it for it in self._deliveries if files & survey.reach(it.folder)), None):
            raise ConfigError(
                f"--path: {owner.file} delivers this folder, and may change its Secrets; "
                "leave --path out to see where to start"
            )
        return self._plain(path)

    def _files_at(self, path: str) -> frozenset[str]:
        if self._survey.is_folder(path):
            return self._survey.reach(path)
        return frozenset(it for it in self._survey.files.below("") if fnmatchcase(it, path))

    def _following(self, path: str, tool: str) -> EntryPoint:
        files = self._files_at(path)
        urls = Counter(it.url for it in self._deliveries if it.file in files and it.url)
        return EntryPoint(path, tool, max(urls, key=urls.__getitem__, default=None))

    def _flux_deliveries(self) -> Iterator[_Delivery]:
        for file, body in self._survey.objects["flux"]:
            path, source = at(body, "spec", "path"), str(at(body, "spec", "sourceRef", "name"))
            url = None if source == _BOOTSTRAP else self._survey.git_urls.get(source)
            # With no path it may be a patch, or for the top of another repo.
            for folder in self._folders(file, str(path)) if path else ():
                if folder or source == _BOOTSTRAP:
                    yield _Delivery("flux", file, str(at(body, "metadata", "name")), folder, url)

    def _folders(self, file: str, path: str) -> list[str]:
        """A source may start at a folder above the file, and a variable may be any name."""
        for start in ["", *map(str, list(PurePosixPath(file).parents)[-2::-1])]:
            folder = normal(start, path)
            if self._survey.is_folder(folder):
                return [folder]
            if "${" in folder:
                pattern = re.sub(r"\$\{[^${}]*\}", "*", folder)
                below = self._survey.files.below(posixpath.dirname(pattern.partition("*")[0]))
                found = {"/".join(it.split("/")[:-1][: pattern.count("/") + 1]) for it in below}
                if matching := sorted(it for it in found if fnmatchcase(it, pattern)):
                    return matching
        return []

    def _argocd_deliveries(self) -> Iterator[_Delivery]:
        for file, body in self._survey.objects["argocd"]:
            for application in self._applications(body):
                spec = application.get("spec")
                for source in [at(spec, "source"), *items(at(spec, "sources"))]:
                    path, url = at(source, "path"), at(source, "repoURL")
                    if path and self._survey.is_folder(folder := normal("", path)):
                        yield _Delivery("argocd", file, "", folder, url and str(url))

    def _applications(self, body: Body) -> list[Body]:
        if body["kind"] == "Application":
            return [body]
        home = ArgoCluster("in-cluster", None, {})
        with suppress(Unreadable):
            if made := expand(body, self._survey.files, lambda _: True, [home]).applications:
                return list(made)
        # The start of its path may still show that the set is for this repo.
        source = at(body, "spec", "template", "spec", "source")
        start = posixpath.dirname(str(at(source, "path") or "").partition("{{")[0])
        return [{"spec": {"source": {**source, "path": start}}}] if start else []

    def _roots(self) -> list[str]:
        """The files of objects that nothing delivers, except what they deliver themselves."""
        below = {}
        for file in self._children:
            seen, queue = {file}, [file]
            for parent in queue:
                queue += self._children[parent] - seen
                seen |= self._children[parent]
            below[file] = seen
        delivered = {it for file, seen in below.items() for it in seen if file not in below[it]}
        roots = sorted(below.keys() - delivered)
        # An object below a delivered folder, but not listed there, is switched off.
        covered = tuple({f"{it.folder}/" for it in self._deliveries})
        listed = set().union(*self._children.values())
        return [it for it in roots if it in listed or not it.startswith(covered)] or roots

    def _bootstrapped(self) -> set[str]:
        survey = self._survey
        return {
            *(folder for file, path in survey.sync_paths for folder in self._folders(file, path)),
            *(
                it.folder
                for it in self._deliveries
                if it.file.endswith("gotk-sync.yaml")
                or (it.name == _BOOTSTRAP and it.file in survey.reach(it.folder))
            ),
        }

    def _flux_roots(self, roots: list[str]) -> set[str]:
        survey = self._survey
        own = [it for file in roots for it in self._by_file[file] if it.tool == "flux"]
        circular = {it.folder for it in own if it.file in survey.reach(it.folder)}
        found = set(circular)
        for file in {it.file for it in own}:
            if not any(file in survey.reach(it) for it in circular):
                found.update(self._including(file) or [posixpath.dirname(file)])
        # Flux takes the subfolders too, where there is no kustomization.
        return {
            it
            for it in found
            if not any(survey.reach(it) < survey.reach(o) and it.startswith(f"{o}/") for o in found)
        }

    def _argocd_paths(self, folder: str, files: list[str]) -> list[str]:
        if including := [it for file in files for it in self._including(file)]:
            return including
        if len(files) == 1:
            return files
        return [join(folder, "*.y*ml") if folder in self._survey.includes else folder]

    def _including(self, file: str) -> list[str]:
        return [it for it in self._survey.outermost() if file in self._survey.reach(it)]

    def _overlays(self) -> list[str]:
        """Kustomizations with Secrets, or else folders that define the same Secret."""
        survey, prefix = self._survey, f"{self._root}/" if self._root else ""
        if self._root in survey.includes:
            return []
        tops = [it for it in survey.outermost() if it.startswith(prefix)]
        if overlays := [it for it in tops if survey.reach(it) & survey.secrets.keys()]:
            return overlays
        folders: dict[str, set[str]] = {}
        for file, names in survey.secrets.items():
            for name in names if file.startswith(prefix) else ():
                folders.setdefault(name, set()).add(posixpath.dirname(file))
        rivals = set()
        for places in folders.values():
            for pair in islice(combinations(sorted(places), 2), 1000):
                common = posixpath.commonpath(pair)
                depth = common.count("/") + 2 if common else 1
                rivals |= {"/".join(it.split("/")[:depth]) for it in pair if common not in pair}
        if shared := {it for it in rivals if posixpath.basename(it) in _SHARED}:
            for parent in map(posixpath.dirname, shared):  # Its other siblings are choices too.
                depth = parent.count("/") + 2 if parent else 1
                inside = (it.split("/") for it in survey.secrets if it.startswith(parent))
                rivals |= {"/".join(it[:depth]) for it in inside if len(it) > depth}
        return sorted(rivals - shared)

    def _plain(self, path: str) -> EntryPoint:
        survey = self._survey
        if path == self._root or path in survey.includes:
            return EntryPoint(path)
        siblings = (join(posixpath.dirname(path), name) for name in _SHARED)
        with_secrets = (it for it in siblings if survey.reach(it) & survey.secrets.keys())
        base = next(with_secrets, None)
        return EntryPoint(path, base=None if base == path else base)
