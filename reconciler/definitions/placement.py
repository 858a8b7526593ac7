"""Finds the namespaces that a name's definitions go to on one cluster, and their layers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from reconciler.definitions.catalog import Catalog, Layer
from reconciler.definitions.contents import Definition
from reconciler.model import limits
from reconciler.model.errors import Problem, Unreadable
from reconciler.model.identity import SecretAddress, is_namespace_name
from reconciler.model.scope import EVERYWHERE, Scope
from reconciler.model.target import Namespace, Target

Namespaces = Mapping[str, Namespace]


class LayeredDefinition(NamedTuple):
    """A definition with its layer. A Secret is merged from a chain of these."""

    depth: int  # The position of its layer.
    layer: str
    definition: Definition
    fanned: bool  # Here by fan-out, not by name.
    scope: Scope = EVERYWHERE  # These two are its layer's.
    confines_copies: bool = False


class NamespacesUnknown(Unreadable):
    """A fan-out depends on namespaces that could not be read."""


@dataclass(slots=True)
class PlacedDefinitions:
    chains: dict[str, list[LayeredDefinition]] = field(default_factory=dict)  # By namespace.
    # Definitions that could belong anywhere.
    unplaced: list[tuple[Problem, Unreadable, Scope]] = field(default_factory=list)
    # The scopes of those that name a namespace which the cluster does not cover.
    outside: set[Scope] = field(default_factory=set)


@dataclass(frozen=True, slots=True)
class ClusterLayers:
    """A cluster with its layers and namespaces, which decide where each definition goes."""

    target: Target
    layers: Sequence[Layer]
    namespaces: Namespaces | None  # None: they could not be listed.
    default_namespace: str | None
    assume_labels: bool = False  # Take namespace selectors to match where labels are unknown.

    @classmethod
    def of(
        cls,
        catalog: Catalog,
        target: Target,
        namespaces: Namespaces | None = None,
        *,
        assume_labels: bool = False,
    ) -> "ClusterLayers":
        default = catalog.settings.default_namespace
        return cls(target, catalog.layers_for(target), namespaces, default, assume_labels)

    def place(self, name: str) -> PlacedDefinitions:
        placed = PlacedDefinitions()
        for depth, layer in enumerate(self.layers):
            for definition in layer.contents.by_name.get(name, ()):
                if not definition.placement.selects(self.target):
                    continue
                try:
                    destinations = list(self._namespaces_for(definition, layer))
                except Unreadable as error:
                    problem = Problem.about(name, definition.file, error)
                    placed.unplaced.append((problem, error, layer.scope))
                    continue
                for namespace, fanned in destinations:
                    if self.target.covers(namespace):
                        part = LayeredDefinition(
                            depth,
                            layer.path,
                            definition,
                            fanned,
                            layer.scope,
                            layer.confines_copies,
                        )
                        placed.chains.setdefault(namespace, []).append(part)
                    elif not fanned:
                        placed.outside.add(layer.scope)
        for namespace, chain in placed.chains.items():
            if len(chain) > 1:
                address = SecretAddress(self.target.name, namespace, name)
                placed.chains[namespace] = _named_wins(chain, address)
        return placed

    def home(self, layer: Layer, named: str | None, *, fans_out: bool) -> str | None:
        return layer.namespace or named or (None if fans_out else self.default_namespace)

    def _namespaces_for(self, definition: Definition, layer: Layer) -> Iterator[tuple[str, bool]]:
        fans_out = definition.placement.fans_out
        home = self.home(layer, definition.namespace, fans_out=fans_out)
        if home and not layer.scope.covers(home):
            raise _outside(layer, home)
        if home:
            yield home, False
        elif not fans_out:
            raise Unreadable(
                "it names no namespace; if Flux or Argo CD gives it one, set the layer's `follow`, "
                "and otherwise set metadata.namespace or `default_namespace`"
            )
        if not fans_out:
            return
        if layer.namespace:
            raise Unreadable(
                f"it fans out, but the config confines its layer to the namespace "
                f"{layer.namespace}; move it to another layer"
            )
        matches = self._fan_out(definition) - {home or ""}
        # Without a cluster, a selector's namespace is imagined, and is named in braces.
        if beyond := [it for it in matches if not (layer.scope.covers(it) or it.startswith("{"))]:
            raise _outside(layer, min(beyond))
        if len(matches) > limits.FAN_OUT:
            raise Unreadable(
                f"it matches more than {limits.FAN_OUT:,} namespaces; narrow its fan-out"
            )
        yield from ((namespace, True) for namespace in matches)

    def _fan_out(self, definition: Definition) -> set[str]:
        placement, known = definition.placement, self.namespaces or {}
        selector = placement.namespace_selector
        # A namespace that is spelt out is waited for, like any other that a definition names.
        literal = set(filter(is_namespace_name, placement.namespace_globs))
        needs_list = selector or len(literal) < len(set(placement.namespace_globs))
        unlabelled = {name for name, namespace in known.items() if namespace.labels is None}
        if (needs_list and self.namespaces is None) or (
            selector and unlabelled and not self.assume_labels
        ):
            raise NamespacesUnknown(
                f"it fans out, but the namespaces of {self.target.name} cannot be read; "
                "allow the reconciler to get and list namespaces"
            )
        matches: set[str] = {*literal, *(unlabelled if selector else ())}
        for name, namespace in known.items():
            if namespace.terminating:
                matches.discard(name)
            elif placement.globs_match(name) or (
                selector and selector.matches(namespace.labels or {})
            ):
                matches.add(name)
        return matches


def _outside(layer: Layer, namespace: str) -> Unreadable:
    return Unreadable(
        f"it goes to the namespace {namespace}, which is outside the `namespaces` of the layer "
        f"{layer.path} ({layer.scope}); keep it to those"
    )


def source_address(template: str, copy: SecretAddress) -> SecretAddress:
    parts = (
        part.replace("{cluster}", copy.cluster).replace("{namespace}", copy.namespace)
        for part in template.split("/")
    )
    return SecretAddress(*parts)


def meets_its_source(part: LayeredDefinition, address: SecretAddress) -> bool:
    """Whether this is a fan-out of copies, and `address` is the source that it copies."""
    template = part.definition.steering.copy_from
    fans_out = part.definition.placement.fans_out
    return bool(fans_out and template and source_address(template, address) == address)


def _named_wins(chain: list[LayeredDefinition], address: SecretAddress) -> list[LayeredDefinition]:
    """Drops the fan-outs of the first layer that names the namespace, and of later layers."""
    if any(meets_its_source(part, address) for part in chain):
        # The source's own definition takes nothing from that of its copies.
        return [part for part in chain if not part.definition.placement.fans_out] or chain
    first_named = min((part.depth for part in chain if not part.fanned), default=None)
    if first_named is None:
        return chain
    return [part for part in chain if not part.fanned or part.depth < first_named]


def may_hide(catalog: Catalog, target: Target, name: str) -> set[Scope]:
    """Returns the scopes of the layers whose broken files or suspended objects may define it."""
    return {
        layer.scope
        for layer in catalog.layers_for(target)
        if any(claim.name == name for claim in layer.contents.left_alone)
        or any(
            any(claim.name == name for claim in fault.claims)
            or (fault.opaque and (fault.mentions is None or name in fault.mentions))
            for fault in layer.contents.faults
        )
    }


def may_want(catalog: Catalog, target: Target, name: str) -> set[Scope]:
    """Returns the scopes of the cluster's layers that could define a Secret with this name."""
    placed = ClusterLayers.of(catalog, target).place(name)
    scopes = {part.scope for chain in placed.chains.values() for part in chain}
    scopes.update(scope for _, _, scope in placed.unplaced)
    return scopes | placed.outside | may_hide(catalog, target, name)
