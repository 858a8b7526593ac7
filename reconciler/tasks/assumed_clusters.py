"""Works out the fleet from the config and the repo alone, with no kubeconfig or cluster.

Discovered clusters cannot be listed, so hypothetical ones represent them: one for each folder and
selector that could give some of them different Secrets.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from reconciler.config.fleet import ClusterSettings, DiscoverySettings, LayerSettings
from reconciler.config.settings import Settings
from reconciler.definitions.catalog import Catalog, Layer
from reconciler.engine.fleet import target_of
from reconciler.model.selector import Selector
from reconciler.model.target import Target
from reconciler.tasks.coverage import PLACEHOLDER, Folder

_ANY_VALUE = "any"


class AssumedCluster(NamedTuple):
    title: str
    target: Target
    origin: str | None = None  # If hypothetical: the title of its discovery's default case.
    paused: bool = False

    def view_of(self, catalog: Catalog) -> Catalog:
        return _OptionalClusterFolders(catalog) if self.origin else catalog


class Requirement(NamedTuple):
    """What a cluster must be like for some definition to reach it."""

    name: str | None = None
    selectors: tuple[Selector, ...] = ()

    def met_by(self, target: Target) -> bool:
        return self.name in (None, target.name) and all(
            selector.matches(target.labels) for selector in self.selectors
        )

    def __str__(self) -> str:
        return ",".join([*([f"name={self.name}"] if self.name else []), *map(str, self.selectors)])


class _OptionalClusterFolders(Catalog):
    """A catalog for a hypothetical cluster, whose own folder is allowed to be missing."""

    def __init__(self, catalog: Catalog) -> None:
        vars(self).update(vars(catalog))

    def layer(self, entry: LayerSettings, *others: Any, **named: Any) -> Layer | None:
        if PLACEHOLDER in entry.path:
            entry = entry.model_copy(update={"optional": True})
        return super().layer(entry, *others, **named)


def listed(settings: Settings) -> list[AssumedCluster]:
    return [
        AssumedCluster(entry.name, target_of(settings, entry, entry.name), paused=entry.paused)
        for entry in settings.clusters
        if entry.target
    ]


def requirements_of(folders: Iterable[Folder]) -> list[Requirement]:
    requirements = [Requirement()]
    for entry, name, layer in folders:
        outer = (entry.clusters,) if entry.clusters else ()
        inner = dict.fromkeys(it.placement.clusters for it in layer.contents.definitions)
        requirements.append(Requirement(name, outer))
        requirements += (Requirement(name, (*outer, selector)) for selector in inner if selector)
    # A cluster that `env!=prod` excludes is a case of its own.
    requirements += [
        Requirement(requirement.name, (opposite,))
        for requirement in requirements
        for selector in requirement.selectors
        for opposite in _opposites(selector)
    ]
    return list(dict.fromkeys(requirements))


def hypothetical(settings: Settings, requirements: Sequence[Requirement]) -> list[AssumedCluster]:
    """Returns clusters that represent discovered ones, or else the current context."""
    found: dict[object, AssumedCluster] = {}
    requirements = [each for requirement in requirements for each in _by_name(requirement)]
    taken = {entry.name for entry in settings.clusters}
    for index, entry in enumerate(settings.discovery):
        alike = sum(other.from_ == entry.from_ for other in settings.discovery) > 1
        origin = f"discovered from {entry.from_}" + (f" by discovery[{index}]" if alike else "")
        names = entry.name.format(name="*", namespace="*")
        for requirement in requirements:
            target = minimal_target(settings, requirement, entry)
            if not target or target.name in taken:
                continue
            if target.name == PLACEHOLDER or fnmatchcase(target.name, names):
                key = (index, frozenset(target.labels.items()))
                found.setdefault(key, _hypothetical_cluster(origin, requirement, target))
    for requirement in requirements if not settings.clusters else ():
        if (target := minimal_target(settings, requirement)) and len(target.labels) == 1:
            found.setdefault(
                target.name, _hypothetical_cluster("of the current context", requirement, target)
            )
    return list(found.values())


def minimal_target(
    settings: Settings, requirement: Requirement, entry: DiscoverySettings | None = None
) -> Target | None:
    """Returns the cluster with the fewest labels that meets the requirement, if any can."""
    # The discovery's selector meets the object's labels, before the config's replace some.
    fixed = {
        **(entry.labels if entry else {}),
        **({"name": requirement.name} if requirement.name else {}),
    }
    selectors = list(requirement.selectors)
    if entry and entry.selector:
        terms = (it for it in entry.selector.terms if it.key not in fixed and it.key != "name")
        selectors.append(replace(entry.selector, terms=tuple(terms)))
    labels = labels_meeting(selectors, fixed)
    if labels is None:
        return None
    name = labels.get("name", PLACEHOLDER)
    target = target_of(settings, entry or ClusterSettings(name="any"), name)
    target = replace(target, labels=labels)
    return target if requirement.met_by(target) else None


def labels_meeting(
    selectors: Iterable[Selector], fixed: Mapping[str, str]
) -> dict[str, str] | None:
    terms = [term for selector in selectors for term in selector.terms]
    labels = dict(fixed)
    for key in {term.key for term in terms}:
        own = [term for term in terms if term.key == key]
        values = [*sorted(value for term in own for value in term.values or ()), _ANY_VALUE]
        choices = [fixed] if key in fixed else [{}, *({key: value} for value in values)]
        choice = next((it for it in choices if all(term.matches(it) for term in own)), None)
        if choice is None:
            return None
        labels |= choice
    return labels


def _by_name(requirement: Requirement) -> list[Requirement]:
    """Splits `name in (a,b)` into one requirement a name: the config may list only some."""
    terms = (term for selector in requirement.selectors for term in selector.terms)
    for term in terms if requirement.name is None else ():
        if term.key == "name" and not term.negated and len(term.values or ()) > 1:
            return [requirement._replace(name=name) for name in sorted(term.values or ())]
    return [requirement]


def _opposites(selector: Selector) -> Iterator[Selector]:
    for term in selector.terms:
        if term.negated:
            values = f" in ({','.join(sorted(term.values))})" if term.values else ""
            yield Selector(term.key + values, (replace(term, negated=False),))


def _hypothetical_cluster(origin: str, requirement: Requirement, target: Target) -> AssumedCluster:
    return AssumedCluster(
        f"{origin}, if {requirement}" if str(requirement) else origin, target, origin
    )
