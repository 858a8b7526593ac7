"""The fleet as far as the config and the repo show it, with no kubeconfig and no cluster.

Clusters that only discovery knows get stand-ins: one for each folder and selector that could
set some of them apart.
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
    origin: str | None = None  # Of a stand-in: the title of the plainest one of its kind.
    paused: bool = False

    def view_of(self, catalog: Catalog) -> Catalog:
        return _Lenient(catalog) if self.origin else catalog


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


class _Lenient(Catalog):
    """A stand-in may not exist, so it is no fault that it has no folder of its own."""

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


def needs_of(folders: Iterable[Folder]) -> list[Requirement]:
    needs = [Requirement()]
    for entry, name, layer in folders:
        outer = (entry.clusters,) if entry.clusters else ()
        inner = dict.fromkeys(it.placement.clusters for it in layer.contents.definitions)
        needs.append(Requirement(name, outer))
        needs += (Requirement(name, (*outer, selector)) for selector in inner if selector)
    # A cluster that `env!=prod` excludes is a case of its own.
    needs += [
        Requirement(need.name, (opposite,))
        for need in needs
        for selector in need.selectors
        for opposite in _opposites(selector)
    ]
    return list(dict.fromkeys(needs))


def stand_ins(settings: Settings, needs: Sequence[Requirement]) -> list[AssumedCluster]:
    """For discovered clusters, or for the current context if the config lists no cluster."""
    found: dict[object, AssumedCluster] = {}
    needs = [each for need in needs for each in _by_name(need)]
    taken = {entry.name for entry in settings.clusters}
    for index, entry in enumerate(settings.discovery):
        alike = sum(other.from_ == entry.from_ for other in settings.discovery) > 1
        origin = f"discovered from {entry.from_}" + (f" by discovery[{index}]" if alike else "")
        names = entry.name.format(name="*", namespace="*")
        for need in needs:
            target = imagine(settings, need, entry)
            if not target or target.name in taken:
                continue
            if target.name == PLACEHOLDER or fnmatchcase(target.name, names):
                key = (index, frozenset(target.labels.items()))
                found.setdefault(key, _stand_in(origin, need, target))
    for need in needs if not settings.clusters else ():
        if (target := imagine(settings, need)) and len(target.labels) == 1:
            found.setdefault(target.name, _stand_in("of the current context", need, target))
    return list(found.values())


def imagine(
    settings: Settings, need: Requirement, entry: DiscoverySettings | None = None
) -> Target | None:
    """The plainest cluster that meets the need, if there can be one."""
    # The discovery's selector meets the object's labels, before the config's replace some.
    fixed = {**(entry.labels if entry else {}), **({"name": need.name} if need.name else {})}
    selectors = list(need.selectors)
    if entry and entry.selector:
        terms = (it for it in entry.selector.terms if it.key not in fixed and it.key != "name")
        selectors.append(replace(entry.selector, terms=tuple(terms)))
    labels = labels_meeting(selectors, fixed)
    if labels is None:
        return None
    name = labels.get("name", PLACEHOLDER)
    target = target_of(settings, entry or ClusterSettings(name="any"), name)
    target = replace(target, labels=labels)
    return target if need.met_by(target) else None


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


def _by_name(need: Requirement) -> list[Requirement]:
    """`name in (a,b)` describes two clusters, of which the config may list one."""
    terms = (term for selector in need.selectors for term in selector.terms)
    for term in terms if need.name is None else ():
        if term.key == "name" and not term.negated and len(term.values or ()) > 1:
            return [need._replace(name=name) for name in sorted(term.values or ())]
    return [need]


def _opposites(selector: Selector) -> Iterator[Selector]:
    for term in selector.terms:
        if term.negated:
            values = f" in ({','.join(sorted(term.values))})" if term.values else ""
            yield Selector(term.key + values, (replace(term, negated=False),))


def _stand_in(origin: str, need: Requirement, target: Target) -> AssumedCluster:
    return AssumedCluster(f"{origin}, if {need}" if str(need) else origin, target, origin)
