"""The model, part one: what git wants of a cluster. Each Secret is present, absent or unknown."""

from dataclasses import replace

from tests.machine.state import BASE, OPAQUE, SOURCE, overlay_of

UNKNOWN, INVALID = "unknown", "invalid"
_INHERITED = (
    *("type", "protect", "recreate", "prune_keys", "keep_key"),
    *("copy_from", "metadata_only", "has_owner"),
)


def source_of(definition, cluster):
    origin, namespace, name = definition.copy_from
    return (cluster if origin == "{cluster}" else origin, namespace, name)


class DesiredModel:
    """`wanted` maps each Secret that git names to a Definition, UNKNOWN or INVALID."""

    def __init__(self, state, cluster):
        self._state, self._name, self._cluster = state, cluster, state.clusters[cluster]
        order = self._order = (BASE, overlay_of(cluster))
        files = {key: it for key, it in state.files().items() if key[0] in order}
        self.layers = {BASE} | {layer for layer, _ in files}
        # The layers with a file whose names cannot be read or trusted.
        self.murky = {layer for (layer, _), it in files.items() if it.damage in {"syntax", "mac"}}
        self.murky |= set() if state.has_base else {BASE}
        self.unknown_names = set()  # They may be wanted in any namespace.
        self.hidden_names = {name for (_, name), it in files.items() if it.damage}
        self.wanted, self.layers_of = {}, {}
        chains, spoilt = {}, set()
        for (layer, name), it in sorted(files.items()):
            if it.damage == "syntax" or (it.only_on not in {None, cluster} and it.damage != "mac"):
                continue
            if it.fan_out and (it.damage or "namespaces" in self._cluster.denied):
                self.unknown_names.add(name)
            if it.damage:
                spoilt.add((it.namespace, name))
            elif not (it.fan_out and name in self.unknown_names):
                for namespace in self._places(it):
                    chains.setdefault((namespace, name), []).append((layer, it))
        for secret, chain in chains.items():
            self.wanted[secret] = self._combined(secret, chain)
        self.broken = bool(self.murky or self.hidden_names) or INVALID in self.wanted.values()
        self.wanted |= dict.fromkeys(spoilt, UNKNOWN)
        self.wanted |= {it: UNKNOWN for it in self.wanted if it[1] in self.unknown_names}

    def is_absent(self, secret):
        return not (secret in self.wanted or secret[1] in self.unknown_names or self.murky)

    def _places(self, definition):
        return {definition.namespace} | {
            namespace
            for namespace, selected in self._cluster.namespaces.items()
            if {"glob": namespace.startswith("team-"), "selector": selected}.get(definition.fan_out)
        }

    def _combined(self, secret, chain):
        if any(self._could_change(layer, secret, chain) for layer in self.murky):
            return UNKNOWN
        if chain[-1][1].replaces:
            chain = chain[-1:]
        self.layers_of[secret] = tuple(layer for layer, _ in chain)
        first, last = chain[0][1], chain[-1][1]
        if last.copy_from:
            first = replace(first, data={}, type=None)
        result = replace(
            last,
            data=first.data | last.data,
            labels=first.labels | last.labels,
            **{it: getattr(last, it) or getattr(first, it) for it in _INHERITED},
        )
        if result.metadata_only:
            return INVALID if result.copy_from else replace(result, data={})
        return self._copied(result) if result.copy_from else result

    def _could_change(self, murky, secret, chain):
        """Not if that layer names the Secret in a sound file, or a later one replaces it."""
        return not any(
            layer == murky or (it.replaces and self._order.index(layer) > self._order.index(murky))
            for layer, it in chain
            if it.namespace == secret[0]
        )

    def _copied(self, definition):
        address = source_of(definition, self._name)
        home = self._state.clusters[address[0]]
        source = home.secrets.get(address[1:])
        if source is None or (address == SOURCE and "source" in home.denied):
            return UNKNOWN
        data = source.data | definition.data
        return replace(definition, data=data, type=definition.type or source.type or OPAQUE)
