"""The Applications that Argo CD makes of an ApplicationSet."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from reconciler.definitions.files import Files
from reconciler.definitions.follow.dialects import Dialect, Parameters, merged
from reconciler.definitions.follow.generators import (
    MAX_APPLICATIONS,
    ArgoCluster,
    Generators,
    Part,
    kind_of,
    too_many,
)
from reconciler.definitions.follow.template_functions import Unknown
from reconciler.formats.yaml import load_documents
from reconciler.model.errors import Unreadable

__all__ = ["ArgoCluster", "Expansion", "expand"]

# The fields of an Application that cannot change which Secrets it delivers from this repo.
_IRRELEVANT = re.compile(
    r"metadata\.(labels|annotations|finalizers)"
    r"|spec\.(project|syncPolicy|ignoreDifferences|info|revisionHistoryLimit"
    r"|sources?(\[\d+\])?\.(helm|kustomize\.(images|replicas)))"
)
_STAND_IN = re.compile(r"unknown-template-value-(\d+)-")


class Expansion(NamedTuple):
    applications: list[dict[str, Any]]
    reached: frozenset[str]  # The files that were read.


def expand(
    body: Mapping[str, Any],
    files: Files,
    is_this_repo: Callable[[str], bool],
    clusters: Sequence[ArgoCluster],
) -> Expansion:
    """A field that cannot be worked out raises `Unreadable`, or is left out if it is irrelevant."""
    top = Part("", dict(body))
    spec = top.at("spec")
    options = [it.text() for it in spec.at("goTemplateOptions").items()]
    dialect = Dialect(is_go=spec.at("goTemplate").value is True, options=options)
    generators = Generators(dialect, files, is_this_repo, clusters)
    namespace = top.at("metadata").at("namespace").text()
    applications: dict[str, dict[str, Any]] = {}
    if not spec.at("generators").items():  # As in a file that was cut short.
        raise spec.at("generators").error("is empty; add a generator")
    for generator in spec.at("generators").items():
        override = _without(
            generator.at(kind_of(generator)).at("template").mapping(), (None, "", [])
        )
        template = merged(spec.at("template").mapping(), override)
        for parameters in generators.run(generator):
            filled = dialect.fill(template, parameters)
            if spec.at("templatePatch").text():
                patch = _patch(spec.at("templatePatch"), dialect, parameters)
                filled = merged(filled, patch)  # A null removes its field, below.
            made = Part("spec.template", _settled(filled, "", needed=True))
            name = made.at("metadata").at("name")
            if not name.text() or name.text() in applications:
                raise name.error("is empty, or the same for two Applications; make it unique")
            if len(applications) == MAX_APPLICATIONS:
                raise too_many(spec.at("generators"))
            applications[name.text()] = {
                "apiVersion": "argoproj.io/v1alpha1",
                "kind": "Application",
                "metadata": _without(
                    made.at("metadata").mapping() | {"namespace": namespace}, ("",)
                ),
                "spec": made.at("spec").mapping(),
            }
    return Expansion(list(applications.values()), frozenset(generators.reached))


def _patch(text: Part, dialect: Dialect, parameters: Parameters) -> dict[str, Any]:
    """Only once the patch is parsed is it clear which field a failed action belongs to."""
    failures: list[Unknown] = []

    def stand_in(error: Unreadable) -> str:
        failures.append(Unknown(f"in spec.templatePatch, {error}"))
        return f"unknown-template-value-{len(failures) - 1}-"

    def marked(node: Any) -> Any:
        if isinstance(node, dict):
            return {marked(key): marked(value) for key, value in node.items()}
        if isinstance(node, list):
            return list(map(marked, node))
        if node == "$patch":
            return Unknown("$patch in spec.templatePatch is not supported; set the field to null")
        found = _STAND_IN.search(node) if failures and isinstance(node, str) else None
        return failures[min(int(found[1][:9]), len(failures) - 1)] if found else node

    try:
        documents = load_documents(dialect.render(text.text(), parameters, stand_in).encode())
    except Unreadable as error:
        raise text.error(failures[0].reason if failures else error) from None
    return Part(text.name, marked(documents[0]) if documents else None).mapping()


def _settled(node: Any, field: str, *, needed: bool) -> Any:
    """Without its `Unknown` parts, none of which may be needed."""
    needed = needed and not _IRRELEVANT.fullmatch(field)
    if isinstance(node, Unknown):
        if needed:
            raise Unreadable(f"spec.template.{field}".rstrip(".") + f": {node.reason}")
        return None
    if isinstance(node, list):
        items = (_settled(it, f"{field}[{i}]", needed=needed) for i, it in enumerate(node))
        return [it for it in items if it is not None]
    if isinstance(node, dict):
        return {
            key: value
            for key, it in node.items()
            if _settled(key, field, needed=needed) is not None
            and (value := _settled(it, f"{field}.{key}".lstrip("."), needed=needed)) is not None
        }
    return node


def _without(node: Any, blanks: tuple[object, ...]) -> Any:
    if not isinstance(node, dict):
        return node
    return {key: _without(value, blanks) for key, value in node.items() if value not in blanks}
