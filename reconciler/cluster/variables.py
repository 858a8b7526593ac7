"""Reads the live ConfigMaps and Secrets that Flux's variables come from."""

from reconciler.cluster.api import Api
from reconciler.cluster.errors import ClusterError, explain
from reconciler.cluster.live import contents_of
from reconciler.model.identity import VariableSource, is_namespace_name, is_object_name
from reconciler.model.value import SecretText
from reconciler.model.wanted import Blocked, VariableValues


def collection_path(source: VariableSource) -> str | None:
    """None if no object can have that name."""
    is_valid = is_namespace_name(source.namespace) and is_object_name(source.name)
    return f"/api/v1/namespaces/{source.namespace}/{source.kind.lower()}s" if is_valid else None


def read(api: Api, source: VariableSource) -> VariableValues:
    path = collection_path(source)
    try:
        found = api.get(f"{path}/{source.name}") if path else None
    except ClusterError as error:
        remedy = f"Let our credentials get and watch that {source.kind}."
        return Blocked(f"{source} cannot be read: {explain(error)}", remedy)
    if found is None:
        return None
    if source.kind == "ConfigMap":
        return dict(found.get("data") or {})
    contents = contents_of(found).items()
    return {key: SecretText(it.decode(errors="surrogateescape")) for key, it in contents}
