"""A rough map of a repo: its Secrets, Flux and Argo CD objects, and which files include which.

Nothing is built or decrypted, so it only serves to propose layers.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from reconciler.definitions import detect
from reconciler.definitions.contents import KUSTOMIZATION_NAMES
from reconciler.definitions.files import Files, join
from reconciler.formats.yaml import load_documents
from reconciler.model.errors import Unreadable

Body = Mapping[str, Any]

_SIGN = re.compile(rb"fluxcd|argoproj\.io|sync:|Secret")
_KINDS = {
    ("kustomize.toolkit.fluxcd.io", "Kustomization"): "flux",
    ("argoproj.io", "Application"): "argocd",
    ("argoproj.io", "ApplicationSet"): "argocd",
}


def at(node: Any, *keys: str) -> Any:
    for key in keys:
        node = node.get(key) if isinstance(node, Mapping) else None
    return node


def items(node: Any) -> list[Any]:
    return node if isinstance(node, list) else []


def normal(folder: str, path: object) -> str:
    joined = posixpath.normpath(join(folder, str(path or "").lstrip("/")))
    return "" if joined == "." else joined


class Survey:
    def __init__(self, files: Files) -> None:
        self.files = files
        self.objects: dict[str, list[tuple[str, Body]]] = {"flux": [], "argocd": []}
        self.sync_paths: list[tuple[str, str]] = []  # Of the Flux operator, each with its file.
        self.git_urls: dict[str, str] = {}  # Of Flux's GitRepository objects, by name.
        self.secrets: dict[str, set[str]] = {}  # What each file names.
        self.includes: dict[str, list[str]] = {}  # By the folder of a kustomization.
        self._reach: dict[str, frozenset[str]] = {}
        for path, raw in files.each([it for it in files.below("") if self._is_manifest(it)]):
            is_kustomization = posixpath.basename(path) in KUSTOMIZATION_NAMES
            if is_kustomization:
                self.includes[posixpath.dirname(path)] = [path]
            if is_kustomization or _SIGN.search(raw):
                with suppress(Unreadable):  # If a layer needs the file, it says what is wrong.
                    for body in detect.manifests(load_documents(raw)):
                        (self._add_kustomization if is_kustomization else self._add)(path, body)

    def is_folder(self, path: str) -> bool:
        return not path or bool(self.files.below(path))

    def reach(self, start: str) -> frozenset[str]:
        """The files that a build of this folder reads."""
        if start not in self._reach:
            seen, queue = {start}, [start]
            for path in queue:
                new = set(self._entries(path)) - seen
                seen |= new
                queue += new
            self._reach[start] = frozenset(seen & self.files.snapshot.entries.keys())
        return self._reach[start]

    def outermost(self) -> list[str]:
        """The folders of the kustomizations that no other includes."""
        included = {it for paths in self.includes.values() for it in paths}
        return sorted(self.includes.keys() - included)

    def _entries(self, path: str) -> list[str]:
        if path in self.includes:
            return self.includes[path]
        depth = path.count("/") + 2 if path else 1
        return ["/".join(it.split("/")[:depth]) for it in self.files.below(path)]

    def _is_manifest(self, path: str) -> bool:
        chart, is_template, _ = f"/{path}".partition("/templates/")
        return (
            path.endswith((".yaml", ".yml", ".json", "Kustomization"))
            and "/." not in f"/{path}"
            and not (is_template and join(chart[1:], "Chart.yaml") in self.files.snapshot.entries)
        )

    def _add_kustomization(self, path: str, body: Body) -> None:
        folder = posixpath.dirname(path)
        for key in ("resources", "bases", "components", "patches", "patchesStrategicMerge"):
            named = (it if isinstance(it, str) else at(it, "path") for it in items(body.get(key)))
            self.includes[folder] += (normal(folder, it) for it in named if it)
        if body.get("secretGenerator") or body.get("generators"):
            self.secrets[path] = set()

    def _add(self, path: str, body: Body) -> None:
        group, name = str(body.get("apiVersion")).partition("/")[0], at(body, "metadata", "name")
        if tool := _KINDS.get((group, str(body.get("kind")))):
            self.objects[tool].append((path, body))
        elif detect.is_secret(body):
            self.secrets.setdefault(path, set()).add(f"{at(body, 'metadata', 'namespace')}/{name}")
        elif body.get("kind") == "GitRepository" and (url := at(body, "spec", "url")):
            self.git_urls[str(name)] = str(url)
        else:
            syncs = _syncs(body, is_instance=False)
            if body.get("kind") == "FluxInstance":
                syncs = _syncs(body.get("spec"), is_instance=True)
            self.sync_paths += ((path, it) for it in syncs)


def _syncs(node: Any, *, is_instance: bool) -> Iterator[str]:
    """The operator's chart has them under `instance`, in values that may stand anywhere."""
    if is_instance and isinstance(path := at(node, "sync", "path"), str):
        yield path
    for key, child in node.items() if isinstance(node, dict) else enumerate(items(node)):
        yield from _syncs(child, is_instance=key == "instance")
