"""An ApplicationSet's generators: each gives the parameters of some Applications."""

import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from reconciler.definitions.files import Files
from reconciler.definitions.follow.dialects import Dialect, Parameters, merged
from reconciler.definitions.follow.globs import compile_glob
from reconciler.definitions.follow.template_functions import StringMap, Unknown, normalize, to_text
from reconciler.formats.yaml import load_documents
from reconciler.model.errors import Unreadable
from reconciler.model.value import text_of

MAX_APPLICATIONS = 5000
IN_CLUSTER = "in-cluster"
_NOT_READ = Unknown(
    "it uses a cluster's annotations or project, which are not read; use a label, or `values`"
)


class ArgoCluster(NamedTuple):
    name: str
    server: str | None  # If it is not known, templates get cluster://NAME.
    labels: Mapping[str, str]


class Part(NamedTuple):
    """A part of the ApplicationSet, which knows its field name for messages."""

    name: str
    value: Any

    def at(self, key: str) -> "Part":
        return Part(f"{self.name}.{key}".lstrip("."), self.mapping().get(key))

    def mapping(self) -> dict[str, Any]:
        return dict(self._of(dict, "a mapping"))

    def items(self) -> list["Part"]:
        return [Part(f"{self.name}[{i}]", it) for i, it in enumerate(self._of(list, "a list"))]

    def text(self) -> str:
        return text_of(self._of(str, "text"))

    def error(self, message: object) -> Unreadable:
        return Unreadable(f"{self.name}: {message}")

    def _of(self, kind: type, title: str) -> Any:
        if isinstance(self.value, Unknown):
            raise self.error(self.value.reason)
        if not isinstance(self.value, kind | None):
            raise self.error(f"must be {title}; correct it")
        return kind() if self.value is None else self.value


class Generators:
    def __init__(
        self,
        dialect: Dialect,
        files: Files,
        is_this_repo: Callable[[str], bool],
        clusters: Sequence[ArgoCluster],
    ) -> None:
        self.reached: set[str] = set()
        self._dialect = dialect
        self._files = files
        self._is_this_repo = is_this_repo
        self._clusters = clusters

    def run(self, generator: Part) -> list[Parameters]:
        runners = {
            "list": self._list,
            "git": self._git,
            "clusters": self._cluster,
            "matrix": self._matrix,
            "merge": self._merge,
        }
        kind = kind_of(generator)
        if kind not in runners:
            raise generator.at(kind).error(
                f"this generator is not supported; use {', '.join(runners)}, or name the "
                "folders that hold its Secrets as ordinary layers"
            )
        results, selector = [], generator.at("selector")
        for count, parameters in enumerate(runners[kind](generator.at(kind)), 1):
            if count > MAX_APPLICATIONS:
                raise too_many(generator)
            self._dialect.spend(1 + len(parameters))
            if not selector.value or _selects(selector, _flat(parameters)):
                results.append(parameters)
        return results

    def _list(self, spec: Part) -> Iterator[Parameters]:
        for element in spec.at("elements").items():
            yield self._parameters(element.mapping())
        if text := spec.at("elementsYaml").text():
            yield from map(self._parameters, _objects(spec.at("elementsYaml"), text.encode()))

    def _git(self, spec: Part) -> Iterator[Parameters]:
        if not self._is_this_repo(spec.at("repoURL").text()):
            raise spec.at("repoURL").error(
                "is another repo, which is not read; if it is this one, set the layer's `repo`"
            )
        if rules := spec.at("directories").items():
            for path in _chosen(rules, self._folders_matching):
                yield self._with_values(spec, self._path_parameters(spec, path, {}))
            return
        if not (rules := spec.at("files").items()):
            raise spec.error("has neither `directories` nor `files`; add one")
        paths = _chosen(rules, self._files_matching)
        self.reached.update(paths)
        for path, raw in zip(paths, self._files.read(paths), strict=True):
            folder, name = posixpath.split(path)
            names = {"filename": name, "filenameNormalized": normalize(name)}
            own = self._path_parameters(spec, folder or ".", names)
            for found in _objects(Part(f"{spec.name}.files: {path}", None), raw):
                yield self._with_values(spec, self._parameters(found) | own)

    @cached_property
    def _unknown_folders(self) -> list[str]:
        return [path for path, it in self._files.snapshot.entries.items() if it.may_be_folder]

    @cached_property
    def _folders(self) -> list[list[str]]:
        """The segments of each. Argo CD leaves out hidden folders, and follows no link."""
        found: set[str] = set()
        for deepest in [*map(posixpath.dirname, self._files.below("")), *self._unknown_folders]:
            path = deepest
            while path and path not in found:
                found.add(path)
                path = posixpath.dirname(path)
        real = self._files.snapshot.real_folder
        return [it.split("/") for it in found if "/." not in f"/{it}" and real(it) == it]

    def _folders_matching(self, pattern: Part) -> Iterator[str]:
        globs = [compile_glob(it) for it in pattern.text().split("/")]
        self._dialect.spend(len(self._folders) // 20)
        for segments in self._folders:
            if all(glob.fullmatch(it) for glob, it in zip(globs, segments, strict=False)):
                if len(segments) == len(globs):
                    yield "/".join(segments)
                elif len(segments) < len(globs):
                    self._refuse_unknown(pattern, "/".join(segments))

    def _files_matching(self, pattern: Part) -> Iterator[str]:
        """As `git ls-files`, Argo CD's default: stars cross slashes, and a folder is its files."""
        text = posixpath.normpath(pattern.text())
        glob = compile_glob(text.replace("[!", "[^"))
        start = text[: min(f"{text}{sign}".find(sign) for sign in "*?[\\")]
        for path in self._unknown_folders:
            if path.startswith(start) or start.startswith(f"{path}/"):
                self._refuse_unknown(pattern, path)
        paths = self._files.below(posixpath.dirname(start))
        self._dialect.spend(len(paths) // 20)
        return (it for it in paths if glob.fullmatch(it) or it.startswith(f"{text}/"))

    def _refuse_unknown(self, pattern: Part, path: str) -> None:
        if obstacle := self._files.obstacle(path):
            raise pattern.error(f"may match below {path}: {obstacle}")

    def _path_parameters(self, spec: Part, path: str, names: dict[str, str]) -> Parameters:
        prefix, segments = spec.at("pathParamPrefix").text(), path.split("/")
        names = names | {"basename": segments[-1], "basenameNormalized": normalize(segments[-1])}
        if self._dialect.is_go:
            own = {"path": {"path": path, "segments": segments, **names}}
            return {prefix: own} if prefix else own
        key = f"{prefix}.path" if prefix else "path"
        return {
            key: path,
            **{f"{key}.{name}": value for name, value in names.items()},
            **{f"{key}[{index}]": value for index, value in enumerate(segments)},
        }

    def _cluster(self, spec: Part) -> Iterator[Parameters]:
        selector, found = spec.at("selector"), []
        selective = any(selector.mapping().values())
        for name, server, labels in self._clusters:
            own: Parameters = {"name": name, "nameNormalized": normalize(name), "project": ""}
            own["server"] = server or f"cluster://{name}"
            if name != IN_CLUSTER:
                every = StringMap({**labels, "argocd.argoproj.io/secret-type": "cluster"})
                if not _selects(selector, every):
                    continue
                annotations = _NOT_READ if self._dialect.is_go else {"*": _NOT_READ}
                own["metadata"] = {"labels": every, "annotations": annotations}
                own["project"] = _NOT_READ
            elif selective:  # It has no cluster Secret for a selector to match.
                continue
            found.append(self._with_values(spec, self._parameters(own)))
        yield from [{"clusters": found}] if spec.at("flatList").value else found

    def _matrix(self, spec: Part) -> Iterator[Parameters]:
        if len(children := spec.at("generators").items()) != 2:
            raise spec.at("generators").error("must be exactly two; correct that")
        for first in self.run(children[0]):
            for second in self.run(self._interpolated(children[1], first)):
                if not self._dialect.is_go and any(first.get(k, v) != v for k, v in second.items()):
                    raise spec.error(
                        "both generators set one parameter; rename it, or use pathParamPrefix"
                    )
                yield merged(second, first)

    def _interpolated(self, generator: Part, parameters: Parameters) -> Part:
        filled, kind = self._dialect.fill(generator.mapping(), parameters), kind_of(generator)
        if values := generator.at(kind).at("values").mapping():
            fill = self._dialect.fill_if_possible
            filled[kind]["values"] = {key: fill(it, parameters) for key, it in values.items()}
        return Part(generator.name, filled)

    def _merge(self, spec: Part) -> Iterator[Parameters]:
        keys = [it.text() for it in spec.at("mergeKeys").items()]
        if len(children := spec.at("generators").items()) < 2 or not keys:
            raise spec.error("needs `mergeKeys` and at least two generators; add them")
        base, *overrides = (self._by_keys(child, keys) for child in children)
        for identity, parameters in base.items():
            result = parameters
            for override in overrides:
                result = merged(result, override.get(identity, {}))
            yield result

    def _by_keys(self, generator: Part, keys: list[str]) -> dict[str, Parameters]:
        found = {}
        for parameters in self.run(generator):
            values = [parameters.get(key) for key in keys]
            for value in values:
                if isinstance(value, Unknown):
                    raise generator.error(value.reason)
            if (identity := repr(sorted(_flat(values).items()))) in found:
                raise generator.error("gives the same `mergeKeys` twice; make them unique")
            found[identity] = parameters
        # Addresses are compared as text, so one that is not known could miss its match.
        if "server" in keys and kind_of(generator) == "clusters" and "cluster://" in "".join(found):
            raise generator.error("a cluster's address is not known here; merge on `name`")
        return found

    def _parameters(self, found: Parameters) -> Parameters:
        return dict(_as_json(found)) if self._dialect.is_go else _flat(found)

    def _with_values(self, spec: Part, parameters: Parameters) -> Parameters:
        values = StringMap(self._dialect.fill(spec.at("values").mapping(), parameters))
        return parameters | self._parameters({"values": values}) if values else parameters


def kind_of(generator: Part) -> str:
    kinds = [
        it for it, spec in generator.mapping().items() if it != "selector" and spec is not None
    ]
    if len(kinds) != 1:
        raise generator.error("must hold exactly one generator; check its indentation")
    return str(kinds[0])


def too_many(part: Part) -> Unreadable:
    return part.error(f"makes more than {MAX_APPLICATIONS} Applications; split the set")


def _chosen(rules: list[Part], matching: Callable[[Part], Iterator[str]]) -> list[str]:
    included: set[str] = set()
    excluded: set[str] = set()
    for rule in rules:
        (excluded if rule.at("exclude").value else included).update(matching(rule.at("path")))
    return sorted(included - excluded)


def _objects(place: Part, raw: bytes | Unreadable) -> list[Parameters]:
    try:
        if isinstance(raw, Unreadable):
            raise raw
        document = next(iter(load_documents(raw)), None)
    except Unreadable as error:
        raise place.error(error) from None
    found = Part(place.name, document if isinstance(document, list) else [document])
    return [it.mapping() for it in found.items()]


def _as_json(node: Any) -> Any:
    """Argo CD reads parameters as JSON, where every number is a float."""
    if isinstance(node, dict):
        return type(node)({str(key): _as_json(value) for key, value in node.items()})
    if isinstance(node, list):
        return list(map(_as_json, node))
    return float(node) if type(node) is int else node


def _flat(node: Any, name: str = "") -> Parameters:
    """Texts, by dotted names."""
    if not isinstance(node, dict | list):
        try:
            return {name[1:]: to_text(_as_json(node))}
        except Unreadable as error:
            return {name[1:]: Unknown(str(error))}
    pairs = node.items() if isinstance(node, dict) else enumerate(node)
    return {k: v for key, value in pairs for k, v in _flat(value, f"{name}.{key}").items()}


def _selects(selector: Part, labels: Parameters) -> bool:
    def label(key: str) -> str | None:
        return Part(selector.name, labels[key]).text() if key in labels else None

    wanted = selector.at("matchLabels")
    results = [
        label(key) == wanted.at(Part(wanted.name, key).text()).text() for key in wanted.mapping()
    ]
    for term in selector.at("matchExpressions").items():
        value, operator = label(term.at("key").text()), term.at("operator").text()
        if operator in ("In", "NotIn"):
            listed = value in [it.text() for it in term.at("values").items()]
            results.append(listed == (operator == "In"))
        elif operator in ("Exists", "DoesNotExist"):
            results.append((value is not None) == (operator == "Exists"))
        else:
            raise term.at("operator").error("must be In, NotIn, Exists or DoesNotExist")
    return all(results)
