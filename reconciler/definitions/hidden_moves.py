"""Finds the layers where a Secret may have moved into a misnamed or emptied file.

Its record does not name such a layer, so `accidents.with_holds` does not hold the old copy.
"""

from functools import partial

from reconciler.definitions.accidents import incomplete_files
from reconciler.definitions.catalog import Catalog
from reconciler.definitions.placement import may_want
from reconciler.definitions.truncation import Shape
from reconciler.definitions.unread import unread_secrets
from reconciler.definitions.versions import Past
from reconciler.model.scope import Scope
from reconciler.model.target import Target


def hidden_by_accident(catalog: Catalog, cluster: Target, name: str) -> set[Scope]:
    """Returns the scopes of those layers."""
    scopes: set[Scope] = set()
    for layer in catalog.layers_for(cluster):
        read = partial(unread_secrets, catalog, layer.contents, is_losing=False)
        unread = catalog.cached((layer.contents, False), read)
        if any(claim.name == name for found in unread for claim in found.claims or ()):
            scopes.add(layer.scope)
    pasts = _pasts_of_stubs(catalog, cluster)
    if intact := {path: past.intact for path, past in pasts.items() if past.intact}:
        scopes |= may_want(catalog.restored(intact), cluster, name)
    return scopes


def has_damaged_file(catalog: Catalog, cluster: Target) -> bool:
    """Whether a file of the cluster's layers was emptied, or git could not be asked."""
    return any(past.intact or past.error for past in _pasts_of_stubs(catalog, cluster).values())


def _pasts_of_stubs(catalog: Catalog, cluster: Target) -> dict[str, Past]:
    shapes: dict[str, Shape] = {}
    for contents in (layer.contents for layer in catalog.layers_for(cluster)):
        shapes |= catalog.cached((Shape, contents), partial(incomplete_files, catalog, contents))
    return catalog.versions.pasts({path: it for path, it in shapes.items() if it >= Shape.STUB})
